"""`clusterctl move`, which changes every UID and drops every status."""

from tests.clusters.running import (
    MIXED,
    NEW,
    OLD,
    add_hosts,
    changes_at_hetzner,
    move,
    provider_ids,
    render,
    running,
)
from tests.harness.handles import Handle


async def test_a_mixed_cluster_moves_untouched_and_then_upgrades_itself(sandbox):
    hosts = await add_hosts(sandbox, 2)
    await sandbox.management.apply(await render(sandbox, "nomad", MIXED, KUBERNETES_VERSION=OLD))
    machines = provider_ids(await running(sandbox, "nomad", 3, OLD))
    consumers = {host.name: await host.consumer() for host in hosts}
    before = changes_at_hetzner(sandbox)

    source = sandbox.management
    for api in (None, sandbox.workload("nomad").api):
        target = await sandbox.add_management(api)
        await move(source, target)
        assert provider_ids(await running(sandbox, "nomad", 3, OLD, target.kube)) == machines
        for name, consumer in consumers.items():
            host = Handle(target.kube, "HetznerBareMetalHost", name)
            await host.condition("Ready")
            assert await host.field("spec.consumerRef.name") == consumer
        for name in ("hcloud", "robot-ssh"):
            assert await target.kube.find("Secret", name)
        assert changes_at_hetzner(sandbox) == before
        await source.close()
        source = target

    await target.apply(await render(sandbox, "nomad", MIXED, KUBERNETES_VERSION=NEW))
    await running(sandbox, "nomad", 3, NEW, target.kube)
    assert sum(host.server.installs for host in hosts) == 2
    assert sandbox.project.outages == []
