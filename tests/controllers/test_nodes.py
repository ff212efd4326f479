"""Cloud nodes: initialised, tainted while off, and deleted only when their server is certainly gone."""

from ipaddress import ip_network

import pytest

from tests.controllers.sites import BOTH, addresses, serve
from tests.harness import consistently, eventually, secret
from tests.harness.services import add_service

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"

pytestmark = pytest.mark.world(start=False, speed=10)


async def test_a_machines_node_is_initialised_and_then_costs_nothing(world):
    site = await serve(world, "run")
    machine = await site.cluster.machine()
    own_taint = {"key": "example.com/dedicated", "effect": "NoSchedule"}
    node = await machine.join(taints=[own_taint])
    assert await node.field("spec.providerID") == await machine.field("spec.providerID")
    assert await node.taints() == [own_taint["key"]]
    assert await addresses(node) == [
        ("Hostname", "worker"),
        ("ExternalIP", machine.server.ipv4),
        ("InternalIP", machine.server.private_ips[0]),
    ]
    labels = await node.field("metadata.labels")
    assert labels["topology.kubernetes.io/zone"] == "fsn1-dc14"
    assert labels["node.kubernetes.io/instance-type"] == "cpx22"
    await node.condition("NetworkUnavailable", False, "RouteCreated")
    await world.hetzner.clock.sleep(15)
    before = len(site.workload.writes()), len(world.project.requests.writes)
    await world.controller.restart()
    await consistently(lambda: (len(site.workload.writes()), len(world.project.requests.writes)) == before, 2)


async def test_a_node_that_comes_before_its_machine_has_a_provider_id_is_initialised(world):
    site = await serve(world, "run")
    world.project.timings.boot = (900, 900)
    machine = await site.cluster.machine(wait=False)
    await machine.condition("ServerCreated")
    node = await machine.join()
    assert await node.field("spec.providerID") == f"hcloud://{machine.server.id}"


async def test_a_server_that_was_transferred_to_the_project_is_found_by_its_old_id(world):
    old = world.project.servers.pop(world.project.add_server("old").id)
    for number in range(60):
        world.project.add_server(f"newer-{number}")
    site = await serve(world, "ccm", network=False)
    await site.join("first")
    world.project.servers[old.id] = old
    await (await site.register("old", provider_id=f"hcloud://{old.id}")).initialized()


async def test_a_node_does_not_get_the_id_of_an_earlier_server_of_its_name(world):
    site = await serve(world, "ccm")
    old = await site.join("pool-1")
    await site.join("pool-2")
    await old.delete()
    world.project.delete_server(old.server)
    await world.hetzner.clock.sleep(10)
    new = await site.join("pool-1")
    assert await new.field("spec.providerID") == f"hcloud://{new.server.id}"


@BOTH
async def test_only_a_servers_own_addresses_are_accepted(world, mode):
    site = await serve(world, mode)
    good, other = (world.project.add_server(name, network=site.network) for name in ("good", "thief"))
    ipv6 = str(ip_network(good.ipv6)[0x42])
    node = await site.register("good", node_ip=f"{good.private_ips[0]},{ipv6}")
    await node.initialized()
    assert await addresses(node) == [
        ("InternalIP", good.private_ips[0]),
        ("ExternalIP", ipv6),
        ("Hostname", "good"),
    ]
    thief = await site.register(other.name, node_ip=good.private_ips[0])
    assert good.private_ips[0] in (await thief.event("AddressNotOwned"))["message"]
    twin = await site.register("twin", provider_id=f"hcloud://{good.id}")
    assert "good" in (await twin.event("ServerTaken"))["message"]
    assert UNINITIALIZED in await thief.taints() and UNINITIALIZED in await twin.taints()
    await site.has_routes({"10.244.0.0/24": good.private_ips[0]})


async def test_a_node_cannot_claim_another_clusters_server(world):
    site = await serve(world, "run")
    other = await world.cluster("other")
    theirs = await other.machine("theirs")
    their_network = world.project.networks[await other.field("status.networkStatus.id")]
    world.project.add_server("autoscaled", network=their_network)
    world.project.add_server("of-go", labels={"caph-cluster-demo": "owned"})
    claims = [await site.register(name) for name in ("theirs", "autoscaled", "of-go")]
    claims.append(await site.register("by-id", provider_id=f"hcloud://{theirs.server.id}"))
    for node in claims:
        await node.event("ServerOfAnotherCluster")
        assert UNINITIALIZED in await node.taints()
    assert site.routes == {}


@BOTH
async def test_nodes_that_are_not_ours_are_left_alone(world, mode):
    site = await serve(world, mode)
    await site.join("ours")
    cases = [
        ("k3s", {"provider_id": "k3s://k3s"}, "ProviderIDOfK3s", "--disable-cloud-controller"),
        ("aws", {"provider_id": "aws:///i-1"}, "ProviderIDUnknown", "aws:///i-1"),
        ("elsewhere", {"provider_id": "hcloud://42"}, "ServerNotFound", "hcloud://42"),
        ("at-home", {}, "ServerNotFound", "at-home"),
        ("in-tree", {"external_cloud_provider": False}, "CloudProviderNotExternal", "--cloud-provider"),
    ]
    for name, options, reason, says in cases:
        node = await site.register(name, ready=False, **options)
        assert says in (await node.event(reason))["message"]
    await world.hetzner.clock.sleep(5)
    assert {call.name for call in site.workload.writes() if call.resource.startswith("nodes")} == {"ours"}


