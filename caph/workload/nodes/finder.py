"""Which server a Node is. What a Node says of itself is only a claim."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from caph import clock
from caph.api.machine import InfraMachine, cloud_id
from caph.api.metal import server_number
from caph.errors import Waiting
from caph.hetzner.resources import Server
from caph.hetzner.robot import Robot, RobotServer
from caph.kube.jobs import slot_age
from caph.workload.context import AnyServer, Context
from caph.workload.objects import PROVIDED_BY, Node

NOT_FOUND = "ServerNotFound"
# No server is replaced by its namesake, boots and joins within this many seconds.
_RECENT = 5


class NotServed(Waiting):
    """The Node is left alone."""


class ServerGone(NotServed):
    """Hetzner has just said that the Node's server, which we once saw, does not exist."""


@dataclass(frozen=True)
class Found:
    server: AnyServer
    machine: InfraMachine | None

    @property
    def provider_id(self) -> str:
        """The machine's own string, since Cluster API compares the two."""
        if self.machine and self.machine.spec.provider_id:
            return self.machine.spec.provider_id
        return _provider_id(self.server)

    @property
    def assigned(self) -> list[str]:
        """The private addresses that the machine was given, such as a host's on the vSwitch."""
        return self.machine.addresses("InternalIP") if self.machine else []


class Ration:
    """Allows `burst` looks at once, then one every `interval` seconds: all clusters share one budget."""

    def __init__(self, burst: int, interval: float) -> None:
        self._credit = burst * interval
        self._interval = interval
        self._spent_until = -math.inf
        self._looked = -math.inf
        self._turn = asyncio.Lock()

    def take(self) -> None:
        spent_until = max(self._spent_until, clock.now()) + self._interval
        if (early := spent_until - self._credit - clock.now()) > 0:
            message = "Many Nodes name servers that we do not know, so Hetzner is asked less often."
            raise Waiting("LookupsRationed", message, early, passing=True)
        self._spent_until = spent_until

    async def look_after(self, instant: float, look: Callable[[], Awaitable[object]]) -> None:
        """Makes sure of a look that began after `instant`. Callers share one."""
        async with self._turn:
            if self._looked <= instant:
                self.take()
                started = clock.now()
                await look()
                self._looked = started


