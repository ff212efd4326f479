"""Clusters from the shipped templates: giving them hosts, waiting for them and watching them."""

import sys
from types import SimpleNamespace

import yaml

from caph.sandbox.install import shipped
from caph.sandbox.objects import decode, merged
from caph.sandbox.processes import output_of
from tests.harness import condition, consistently, dig, eventually
from tests.harness.hosts import add_host

OLD, NEW = "v1.33.4", "v1.34.3"
MIXED = "hetzner-hcloud-control-planes"
PATIENCE = 600
POOL = {"labels": {"baremetal-pool": "pool"}}


async def render(sandbox, name, flavor="", **options):
    return await sandbox.render(
        name, flavor, **{"BAREMETAL_POOL": "pool", "KUBERNETES_VERSION": NEW} | options
    )


def edit(objects, kind, name, spec):
    """Merge `spec` into that of one of the objects."""
    (obj,) = [it for it in objects if (it["kind"], it["metadata"]["name"]) == (kind, name)]
    obj["spec"] = merged(obj["spec"], spec)


async def check_and_apply(sandbox, objects):
    """Apply what `caph check` has passed, and return its report."""
    manifests = yaml.safe_dump_all(objects)
    env = sandbox.hetzner.environment | sandbox.management.tool_environment | {"HCLOUD_TOKEN": ""}
    report = await output_of(sys.executable, "-m", "caph", "check", "-f", "-", env=env, stdin=manifests)
    await sandbox.management.apply(manifests)
    return report


async def add_hosts(sandbox, count, **options):
    home = SimpleNamespace(account=sandbox.account, kube=sandbox.management.kube)
    return [await add_host(home, metadata=POOL, **options) for _ in range(count)]


async def running(sandbox, name, count, version=NEW, kube=None):
    """The cluster's Machines, once it has that many, all Ready and up to date, on Nodes of that version."""
    kube = kube or sandbox.management.kube

    async def check():
        machines = await kube.list("Machine", labels=f"cluster.x-k8s.io/cluster-name={name}")
        for obj in [await kube.get("Cluster", name), *machines]:
            for wanted in ("Available",) if obj["kind"] == "Cluster" else ("Ready", "UpToDate"):
                found = condition(obj, wanted)
                assert found.get("status") == "True", f"{obj['metadata']['name']}: {found}"
        assert [dig(machine, "status.nodeInfo.kubeletVersion") for machine in machines] == [version] * count
        nodes = await sandbox.workload(name).kube.list("Node")
        assert sorted(dig(node, "spec.providerID", "") for node in nodes) == provider_ids(machines)
        return machines

    return await eventually(check, PATIENCE)


def provider_ids(machines):
    return sorted(machine["spec"]["providerID"] for machine in machines)


def changes_at_hetzner(sandbox):
    """Every write to either API so far, and all that was done to each host."""
    hosts = [
        (host.installs, len(host.resets), len(host.boots), len(host.commands.matching("*")))
        for host in sandbox.account.hosts.values()
    ]
    return list(sandbox.project.requests.writes), list(sandbox.account.requests.writes), hosts


async def assert_bootstrap_data_untouched(sandbox, kube):
    for machine in await kube.list("Machine"):
        if (reference := machine["spec"]["infrastructureRef"])["kind"] == "HCloudMachine":
            data = await kube.get("Secret", machine["spec"]["bootstrap"]["dataSecretName"])
            assert sandbox.project.server_named(reference["name"]).user_data == decode(data["data"]["value"])


async def move(source, target):
    """Every object of our kinds must arrive, and none stay."""

    async def ours(kube):
        kinds = [crd["spec"]["names"]["kind"] for crd in shipped("crds/*.yaml")]
        return {(kind, obj["metadata"]["name"]) for kind in kinds for obj in await kube.list(kind)}

    async def source_is_empty():
        assert await ours(source.kube) == set()
        return await source.kube.list("Cluster") == []

    before = await ours(source.kube)
    await source.clusterctl("move", f"--to-kubeconfig={target.api.kubeconfig}")
    assert await ours(target.kube) == before
    await eventually(source_is_empty)


async def restart_and_move(sandbox, verify):
    """`verify(kube)` holds before and after each, and neither changes anything. Returns the new home."""
    source = sandbox.management
    await verify(source.kube)
    target = await sandbox.add_management()
    before = changes_at_hetzner(sandbox)

    def unchanged():
        now = changes_at_hetzner(sandbox)
        assert now == before, [
            [it for it in new if it not in old] for new, old in zip(now, before, strict=True)
        ]
        return True

    await source.controller.restart()
    await consistently(unchanged, 5)
    await verify(source.kube)

    await move(source, target)
    await source.close()
    await verify(target.kube)
    unchanged()
    return target


async def all_gone(sandbox, kube=None, lent=()):
    """Wait until no cluster is left, in Kubernetes or at Hetzner, where just what was `lent` stays."""
    kube = kube or sandbox.management.kube

    async def check():
        for kind in ("Cluster", "HetznerCluster", "HCloudMachine", "HetznerBareMetalMachine"):
            assert [(it["metadata"]["name"], condition(it, "Ready")) for it in await kube.list(kind)] == []
        return True

    await eventually(check, PATIENCE)
    assert sorted(sandbox.project.leftovers()) == sorted(map(str, lent))
    assert [host.number for host in sandbox.account.hosts.values() if host.kubelet_running] == []
