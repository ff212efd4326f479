"""Hosts without copying WWNs: inspections, and disks that a rule selects."""

import json

import pytest

from caph.sandbox.robot import Disk, Quirks
from tests.controllers.metal.support import (
    ALLOW_INSTALL,
    HARDWARE,
    PERMANENT_ERROR,
    UNTOUCHED,
    WIPE_DISK,
    activity,
    annotated,
    annotations,
    backdate,
    blocked,
    killer,
    record,
    recreate,
    revive,
    running_disk,
    usual_speed,
)
from tests.harness import ApiError, consistently, eventually
from tests.harness.hosts import RAID, add_host, add_machine

pytestmark = usual_speed

INSPECT, INSPECTION = "caph.cluster.x-k8s.io/inspect", "caph.cluster.x-k8s.io/inspection"
ONE_RESET = UNTOUCHED | {"resets": ["hw"]}


async def ended(host):
    await host.wait(lambda obj: not {INSPECT, INSPECTION} & obj["metadata"].get("annotations", {}).keys())


async def listed_wwns(host):
    return [disk["wwn"] for disk in await host.field("status.hardwareDetails.storage", [])]


def by_rule(**rule):
    return {"rootDeviceHints": {"wwn": None, "rule": rule}}


async def test_an_inspection_records_the_hardware_and_leaves_nothing_behind(world, cluster):
    server = world.account.add_host("spare", disks=[running_disk(world), Disk().with_data()])
    before = [disk.fingerprint() for disk in server.disks]
    host = await add_host(world, server=server, spec={"rootDeviceHints": None})
    await host.condition("Ready")
    assert (world.account.requests, server.connections) == ([], 0)

    await host.annotate({INSPECT: f" {cluster.name}\n"})
    await ended(host)
    assert server.disks[1].wwn in (await host.event("Inspected"))["message"]
    assert activity(server) == UNTOUCHED | {"reboots": 1}
    assert [disk.fingerprint() for disk in server.disks] == before
    assert (server.name, server.activation, world.account.keys) == ("spare", None, {})
    assert server.files.glob("/root/caph") == []

    await world.controller.kill()
    await recreate(host)
    await world.controller.start()
    await host.condition("Ready")
    assert await listed_wwns(host) == [disk.wwn for disk in server.disks]
    assert server.boots == ["rescue"]


async def test_kills_and_a_lost_status_cause_no_second_reboot_and_no_claim_comes_between(world, cluster):
    async def kill_unclaimed(step):
        consumers.append(await host.consumer())
        await kill(step)
        await host.patch_status(None)

    consumers, steps = [], ["POST /key", "POST /boot/*/rescue", "POST /reset/*", "DELETE /key/*"]
    kill, kills = killer(world)
    machine = await add_machine(cluster, wait=False)
    server = world.account.add_host()
    for step in steps:
        world.account.faults.after(step, kill_unclaimed)
    server.commands.after("*fact devices lsblk*", kill_unclaimed)
    await world.controller.kill()
    host = await add_host(world, server=server, metadata={"annotations": {INSPECT: cluster.name}})
    await world.controller.start(wait=False)
    await revive(world, kills, len(steps) + 1)
    await machine.provisioned()
    assert consumers == [None] * 5
    assert (server.boots, server.resets) == (["rescue", "rescue", "installed"], ["hw"])


async def test_an_inspection_needs_credentials_and_for_a_server_in_use_consent(world, cluster):
    world.account.add_key("mine", world.hetzner.public_key)
    host = await add_host(world, server=world.account.add_host("bm-lost-machine"))
    await host.annotate({INSPECT: "true"})
    await blocked(host, "InspectionClusterNotFound", says="'true'")
    await cluster.pause()
    await cluster.condition("Paused")
    await host.annotate({INSPECT: cluster.name})
    await host.condition("Paused")
    await cluster.pause(False)
    await blocked(host, "HostNotReleased")
    assert world.account.requests.writes == []
    await host.annotate({ALLOW_INSTALL: "true"})
    await ended(host)
    assert (activity(host.server), host.server.name) == (ONE_RESET, "bm-lost-machine")
    assert len(world.account.keys) == 1


async def test_a_machine_that_never_reached_rescue_holds_up_no_inspection(world, cluster):
    async def give_up():
        await backdate(machine)
        return "setback" in await record(machine)

    await add_host(world, quirks=Quirks(dead=True))
    machine = await add_machine(cluster, wait=False)
    await machine.wait_field("status.phase", "registering")
    await eventually(give_up)
    await blocked(machine, "RescueNotReached")
    world.account.keys.clear()

    spare = await add_host(world, metadata={"annotations": {INSPECT: cluster.name}})
    await ended(spare)
    assert (spare.server.boots, world.account.keys) == (["rescue"], {})


