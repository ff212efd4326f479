"""Hosts in the private network."""

import asyncio

import pytest

from caph.sandbox.robot import root_archive
from tests.controllers.metal.support import (
    IMAGE_COMMAND,
    ONE_INSTALL,
    RECORD,
    UNTOUCHED,
    activity,
    blocked,
    killer,
    recreate,
    revive,
    usual_speed,
)
from tests.harness import consistently, eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

pytestmark = usual_speed

SUBNET = "10.0.1.0/29"
SCRIPT = "/usr/local/sbin/caph-vswitch"


@pytest.fixture
def vswitch(world):
    return world.account.add_vswitch(vlan=4007)


def naming(vswitch):
    return {"vSwitch": {"id": vswitch.id, "subnetCidrBlock": SUBNET}}


@pytest.fixture
async def cluster(world, vswitch):
    return await world.cluster(spec=ROBOT_CLUSTER | naming(vswitch))


def changes(world, method="*"):
    return world.account.requests.matching(f"{method} /vswitch/*/server")


async def private_address(machine):
    addresses = await machine.field("status.addresses", [])
    return next((entry["address"] for entry in addresses if entry["type"] == "InternalIP"), None)


async def add_together(cluster, count):
    """Machines that all start at one moment."""
    await cluster.pause()
    await cluster.condition("Paused")
    machines = [await add_machine(cluster, f"metal-{n}", wait=False) for n in range(count)]
    await cluster.pause(False)
    return machines


async def test_a_node_has_its_private_address_until_the_release_undoes_it(world, cluster, vswitch):
    await cluster.connect()
    server = (await add_host(world, number=1_000_001)).server
    machine = await add_machine(cluster)
    assert (vswitch.members, await private_address(machine)) == ([server], "10.0.1.3")
    for expected in ("vlan id 4007", "mtu 1400", "10.0.1.3/29", "10.0.0.0/16 via 10.0.1.1"):
        assert expected in server.files.read(SCRIPT)

    node = await cluster.register_node("bm-metal")
    await node.initialized()
    assert {"type": "InternalIP", "address": "10.0.1.3"} in await node.field("status.addresses")
    await (await node.request_certificate("bm-metal", server.ip, "10.0.1.3")).condition("Approved")
    await (await node.request_certificate("bm-metal", "10.0.1.4")).event("CSRNotApproved")

    await machine.delete()
    assert (vswitch.members, server.files.glob("/**/caph-vswitch*")) == ([], [])
    assert await private_address(await add_machine(cluster, "next")) == "10.0.1.3"


async def test_hosts_share_requests_and_never_an_address(world, cluster, vswitch):
    vswitch.update_seconds = 30
    # These numbers all lead to the same address.
    servers = [(await add_host(world, number=1_000_000 + 5 * n)).server for n in range(4)]
    machines = await add_together(cluster, 4)
    await asyncio.gather(*(machine.provisioned() for machine in machines))
    assert len({await private_address(machine) for machine in machines}) == 4
    assert set(vswitch.members) == set(servers)
    assert [request.status for request in changes(world)] in ([200], [200, 200])


async def test_a_host_that_robot_refuses_is_untouched_and_holds_up_no_other(world, cluster, vswitch):
    good, bad = await add_host(world), await add_host(world)
    world.account.add_vswitch("same VLAN", vswitch.vlan).members = [bad.server]
    await add_together(cluster, 2)
    await blocked(bad, "VSwitchAttachRefused", says="VSWITCH_VLAN_NOT_UNIQUE")
    await good.wait_field("status.provisioningState", "provisioned")
    assert activity(bad.server) == UNTOUCHED


async def test_a_vswitch_that_is_busy_with_something_else_is_left_alone_for_a_minute(world, cluster):
    world.account.faults.fail("POST /vswitch/*/server", "VSWITCH_IN_PROCESS")
    await add_host(world)
    await add_machine(cluster)
    refused, accepted = changes(world)
    assert accepted.time - refused.time >= 60