@BOTH
async def test_private_addresses_need_no_routes_and_no_named_network(world, mode):
    site = await serve(world, mode, network=False, routes=True)
    server = world.project.add_server("private", network=world.project.add_network("unnamed"))
    node = await site.register("private", node_ip=server.private_ips[0])
    await node.initialized()
    assert ("InternalIP", server.private_ips[0]) in await addresses(node)
    assert len(await site.said("NoNetwork")) == 1
    assert await node.taints() == []


async def test_a_server_that_is_off_taints_its_node_and_one_that_is_gone_deletes_it(world):
    site = await serve(world, "run")
    machine = await site.cluster.machine()
    node = await machine.join()
    world.project.power_off(machine.server)
    await node.set_ready("Unknown")
    await node.wait(lambda obj: SHUTDOWN in str(obj["spec"].get("taints")))
    world.project.power_on(machine.server)
    await node.set_ready()
    await node.wait(lambda obj: not obj["spec"].get("taints"))
    world.project.delete_server(machine.server)
    await node.set_ready("False")
    await node.gone()
    await machine.condition("Ready", False, "ServerNotFound")
    await site.has_routes({})


async def test_a_scale_down_gives_the_node_no_warning(world):
    site = await serve(world, "run")
    machine = await site.cluster.machine()
    node = await machine.join()
    await site.has_routes({"10.244.0.0/24": machine.server.private_ips[0]})
    await machine.delete()
    await site.has_routes({})
    assert await node.exists() and not await node.events("ServerNotFound")
    await node.set_ready("Unknown")
    await node.gone()


async def test_a_ready_node_and_a_renamed_servers_node_are_never_deleted(world):
    site = await serve(world, "ccm")
    ready, renamed = await site.join("ready"), await site.join("renamed")
    await site.controller.kill()
    world.project.delete_server(ready.server)
    renamed.server.name = "other"
    await renamed.set_ready("Unknown")
    await site.controller.start()
    assert "stays while it is Ready" in (await ready.event("ServerNotFound"))["message"]
    await ready.set_ready("Unknown")
    await ready.gone()
    assert await renamed.exists()


@pytest.mark.world(speed=600)
async def test_an_hour_of_failed_lookups_removes_nothing(world):
    site = await serve(world, "run")
    machine = await site.cluster.machine()
    node = await machine.join()
    routes = {"10.244.0.0/24": machine.server.private_ips[0]}
    await site.has_routes(routes)
    faults = world.project.faults
    failures = [
        lambda: faults.fail("*", "rate_limit_exceeded", count=None),
        lambda: faults.reply("*", 502, count=None),
        lambda: faults.reply("*", 404, count=None),
        lambda: faults.fail("*", "unauthorized", count=None),
        lambda: faults.cut_off("*", count=None),
        lambda: faults.hang("*", count=None),
    ]
    await node.set_ready("Unknown")
    for arm in failures:
        faults.clear()
        fault = arm()
        await eventually(fault.struck.is_set)
        await world.hetzner.clock.sleep(600)
        assert await node.exists() and site.routes == routes
    assert await machine.owner.field("metadata.annotations", {}) == {}
    world.project.delete_server(machine.server)
    faults.clear()
    await node.gone()


@BOTH
async def test_a_token_of_the_wrong_project_changes_nothing(world, mode):
    site = await serve(world, mode)
    node = await site.join("node")
    await site.has_routes({"10.244.0.0/24": node.server.private_ips[0]})
    wrong = world.hetzner.cloud.add_project()
    wrong.add_server("newcomer", network=wrong.add_network("k3s"))
    await site.controller.kill()
    await node.set_ready("Unknown")
    await world.secret.patch({"data": secret("", {"hcloud": wrong.token})["data"]})
    await site.controller.start(env={"HCLOUD_TOKEN": wrong.token})
    newcomer = await site.register("newcomer")
    await newcomer.event("HCloudCredentialsSuspect")
    await consistently(node.exists, 1)
    assert not await newcomer.field("spec.providerID") and not wrong.requests.writes


async def test_a_wrong_token_is_suspected_although_an_old_hccm_left_the_nodes_unlabelled(world):
    site = await serve(world, "ccm", network=False)
    node = await site.join("node")
    await site.controller.kill()
    await node.patch({"metadata": {"labels": {"instance.hetzner.cloud/provided-by": None}}})
    web = await add_service(world, site.workload, given={"location": "fsn1"})
    wrong = world.hetzner.cloud.add_project()
    await site.controller.start(env={"HCLOUD_TOKEN": wrong.token})
    await web.told("HCloudCredentialsSuspect")
    assert not wrong.requests.writes


@pytest.mark.world(speed=300)
async def test_idle_unready_and_unknown_nodes_cost_little(world):
    """Three clusters share the project, with 200 nodes between them and 30 routes that lead nowhere."""
    site = await serve(world, "run")
    world.project.quotas.servers = 300
    clusters = [site.cluster]
    for name in ("second", "third"):
        clusters.append(await world.cluster(name, {"hcloudNetwork": {"enabled": False}}, workload=True))
    for n in range(30):
        site.add_route(f"10.99.{n}.0/24", "10.0.0.250")
    for n in range(200):
        world.project.add_server(f"node-{n}", network=site.network if n % 3 == 0 else None)
    nodes = [await clusters[n % 3].register_node(f"node-{n}", pod_cidr="") for n in range(200)]
    for node in nodes:
        await node.initialized()
    world.project.requests.clear()
    began = world.hetzner.clock.now()
    for node in nodes[::10]:
        await node.set_ready("Unknown")
    for n in range(20):
        await site.register(f"stranger-{n}", ready=False)
    await world.hetzner.clock.sleep(began + 3600 - world.hetzner.clock.now())
    assert len(world.project.requests) < 900
    assert len(site.routes) == 30
