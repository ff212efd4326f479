"""Trouble that is larger than one request, in the middle of a cluster's life."""

import asyncio
import os
import signal

import pytest

from caph.sandbox.relay import Relay
from tests.chaos.life import SPEED, Life
from tests.harness import eventually

pytestmark = pytest.mark.world(speed=SPEED)

HOUR = 3600


@pytest.fixture
async def life(world):
    async with Life(world) as life:
        yield life


async def ends_well(life, *, grown=False):
    if not grown:
        await life.grow()
    await life.delete()
    assert life.witness.violations() == []


async def hold_install(life):
    """Order the host, and return once its installer is about to run. Clear the result to let it."""
    hold = life.host.calls.hold("*installimage *")
    await life.order("metal")
    await eventually(hold.struck.is_set)
    return hold


async def an_hour_without(world, api, after, code):
    """The API fails every request for an hour after that one. Returns how many it was sent."""
    outages = []

    async def begin(_):
        outages.append(api.faults.fail("*", code, count=None))

    api.faults.after(after, begin)
    (outage,) = await eventually(lambda: outages)
    await world.hetzner.clock.sleep(HOUR)
    outage.clear()
    return len(outage.hits)


async def test_an_hour_without_the_cloud_api_while_a_server_boots(world, life):
    await life.begin()
    outage = asyncio.create_task(an_hour_without(world, world.project, "POST /servers", "unavailable"))
    worker = await life.order("worker")
    await worker.condition("HetznerAPIReachable", False)
    assert 0 < await outage < 200
    await ends_well(life)


async def test_the_management_api_restarts_while_a_host_is_installed_and_a_server_created(world, life):
    async def stop(_):
        await world.stage.management.stop()

    await life.begin()
    install = await hold_install(life)
    ordered = world.project.faults.after("POST /servers", stop)
    try:
        await life.order("worker")
        await eventually(lambda: ordered.hits and ordered.hits[0].status)
        install.clear()
        await world.hetzner.clock.sleep(120)
    finally:
        await world.stage.management.start()
    await ends_well(life)


async def test_an_hour_without_the_cloud_api_while_a_server_is_deleted(world, life):
    await life.begin()
    await life.grow()
    outage = asyncio.create_task(an_hour_without(world, world.project, "POST */shutdown", "unavailable"))
    worker = life.machines["worker"]
    await worker.delete(wait=False)
    await worker.condition("HetznerAPIReachable", False)
    await world.hetzner.clock.sleep(HOUR * 0.9)
    assert await worker.exists()
    assert 0 < await outage < 200
    await ends_well(life, grown=True)


async def test_what_changed_while_the_watches_were_cut_is_caught_up_with(world, life, tmp_path):
    """The API servers restart meanwhile, so that they cannot replay the events."""
    management = world.stage.management
    link = await world.keep_running(Relay("127.0.0.1", 0, ("127.0.0.1", management.port)))
    kubeconfig = world.stage.controller_kubeconfig.read_text()
    (file := tmp_path / "kubeconfig").write_text(kubeconfig.replace(f":{management.port}", f":{link.port}"))
    await world.controller.restart(f"--kubeconfig={file}")
    await life.begin()
    worker = await life.order("worker")
    await worker.provisioned()
    node = await worker.join()
    await eventually(lambda: len(life.network.routes) == 2)

    links = (link, life.workload.link)
    for each in links:
        await each.stop()
    await node.delete()
    await worker.delete(wait=False)
    await worker.patch({"metadata": {"finalizers": None}})
    metal = await life.order("metal")
    for api in (management, life.workload.api):
        await api.stop()
        await api.start()
    for each in links:
        await each.start()

    await metal.provisioned()
    await eventually(lambda: len(life.network.routes) == 1)
    await life.cluster.condition("ServersAccountedFor", False, says="worker")
    assert worker.server.status == "running"
    assert life.witness.violations() == []


async def test_an_hour_without_robot_while_a_host_boots_into_rescue(world, life):
    await life.begin()
    outage = asyncio.create_task(an_hour_without(world, world.account, "POST /reset/*", "MAINTENANCE"))
    metal = await life.order("metal")
    await metal.condition("Ready", False, "RobotMaintenance")
    await (await life.order("worker")).provisioned()
    assert life.host.installs == 0, "Without Robot, nothing proves that this is its rescue system."
    assert 0 < await outage < 30
    await ends_well(life)
    assert life.host.resets == ["hw"]


@pytest.mark.world(flags=["--leader-elect"])
@pytest.mark.parametrize("fate", ["killed", "frozen"])
async def test_a_standby_takes_over_in_mid_install(world, life, fate):
    leader, standby = world.controller, world.replica()
    await life.begin()
    await standby.start()
    install = await hold_install(life)
    assert "Holding the Lease" not in standby.log
    if fate == "killed":
        await leader.kill()
    else:
        os.kill(leader.pid, signal.SIGSTOP)
    await eventually(lambda: "Holding the Lease" in standby.log)
    install.clear()
    if fate == "frozen":
        os.kill(leader.pid, signal.SIGCONT)
        assert await leader.exited() == 1
    await ends_well(life)
    assert life.host.resets == ["hw"]


async def test_watches_that_have_failed_for_good_are_started_again(world):
    """Refused for long enough, kopf gives up, as it does when an API server is slow to start."""
    role = world.handle("ClusterRole", "caph-manager-role")
    rules = await role.field("rules")
    no_watch = [rule | {"verbs": [verb for verb in rule["verbs"] if verb != "watch"]} for rule in rules]
    await role.patch({"rules": no_watch})
    try:
        await world.controller.restart()
        await eventually(lambda: "escalating" in world.controller.log)
    finally:
        await role.patch({"rules": rules})
    await world.cluster()
