"""Claiming and releasing hosts."""

import asyncio

import pytest

from caph.sandbox.robot import Quirks, Timings
from tests.controllers.metal.support import (
    HARDWARE,
    ONE_INSTALL,
    PERMANENT_ERROR,
    REBOOT,
    REMEDIATE,
    UNTOUCHED,
    activity,
    annotated,
    annotations,
    backdate,
    blocked,
    mark_unhealthy,
    record,
    usual_speed,
)
from tests.harness import ApiError, consistently, eventually
from tests.harness.hosts import RAID, add_host, add_machine

pytestmark = usual_speed


async def test_an_unclaimed_host_is_quiet(world):
    host = await add_host(world)
    await host.condition("Ready")
    writes = len(world.writes())
    await consistently(lambda: len(world.writes()) == writes, 1)
    assert (world.account.requests, host.server.connections, await host.events()) == ([], 0, [])
    assert '"ERROR"' not in world.controller.log.upper()
    await host.delete()


async def test_machines_that_race_get_a_host_each_and_the_rest_wait(world, cluster):
    machines = [await add_machine(cluster, f"m{n}", wait=False) for n in range(4)]
    for machine in machines:
        await blocked(machine, "NoFreeHost", says="matches hostSelector")
    hosts = await asyncio.gather(*(add_host(world) for _ in range(3)))
    for host in hosts:
        await host.wait_field("status.provisioningState", "provisioned")
        assert activity(host.server) == ONE_INSTALL
    consumers = {await host.consumer() for host in hosts}
    (left,) = (machine for machine in machines if machine.name not in consumers)
    await blocked(left, "NoFreeHost", says="claimed")


async def test_a_machine_says_why_each_host_is_out(world, cluster):
    pool = {"labels": {"pool": "a"}}
    hosts = [
        await add_host(world, "elsewhere", metadata={"labels": {"pool": "b"}}),
        await add_host(world, "serviced", {"maintenanceMode": True}, metadata=pool),
        await add_host(world, "broken", metadata=pool | {"annotations": {PERMANENT_ERROR: ""}}),
        await add_host(world, "mirrored", raid=True, metadata=pool),
        await add_host(world, "reserved", {"consumerRef": {"name": "gone"}}, metadata=pool),
        original := await add_host(world, "original", metadata=pool),
        twin := await add_host(world, "twin", server=original.server),
    ]
    await blocked(original, "DuplicateServerID", says="/twin")
    await blocked(hosts[4], "ConsumerMissing")
    selector = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]}
    machine = await add_machine(cluster, spec={"hostSelector": selector}, wait=False)

    message = await blocked(machine, "NoFreeHost")
    for part in (
        "serviced: in maintenance",
        "broken: marked",
        "swraid is 0",
        "reserved: reserved",
        "original: sharing",
    ):
        assert part in message
    assert "elsewhere" not in message
    assert all(activity(host.server) == UNTOUCHED for host in hosts)

    await twin.delete()
    await machine.provisioned()
    assert await original.consumer() == machine.name


async def test_a_bad_layout_claims_no_host(world, cluster):
    host = await add_host(world)
    partitions = [{"mount": "/var", "fileSystem": "ext4", "size": "all"}]
    machine = await add_machine(cluster, spec={"installImage": {"partitions": partitions}}, wait=False)
    await blocked(machine, "LayoutInvalid", says="nothing is mounted at /")
    assert await host.consumer() is None


@pytest.mark.parametrize(
    "install",
    [
        {"partitions": [{"mount": "/ ext4 all\nDRIVE2 /dev/sdb", "fileSystem": "ext4", "size": "all"}]},
        {"image": {"path": None}},
        {"image": {"name": "a", "url": "https://images.example/a.zip"}},
        {"imageURLCommand": "write"},
        {"deviceStringType": "wwn"},
        {"swraidLevel": 4},
    ],
)
async def test_what_cannot_be_installed_is_refused_on_apply(cluster, install):
    with pytest.raises(ApiError, match=r"spec\.installImage"):
        await add_machine(cluster, spec={"installImage": install}, wait=False)


