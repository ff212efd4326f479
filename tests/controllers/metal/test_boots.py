"""Reboots: into the rescue system, into the new system, and on request."""

import socket

import pytest

from caph.sandbox.robot import Disk, Quirks, Timings, installed_system
from caph.sandbox.robot.keys import make_host_keys
from tests.controllers.metal.support import (
    ALLOW_INSTALL,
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
    record,
    running_disk,
    usual_speed,
)
from tests.harness import consistently, eventually
from tests.harness.hosts import RAID, add_host, add_machine

pytestmark = usual_speed


def writes(server):
    """The uploads and jobs that reached the host."""
    return server.commands.matching("*/root/caph*")


async def test_a_host_that_never_boots_from_the_network_gets_three_reboots_and_no_write(world, cluster):
    disk = running_disk(world, hostname="rescue")
    before = disk.fingerprint()
    host = await add_host(world, disks=[disk], quirks=Quirks(network_boots=False))
    machine = await add_machine(cluster, wait=False)
    for boots in (1, 2, 3):
        await eventually(lambda boots=boots: len(host.server.boots) == boots)
        await blocked(host, "BootingRescue", says="rescue was not reached")
        await backdate(machine)

    await blocked(machine, "RescueNotReached", says="boot order")
    await annotated(host, PERMANENT_ERROR)
    await annotated(machine.owner, REMEDIATE)
    assert activity(host.server) == {"installs": 0, "reboots": 1, "resets": ["hw", "hw"]}
    assert (writes(host.server), disk.fingerprint()) == ([], before)
    assert host.server.activation is None


async def test_a_machine_deleted_while_its_reset_is_refused_leaves_the_server_as_it_was(world, cluster):
    server = world.account.add_host("bm-lost-machine")
    await add_host(world, server=server, metadata={"annotations": {ALLOW_INSTALL: "true"}})
    world.account.faults.fail("POST /reset/*", "RESET_MANUAL_ACTIVE", count=None)
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "RobotRefused")
    assert server.activation
    await machine.delete()
    assert (server.activation, activity(server)) == (None, UNTOUCHED)
    assert server.name.startswith("bm-")


async def test_a_release_that_gets_through_after_a_refused_reset_disarms_the_rescue_system(world, cluster):
    async def ssh_comes_back(_):
        host.server.quirks.ssh_down = False

    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ssh_down = True
    refusal = world.account.faults.fail("POST /reset/*", "MAINTENANCE", count=None)
    world.account.faults.after("GET /reset/*", ssh_comes_back)
    await machine.delete()
    assert refusal.hits
    assert (host.server.activation, host.server.kubelet_running) == (None, False)


@pytest.mark.world(speed=15)
async def test_a_host_that_takes_seven_minutes_is_reset_once_also_across_a_restart(world, cluster):
    host = await add_host(world, timings=Timings(boot=420))
    machine = await add_machine(cluster, wait=False)
    await blocked(host, "BootingRescue", says="does not answer")
    await world.controller.restart()
    await eventually(lambda: host.server.boots)
    host.server.timings.boot = 0.2
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


@pytest.mark.parametrize(
    ("options", "reset"),
    [
        (lambda: {"disks": [Disk().with_system(installed_system())]}, "sw"),
        (lambda: {"powered": False, "reset_types": ("power", "hw", "man")}, "power"),
    ],
    ids=["a stranger's system", "switched off"],
)
async def test_the_first_reset_suits_the_host(world, cluster, options, reset):
    host = await add_host(world, **options())
    host.server.activate_rescue([])
    await add_machine(cluster)
    assert host.server.resets == [reset]


async def test_a_reset_that_robot_refuses_is_not_counted_and_one_whose_reply_is_lost_is(world, cluster):
    host = await add_host(world)
    refusal = world.account.faults.fail("POST /reset/*", "MAINTENANCE")
    world.account.faults.lose_reply("POST /reset/*", nth=2)
    await add_machine(cluster)
    assert refusal.hits
    assert activity(host.server) == ONE_INSTALL


async def test_a_rescue_system_with_another_key_than_robot_reports_gets_nothing(world, cluster):
    host = await add_host(world)

    async def report_other_keys(_):
        for entry in host.server.last_rescue.host_keys:
            entry["fingerprint"] = "A" * 43

    world.account.faults.before("GET /boot/*/rescue/last", report_other_keys, nth=2)
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "BootingRescue", says="not one that Robot reports")
    assert writes(host.server) == []