async def test_an_old_record_reboots_no_server_that_has_become_a_node_since(world, cluster):
    server = world.account.add_host("bm-node", disks=[running_disk(world)])
    old = {
        "server": server.number,
        "state": "registering",
        "since": "2020-01-01T00:00:00Z",
        "ipv4": server.ip,
    }
    restored = {INSPECT: cluster.name, INSPECTION: json.dumps(old)}
    host = await add_host(world, server=server, metadata={"annotations": restored})
    await blocked(host, "HostNotReleased")
    assert (world.account.requests.writes, activity(server)) == ([], UNTOUCHED)


async def test_an_unfinished_installation_is_no_consent_to_erase_what_comes_later(world, cluster):
    disk = Disk()
    host = await add_host(world, spec=by_rule(), disks=[disk])
    host.server.commands.drop("*install-1*setsid*", count=None)
    first = await add_machine(cluster, "first", wait=False)
    await first.event("Installing")
    await first.delete()
    disk.with_data()
    await add_machine(cluster, "second", wait=False)
    await blocked(host, "ForeignDataOnDisk")


async def test_a_request_on_a_claimed_host_is_dropped(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    before = activity(host.server)
    await host.annotate({INSPECT: cluster.name})
    await host.event("InspectionRefused")
    await machine.delete()
    await consistently(lambda: activity(host.server) == before, 0.5)


@pytest.mark.parametrize("ending", ["withdrawn", "deleted", "failed"])
async def test_an_inspection_that_ends_early_leaves_nothing_in_robot(world, cluster, ending):
    host = await add_host(world, quirks=Quirks(dead=True))
    await host.annotate({INSPECT: cluster.name})
    await eventually(lambda: host.server.resets)
    if ending == "deleted":
        await host.delete()
    elif ending == "withdrawn":
        await host.annotate({INSPECT: None})
        await ended(host)
    else:
        for resets in (1, 2, 3):
            await eventually(lambda resets=resets: len(host.server.resets) == resets)
            await backdate(host, INSPECTION)
        await annotated(host, PERMANENT_ERROR)
        await ended(host)
    assert (host.server.activation, world.account.keys) == (None, {})


async def test_a_rule_finds_its_disks_again_for_the_next_machine_after_a_move(world, cluster):
    data = Disk(size=16 * 10**12, transport="sata", rotational=True).with_data()
    before = data.fingerprint()
    quirks = Quirks(swaps_names=True, failing_installs=1)
    host = await add_host(
        world, spec=by_rule(type="NVMe", count=2), disks=[Disk(), Disk(), data], quirks=quirks
    )
    await (await add_machine(cluster, "first", RAID)).delete()
    await world.controller.kill()
    await recreate(host)
    await world.controller.start()
    await add_machine(cluster, "second", RAID)
    assert (host.server.installs, data.fingerprint()) == (3, before)


async def test_a_rule_is_refused_while_it_is_ambiguous_or_selects_the_data_of_others(world, cluster):
    small, large = Disk(size=256 * 10**9), Disk()
    host = await add_host(world, spec=by_rule(), disks=[small, large])
    first = await add_machine(cluster, "first", wait=False)
    message = await blocked(host, "DiskRuleAmbiguous")
    assert small.wwn in message and large.wwn in message
    await host.patch_spec(by_rule(maxSizeGB=300))
    await first.provisioned()
    await first.delete()

    small.wipe()
    before = small.with_data().fingerprint()
    second = await add_machine(cluster, "second", wait=False)
    await blocked(host, "ForeignDataOnDisk", says=f'{WIPE_DISK}="{small.wwn}"')
    assert small.fingerprint() == before
    await host.annotate({WIPE_DISK: small.wwn})
    await second.provisioned()
    assert HARDWARE in await annotations(host)


@pytest.mark.world(start=False)
@pytest.mark.parametrize(
    ("hints", "says"),
    [
        ({"rule": {}}, "keep one"),
        ({"wwn": None, "rule": {"minSizeGB": 2, "maxSizeGB": 1}}, "must not exceed"),
    ],
)
async def test_hints_that_cannot_work_are_refused_when_they_are_applied(world, hints, says):
    with pytest.raises(ApiError, match=says):
        await add_host(world, spec={"rootDeviceHints": hints})
