"""Robot nodes: beside cloud nodes and routes, within Robot's limits."""

import asyncio
from ipaddress import ip_network

import pytest

from tests.controllers.sites import BOTH, addresses, serve
from tests.harness import consistently, dig, eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine
from tests.harness.services import FINALIZER, add_service

pytestmark = pytest.mark.world(start=False, speed=10)


async def serve_with_vswitch(world, mode):
    site = await serve(world, mode)
    site.add_vswitch_subnet("10.0.1.0/24")
    await site.controller.restart()
    return site


@BOTH
async def test_a_robot_node_on_a_vswitch_joins_ten_routed_cloud_nodes(world, mode):
    site = await serve_with_vswitch(world, mode)
    cloud = await asyncio.gather(*(site.join(f"cloud-{n}") for n in range(10)))
    host = world.account.add_host("dedicated", product="AX41-NVMe", dc="FSN1-DC18")
    node = await site.register("robot", provider_id=f"hrobot://{host.number}", node_ip="10.0.1.2")
    await node.initialized()
    assert await addresses(node) == [
        ("InternalIP", "10.0.1.2"),
        ("Hostname", "robot"),
        ("ExternalIP", host.ip),
    ]
    labels = await node.field("metadata.labels")
    assert labels["instance.hetzner.cloud/provided-by"] == "robot"
    assert labels["topology.kubernetes.io/zone"] == "fsn1-dc18"
    await site.has_routes({await n.field("spec.podCIDR"): n.server.private_ips[0] for n in cloud})

    left_by_hccm = {"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"}
    await node.patch_status({"conditions": [*await node.field("status.conditions"), left_by_hccm]})
    await node.condition("NetworkUnavailable", False)
    assert len(await site.said("NoRouteForRobot")) == 1
    assert await node.taints() == []


@BOTH
async def test_private_addresses_and_robot_work_with_routes_off(world, mode):
    site = await serve(world, mode, routes=False, pod_cidr="")
    cloud = await site.join("cloud", pod_cidr="")
    with_range = await site.join("with-range")
    host = world.account.add_host("robot")
    robot = await site.register("robot", node_ip="192.168.100.2")
    await robot.initialized()
    assert ("InternalIP", cloud.server.private_ips[0]) in await addresses(cloud)
    assert ("InternalIP", "192.168.100.2") in await addresses(robot)
    assert await robot.field("spec.providerID") == f"hrobot://{host.number}"
    assert await with_range.taints() == []
    assert not world.project.requests.matching("*_route")


async def test_a_robot_node_gets_only_addresses_and_certificates_of_its_own(world):
    site = await serve_with_vswitch(world, "ccm")
    hosts = {name: world.account.add_host(name) for name in ("a", "b", "c", "d", "e")}
    ipv6 = str(ip_network(f"{hosts['a'].ipv6_net}/64", strict=False)[2])
    node = await site.register("a", node_ip=f"10.0.1.2,{ipv6}")
    await node.initialized()
    assert (await addresses(node))[:2] == [("InternalIP", "10.0.1.2"), ("ExternalIP", ipv6)]
    for name, ip in {"b": "10.0.1.2", "c": "10.0.0.5", "d": hosts["a"].ip, "e": "10.96.0.1"}.items():
        await (await site.register(name, node_ip=ip)).event("AddressNotOwned")
    await (await node.request_certificate("a", "10.0.1.2", ipv6, hosts["a"].ip)).condition("Approved")
    for ip in ("10.0.1.3", "10.96.0.1", hosts["b"].ip):
        await (await node.request_certificate("a", ip)).event("CSRNotApproved")


@pytest.mark.world(speed=60)
async def test_a_certificate_for_a_vswitch_address_waits_until_its_range_is_declared(world):
    site = await serve(world, "run")
    requests = []
    for name, ip in {"coupled": "10.0.1.2", "plain": "192.168.100.2"}.items():
        world.account.add_host(name)
        node = await site.register(name, node_ip=ip)
        await node.initialized()
        requests.append(await node.request_certificate(name, ip))
        assert "robotInternalRanges" in (await requests[-1].event("CSRNotApproved"))["message"]
    site.add_vswitch_subnet("10.0.1.0/24")
    await requests[0].condition("Approved")
    assert not await requests[1].field("status.conditions")
    await site.cluster.patch_spec({"cloudControllerManager": {"robotInternalRanges": ["192.168.100.0/24"]}})
    await requests[1].condition("Approved")


