"""A machine from a backup, whose host has gone to another machine since."""

import json

import pytest

from caph.api.metal import CONSTANT_HOSTNAME, HOST
from tests.controllers.metal.support import (
    REBOOT,
    RECORD,
    activity,
    backdate,
    blocked,
    killer,
    record,
    recreate,
    revive,
    usual_speed,
)
from tests.harness import Handle
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

pytestmark = usual_speed

both_namings = pytest.mark.parametrize("constant", [False, True], ids=["named", "constant"])


async def vswitch_cluster(world, constant):
    vswitch = {"id": world.account.add_vswitch(vlan=4007).id, "subnetCidrBlock": "10.0.1.0/29"}
    cluster = await world.cluster(spec=ROBOT_CLUSTER | {"vSwitch": vswitch})
    if constant:
        await cluster.owner.annotate({CONSTANT_HOSTNAME: "true"})
    return cluster


async def restored(world, constant, **changes):
    """The cluster, the host, its old machine with these changes to its record, and a check of the node."""
    cluster, host = await vswitch_cluster(world, constant), await add_host(world)
    old = await add_machine(cluster, "old")
    backup = await record(old) | changes
    await old.delete()
    new = await add_machine(cluster, "new")
    assert ((await record(new))["hostname"] == backup["hostname"]) == constant

    old = await add_machine(cluster, "restored", wait=False)
    await blocked(old, "NoFreeHost")
    await world.controller.kill()
    await Handle.delete(new, wait=False)
    await new.patch({"metadata": {"finalizers": None}})
    await host.patch_spec({"consumerRef": {"name": old.name}})
    claim = {HOST: f"{world.namespace}/{host.name}", RECORD: json.dumps(backup)}
    await recreate(old, {"metadata": {"annotations": claim}})
    before = activity(host.server), len(world.account.requests.writes)

    def unharmed():
        now = activity(host.server), len(world.account.requests.writes)
        return now == before and host.server.kubelet_running

    await world.controller.start()
    return cluster, host, old, unharmed


@both_namings
async def test_neither_a_reboot_nor_a_release_touches_the_node_of_another_machine(world, constant):
    cluster, host, old, unharmed = await restored(world, constant)
    await old.provisioned()
    await host.annotate({REBOOT: ""})
    await host.wait(lambda obj: REBOOT not in obj["metadata"].get("annotations", {}))
    assert "not reset" in (await host.event("HostTaken"))["message"]
    assert unharmed()

    await old.delete()
    await blocked(await add_machine(cluster, "next", wait=False), "HostNotReleased")
    assert unharmed()


@both_namings
async def test_a_record_that_was_booting_rescue_needs_consent_again(world, constant):
    early = {"state": "registering", "installed": False, "installBegun": False, "hostKeys": None}
    _, _, old, unharmed = await restored(world, constant, **early)
    await blocked(old, "HostNotReleased")
    await old.delete()
    assert unharmed()


async def test_a_record_that_was_tidying_leaves_the_host_in_the_vswitch(world):
    _, host, _, unharmed = await restored(world, False, state="tidying")
    await host.event("HostTaken")
    assert unharmed()


async def test_a_first_boot_that_is_overdue_resets_no_server_of_another_machine(world):
    _, host, old, unharmed = await restored(world, False, state="booting")
    host.server.quirks.ssh_down = True
    await blocked(old, "Booting")
    await backdate(old)
    await blocked(old, "HostTaken")
    assert unharmed()


async def test_the_released_system_of_a_constant_hostname_is_not_taken_for_a_node(world):
    cluster, host = await vswitch_cluster(world, constant=True), await add_host(world)
    await (await add_machine(cluster, "first")).delete()
    kill, kills = killer(world)
    world.account.faults.after("POST /server/*", kill)
    second = await add_machine(cluster, "second", wait=False)
    await revive(world, kills, 1)
    await second.provisioned()
    assert host.server.installs == 2


async def test_an_install_and_a_release_read_the_server_twice(world, cluster):
    await add_host(world)
    await (await add_machine(cluster)).delete()
    assert len(world.account.requests.matching("GET /server/*")) == 2
