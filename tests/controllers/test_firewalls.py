"""Managed and existing firewalls."""

import pytest

from caph.sandbox.cloud.resources import Target
from caph.sandbox.robot import root_archive
from tests.controllers.metal.support import IMAGE_COMMAND
from tests.controllers.test_networks import borrowing
from tests.harness import consistently, eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine
from tests.harness.services import add_node, add_service

pytestmark = pytest.mark.world(speed=20)
KUBELET = {"port": "10250", "peers": ["nodes"]}
API = {"port": "6443", "peers": ["loadBalancers"]}
WEB = {"port": "443", "cidrs": ["0.0.0.0/0", "::/0"]}


def sources(world, port):
    rules = [rule for wall in world.project.firewalls.values() for rule in wall.rules if rule.port == port]
    return {source.removesuffix("/32") for rule in rules for source in rule.source_ips}


def names(world, machine):
    return {wall.name for wall in world.project.firewalls_of(machine.server)}


async def test_firewalls_are_in_force_from_the_first_boot_and_follow_the_nodes(world):
    office = world.project.add_firewall("office")
    cluster = await world.cluster(spec={"firewall": {"rules": [KUBELET, API], "existing": ["office"]}})
    plain = await cluster.machine("plain")
    edges = [await cluster.machine(f"edge-{n}", {"firewall": {"rules": [WEB]}}) for n in range(2)]

    ordered = [len(request.body["firewalls"]) for request in world.project.requests.matching("POST /servers")]
    assert ordered == [2, 3, 3]
    assert names(world, plain) == {"demo-cluster", "office"}
    assert names(world, edges[0]) == names(world, edges[1])
    assert sources(world, "6443") == {await cluster.field("spec.controlPlaneEndpoint.host")}
    await eventually(lambda: sources(world, "10250") == {m.server.ipv4 for m in (plain, *edges)})

    await world.controller.restart()
    for edge in edges:
        await edge.delete()
    await eventually(lambda: sources(world, "10250") == {plain.server.ipv4} and not sources(world, "443"))
    await plain.delete()
    await cluster.delete()
    assert world.project.leftovers() == [str(office)]
    assert not world.project.requests.writes.matching(f"* /firewalls/{office.id}*")


@pytest.mark.world(flags=["--sync-period=30s"])
async def test_a_running_cluster_can_gain_and_lose_its_firewall_and_drift_is_repaired(world):
    cluster = await world.cluster()
    machine = await cluster.machine()
    assert not world.project.requests.matching("* /firewalls*")
    await cluster.patch_spec({"firewall": {"rules": [WEB]}})
    await eventually(lambda: names(world, machine) == {"demo-cluster"})

    (wall,) = world.project.firewalls.values()
    wall.rules, wall.applied_to = [], []
    await eventually(lambda: sources(world, "443") and names(world, machine))
    await cluster.patch_spec({"firewall": None})
    await eventually(lambda: not world.project.firewalls)


async def test_a_firewall_that_somebody_applied_by_selector_outlives_the_cluster(world):
    cluster = await world.cluster(spec={"firewall": {"rules": [WEB]}})
    (wall,) = world.project.firewalls.values()
    wall.applied_to.append(Target("label_selector", "team=web"))
    await cluster.delete()
    assert (world.project.leftovers(), wall.labels.get("caph-cluster")) == ([str(wall)], None)


async def test_no_server_is_ordered_without_a_firewall_that_it_should_have(world):
    cluster = await world.cluster()
    machine = await cluster.machine("worker", {"firewall": {"existing": ["late"]}}, wait=False)
    await machine.condition("Ready", False, "FirewallNotFound", says="late")
    assert not world.project.servers
    world.project.add_firewall("late")
    await machine.provisioned()
    assert names(world, machine) == {"late"}


async def test_a_server_with_no_public_interface_gets_no_firewall(world):
    cluster = await world.cluster(spec={"firewall": {"rules": [KUBELET]}})
    machine = await cluster.machine("private", {"publicNetwork": {"enableIPv4": False, "enableIPv6": False}})
    assert names(world, machine) == set()


async def test_the_load_balancer_of_a_service_is_let_in_for_as_long_as_it_exists(world):
    node_ports = {"port": "30000-32767", "peers": ["loadBalancers"]}
    cluster = await world.cluster(spec={"firewall": {"rules": [node_ports]}}, workload=True)
    api = await cluster.field("spec.controlPlaneEndpoint.host")
    await add_node(world, cluster.workload, "one")
    service = await add_service(world, cluster.workload)
    public, *_ = await service.addresses()
    await eventually(lambda: sources(world, "30000-32767") == {api, public})
    await service.delete()
    await eventually(lambda: sources(world, "30000-32767") == {api})


async def test_no_more_servers_are_bought_than_the_firewall_has_room_for(world):
    cidrs = [f"192.0.{n // 100}.{n % 100}/32" for n in range(498)]
    fixed = [{"port": "22", "cidrs": cidrs[start : start + 100]} for start in range(0, 498, 100)]
    cluster = await world.cluster(spec={"firewall": {"rules": [*fixed, KUBELET]}})
    await world.controller.kill()
    machines = [await cluster.machine(f"worker-{n}", wait=False) for n in range(4)]
    await world.controller.start()
    for machine in machines[:2]:
        await machine.provisioned()
    for machine in machines[2:]:
        await machine.condition("Ready", False, "FirewallFull")
    assert len(world.project.servers) == 2

    await cluster.patch_spec({"firewall": {"rules": [*fixed, KUBELET, WEB]}})
    await cluster.condition("FirewallsSynced", False, "FirewallFull", says="502")
    await cluster.condition("Ready", True)
    await cluster.patch_spec({"firewall": {"rules": [KUBELET]}})
    await eventually(lambda: len(sources(world, "10250")) == 4)


