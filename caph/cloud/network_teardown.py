"""Takes out of a borrowed network what a cluster put into it."""

import contextlib
from ipaddress import IPv4Address, IPv4Network

from caph.cloud import network_notes as notes
from caph.cloud.network import DEFAULT_ROUTE, addresses_of, find, members, own_range
from caph.cloud.scope import Scope
from caph.hetzner.resources import Network, Route


async def give_back(scope: Scope) -> None:
    network = await find(scope, max_age=0) if own_range(scope) else None
    if network is None:
        return
    held = addresses_of(await members(scope, network), network)
    added = [
        s.ip_range for s in network.subnets if network.labels.get(notes.added(s.ip_range)) == scope.suffix
    ]
    async with scope.project.edit(network) as edit:
        for route in network.routes:
            if _is_our_route(scope, network, route, held):
                await edit.act("delete_route", route.model_dump())
        for ip_range in added:
            # Somebody else's server, or a load balancer that was kept, needs the subnet to stay.
            if not any(address in IPv4Network(ip_range) for address in held):
                await edit.act("delete_subnet", {"ip_range": ip_range})
    await scope.project.relabel(network, lambda labels: notes.without(labels, scope.suffix))


def _is_our_route(scope: Scope, network: Network, route: Route, held: set[IPv4Address]) -> bool:
    """The default route, if we are its last user, or one through an address that a server of ours had."""
    if route.destination == DEFAULT_ROUTE:
        spec = scope.cluster.spec.network
        return (
            spec is not None
            and route.gateway == spec.nat_gateway
            and notes.nat_users(network) == {scope.suffix}
        )
    subnet, gateway = own_range(scope) or "", IPv4Address(route.gateway)
    if gateway in held or gateway not in IPv4Network(subnet):
        return False
    if network.labels.get(notes.added(subnet)) == scope.suffix:
        return True
    cluster = scope.manager.cluster_of(scope.cluster)
    for text in cluster.spec.cluster_network.pods.cidr_blocks if cluster else []:
        with contextlib.suppress(ValueError):  # An IPv6 range has no routes.
            if IPv4Network(route.destination).subnet_of(IPv4Network(text, strict=False)):
                return True
    return False