@pytest.mark.parametrize("form", ["hcloud://bm-", "hrobot://"])
async def test_a_bare_metal_node_carries_its_machines_provider_id(world, form):
    await world.controller.start()
    switch = {"capi.syself.com/use-hrobot-provider-id-for-baremetal": str(form == "hrobot://").lower()}
    cluster = await world.cluster(spec=ROBOT_CLUSTER, metadata={"annotations": switch}, workload=True)
    host = await add_host(world)
    machine = await add_machine(cluster)
    node = await machine.join("bm-metal")
    assert await node.field("spec.providerID") == await machine.field("spec.providerID")
    assert await node.field("spec.providerID") == f"{form}{host.server.number}"
    if form == "hrobot://":
        await node.delete()
        node = await machine.join("bm-metal", provider_id=f"hcloud://bm-{host.server.number}")
        assert f"hrobot://{host.server.number}" in (await node.event("ProviderIDMismatch"))["message"]
    else:
        other = await world.cluster("other", workload=True)
        await (await other.register_node("bm-metal")).event("ServerOfAnotherCluster")


async def test_a_server_that_is_new_or_renamed_since_the_listing_is_found(world):
    renamed = world.account.add_host("old-name")
    site = await serve(world, "ccm")
    await eventually(lambda: world.account.requests.matching("GET /server"))
    renamed.name = "new-name"
    added = world.account.add_host("added")
    for host in (renamed, added):
        node = await site.register(host.name, ready=False)
        assert dig(await node.initialized(), "spec.providerID") == f"hrobot://{host.number}"
    for n in range(40):
        stranger = await site.register(f"stranger-{n}", ready=False)
    await eventually(stranger.events)
    assert len(world.account.requests) <= 16
    assert await node.exists()


@pytest.mark.world(speed=100)
async def test_robot_trouble_costs_one_request_per_pause_and_delays_no_cloud_node(world):
    world.account.maintenance = True
    site = await serve(world, "ccm")
    hosts = [world.account.add_host(f"robot-{n}") for n in range(20)]
    nodes = [await site.register(h.name, provider_id=f"hrobot://{h.number}", ready=False) for h in hosts]
    await nodes[-1].event("RobotMaintenance")
    await site.join("during-maintenance")
    limit = world.account.faults.reply("*", 403, count=None)
    world.account.maintenance = False
    await nodes[-1].event("RobotRateLimitExceeded")
    await site.join("during-the-limit")
    assert len(world.account.requests) < len(nodes)
    limit.clear()
    for node in nodes:
        await node.initialized()


@pytest.mark.world(speed=0.1)  # A request to Robot then times out later than this test.
async def test_a_wrong_robot_login_is_tried_once_and_a_hanging_robot_delays_no_cloud_node(world):
    site = await serve(world, "ccm", env={"ROBOT_PASSWORD": "wrong"})
    for n in range(5):
        await (await site.register(f"robot-{n}", provider_id=f"hrobot://{n + 1}")).event(
            "RobotCredentialsInvalid"
        )
    assert world.hetzner.robot.failed_logins == 1
    hang = world.account.faults.hang("*", count=None)
    await site.controller.restart(env={"ROBOT_PASSWORD": world.account.password})
    await eventually(hang.struck.is_set)
    await site.join("cloud")


@pytest.mark.world(speed=100)
async def test_a_robot_node_goes_only_with_its_server_in_the_right_account(world):
    site = await serve(world, "ccm")
    host = world.account.add_host("robot")
    node = await site.register("robot")
    await node.initialized()
    host.power_off()
    await node.set_ready("Unknown")
    await node.wait(lambda obj: "kubernetes.io/shutdown" in str(obj["spec"]["taints"]))

    other = world.hetzner.robot.add_account()
    await site.controller.restart(env={"ROBOT_USER": other.user, "ROBOT_PASSWORD": other.password})
    await node.event("RobotCredentialsSuspect")
    await consistently(node.exists, 0.5)

    world.account.requests.clear()
    await site.controller.restart()
    await eventually(lambda: world.account.requests.matching("GET /reset/*"))
    world.account.remove_host(host)
    await node.gone()