async def test_a_membership_that_fails_is_explained_and_taken_back(world, cluster, vswitch):
    server = (await add_host(world)).server
    name = server.name
    vswitch.failing.add(server.number)
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "VSwitchAttachFailed")
    await machine.delete()
    assert (vswitch.members, activity(server), server.name) == ([], UNTOUCHED, name)


async def test_a_host_that_the_user_attached_stays_attached(world, cluster, vswitch):
    server = (await add_host(world)).server
    vswitch.members = [server]
    machine = await add_machine(cluster)
    assert await private_address(machine)
    await machine.delete()
    assert (vswitch.members, changes(world), SCRIPT in server.files) == ([server], [], False)


async def test_kills_a_move_and_a_lost_record_change_nothing(world, cluster, vswitch):
    host = await add_host(world)
    kill, kills = killer(world)
    world.account.faults.after("POST /vswitch/*/server", kill)
    machine = await add_machine(cluster, wait=False)
    await revive(world, kills, 1)
    await machine.provisioned()
    address = await private_address(machine)

    await world.controller.kill()
    for handle in (host, machine):
        await recreate(handle)
    await world.controller.start()
    assert await eventually(lambda: private_address(machine)) == address

    stored = await machine.field("metadata.annotations")
    await machine.annotate({RECORD: None})
    await machine.event("Adopted")

    async def kept():
        return await private_address(machine) == address

    await consistently(kept, 0.5)
    await machine.annotate(stored)

    kills.clear()
    world.account.faults.after("DELETE /vswitch/*/server", kill)
    await machine.delete(wait=False)
    await revive(world, kills, 1)
    await machine.gone()
    assert [request.method for request in changes(world)] == ["POST", "DELETE"]
    assert (vswitch.members, activity(host.server)) == ([], ONE_INSTALL)


async def test_a_vswitch_set_later_is_for_the_hosts_that_are_installed_from_then_on(world, vswitch):
    cluster = await world.cluster(spec=ROBOT_CLUSTER)
    old_host = await add_host(world)
    old = await add_machine(cluster, "old")
    assert world.account.requests.matching("* /vswitch*") == []

    await cluster.patch_spec(naming(vswitch))
    await cluster.wait_field("status.networkStatus.vSwitchID", vswitch.id)
    new_host = await add_host(world)
    assert await private_address(await add_machine(cluster, "new"))
    assert (vswitch.members, await private_address(old)) == ([new_host.server], None)
    assert activity(old_host.server) == ONE_INSTALL


@pytest.mark.parametrize("confirms", [True, False])
async def test_an_image_command_is_told_the_address_and_must_confirm_it(world, cluster, tmp_path, confirms):
    note = "echo $CAPH_VSWITCH_{VLAN,MTU,ADDRESS,GATEWAY,NETWORK} >new/vswitch\n"
    note += "echo VSWITCH_DONE\n" if confirms else ""
    (tmp_path / "write").write_text(IMAGE_COMMAND.replace("tar -rf", f"{note}tar -rf"))
    await world.controller.restart(env={"CAPH_IMAGE_COMMAND_DIR": str(tmp_path)})
    url = "https://images.example/disk.tar"
    world.hetzner.robot.internet.publish(url, root_archive({"/usr/bin/cloud-init": ""}, compression=""))
    server = (await add_host(world, number=1_000_001)).server
    spec = {"installImage": {"image": {"path": None, "url": url}, "imageURLCommand": "write"}}
    machine = await add_machine(cluster, spec=spec)
    assert server.files.read("/vswitch") == "4007 1400 10.0.1.3/29 10.0.1.1 10.0.0.0/16\n"
    assert await private_address(machine) == ("10.0.1.3" if confirms else None)
    if not confirms:
        await machine.event("VSwitchNotConfigured")
