"""Which routes to delete and add. Routes have no labels, so whose one is has to be reasoned."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv4Network

from caph.hetzner.resources import Network, Route
from caph.workload.nodes.addresses import PRIVATE

MOST_ROUTES = 100
_DEFAULT = "0.0.0.0/0"
_PUBLIC_GATEWAY = "172.31.1.1/32"


@dataclass(frozen=True)
class Situation:
    network: Network
    # By Node name, the oldest Node first.
    wanted: Mapping[str, Route]
    # The routes that we made.
    recorded: Collection[Route] = ()
    pod_ranges: Sequence[str] = ()
    # The pod ranges of Nodes whose server we could not look up.
    undecided: Collection[str] = ()
    # Addresses of attached servers that are not our Nodes, and of those among them that other clusters own.
    bystanders: Collection[str] = ()
    foreign: Collection[str] = ()


@dataclass
class Plan:
    delete: list[Route] = field(default_factory=list)
    add: dict[str, Route] = field(default_factory=dict)
    # By Node name: a reason and a message.
    refused: dict[str, tuple[str, str]] = field(default_factory=dict)


def plan(situation: Situation) -> Plan:
    result = Plan(delete=stale(situation))
    present = set(situation.network.routes)
    routes = [route for route in situation.network.routes if route not in result.delete]
    for name, route in situation.wanted.items():
        if route in present:
            continue
        if refusal := _refusal(route, routes, situation.network):
            result.refused[name] = refusal
        else:
            result.add[name] = route
            routes.append(route)
    return result


def stale(situation: Situation) -> list[Route]:
    wanted = set(situation.wanted.values())
    return [route for route in situation.network.routes if route not in wanted and _is_ours(route, situation)]


def lies_in(cidr: str, ranges: Collection[str]) -> bool:
    inner = _span(cidr)
    return any(inner[0] in _span(outer) and inner[-1] in _span(outer) for outer in ranges)


def _why_unroutable(cidr: str, network: Network) -> str | None:
    """What Hetzner has against this destination, whatever other routes there are."""
    if not lies_in(cidr, PRIVATE):
        return "Hetzner routes only private ranges (RFC 1918)"
    taken = (_PUBLIC_GATEWAY, *(subnet.ip_range for subnet in network.subnets))
    return next((f"it overlaps {other} of the {network}" for other in taken if _overlap(cidr, other)), None)


def _is_ours(route: Route, situation: Situation) -> bool:
    if route.destination in (_DEFAULT, *situation.undecided) or route.gateway in situation.foreign:
        return False
    if route in situation.recorded:
        return True
    # An earlier cloud controller manager's, unless it leads to a server that is not one of our Nodes.
    is_for_pods = lies_in(route.destination, situation.pod_ranges) or any(
        route.destination == wanted.destination for wanted in situation.wanted.values()
    )
    return is_for_pods and route.gateway not in situation.bystanders


def _refusal(route: Route, routes: list[Route], network: Network) -> tuple[str, str] | None:
    if why := _why_unroutable(route.destination, network):
        return "PodRangeNotRoutable", f"{route.destination} gets no route, as {why}."
    for other in routes:
        if other.destination != _DEFAULT and _overlap(route.destination, other.destination):
            return "RouteConflict", (
                f"{route.destination} gets no route, as it overlaps the route to {other.destination} via"
                f" {other.gateway}, which is not ours to replace. Delete that one or change the pod range."
            )
    if len(routes) >= MOST_ROUTES:
        return "RouteLimitReached", (
            f"{route.destination} gets no route, as the {network} has {len(routes)} routes and Hetzner"
            f" allows {MOST_ROUTES}. Delete unused ones, or use an overlay and turn routes off."
        )
    return None


def _overlap(one: str, other: str) -> bool:
    a, b = _span(one), _span(other)
    return a.start < b.stop and b.start < a.stop


@lru_cache(maxsize=4096)
def _span(cidr: str) -> range:
    """The addresses as numbers. Each range is compared with all others, so it is parsed only once."""
    network = IPv4Network(cidr, strict=False)
    return range(int(network.network_address), int(network.broadcast_address) + 1)
