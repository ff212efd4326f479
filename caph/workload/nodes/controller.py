"""A Node's life: initialised, kept in step with its server, and deleted when that is gone."""

import math
from dataclasses import dataclass, field

from caph import clock, wake
from caph.api.base import Json, Key
from caph.errors import Waiting
from caph.hetzner.errors import RobotError
from caph.hetzner.resources import Server
from caph.hetzner.robot import Robot, RobotServer
from caph.kube import jobs
from caph.kube.client import KubeError, path_of
from caph.kube.jobs import slot_age
from caph.workload.context import AnyServer, Context, Match
from caph.workload.nodes import addresses, labels
from caph.workload.nodes.finder import NOT_FOUND, Finder, Found, NotServed, ServerGone
from caph.workload.objects import PROVIDED_BY, SHUTDOWN, UNINITIALIZED, Node, NodeAddress, Taint

# A kubelet that says "not Ready" is alive, so its server is watched only for this long.
_WATCH_AFTER_CHANGE = 8


async def serve(context: Context) -> None:
    try:
        await jobs.follow("Node", NodeController(context).run, context.nodes)
    finally:
        for name in context.matches.known_keys():
            context.matches.drop(name)


@dataclass
class _History:
    uid: str
    readiness: str
    arrived: float = field(default_factory=clock.now)
    changed: float = -math.inf
    power_read: float = -math.inf
    off: bool = False
    genuine: bool = False


