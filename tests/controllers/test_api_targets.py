"""Which control-plane machines the API load balancer sends traffic to."""

import pytest

from caph.sandbox.cloud.resources import Target
from caph.sandbox.objects import timestamp
from tests.harness import consistently, eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

pytestmark = pytest.mark.world(speed=10)
NO_GATE = {"cloudControllerManager": {"mode": "external", "gate": False}}


def targets(world):
    (balancer,) = world.project.load_balancers.values()
    return {world.project.servers[target.value].name for target in balancer.targets}


async def serving(cluster, name):
    machine = await cluster.machine(name, control_plane=True)
    await machine.serve_api()
    await eventually(lambda: name in targets(cluster.world))
    return machine


async def test_the_first_server_joins_at_once_by_its_private_address_and_workers_never(world):
    cluster = await world.cluster()
    await cluster.machine("worker")
    await cluster.machine("first", control_plane=True)
    assert await eventually(lambda: targets(world)) == {"first"}
    (balancer,) = world.project.load_balancers.values()
    assert balancer.targets[0].use_private_ip


@pytest.mark.parametrize("signal", ["answer", "kubeadm's condition"])
async def test_a_later_server_gets_no_traffic_until_it_is_ready(world, signal):
    cluster = await world.cluster(spec=NO_GATE)
    await serving(cluster, "first")
    world.project.set_health(world.project.server_named("first"), True)
    await world.hetzner.clock.sleep(1)  # A reading of the targets' health counts as fresh for this long.
    second = await cluster.machine("second", control_plane=True)
    await second.owner.patch_status({"nodeRef": {"name": "second"}})
    await consistently(lambda: targets(world) == {"first"})

    if signal == "answer":
        await second.serve_api()
    else:
        healthy = {"type": "APIServerPodHealthy", "status": "True", "reason": "Running", "message": ""}
        await second.owner.patch_status({"conditions": [healthy | {"lastTransitionTime": timestamp()}]})
    await eventually(lambda: targets(world) == {"first", "second"})


async def test_without_kubeadms_conditions_three_machines_roll_and_the_api_stays_up(world):
    cluster = await world.cluster(spec=NO_GATE)
    old = [await serving(cluster, f"old-{n}") for n in range(3)]
    assert len(targets(world)) == 3
    at_shutdown = []

    async def note(request):
        name = world.project.servers[int(request.path.split("/")[2])].name
        at_shutdown.append(name in targets(world))

    world.project.faults.before("POST /servers/*/shutdown", note, count=None)
    for number, machine in enumerate(old):
        await serving(cluster, f"new-{number}")
        await machine.delete()
    assert targets(world) == {"new-0", "new-1", "new-2"}
    assert at_shutdown == [False, False, False]
    assert world.project.outages == []


async def test_a_draining_machine_stays_while_it_alone_keeps_the_api_up(world):
    cluster = await world.cluster(spec=NO_GATE)
    old = await serving(cluster, "old")
    await old.owner.patch({"metadata": {"finalizers": ["cluster.x-k8s.io/owner"]}})
    await old.owner.delete(wait=False)
    await consistently(lambda: targets(world) == {"old"})
    await serving(cluster, "new")
    await eventually(lambda: targets(world) == {"new"})
    assert world.project.outages == []


@pytest.mark.world(flags=["--sync-period=20s"])
async def test_the_target_of_a_server_that_is_gone_is_removed(world):
    cluster = await world.cluster()
    machine = await serving(cluster, "first")
    (balancer,) = world.project.load_balancers.values()
    world.project.delete_server(machine.server)
    await eventually(lambda: balancer.targets == [])


async def test_the_address_of_a_host_that_went_during_an_outage_is_removed_and_the_users_stays(world):
    cluster = await world.cluster(spec=ROBOT_CLUSTER)
    await add_host(world)
    machine = await add_machine(cluster, control_plane=True)
    (balancer,) = world.project.load_balancers.values()
    await eventually(lambda: len(balancer.targets) == 2)
    balancer.targets.append(users := Target("ip", world.account.add_host().ip))

    outage = world.project.faults.fail("POST */remove_target", "maintenance", count=None)
    await machine.delete()
    assert len(balancer.targets) == 3
    await world.controller.restart()
    outage.clear()
    await eventually(lambda: balancer.targets == [users])
