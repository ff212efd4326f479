"""Creating and deleting cloud workers, all at once, in a private network."""

import asyncio
import statistics
import time

from benchmarks.figures import TIMINGS, Figure
from tests.harness import World, dig, eventually

WORKERS = 50


async def measure(stage) -> list[Figure]:
    async with World(stage, timings=TIMINGS, flags=["--log-level=info"]) as world:
        cluster = await world.cluster()
        created, waits, deleted, seconds = await cycle(world, cluster, WORKERS)
        alone, wait, deleted_alone, seconds_alone = await cycle(world, cluster, 1)
    return [
        Figure(f"{WORKERS} workers: requests per machine created", created / WORKERS, goal=1.6, go=9.5),
        Figure("Median wait from server running to machine provisioned", statistics.median(waits), "s", 2, 7),
        Figure(f"Deleting all {WORKERS}", seconds, "s", 12, 39),
        Figure("Requests per machine deleted", deleted / WORKERS, goal=2.5, go=4.4),
        Figure("Then one worker: requests to create it", alone),
        Figure("Its wait from server running to machine provisioned", wait[0], "s"),
        Figure("Deleting it", seconds_alone, "s"),
        Figure("Requests to delete it", deleted_alone),
    ]


async def cycle(world, cluster, count):
    """Requests to create, each machine's wait, requests to delete, and the seconds that deletion took."""
    project = world.project
    project.requests.clear()
    provisioned = asyncio.create_task(provisioning_times(world, count))
    machines = [await cluster.machine(f"worker-{count}-{n}", wait=False) for n in range(count)]
    times = await provisioned
    waits = [times[machine.name] - machine.server.running_at for machine in machines]
    created = len(project.requests)
    project.requests.clear()
    began = time.monotonic()
    await asyncio.gather(*(world.kube.delete("HCloudMachine", machine.name) for machine in machines))
    await eventually(lambda: not project.servers, 300)
    await eventually(lambda: none_left(world), 300)
    return created, waits, len(project.requests), time.monotonic() - began


async def provisioning_times(world, count, kind="HCloudMachine"):
    """When each machine was first seen provisioned, on the simulator's clock."""
    times = {}
    async for event in world.kube.watch(kind):
        machine = event["object"]
        if dig(machine, "status.initialization.provisioned"):
            times.setdefault(machine["metadata"]["name"], world.hetzner.clock.now())
        if len(times) == count:
            break
    return times


async def none_left(world):
    return not (await world.kube.request("GET", await world.kube.path("HCloudMachine"), limit="1"))["items"]