async def test_a_released_host_runs_no_pods_and_is_used_again(world, cluster):
    host = await add_host(world, raid=True)
    server = host.server
    first = await add_machine(cluster, "first", RAID)
    assert server.pods_running
    await first.delete()
    assert not (server.kubelet_running or server.pods_running)
    assert (server.name, await host.consumer(), await host.field("metadata.labels")) == ("first", None, None)

    server.restart()
    await eventually(lambda: server.boots == ["rescue", "installed", "installed"] and server.running)
    await consistently(lambda: not server.kubelet_running, 0.3)

    await add_machine(cluster, "second", RAID)
    assert activity(server) == {"installs": 2, "reboots": 3, "resets": ["hw"]}


@pytest.mark.world(speed=30)
async def test_with_ssh_down_the_release_boots_the_rescue_system(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ssh_down = True
    await machine.delete()
    await eventually(lambda: host.server.running == "rescue")
    assert not host.server.pods_running
    assert await host.consumer() is None


@pytest.mark.world(speed=30)
@pytest.mark.parametrize(
    ("state", "slow"),
    [("registering", "boot"), ("image-installing", "install"), ("ensure-provisioned", "cloud_init")],
)
async def test_a_machine_can_be_deleted_in_any_state_with_ssh_down(world, cluster, state, slow):
    host = await add_host(world, timings=Timings(**{slow: 3000}))
    machine = await add_machine(cluster, wait=False)
    await machine.wait_field("status.phase", state)
    host.server.quirks.ssh_down = True
    await machine.delete()
    await host.condition("Ready")
    assert (await host.consumer(), host.server.name.startswith("bm-")) == (None, False)
    await eventually(lambda: host.server.running != "installed")


async def test_a_machine_deleted_in_mid_install_leaves_its_host_in_rescue_for_the_next(world, cluster):
    host = await add_host(world, timings=Timings(install=3000))
    first = await add_machine(cluster, "first", wait=False)
    await eventually(lambda: host.server.installs)
    await first.delete()
    assert activity(host.server) == {"installs": 1, "reboots": 0, "resets": ["hw"]}

    host.server.timings.install = 0.2
    await host.annotate({REBOOT: ""})  # Meant for no node of ours.
    await add_machine(cluster, "second")
    await consistently(lambda: activity(host.server) == {"installs": 2, "reboots": 2, "resets": ["hw"]}, 0.5)


async def test_a_host_that_left_rescue_after_a_failed_install_is_released(world, cluster):
    host = await add_host(world, quirks=Quirks(failing_installs=1))

    async def die(_):
        host.server.quirks.dead = True

    async def has_left_rescue():
        return (await record(machine)).get("rescuesLost")

    host.server.commands.before("*install-1*setsid*", die)
    wrong_system = host.server.commands.fail("*fact devices lsblk*", status=90, nth=2)
    machine = await add_machine(cluster, wait=False)
    await eventually(wrong_system.struck.is_set)
    await eventually(has_left_rescue)
    await machine.delete()
    assert (await host.consumer(), host.server.resets) == (None, ["hw", "hw"])


async def test_with_ssh_and_robot_down_a_host_is_freed_in_the_end_but_stays_marked(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ssh_down = world.account.maintenance = True
    await machine.delete(wait=False)
    await machine.wait_field("status.phase", "deprovisioning")
    await backdate(machine)
    await machine.gone()
    await host.event("ReleaseIncomplete")
    assert (await host.consumer(), host.server.name) == (None, "bm-metal")


@pytest.mark.world(speed=30)
async def test_a_reset_that_fails_does_not_pass_for_a_release(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ssh_down = True
    world.account.faults.fail("POST /reset/*", "RESET_FAILED", count=None)
    await machine.delete(wait=False)
    await blocked(machine, "RobotRefused", says="RESET_FAILED")
    await backdate(machine)
    await machine.gone()
    await host.event("ReleaseIncomplete")
    assert (host.server.kubelet_running, host.server.name) == (True, "bm-metal")


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_release_cut_short_at_its_reset_does_not_pass_a_running_node_for_stopped(
    world, cluster, arrives
):
    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ssh_down = True
    resets = len(host.server.resets)
    kill = world.account.faults.before("POST /reset/*", lambda _: world.controller.kill(), drop=not arrives)
    await machine.delete(wait=False)
    await eventually(lambda: kill.hits and not world.controller.running)
    await world.controller.start()
    if not arrives:
        await blocked(machine, "Releasing", says="has not booted")
        await backdate(machine)
        await host.event("ReleaseIncomplete")
    await machine.gone()
    assert len(host.server.resets) == resets + arrives
    assert (host.server.kubelet_running, host.server.name) == (
        (False, "metal") if arrives else (True, "bm-metal")
    )


async def test_a_claimed_host_is_deleted_only_after_its_release(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await host.delete(wait=False)
    await blocked(host, "WaitingForRelease", says=machine.name)
    assert host.server.kubelet_running
    await machine.delete()
    await host.gone()
    assert not host.server.kubelet_running


async def test_a_new_network_card_is_picked_up_by_the_next_install(world, cluster):
    host = await add_host(world)
    await (await add_machine(cluster, "first")).delete()
    old_address, server, contacts = host.server.ip, host.server, []
    server.swap_network_card()
    await eventually(lambda: len(server.boots) == 3 and server.running)
    port = world.hetzner.robot.ssh_port
    async with await asyncio.start_server(lambda *_: contacts.append(1), old_address, port):
        await add_machine(cluster, "second")
    await host.wait_field("status.ipv4", server.ip)
    assert server.mac in [nic["mac"] for nic in await host.field("status.hardwareDetails.nics")]
    assert contacts == []


async def test_a_host_whose_machines_keep_failing_is_avoided_and_then_retired(world, cluster):
    async def fail_on_it(name):
        machine = await add_machine(cluster, name)
        assert await broken.consumer() == name
        await mark_unhealthy(machine)
        await machine.delete()

    broken = await add_host(world)
    await fail_on_it("a")
    healthy = await add_host(world)
    await add_machine(cluster, "replacement")
    assert await healthy.consumer() == "replacement"

    await fail_on_it("b")
    await fail_on_it("c")
    await blocked(broken, "PermanentError", says="a, b, c")
    last = await add_machine(cluster, "d", wait=False)
    await blocked(last, "NoFreeHost", says=PERMANENT_ERROR)
    await broken.annotate({PERMANENT_ERROR: None})
    await broken.wait_field("spec.consumerRef.name", "d")


async def test_maintenance_mode_hands_the_machine_back_and_never_reboots(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await host.patch({"spec": {"maintenanceMode": True}, "metadata": {"annotations": {REBOOT: ""}}})
    await annotated(machine.owner, REMEDIATE)
    await mark_unhealthy(machine)
    await machine.delete()
    assert activity(host.server) == ONE_INSTALL
    assert (await annotations(host)).keys() == {HARDWARE}


async def test_a_control_plane_host_joins_the_load_balancer_when_it_serves_and_leaves_before_it_stops(
    world, cluster
):
    def targets():
        (balancer,) = world.project.load_balancers.values()
        return {target.value for target in balancer.targets}

    first_host = (await add_host(world)).server
    first = await add_machine(cluster, "first", control_plane=True)
    await eventually(lambda: targets() == {first_host.ip, f"{first_host.ipv6_net}1"})
    await first.serve_api(first_host.ip)

    second_host = (await add_host(world)).server
    second = await add_machine(cluster, "second", control_plane=True)
    await consistently(lambda: second_host.ip not in targets(), 1)
    await second.serve_api(second_host.ip)
    await eventually(lambda: second_host.ip in targets())

    at_the_stop = []

    async def look(_):
        at_the_stop.append(targets())

    first_host.calls.before("systemctl disable *", look)
    await first.delete()
    assert at_the_stop == [{second_host.ip, f"{second_host.ipv6_net}1"}]
