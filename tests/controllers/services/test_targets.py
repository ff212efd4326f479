"""Which nodes are targets, and what is said of their health."""

from ipaddress import IPv4Network

import aiohttp
import pytest

from caph.sandbox.cloud.resources import LoadBalancerType, Subnet
from caph.workload.services.targets import EXCLUDE
from tests.harness import consistently, eventually, manifest
from tests.harness.services import add_node, add_service


async def metrics(world):
    async with aiohttp.request("GET", f"http://{world.controller.metrics_address}/metrics") as reply:
        return [line for line in (await reply.text()).splitlines() if line.startswith("caph_load_balancer")]


async def test_a_node_costs_one_write_and_no_listener_is_rewritten(world, site):
    web = await site.service(given={"node-selector": "pool!=batch"})
    await web.served()
    world.project.requests.clear()
    await site.node("batch", {"pool": "batch"})
    second, node = await site.node("two")
    await web.targets(site.server, second)
    await web.annotate({"node-selector": None, "node-selecter": "pool!=batch"})
    await web.told("InvalidAnnotation", "node-selecter")
    await web.annotate({"node-selector": "pool!=batch", "node-selecter": None})
    await node.set_ready(False)
    await node.patch_spec({"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]})
    await web.targets(site.server)
    verbs = [each.path.rpartition("/")[2] for each in world.project.requests.writes]
    assert verbs == ["add_target", "remove_target"]


@pytest.mark.world(start=False)
@pytest.mark.parametrize("program", ["run", "ccm"])
async def test_a_robot_node_on_a_vswitch_is_a_target_unless_its_label_excludes_it(world, program):
    if program == "run":
        await world.controller.start()
        workload = (await world.cluster(workload=True)).workload
        (network,) = world.project.networks.values()
    else:
        workload, network = await world.workload(), world.project.add_network("k3s")
    vswitch = world.account.add_vswitch("nodes", 4000)
    network.subnets.append(Subnet(IPv4Network("10.0.1.0/24"), type="vswitch", vswitch_id=vswitch.id))
    host = world.account.add_host(name="robot")
    if program == "ccm":
        login = {"ROBOT_USER": world.account.user, "ROBOT_PASSWORD": world.account.password}
        await world.ccm(workload, env={"HCLOUD_NETWORK": "k3s", "ROBOT_ENABLED": "true", **login})
    servers = [(await add_node(world, workload, f"cloud-{n}", location="nbg1"))[0] for n in range(10)]
    public = await add_service(world, workload, "public")
    private = await add_service(world, workload, "private", {"use-private-ip": "true"})
    assert (await public.served()).location.name == {"run": "fsn1", "ccm": "nbg1"}[program]

    node = await workload.register_node(
        "robot", ready=True, provider_id=f"hrobot://{host.number}", node_ip="10.0.1.2"
    )
    await public.targets(*servers, host.ip)
    await private.targets(*servers, "10.0.1.2")
    await node.patch({"metadata": {"labels": {EXCLUDE: "true"}}})
    await private.told("NodesExcluded", f"robot, because of the label {EXCLUDE}")
    await private.targets(*servers)


async def test_robot_trouble_removes_no_target_and_delays_no_service(world, site):
    host = world.account.add_host(name="robot")
    await site.workload.register_node("robot", ready=True, provider_id=f"hrobot://{host.number}")
    web = await site.service()
    await web.targets(site.server, host.ip)
    world.account.faults.hang("*", count=None)
    await world.controller.restart()
    second, _ = await site.node("two")
    await web.targets(site.server, second, host.ip)


async def test_targets_stay_private_when_the_only_node_is_replaced_under_a_bad_annotation(site):
    web = await site.service(given={"use-private-ip": "true"})
    await web.targets(site.server)
    await web.annotate({"use-private-ip": "ture"})
    await web.told("InvalidAnnotation")
    await site.first_node.delete()
    await web.targets()
    second, _ = await site.node("two")
    await web.targets(second)
    assert web.balancer.targets[0].use_private_ip


async def test_one_bad_node_spoils_nothing_else(world, site):
    await site.node("no-ipv4", public=["ipv6"])
    await site.node("far-away", location="ash", network=None)
    deleted, _ = await site.node("deleted")
    theirs = world.project.add_server("theirs", labels={"caph-namespace": "other", "caph-cluster": "other"})
    intruder = await site.workload.register_node("intruder", ready=True, provider_id=f"hcloud://{theirs.id}")
    await intruder.event("ServerOfAnotherCluster")
    world.project.delete_server(deleted)  # Only now, or the search for the intruder would find it gone.

    web = await site.service()
    balancer = await web.served()
    assert [target.value for target in balancer.targets] == [site.server.id] and list(balancer.services) == [
        80
    ]
    await web.told("NodesWithoutIPv4", "no-ipv4")
    await web.told("TargetRefused", "Node far-away")
    await web.told("TargetRefused", "Node deleted")


async def test_a_node_over_the_limit_is_named_and_gets_the_next_free_place(world, site):
    world.project.get(LoadBalancerType, "lb21").max_targets = 2
    await world.controller.restart()
    second, node = await site.node("two")
    web = await site.service(given={"type": "lb21"})
    await web.served()
    world.project.requests.clear()
    third, _ = await site.node("a-third")
    await web.told("MaxTargetsReached", "a-third")
    assert not world.project.requests.writes

    # Hetzner answers invalid_input to the removal of a target that is already gone.
    web.balancer.targets[:] = [target for target in web.balancer.targets if target.value != second.id]
    await node.delete()
    await web.targets(site.server, third)
    assert [each.status for each in world.project.requests.matching("*/remove_target")] == [422]
    assert not await web.events("TargetRefused")


@pytest.mark.world(speed=40)
async def test_target_health_shows_in_metrics_and_events(world, site):
    def series(health, count):
        labels = f'cluster="{world.namespace}/demo",health="{health}",port="80",service="default/web"'
        return f"caph_load_balancer_targets{{{labels}}} {count}.0"

    web = await site.service()
    await web.told("NoHealthyTargets", "fails on one")
    assert series("unhealthy", 1) in await metrics(world)

    world.project.set_health(site.server, True)
    second, node = await site.node("two")
    await web.told("TargetsUnhealthy", "fails on two")
    world.project.set_health(second, True)
    await node.set_ready(False)
    await web.told("TargetsHealthy")
    assert {series("healthy", 2), series("unhealthy", 0)} <= set(await metrics(world))
    await web.delete()
    assert await metrics(world) == []


@pytest.mark.world(speed=40, flags=["--sync-period=100h"])
async def test_a_failing_pod_and_a_recovery_are_seen_without_an_audit(world, site):
    def endpoints(ready):
        return [{"addresses": ["10.244.0.5"], "nodeName": "one", "conditions": {"ready": ready}}]

    world.project.set_health(site.server, True)
    metadata = {"namespace": "default", "labels": {"kubernetes.io/service-name": "web"}}
    body = {"addressType": "IPv4", "endpoints": endpoints(True)}
    pods = await site.workload.create(
        manifest("discovery.k8s.io/v1", "EndpointSlice", "web", metadata, **body)
    )
    web = await site.service()
    await web.served()
    requests = world.project.requests
    requests.clear()
    await eventually(lambda: requests.matching("GET /load_balancers"))
    requests.clear()
    await world.hetzner.clock.sleep(150)
    assert not requests.matching("GET /load_balancers")

    world.project.set_health(site.server, False)
    await pods.patch({"endpoints": endpoints(False)})
    await web.told("NoHealthyTargets", "fails on one")
    world.project.set_health(site.server, True)
    await web.told("TargetsHealthy")


async def test_a_new_service_has_a_node_that_has_just_joined_from_its_first_request(world, site):
    await (await site.service("first")).served()
    second, _ = await site.node("two")
    web = await site.service()
    balancer = await web.served()
    assert {target.value for target in balancer.targets} == {site.server.id, second.id}
    assert not world.project.requests.matching(f"POST /load_balancers/{balancer.id}/*")


async def test_a_subnet_that_was_added_since_the_audit_can_be_used(world, site):
    await (await site.service("first")).served()
    site.network.subnets.append(Subnet(IPv4Network("10.0.7.0/24")))
    await world.hetzner.clock.sleep(1)  # A younger reading counts as fresh.
    web = await site.service(given={"private-ipv4": "10.0.7.9"})
    assert "10.0.7.9" in await web.addresses()
    assert not await web.events("InvalidAnnotation")


@pytest.mark.world(speed=40, flags=["--sync-period=2m"])
async def test_at_rest_only_the_audit_asks_and_it_repairs_drift(world, site):
    web = await site.service(given={"protocol": "http", "health-check-interval": "5s"})
    balancer = await web.served()
    balancer.targets.clear()
    balancer.services[80].health_check.port = 1
    await web.targets(site.server)
    await eventually(lambda: balancer.services[80].health_check.port == web.node_ports[80])

    requests = world.project.requests
    requests.clear()
    await eventually(lambda: len(requests.matching("GET /load_balancers")) >= 2)
    await consistently(lambda: not requests.writes, 0.2)
    assert [call.resource for call in site.workload.writes()].count("services/status") == 1