class NodeController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._finder = Finder(context)
        self._histories: dict[str, _History] = {}
        # The accounts that have shown us a server of this cluster.
        self._proven: set[Robot | None] = set()

    async def run(self, key: Key) -> None:
        context, node = self._context, self._context.nodes.peek(key)
        history = self._histories.get(key[1])
        if history and (node is None or node.metadata.uid != history.uid):
            del self._histories[key[1]]
            context.matches.drop(key[1])
            context.holdups.drop(key[1])
        if node is None:
            return
        history = self._histories.setdefault(node.name, _History(node.metadata.uid, node.readiness))
        if history.readiness != node.readiness:
            history.readiness, history.changed = node.readiness, clock.now()
        try:
            await self._serve(node, history)
        except NotServed as refusal:
            await self._let_go(node, refusal)
        except Waiting as obstacle:
            if not node.initialized and not isinstance(obstacle, KubeError):
                context.holdups.put(node.name, obstacle.message)
                context.events.warning(node, obstacle.reason, obstacle.message)
            raise

    async def _serve(self, node: Node, history: _History) -> None:
        if not node.spec.provider_id and not node.has_taint(UNINITIALIZED):
            message = "Its kubelet needs --cloud-provider=external. Set that, and let the Node register anew."
            raise NotServed("CloudProviderNotExternal", message)
        found = await self._finder.find(node, history.arrived, history.genuine)
        history.genuine = True
        if isinstance(found.server, RobotServer):
            self._proven.add(self._context.setup.robot)
        if await self._is_outdated(node, found.server, history):
            found = await self._finder.find(node, history.arrived, genuine=True)
        listed = await self._addresses(node, found, history.arrived)
        if self._context.setup.manages_nodes:
            await self._write(node, found, listed, history)
        self._context.matches.put(node.name, Match(found.server, self._internal_ip(found.server, listed)))

    async def _write(self, node: Node, found: Found, listed: list[NodeAddress], history: _History) -> None:
        nodes = self._context.nodes
        if listed and listed != node.status.addresses:
            node = await nodes.patch_status(node, {"addresses": [entry.to_json() for entry in listed]})
        if patch := self._changes(node, found, await self._is_off(node, found.server, history)):
            await nodes.patch(node.model_copy(), patch, exclusive=True)

    async def _is_outdated(self, node: Node, server: AnyServer, history: _History) -> bool:
        """Asks Hetzner again where the Node gives cause, and says whether its server has changed."""
        setup = self._context.setup
        if isinstance(server, RobotServer):
            if setup.robot and _is_in_trouble(node, history):
                return server != await setup.robot.server(server.server_number, _robot_age(history))
            return False
        if _is_in_trouble(node, history):
            shortest = 64 if setup.project.api.budget.low else 4
            max_age = slot_age(max(history.changed, history.arrived), shortest, 512)
        elif node.readiness != "Unknown" and self._looks_stale(node, server):
            max_age = min(
                slot_age(history.arrived, 4, 2048), clock.now() - max(history.changed, history.arrived)
            )
        else:
            return False
        return server != await setup.project.servers.fresh(server.id, max_age)

    def _looks_stale(self, node: Node, server: Server) -> bool:
        """Whether a living Node shows more than we know of its server."""
        network = self._context.setup.network_id
        if server.status == "off" or (network is not None and not server.private_ip(network)):
            return True
        try:
            return not all(addresses.type_of(ip, server) for ip in addresses.announced_by(node))
        except NotServed:
            return False

    async def _addresses(self, node: Node, found: Found, since: float) -> list[NodeAddress]:
        """Empty for a running Node that announces another's address: it keeps what it has."""
        try:
            return await addresses.of_node(self._context, node, found, since)
        except NotServed as refusal:
            if not node.initialized:
                raise
            self._context.events.warning(node, refusal.reason, refusal.message)
            return []

    def _internal_ip(self, server: AnyServer, listed: list[NodeAddress]) -> str | None:
        if isinstance(server, Server):
            return server.private_ip(self._context.setup.network_id)
        return next((a.address for a in listed if a.type == addresses.INTERNAL and "." in a.address), None)

    async def _is_off(self, node: Node, server: AnyServer, history: _History) -> bool:
        robot = self._context.setup.robot
        if isinstance(server, Server):
            return server.status == "off" and not node.ready
        if node.readiness != "Unknown" or robot is None:
            return False
        if history.power_read < max(clock.now() - _robot_age(history), history.changed):
            history.power_read, history.off = clock.now(), await _is_shut_off(robot, server.server_number)
        return history.off

    def _changes(self, node: Node, found: Found, off: bool) -> Json:
        wanted = labels.of(found.server, self._context.setup.zone_label)
        if node.initialized:  # Volumes and pods were placed by the labels that it has.
            wanted = {PROVIDED_BY: wanted[PROVIDED_BY]}
        taints = [t for t in node.spec.taints if t.key != UNINITIALIZED and (off or t.key != SHUTDOWN)]
        if off and not node.has_taint(SHUTDOWN):
            taints.append(Taint(key=SHUTDOWN, effect="NoSchedule"))
        provider_id = node.spec.provider_id or found.provider_id
        if found.machine and provider_id != found.provider_id:
            message = (
                f"This Node has the provider ID {provider_id} but its machine has {found.provider_id}, so"
                " Cluster API cannot link them. Remove the kubelet's --provider-id and replace the Machine."
            )
            self._context.events.warning(node, "ProviderIDMismatch", message)
        if node.initialized and taints == node.spec.taints and wanted.items() <= node.metadata.labels.items():
            return {}
        spec = {"providerID": provider_id, "taints": [taint.to_json() for taint in taints]}
        return {"metadata": {"labels": wanted}, "spec": spec}

    async def _let_go(self, node: Node, refusal: NotServed) -> None:
        context = self._context
        missed_by_robot = refusal.reason == NOT_FOUND and node.initialized and node.server_number
        if missed_by_robot and context.setup.robot not in self._proven:
            message = (
                "The Robot login sees none of this cluster's servers, so it may be another account's and"
                " this Node stays. Correct the login, or delete the Node if its server is cancelled."
            )
            context.events.warning(node, "RobotCredentialsSuspect", message)
            wake.after(300)
            return
        context.matches.put(node.name, Match(None))
        context.holdups.put(node.name, refusal.message)
        if not isinstance(refusal, ServerGone):
            context.events.warning(node, refusal.reason, refusal.message)
        elif not node.ready:
            if context.setup.manages_nodes:
                await self._delete(node)
        elif not (node.server_id and context.setup.project.servers.was_deleted(node.server_id)):
            # In a scale-down of our own, that would be no news.
            message = f"{refusal.message} The Node stays while it is Ready."
            context.events.warning(node, refusal.reason, message)

    async def _delete(self, node: Node) -> None:
        context = self._context
        # If the Node has changed meanwhile, perhaps to Ready, this fails and we judge it again.
        guard = {"uid": node.metadata.uid, "resourceVersion": node.metadata.resource_version}
        await context.kube.request("DELETE", path_of(node), {"preconditions": guard})
        context.events.normal(node, "DeletingNode", f"Its server {node.spec.provider_id} no longer exists.")


def _is_in_trouble(node: Node, history: _History) -> bool:
    if not node.initialized or node.ready:
        return False
    return node.readiness == "Unknown" or clock.now() - history.changed < _WATCH_AFTER_CHANGE


def _robot_age(history: _History) -> float:
    return slot_age(max(history.changed, history.arrived), 128, 1024)


async def _is_shut_off(robot: Robot, number: int) -> bool:
    try:
        reply = await robot.request(f"read the power of Robot server {number}", "GET", f"/reset/{number}")
    except RobotError as error:
        if error.code != "RESET_NOT_AVAILABLE":
            raise
        return False
    return reply["reset"].get("operating_status") == "shut off"
