"""A mixed cluster as Syself's provider leaves it: at Hetzner, and in its stored shapes."""

from types import SimpleNamespace

from caph.sandbox.cloud.resources import Target
from caph.sandbox.install import CRD, shipped
from caph.sandbox.objects import GROUP, INFRASTRUCTURE, manifest, secret
from caph.sandbox.robot import Disk, installed_system
from tests.harness import ApiError, eventually
from tests.harness.hosts import METAL_SPEC, ROBOT_CLUSTER, add_host, add_machine

LABEL = {"caph-cluster-demo": "owned"}
PROVIDER = {"cluster.x-k8s.io/provider": "infrastructure-hetzner"}
SERVICE = {"service": {"namespace": "caph-system", "name": "caph-webhook-service"}}
WHEN = {"lastTransitionTime": "2026-01-01T00:00:00Z"}
READY = {
    "ready": True,
    "conditions": [{"type": name, "status": "True", **WHEN} for name in ("Ready", "HCloudTokenAvailable")],
    "v1beta2": {
        "conditions": [{"type": "Ready", "status": "True", "reason": "Ready", "message": "", **WHEN}]
    },
}


async def install_crds(kube):
    """Our specs, but any status, the old contract and a conversion webhook."""
    for crd in shipped("crds/*.yaml"):
        present = await kube.get(CRD, crd["metadata"]["name"])
        present["metadata"]["labels"] = PROVIDER | {"cluster.x-k8s.io/v1beta1": "v1beta1"}
        webhook = {"clientConfig": SERVICE, "conversionReviewVersions": ["v1"]}
        present["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        schema = present["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        schema.pop("x-kubernetes-validations", None)  # They may read our status.
        schema["properties"]["status"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        await kube.replace(present)


async def install_controller(kube):
    """Its Deployment and its webhooks, which refuse every write since nothing answers them."""
    labels = PROVIDER | {"control-plane": "caph-controller-manager"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "caph"}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    metadata = {"namespace": "caph-system", "labels": labels}
    await kube.create(manifest("apps/v1", "Deployment", "caph-controller-manager", metadata, spec=spec))
    rule = {"apiGroups": [GROUP], "apiVersions": ["*"], "resources": ["*"], "operations": ["UPDATE"]}
    webhook = {"name": f"check.{GROUP}", "clientConfig": SERVICE, "rules": [rule], "sideEffects": "None"}
    webhooks = [webhook | {"admissionReviewVersions": ["v1"]}]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        obj = manifest(
            "admissionregistration.k8s.io/v1", kind, "caph", {"labels": PROVIDER}, webhooks=webhooks
        )
        await kube.within("").create(obj)


async def store(handle, status):
    """Retried, since the API server takes a moment to pick up a changed CRD."""

    async def attempt():
        try:
            return (await handle.patch_status(status))["status"] == status
        except ApiError:
            return False

    await eventually(attempt)


async def build(world):
    """Two control planes, one of each kind, and a worker with an imageURL. The world must not be started."""
    await install_crds(world.kube.within(""))
    built = _at_hetzner(world)
    built.cluster = await _cluster(world, built)
    built.machines = [
        await _cloud_machine(built, built.first, {"placementGroupName": "main"}),
        await _cloud_machine(
            built, built.worker, {"imageName": None, "imageURL": "oci://a", "imageURLCommand": "b"}
        ),
        await _metal_machine(world, built),
    ]
    built.spare = await add_host(world, "spare", {"status": {"hetznerClusterRef": "", "errorCount": 0}})
    owners = [await built.cluster.reference(controller=False)]
    finalizers = {world.secret: f"{GROUP}/caph-secret", world.ssh_secret: f"hetznercluster.{GROUP}/secret"}
    for handle, finalizer in finalizers.items():
        metadata = {
            "labels": {"caph.environment": "owned"},
            "ownerReferences": owners,
            "finalizers": [finalizer],
        }
        await handle.patch({"metadata": metadata})
    await _workload(world, built)
    return built


def _at_hetzner(world):
    project = world.project
    network = project.add_network("demo", labels=dict(LABEL))
    group = project.add_placement_group("demo-main", labels=dict(LABEL))

    def server(name, role, **fields):
        labels = LABEL | {"machine.caph-name": name, "machine_type": role}
        return project.add_server(name, server_type="cpx22", network=network, labels=labels, **fields)

    first, worker = server("first", "control_plane", placement_group=group), server("worker", "worker")
    system = installed_system(world.hetzner.public_key, "bm-metal")
    dedicated = world.account.add_host("bm-metal", disks=[Disk().with_system(system)])
    balancer = project.add_load_balancer(
        "demo-kube-apiserver-x7k2p", network=network, ports={6443: 6443}, labels=dict(LABEL)
    )
    balancer.targets.append(Target("server", first.id, use_private_ip=True))
    balancer.targets += [Target("ip", ip) for ip in (dedicated.ip, f"{dedicated.ipv6_net}1")]
    return SimpleNamespace(
        network=network, group=group, balancer=balancer, first=first, worker=worker, dedicated=dedicated
    )


async def _cluster(world, built):
    endpoint = {"host": built.balancer.ipv4, "port": 6443}
    spec = ROBOT_CLUSTER | {"controlPlaneEndpoint": endpoint, "hcloudPlacementGroups": [{"name": "main"}]}
    cluster = await world.cluster(spec=spec, metadata={"finalizers": [f"hetznercluster.{GROUP}"]}, wait=False)
    status = {
        "failureDomains": {"fsn1": {"controlPlane": True}},
        "networkStatus": {"id": built.network.id, "attachedServers": [built.first.id, built.worker.id]},
        "controlPlaneLoadBalancer": {
            "id": built.balancer.id,
            "ipv4": built.balancer.ipv4,
            "internalIP": "<nil>",
            "targets": [
                {"type": "server", "serverID": built.first.id},
                {"type": "ip", "ip": built.dedicated.ip},
            ],
        },
        "hcloudPlacementGroups": [{"id": built.group.id, "name": "main", "type": "spread"}],
    }
    await store(cluster, READY | status)
    await cluster.owner.patch_spec({"controlPlaneEndpoint": endpoint})
    await cluster.owner.patch_status({"initialization": {"infrastructureProvisioned": True}})
    return cluster


async def _cloud_machine(built, server, spec):
    provider_id = {"providerID": f"hcloud://{server.id}"}
    machine = await built.cluster.machine(
        server.name,
        spec | provider_id | {"publicNetwork": {"enableIPv4": True, "enableIPv6": True}},
        control_plane=server is built.first,
        owner_spec=provider_id,
        metadata={"finalizers": [f"{GROUP}/hcloudmachine"]},
        wait=False,
    )
    addresses = [{"type": "ExternalIP", "address": address} for address in (server.ipv4, "<nil>")]
    await store(
        machine, READY | {"addresses": addresses, "bootState": "OperatingSystemRunning", "region": "fsn1"}
    )
    return machine


async def _metal_machine(world, built):
    server, kind = built.dedicated, "HetznerBareMetalMachine"
    provider_id = {"providerID": f"hcloud://bm-{server.number}"}
    metadata = {
        "finalizers": [f"{GROUP}/hetznerbaremetalmachine"],
        "annotations": {f"{GROUP}/HetznerBareMetalHost": f"{world.namespace}/dedicated"},
    }
    spec = provider_id | {"sshSpec": {"portAfterCloudInit": 0}}
    machine = await add_machine(
        built.cluster, spec=spec, control_plane=True, owner_spec=provider_id, metadata=metadata, wait=False
    )
    # The interface has the network's second address, while the load balancer has its first.
    addresses = [{"type": "ExternalIP", "address": address} for address in (server.ip, f"{server.ipv6_net}2")]
    await store(machine, READY | {"phase": "Running", "addresses": addresses})
    healthy = {"type": "APIServerPodHealthy", "status": "True", "reason": "Running", "message": "", **WHEN}
    await machine.owner.patch_status({"conditions": [healthy]})
    stored = METAL_SPEC | {
        "provisioningState": "provisioned",
        "hetznerClusterRef": "demo",
        "errorCount": 0,
        "errorMessage": "",
        "ipv4": server.ip,
        "ipv6": f"{server.ipv6_net}1",
        "hardwareDetails": {
            "ramGB": 64,
            "cpu": {"clockGigahertz": "3.6"},
            "nics": [{"ip": f"{server.ip}/26"}],
        },
        "conditions": READY["conditions"],
    }
    consumer = {
        "apiVersion": INFRASTRUCTURE,
        "kind": kind,
        "name": machine.name,
        "namespace": world.namespace,
    }
    metadata = {
        "finalizers": [f"{GROUP}/hetznerbaremetalhost"],
        "ownerReferences": [await machine.reference()],
    }
    built.host = await add_host(
        world, "dedicated", {"consumerRef": consumer, "status": stored}, metadata=metadata, server=server
    )
    return machine


async def _workload(world, built):
    """Its cloud controller manager runs elsewhere, so nothing in it shows that there is one."""
    workload = await built.cluster.connect()
    await built.cluster.register_node("first", ready=True, provider_id=f"hcloud://{built.first.id}")
    token, login = (
        world.project.token,
        {"robot-user": world.account.user, "robot-password": world.account.password},
    )
    entries = {"hcloud": token, "token": token, "network": str(built.network.id), **login}
    entries |= {"apiserver-host": built.balancer.ipv4, "apiserver-port": "6443"}
    await workload.kube.within("kube-system").create(secret("hcloud", entries))
