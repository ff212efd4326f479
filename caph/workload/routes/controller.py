"""A route in the private network for each cloud node's pod range."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from ipaddress import IPv4Network

from caph import clock, wake
from caph.api.base import Resource
from caph.errors import Waiting
from caph.hetzner.errors import CloudError
from caph.hetzner.resources import Network, Route, Server
from caph.hetzner.robot import RobotServer
from caph.kube import jobs
from caph.kube.gate import ROUTES_READY
from caph.workload.context import Context, condition
from caph.workload.objects import NETWORK_UNAVAILABLE, Node
from caph.workload.routes.plan import Plan, Situation, lies_in, plan, stale
from caph.workload.routes.record import RECORD, RouteRecord

_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# An action that our predecessor sent just before it was killed has ended by then.
_SETTLED = 10
_USABLE = "The nodes stay usable, but pods reach other nodes only through an overlay CNI."
_NO_ROUTE_FOR_ROBOT = (
    "This node gets no route, as Hetzner cannot route to a server behind a vSwitch. It stays usable; its"
    " pods need an overlay CNI."
)


async def serve(context: Context) -> None:
    routes = RouteController(context)
    try:
        await jobs.together(
            jobs.single("Routes", routes.run), jobs.follow("NodeNetwork", routes.mark, context.matches)
        )
    finally:
        context.findings.drop(ROUTES_READY)


class RouteController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._record = RouteRecord(context.kube)
        self._started = 0.0
        self._routed: wake.Store[str, bool] = wake.Store()
        # By UID: the reason of the last event. Events alone would repeat it every hour.
        self._said: dict[str, str] = {}

    async def run(self) -> None:
        setup = self._context.setup
        if setup.settings.routes is False or (setup.network_id is None and not setup.settings.routes):
            self._context.findings.drop(ROUTES_READY)
            return
        self._started = self._started or clock.now()
        try:
            # Until then, another CCM may have served the cluster.
            network = await self._context.network(clock.now() - self._started)
            if network is None:
                raise Waiting(
                    "NoNetwork", f"Routes are on, but the cluster has no private network. {_USABLE}"
                )
            await self._converge(network)
        except Waiting as obstacle:
            if not obstacle.passing:
                self._context.report(ROUTES_READY, obstacle)
                self._say_once(RECORD, obstacle.reason, obstacle.message)
            raise
        self._context.report(ROUTES_READY)
        self._said.pop(RECORD.metadata.uid, None)

    async def mark(self, name: str) -> None:
        """Says that the Node's network is there, and never the opposite: its CNI may need no route."""
        context = self._context
        node, match = context.nodes.get(("", name)), context.matches.get(name)
        if node is None or match is None or match.server is None:
            return
        old = node.status.condition(NETWORK_UNAVAILABLE)
        if self._routed.get(name):
            reason, message = "RouteCreated", "The node's pod range has a route."
        else:
            reason, message = "NoRouteRequired", "caph leaves a node without a route usable."
        left_by_hccm = old is not None and old.reason == "NoRouteCreated"
        if left_by_hccm or (reason == "RouteCreated" and (old is None or old.reason == "NoRouteRequired")):
            new = condition(NETWORK_UNAVAILABLE, False, reason, message).to_json()
            new["lastTransitionTime"] = clock.stamp()
            await context.nodes.patch_status(node, {"conditions": [new]}, _STRATEGIC_PATCH)

    async def _converge(self, network: Network) -> None:
        situation = await self._observe(network)
        changes = plan(situation)
        if changes.delete or changes.add:
            changes = await self._apply(network)
            situation = await self._observe(await self._context.network() or network)
        await self._update_record(situation)
        present = set(situation.network.routes)
        for name in set(self._routed.known_keys()) | set(situation.wanted):
            if situation.wanted.get(name) in present:
                self._routed.put(name, True)
            else:
                self._routed.drop(name)
        self._report(situation, changes)

    async def _observe(self, network: Network) -> Situation:
        context = self._context
        recorded = await self._record.read(network.id)
        nodes = sorted(context.nodes.all(), key=lambda n: (n.metadata.creation_timestamp or "", n.name))
        self._said = {uid: self._said[uid] for r in (RECORD, *nodes) if (uid := r.metadata.uid) in self._said}
        wanted: dict[str, Route] = {}
        undecided, ours = [], set()
        for node in nodes:
            match, cidr = context.matches.get(node.name), _pod_cidr(node)
            if match is None:
                undecided.append(cidr)
            elif isinstance(match.server, RobotServer):
                self._say_once(node, "NoRouteForRobot", _NO_ROUTE_FOR_ROBOT, normal=True)
            elif match.server and match.internal_ip:
                ours.add(match.server.id)
                if cidr:
                    wanted[node.name] = Route(destination=cidr, gateway=match.internal_ip)
            elif match.server:
                message = f"This node gets no route, as its server is not in the {network}. Attach it."
                self._say_once(node, "ServerNotInNetwork", message)
        situation = Situation(network, wanted, recorded, _ipv4_ranges(context.setup.pod_ranges), undecided)
        return await self._with_neighbours(situation, ours) if stale(situation) else situation

    async def _with_neighbours(self, situation: Situation, ours: set[int]) -> Situation:
        """Adds who else is in the network, which matters only before a route is deleted."""
        project, network = self._context.setup.project, situation.network
        others = await asyncio.gather(
            *(project.servers.confirmed(id) for id in network.servers if id not in ours)
        )
        bystanders, foreign = set(), set()
        for server in filter(None, others):
            bystanders |= _addresses(server, network)
            if await self._context.inventory.is_foreign(server, project):
                foreign |= _addresses(server, network)
        for server in filter(None, map(project.servers.store.peek, ours)):
            # We never route through an alias, so the user did.
            bystanders |= _addresses(server, network) - {server.private_ip(network.id) or ""}
        return replace(situation, bystanders=bystanders, foreign=foreign)

    async def _apply(self, network: Network) -> Plan:
        async with self._context.setup.project.edit(network) as edit:
            situation = await self._observe(await self._context.network() or network)
            changes = plan(situation)
            # First the record: a route that it does not have could be left behind.
            await self._record.write(network.id, {*situation.recorded, *changes.add.values()})
            for route in changes.delete:
                await edit.act("delete_route", route.model_dump(), f"delete the route to {route.destination}")
            for name, route in changes.add.items():
                try:
                    await edit.act("add_route", route.model_dump(), f"add a route to {route.destination}")
                except CloudError as error:
                    if error.passing:
                        raise
                    changes.refused[name] = error.reason, error.message
                    wake.after(error.retry_after or 5)
        return changes

    async def _update_record(self, situation: Situation) -> None:
        """Takes in the right routes that an earlier cloud controller manager made, and drops what is gone."""
        network = situation.network
        routes = {*situation.recorded, *(set(situation.wanted.values()) & set(network.routes))}
        current = {*network.routes, *situation.wanted.values()}
        if routes - current:
            if (early := self._started + _SETTLED - clock.now()) > 0:
                wake.after(early)
            elif await self._context.setup.project.networks.fresh(network.id, _SETTLED / 2) == network:
                routes &= current
        await self._record.write(network.id, routes)

    def _report(self, situation: Situation, changes: Plan) -> None:
        """Raises what is wrong with the cluster's routes as a whole."""
        ranges = situation.pod_ranges
        for name, (reason, message) in changes.refused.items():
            if reason != "PodRangeNotRoutable" and (node := self._context.nodes.peek(("", name))):
                self._say_once(node, reason, message)
        for reason, message in changes.refused.values():
            raise Waiting(reason, f"{message} {_USABLE}")
        for name, route in situation.wanted.items():
            if ranges and not lies_in(route.destination, ranges):
                raise Waiting(
                    "PodRangeMismatch",
                    f"The Node {name} has the pod range {route.destination}, outside the configured"
                    f" {', '.join(ranges)}. It is routed all the same. Correct the configured range.",
                )

    def _say_once(self, about: Resource, reason: str, message: str, *, normal: bool = False) -> None:
        if self._said.get(about.metadata.uid) != reason:
            self._said[about.metadata.uid] = reason
            events = self._context.events
            (events.normal if normal else events.warning)(about, reason, message)


def _pod_cidr(node: Node) -> str:
    return next(iter(_ipv4_ranges(node.spec.pod_cidrs)), "")


def _ipv4_ranges(cidrs: Sequence[str]) -> list[str]:
    """In Hetzner's spelling. Cluster API does not check a Cluster's ranges, so they may be anything."""
    return [cidr for cidr in map(_ipv4_range, cidrs) if cidr]


@lru_cache(maxsize=4096)
def _ipv4_range(text: str) -> str | None:
    try:
        return str(IPv4Network(text.strip(), strict=False))
    except ValueError:
        return None


def _addresses(server: Server, network: Network) -> set[str]:
    return {ip for net in server.private_net if net.network == network.id for ip in (net.ip, *net.alias_ips)}