async def test_no_host_is_claimed_while_the_firewall_is_full(world):
    cidrs = [f"192.0.{n // 100}.{n % 100}/32" for n in range(500)]
    fixed = [{"port": "22", "cidrs": cidrs[start : start + 100]} for start in range(0, 500, 100)]
    cluster = await world.cluster(spec=ROBOT_CLUSTER | {"firewall": {"rules": [KUBELET]}})
    await cluster.patch_spec({"firewall": {"rules": [*fixed, KUBELET, WEB]}})
    await cluster.condition("FirewallsSynced", False, "FirewallFull")
    host = await add_host(world)
    machine = await add_machine(cluster, wait=False)
    await machine.condition("Ready", False, "FirewallFull", says="502")
    assert (await host.consumer(), world.account.requests.writes) == (None, [])

    await cluster.patch_spec({"firewall": {"rules": [KUBELET]}})
    await eventually(lambda: sources(world, "10250") == {host.server.ip})


async def test_nodes_behind_a_nat_gateway_are_let_in_by_its_public_address(world):
    company = world.project.add_network("company", "172.20.0.0/16")
    gateway = world.project.add_server("gateway", network=company)
    network = borrowing("172.20.1.0/24", natGateway=gateway.private_ips[0])
    await world.cluster(spec=network | {"firewall": {"rules": [KUBELET]}})
    await eventually(lambda: sources(world, "10250") == {gateway.ipv4})


async def test_a_server_that_awaits_the_restore_of_its_machine_keeps_its_firewall(world):
    cluster = await world.cluster()
    machine = await cluster.machine("edge", {"firewall": {"rules": [WEB]}})
    await world.controller.kill()
    await machine.patch({"metadata": {"finalizers": None}})
    await machine.delete()
    await world.controller.start()
    await cluster.condition("ServersAccountedFor", False)
    await consistently(lambda: names(world, machine))


@pytest.mark.world(speed=10)
async def test_ssh_is_open_to_a_server_only_while_its_image_is_written(world, tmp_path):
    (tmp_path / "write").write_text(IMAGE_COMMAND)
    world.controller.env["CAPH_IMAGE_COMMAND_DIR"] = str(tmp_path)
    await world.controller.restart()
    world.hetzner.robot.attach(world.project)
    url = "https://images.example/disk.raw"
    world.hetzner.robot.internet.publish(url, root_archive({"/usr/bin/cloud-init": ""}, compression=""))
    cluster = await world.cluster(spec=ROBOT_CLUSTER | {"firewall": {"rules": [KUBELET]}})
    plain, seen = await cluster.machine("plain"), []

    async def look(_):
        seen.append((names(world, machine), names(world, plain), sources(world, "22")))

    world.project.faults.before("POST */enable_rescue", look)
    world.project.faults.before("POST */poweroff", look)
    spec = {"imageName": None, "imageURL": url, "imageURLCommand": "write"}
    machine = await cluster.machine("written", spec, wait=False)
    await machine.provisioned()
    assert seen == [({"demo-cluster", "demo-rescue"}, {"demo-cluster"}, {"0.0.0.0/0", "::/0"})] * 2
    await eventually(lambda: names(world, machine) == {"demo-cluster"} and not sources(world, "22"))


async def test_a_firewall_that_still_lists_a_deleted_server_is_not_left_behind(world):
    cluster = await world.cluster(spec={"firewall": {"rules": [WEB]}})
    machine = await cluster.machine()
    (wall,), stale = world.project.firewalls.values(), Target("server", machine.server.id)
    await machine.delete()
    wall.applied_to.append(stale)
    await cluster.delete(wait=False)
    await eventually(lambda: world.project.requests.matching("DELETE /firewalls/*"))
    wall.applied_to.clear()
    await eventually(lambda: world.project.leftovers() == [])


@pytest.mark.world(speed=10)
async def test_a_host_is_let_in_from_its_whole_ipv6_range_also_while_its_status_is_lost(world):
    spec = {"firewall": {"rules": [KUBELET]}, "cloudControllerManager": {"addressFamily": "dualstack"}}
    cluster = await world.cluster(spec=ROBOT_CLUSTER | spec)
    host, machine = (await add_host(world)).server, await add_machine(cluster)
    await eventually(lambda: sources(world, "10250") == {host.ip, f"{host.ipv6_net}/64"})

    await machine.annotate({"cluster.x-k8s.io/paused": ""})
    await machine.condition("Paused", True)
    await machine.patch_status(None)
    await consistently(lambda: host.ip in sources(world, "10250"))

    waiting = {"type": "Ready", "status": "False", "reason": "WaitingForOwner"}
    await machine.patch_status({"conditions": [waiting | {"lastTransitionTime": "2100-01-01T00:00:00Z"}]})
    await consistently(lambda: host.ip in sources(world, "10250"))
    await machine.patch_status({"conditions": [waiting | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]})
    await eventually(lambda: not sources(world, "10250"))