async def test_without_keys_from_robot_the_first_is_trusted_only_past_a_deadline(world, cluster):
    host = await add_host(world, quirks=Quirks(reports_host_keys=False))
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "WaitingForHostKeys")
    assert writes(host.server) == []
    await backdate(machine)
    await machine.provisioned()
    assert "SHA256:" in (await machine.event("HostKeyUnverified"))["message"]


async def test_an_installed_system_with_other_keys_is_neither_trusted_nor_reset(world, cluster):
    host = await add_host(world)

    async def change_keys(_):
        make_host_keys(host.server.bootable_root())

    host.server.calls.before("reboot*", change_keys)
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "Booting", says="unknown host key")
    await backdate(machine)
    await blocked(machine, "FirstBootFailed")
    assert activity(host.server) == ONE_INSTALL
    assert not any(command.system == "installed" for command in host.server.commands)


async def test_a_rescue_system_that_hangs_on_shutdown_is_reset(world, cluster):
    host = await add_host(world, quirks=Quirks(ignores_soft_resets=True))
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "LeavingRescue", says="still answers")
    await backdate(machine)
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL | {"resets": ["hw", "hw"]}


async def test_a_rescue_system_that_somebody_reboots_is_proven_anew(world, cluster):
    host = await add_host(world, spec={"rootDeviceHints": None})
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "RootDeviceHintsInvalid")
    host.server.activate_rescue(list(world.account.keys.values()))
    host.server.restart()
    await host.patch_spec({"rootDeviceHints": {"wwn": host.server.disks[0].wwn}})
    await machine.provisioned()
    assert host.server.boots == ["rescue", "rescue", "rescue", "installed"]


async def test_a_dropped_connection_after_a_long_wait_for_hints_causes_no_reboot(world, cluster):
    async def refusal_is_noted():
        return "countedFrom" in await record(machine)

    host = await add_host(world, spec={"rootDeviceHints": None})
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "RootDeviceHintsInvalid")
    await backdate(machine)
    await eventually(refusal_is_noted)
    await eventually(host.server.commands.drop("*fact devices lsblk*").struck.is_set)
    await host.patch_spec({"rootDeviceHints": {"wwn": host.server.disks[0].wwn}})
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


async def test_a_netrc_file_and_a_range_in_no_proxy_divert_no_request_to_robot(world, cluster, tmp_path):
    (netrc := tmp_path / "netrc").write_text("default login anonymous password guest\n")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        await world.controller.restart(
            env={"NETRC": str(netrc), "http_proxy": proxy, "no_proxy": "127.0.0.0/8"}
        )
        await add_host(world)
        machine = await add_machine(cluster, wait=False)
        await machine.event("HostClaimed")


async def test_a_server_that_robot_does_not_know_is_explained(world, cluster):
    host = await add_host(world, spec={"serverID": 1})
    await add_machine(cluster, wait=False)
    await blocked(host, "ServerNotFound", says="spec.serverID")
    assert activity(host.server) == UNTOUCHED


async def test_the_reboot_annotation_reboots_once_over_ssh_or_else_through_robot(world, cluster):
    async def reboot(boots):
        await host.annotate({REBOOT: ""})
        await host.wait(lambda obj: REBOOT not in obj["metadata"].get("annotations", {}))
        await eventually(lambda: len(host.server.boots) == boots)

    host = await add_host(world)
    await add_machine(cluster)
    await reboot(3)
    assert activity(host.server) == ONE_INSTALL | {"reboots": 2}
    host.server.quirks.ssh_down = True
    await reboot(4)
    await consistently(
        lambda: activity(host.server) == {"installs": 1, "reboots": 2, "resets": ["hw", "hw"]}, 0.5
    )


async def test_a_disk_swap_keeps_the_node_and_the_next_install_copes_with_the_degraded_array(world, cluster):
    host = await add_host(world, raid=True)
    server = host.server
    first = await add_machine(cluster, "first", RAID)
    server.disks[0] = Disk()
    server.restart()
    await host.patch_spec({"rootDeviceHints": {"raid": {"wwn": [disk.wwn for disk in server.disks]}}})
    await eventually(lambda: len(server.boots) == 3 and server.kubelet_running)
    await consistently(lambda: activity(server) == ONE_INSTALL, 0.5)
    assert REMEDIATE not in await annotations(first.owner)

    await first.delete()
    await add_machine(cluster, "second", RAID)
    assert (server.installs, server.hostname) == (2, "bm-second")