@BOTH
async def test_a_node_in_a_subnet_that_was_added_since_the_audit_is_initialised(world, mode):
    site = await serve_with_vswitch(world, mode)
    await site.join("cloud")
    site.add_vswitch_subnet("10.0.2.0/24")
    world.account.add_host("robot")
    node = await site.register("robot", node_ip="10.0.2.2")
    await node.initialized()
    assert not await node.events("AddressNotOwned")


async def test_a_hosts_vswitch_address_serves_its_node_its_certificate_and_load_balancers(world):
    await world.controller.start()
    vswitch = {"id": world.account.add_vswitch().id, "subnetCidrBlock": "10.0.1.0/24"}
    cluster = await world.cluster(spec=ROBOT_CLUSTER | {"vSwitch": vswitch}, workload=True)
    host = await add_host(world)
    machine = await add_machine(cluster)
    node = await machine.join("bm-metal")
    (private,) = [a["address"] for a in await machine.field("status.addresses") if a["type"] == "InternalIP"]
    assert private.startswith("10.0.1.") and ("InternalIP", private) in await addresses(node)
    await (await node.request_certificate("bm-metal", private, host.server.ip)).condition("Approved")
    await (await node.request_certificate("bm-metal", "10.0.1.200")).event("CSRNotApproved")
    web = await add_service(world, cluster.workload, given={"use-private-ip": "true"})
    await web.targets(private)


async def test_without_a_robot_login_and_node_controllers_only_load_balancers_are_served(world):
    flags, env = (
        ["--controllers=*,-cloud-node,-cloud-node-lifecycle"],
        {"ROBOT_USER": "", "ROBOT_PASSWORD": ""},
    )
    site = await serve(world, "ccm", routes=False, flags=flags, env=env)
    site.add_vswitch_subnet("10.0.1.0/24")
    server = world.project.add_server("cloud", network=site.network)
    await site.register("cloud", provider_id=f"hcloud://{server.id}")
    once_served = {"instance.hetzner.cloud/provided-by": "cloud"}
    gone = await site.register("gone", ready=False, provider_id="hcloud://42", labels=once_served)
    robot = await site.register("robot", provider_id=f"hrobot://{world.account.add_host('robot').number}")
    await robot.patch_status({"addresses": [{"type": "InternalIP", "address": "10.0.1.2"}]})
    web = await add_service(world, site.workload, given={"use-private-ip": "true", "location": "fsn1"})
    await web.targets(server, "10.0.1.2")
    assert await gone.exists() and not world.account.requests
    assert not [call for call in site.workload.writes() if call.resource.startswith("nodes")]


async def test_a_wrong_cloud_token_is_suspected_in_a_cluster_of_robot_nodes(world):
    site = await serve(world, "ccm", network=False)
    world.account.add_host("robot")
    await (await site.register("robot")).initialized()
    web, leaving = [await add_service(world, site.workload, name) for name in ("web", "leaving")]
    balancer, _ = await web.served(), await leaving.served()
    wrong = world.hetzner.cloud.add_project()
    await site.controller.restart(env={"HCLOUD_TOKEN": wrong.token})
    await leaving.delete(wait=False)
    await web.told("HCloudCredentialsSuspect")
    await consistently(leaving.exists, 0.5)
    assert not wrong.requests.writes

    await site.controller.restart()
    await leaving.gone()
    assert list(world.project.load_balancers.values()) == [balancer]

    await site.controller.kill()
    world.project.load_balancers.clear()
    await site.controller.start()
    await web.patch({"metadata": {"finalizers": None}})
    await web.wait_field("metadata.finalizers", [FINALIZER])
    await eventually(lambda: web.balancer)
