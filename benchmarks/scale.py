"""Ten to a thousand machines, and a hundred clusters, in one project: time, requests, memory and CPU."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from benchmarks import tenants
from benchmarks.figures import TIMINGS, Figure
from benchmarks.machines import none_left
from benchmarks.provider import Provider
from tests.harness import World, dig, eventually

# Clusters, and machines in all of them.
SIZES = [(1, 10), (1, 50), (1, 500), (1, 1000), (100, 1000)]
NO_NETWORK = {"hcloudNetwork": {"enabled": False}}
# Spelt out, since another provider may leave this default to a webhook.
PUBLIC = {"publicNetwork": {"enableIPv4": True, "enableIPv6": True}}
MOST_MACHINES = 10_000
# Seconds after which the machines that are still missing are counted instead.
PATIENCE = 600
WRITERS = 8
REST_SPEED = 90


@dataclass
class Run:
    """What one size took. The last three figures need our built-in cloud controller manager."""

    clusters: int
    machines: int
    provisioned: int = 0
    seconds: float = 0
    requests: int = 0
    cpu: float = 0
    memory: float = 0
    seconds_to_delete: float = 0
    requests_to_delete: int = 0
    noticed: float = 0
    requests_at_rest: int = 0
    writes_at_rest: int = 0


async def run(stage, clusters: int, machines: int, command: str | None = None) -> Run:
    result = Run(clusters, machines)
    async with World(stage, timings=TIMINGS, flags=["--log-level=info"], start=False) as world:
        project = world.project
        most = MOST_MACHINES
        project.quotas = replace(project.quotas, servers=most, primary_ips=2 * most, load_balancers=most)
        workload = await world.workload()
        proxy = await world.keep_running(tenants.Tenants(workload.api))
        provider = await world.keep_running(Provider(world, command))
        homes = await each(range(clusters), lambda n: cluster(world, f"c{n}", workload, proxy))
        cpu_before = provider.cpu_seconds
        made = await provision(world, homes, result)
        nodes = [] if command else await each(made, join)
        result.cpu, result.memory = provider.cpu_seconds - cpu_before, provider.peak_mebibytes
        if nodes and machines == 1000:
            result.noticed = await lose_server(world, made.pop(), nodes.pop())
            await provider.stop()
            result.requests_at_rest, result.writes_at_rest = await rest(world, proxy)
            await provider.start()
        if result.provisioned == machines:
            result.seconds_to_delete, result.requests_to_delete = await delete(world, made)
    return result


async def each(items, work) -> list:
    """Does the work for all items, a few at a time, as Cluster API's controllers would."""
    slots = asyncio.Semaphore(WRITERS)

    async def in_turn(item):
        async with slots:
            return await work(item)

    return await asyncio.gather(*map(in_turn, items))


def is_provisioned(obj) -> bool:
    """By the current contract of Cluster API, or the one before."""
    return bool(dig(obj, "status.initialization.provisioned") or dig(obj, "status.ready"))


async def cluster(world, name, workload, proxy):
    made = await world.cluster(name, NO_NETWORK, pod_cidr="", wait=False)
    made.workload = workload
    endpoint = dig(await made.wait(is_provisioned, PATIENCE), "spec.controlPlaneEndpoint")
    await made.create_secret(f"{name}-kubeconfig", {"value": proxy.kubeconfig(name)})
    await made.owner.patch_spec({"controlPlaneEndpoint": endpoint})
    await made.owner.patch_status({"initialization": {"infrastructureProvisioned": True}})
    await made.initialize()
    return made


async def provision(world, homes, result: Run) -> list:
    """From before the first Machine is written until the last is provisioned, or patience ends."""
    seen = set()

    def write(n):
        home = homes[n % len(homes)]
        return home.machine(f"m{n}", PUBLIC, owner_spec={"failureDomain": "fsn1"}, wait=False)

    async def count():
        while len(seen) < result.machines:
            async with aclosing(world.kube.watch("HCloudMachine")) as events:
                async for event in events:
                    if is_provisioned(event["object"]):
                        seen.add(event["object"]["metadata"]["name"])
                    if len(seen) == result.machines:
                        return

    world.project.requests.clear()
    began, counting = time.monotonic(), asyncio.create_task(count())
    made = await each(range(result.machines), write)
    with suppress(TimeoutError):
        await asyncio.wait_for(counting, PATIENCE - (time.monotonic() - began))
    result.provisioned, result.seconds = len(seen), time.monotonic() - began
    result.requests = len(world.project.requests)
    return made