class Finder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._cloud_looks = Ration(60, 10)
        self._robot_looks = Ration(10, 90)

    async def find(self, node: Node, since: float, genuine: bool = False) -> Found:
        """The Node's server. `since` is when we first saw the Node: older readings may not know it.

        A Node whose server we once found is `genuine`, and made-up ones must not delay its end.
        """
        inventory = self._context.inventory
        named = inventory.machine_named(node.name)
        if provider_id := node.spec.provider_id or (named and named.spec.provider_id):
            server = await self._by_id(node, provider_id, since, genuine)
        else:
            server = await self._by_name(node.name, since)
        machine = inventory.machine_on(server)
        if machine is None and await inventory.is_foreign(server, self._context.setup.project):
            message = "The server that this Node claims belongs to another cluster. Delete the Node."
            raise NotServed("ServerOfAnotherCluster", message)
        claimants = self._context.nodes.select(_claim, _provider_id(server))
        if rival := stronger_claim(node, claimants):
            message = f"The Node {rival.name} already runs on the server that this Node claims. Delete one."
            raise NotServed("ServerTaken", message)
        return Found(server, machine)

    async def _by_id(self, node: Node, provider_id: str, since: float, genuine: bool) -> AnyServer:
        server: AnyServer | None
        if id := cloud_id(provider_id):
            server = await self._cloud_server(node, id, since, genuine)
        elif number := server_number(provider_id):
            server = await self._robot_server(node, number, since)
        elif provider_id.startswith("k3s://"):
            raise NotServed(
                "ProviderIDOfK3s",
                "k3s' own cloud controller has set this Node's provider ID, which cannot be changed. Start"
                " k3s with --disable-cloud-controller and --kubelet-arg=cloud-provider=external, then"
                " delete the Node and restart k3s.",
            )
        else:
            raise NotServed("ProviderIDUnknown", f"{provider_id[:100]} is no provider ID of Hetzner's.")
        if server:
            return server
        kind = ServerGone if PROVIDED_BY in node.metadata.labels else NotServed
        raise kind(NOT_FOUND, f"Hetzner has no server {provider_id} for this cluster's credentials.")

    async def _cloud_server(self, node: Node, id: int, since: float, genuine: bool) -> Server | None:
        servers = self._context.setup.project.servers
        if server := await servers.get(id):
            return server
        if servers.was_deleted(id):
            return None
        if PROVIDED_BY not in node.metadata.labels:
            await self._cloud_looks.look_after(since, servers.read_newest)
            if server := servers.store.get(id):
                return server
        if not genuine:
            self._cloud_looks.take()
        return await servers.fresh(id, _RECENT)

    async def _robot_server(self, node: Node, number: int, since: float) -> RobotServer | None:
        robot = self._context.setup.robot
        if robot is None:
            raise Waiting(
                "RobotCredentialsMissing",
                "This Node is a Robot server, but caph has no Robot login. Add the user and the password"
                " to the Secret; `caph ccm` also needs ROBOT_ENABLED=true.",
            )
        if server := await robot.server(number):
            return server
        if PROVIDED_BY in node.metadata.labels:
            self._robot_looks.take()
            return await robot.fresh(number)
        await self._list_robot(robot, since)
        return robot.store.get(number)

    async def _by_name(self, name: str, since: float) -> AnyServer:
        """A provider ID is for good, so no old reading may supply it."""
        setup = self._context.setup
        servers, robot = setup.project.servers, setup.robot
        await servers.load()
        for cached in servers.store.select(_name, name):
            await servers.fresh(cached.id, clock.now() - since + _RECENT)
        if not servers.store.select(_name, name):
            await self._cloud_looks.look_after(since, servers.read_newest)
        if robot and not servers.store.select(_name, name):  # Robot's trouble delays no cloud Node.
            await self._list_robot(robot, since)
        if not self._named(name):
            await self._await_renaming(since)
        match self._named(name):
            case [server]:
                return server
            case []:
                places = "the project or the Robot account" if robot else "the project"
                message = f"No server in {places} is named {name}. Rename it, or set --provider-id."
                raise NotServed(NOT_FOUND, message)
            case _:
                message = f"Several servers are named {name}. Rename one, or set --provider-id."
                raise NotServed("ServerNameAmbiguous", message)

    def _named(self, name: str) -> list[AnyServer]:
        setup = self._context.setup
        found: list[AnyServer] = [*setup.project.servers.store.select(_name, name)]
        if any(map(self._context.inventory.machine_on, found)) or not setup.robot:
            return found
        return [*found, *setup.robot.store.select(_name, name)]

    async def _await_renaming(self, since: float) -> None:
        """Lists everything now and then: a server that gets the Node's name need not be a new one."""
        setup = self._context.setup
        max_age = slot_age(since, 32, 2048)
        await setup.project.servers.load(None if setup.project.api.budget.low else max_age)
        if setup.robot:
            await setup.robot.servers(slot_age(since, 128, 2048))

    async def _list_robot(self, robot: Robot, since: float) -> None:
        await self._robot_looks.look_after(since, lambda: robot.servers(clock.now() - since))


def stronger_claim(node: Node, claimants: list[Node]) -> Node | None:
    """Another living Node that had the same thing first."""

    def rank(claimant: Node) -> tuple[bool, str, str]:
        served = claimant.initialized and PROVIDED_BY in claimant.metadata.labels
        return not served, claimant.metadata.creation_timestamp or "", claimant.name

    living = [c for c in claimants if c.name != node.name and c.initialized and c.readiness != "Unknown"]
    return next((claimant for claimant in living if rank(claimant) < rank(node)), None)


def _provider_id(server: AnyServer) -> str:
    return f"hcloud://{server.id}" if isinstance(server, Server) else f"hrobot://{server.server_number}"


def _claim(node: Node) -> str:
    return node.spec.provider_id.replace("hcloud://bm-", "hrobot://")


def _name(server: AnyServer) -> str:
    """As a kubelet spells it."""
    return (server.name if isinstance(server, Server) else server.server_name or "").lower()
