"""A cluster in which nothing is kubeadm's. The test writes the bootstrap data, as its provider would."""

import yaml

from caph.sandbox.objects import CLUSTER_NAME_LABEL, CLUSTER_SECRET, INFRASTRUCTURE, encode
from caph.sandbox.pki import KeyPair
from caph.sandbox.userdata import K3S_FILE
from tests.clusters.running import (
    NEW,
    PATIENCE,
    all_gone,
    assert_bootstrap_data_untouched,
    check_and_apply,
    restart_and_move,
)
from tests.harness import Handle, condition, eventually, manifest, secret
from tests.harness.clusters import CLUSTER_SPEC
from tests.harness.handles import Node

NAME, TOKEN = "talos", "abcdef.0123456789abcdef"
CLUSTER_API = "cluster.x-k8s.io/v1beta2"
MEMBER = {CLUSTER_NAME_LABEL: NAME}
# Each machine's name, and the Secret with its bootstrap data.
MACHINES = {"first": "controlplane", "second": "controlplane", "worker": "worker", "agent": "k3s"}


def reference(kind, name):
    return {"apiGroup": INFRASTRUCTURE.partition("/")[0], "kind": kind, "name": name}


def machine(name, data):
    labels = MEMBER | ({"cluster.x-k8s.io/control-plane": ""} if data == "controlplane" else {})
    spec = {
        "clusterName": NAME,
        "version": NEW,
        "bootstrap": {"dataSecretName": data},
        "infrastructureRef": reference("HCloudMachine", name),
    }
    server = {"type": "cpx22", "imageName": "talos"}
    return [
        manifest(CLUSTER_API, "Machine", name, {"labels": labels}, spec=spec),
        manifest(INFRASTRUCTURE, "HCloudMachine", name, {"labels": labels}, spec=server),
    ]


def talos(role, endpoint, ca):
    """With what a careless provider would mangle: CRLF, braces, an umlaut and no final newline."""
    config = {
        "version": "v1alpha1",
        "machine": {"type": role, "kubelet": {"extraArgs": {"rotate-server-certificates": "true"}}},
        "cluster": {
            "clusterName": NAME,
            "controlPlane": {"endpoint": endpoint},
            "token": TOKEN,
            "ca": {"crt": encode(ca.certificate), "key": encode(ca.key) if role == "controlplane" else ""},
            "externalCloudProvider": {"enabled": True},
        },
    }
    return yaml.safe_dump(config).replace("\n", "\r\n") + "# {{ Zürich }} ${HOME}"


def k3s(endpoint):
    config = {"server": endpoint, "token": TOKEN, "kubelet-arg": ["cloud-provider=external"]}
    files = [{"path": K3S_FILE, "content": yaml.safe_dump(config)}]
    return "#cloud-config\n" + yaml.safe_dump({"write_files": files, "runcmd": ["k3s agent"]})


async def provide_secrets(cluster):
    endpoint = "https://{host}:{port}".format(**await cluster.wait_field("spec.controlPlaneEndpoint"))
    ca = KeyPair.authority("kubernetes")
    secrets = {
        f"{NAME}-ca": {"tls.crt": ca.certificate, "tls.key": ca.key},
        "k3s": {"value": k3s(endpoint)},
        **{role: {"value": talos(role, endpoint, ca)} for role in ("controlplane", "worker")},
    }
    metadata = {"labels": MEMBER, "ownerReferences": [await cluster.reference(controller=False)]}
    for name, values in secrets.items():
        await cluster.kube.create(secret(name, values, metadata, type=CLUSTER_SECRET))


async def test_talos_and_k3s_machines_get_their_data_untouched_and_need_no_kubeadm_condition(sandbox):
    project = sandbox.project
    image = project.add_snapshot(labels={"caph-image-name": "talos"})
    objects = [
        manifest(CLUSTER_API, "Cluster", NAME, spec={"infrastructureRef": reference("HetznerCluster", NAME)}),
        manifest(INFRASTRUCTURE, "HetznerCluster", NAME, spec=CLUSTER_SPEC),
        *(obj for name, data in MACHINES.items() for obj in machine(name, data)),
    ]
    assert "Errors: 0, warnings: 0" in await check_and_apply(sandbox, objects)
    await provide_secrets(Handle(sandbox.management.kube, "Cluster", NAME))

    def targets():
        (balancer,) = project.load_balancers.values()
        return sorted(project.servers[target.value].name for target in balancer.targets)

    async def verify(kube):
        for name in MACHINES:
            owner = Handle(kube, "Machine", name)
            await owner.condition("Ready", timeout=PATIENCE)
            assert condition(await owner.get(), "APIServerPodHealthy") == {}
            server = project.server_named(name)
            node = await Node(sandbox.workload(NAME).kube, name).initialized()
            assert (node["spec"]["providerID"], server.image) == (f"hcloud://{server.id}", image)
        await Handle(kube, "HetznerCluster", NAME).condition("Ready")
        await Handle(kube, "Cluster", NAME).condition("ControlPlaneInitialized")
        await eventually(lambda: targets() == ["first", "second"])
        await assert_bootstrap_data_untouched(sandbox, kube)

    home = await restart_and_move(sandbox, verify)

    # A control plane is replaced, and the API never goes away.
    await home.apply(yaml.safe_dump_all(machine("third", "controlplane")))
    await Handle(home.kube, "Machine", "third").condition("Ready", timeout=PATIENCE)
    await Handle(home.kube, "Machine", "first").delete()
    await eventually(lambda: targets() == ["second", "third"])
    assert project.outages == []

    await home.kube.delete("Cluster", NAME)
    await all_gone(sandbox, home.kube)