async def join(machine):
    await machine.provisioned()
    return await machine.join(labels={tenants.LABEL: machine.cluster.name})


async def lose_server(world, machine, node) -> float:
    world.project.delete_server(machine.server)
    began = time.monotonic()
    await node.set_ready("Unknown")
    await node.gone()
    await machine.condition("Ready", False, "ServerNotFound")
    noticed = time.monotonic() - began
    await machine.delete()
    return noticed


async def rest(world, proxy) -> tuple[int, int]:
    """Hetzner requests and Kubernetes writes in an hour, for a new process on a fast clock."""
    world.speed, world.project.timings.read = REST_SPEED, 0
    fast = world.replica()
    await fast.start()
    await asyncio.sleep(1500 / REST_SPEED)  # Its first listings are over, and its first audit still to come.
    world.project.requests.clear()
    writes = len(world.writes()) + proxy.writes
    await asyncio.sleep(3600 / REST_SPEED)
    audits = [
        request for request in world.project.requests.matching("GET /servers") if is_first_page(request)
    ]
    assert len(audits) >= 2, "A process that falls behind with its audits would look thrifty."
    await fast.kill()
    world.project.timings.read = TIMINGS.read
    return len(world.project.requests), len(world.writes()) + proxy.writes - writes


def is_first_page(request) -> bool:
    return request.query["page"] == ["1"]


async def delete(world, machines) -> tuple[float, int]:
    """With a full budget, as on another day. The seconds and requests until no server or machine is left."""
    project = world.project
    project.budget.remaining = project.budget.limit
    project.requests.clear()
    began = time.monotonic()
    await each(machines, lambda machine: world.kube.delete("HCloudMachine", machine.name))
    await eventually(lambda: not project.servers, PATIENCE)
    await eventually(lambda: none_left(world), PATIENCE)
    return time.monotonic() - began, len(project.requests)


def figures(runs: list[Run]) -> list[Figure]:
    found = [figure for run in runs for figure in _figures_of(run)]
    cpu = {run.machines: run.cpu for run in runs if run.clusters == 1}
    if {50, 500} <= cpu.keys():
        found.append(Figure("CPU for 500 machines over that for 50", cpu[500] / cpu[50], goal=12))
    return found


def _figures_of(run: Run) -> list[Figure]:
    size = run.clusters, run.machines
    name = f"{run.machines} machines" + (f" in {run.clusters} clusters" if run.clusters > 1 else "")
    seconds, requests = {500: (60, 700), 1000: (120, 1800)}.get(run.machines, (None, None))
    found = [
        Figure(f"{name}: time until provisioned", run.seconds, "s", seconds),
        Figure("Hetzner requests", run.requests, goal=requests),
        Figure("CPU", run.cpu, "s"),
        Figure("Peak memory", run.memory, "MiB", {(1, 50): 130, (100, 1000): 350}.get(size)),
    ]
    if run.provisioned < run.machines:
        return [*found, Figure("Machines that were not provisioned", run.machines - run.provisioned, goal=0)]
    found += [
        Figure("Deleting them", run.seconds_to_delete, "s"),
        Figure("Requests to delete them", run.requests_to_delete),
    ]
    if run.noticed:
        at_rest = 60 if run.clusters == 1 else 100
        found += [
            Figure("A deleted server is noticed", run.noticed, "s", 10),
            Figure("At rest: Hetzner requests an hour", run.requests_at_rest, goal=at_rest),
            Figure("At rest: Kubernetes writes an hour", run.writes_at_rest, goal=0),
        ]
    return found
