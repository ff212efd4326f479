"""Checks of a cluster's private network and its vSwitch."""

from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_network
from itertools import combinations

from caph.api.metal import HetznerBareMetalMachine
from caph.cloud import network as networks
from caph.errors import Waiting
from caph.hetzner.resources import Server
from caph.kube import credentials
from caph.tools.check.planned import PlannedCluster, check_fits
from caph.tools.report import Caution

SERVERS_PER_NETWORK = 100
SUBNETS_PER_NETWORK = 50
HOSTS_PER_VSWITCH = 100
# A subnet's first and last address, and the gateway.
_RESERVED = 3
_PRIVATE = [IPv4Network(block) for block in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]


async def network_range(planned: PlannedCluster) -> None:
    if (network := planned.cluster.spec.network) and not network.existing:
        block = IPv4Network(network.cidr_block)
        if block.prefixlen > 24 or not any(block.subnet_of(private) for private in _PRIVATE):
            message = f"cidrBlock {block} must be at least a /24 inside {' or '.join(map(str, _PRIVATE))}."
            raise Waiting("NetworkRangeInvalid", message)


async def subnets_can_be_added(planned: PlannedCluster) -> None:
    spec = planned.cluster.spec.network
    if spec and spec.existing:
        network = await networks.borrow(planned.scope, spec)
        if spec.nat_gateway and IPv4Address(spec.nat_gateway) not in IPv4Network(network.ip_range):
            message = f"natGateway {spec.nat_gateway} must lie in {network.ip_range}, the range of {network}."
            raise Waiting("NatGatewayInvalid", message)
        count = len({subnet.ip_range for subnet in network.subnets} | set(_own_subnets(planned).values()))
        if count > SUBNETS_PER_NETWORK:
            message = f"The {network} would have {count} subnets, and takes {SUBNETS_PER_NETWORK}."
            raise Waiting("LimitExceeded", message)
    if spec and (spec.existing or planned.cluster.spec.v_switch):
        await networks.check_vswitch_free(planned.scope)
        await networks.ensure(planned.scope)


async def ranges_are_apart(planned: PlannedCluster) -> None:
    subnets = [(name, IPv4Network(block)) for name, block in _own_subnets(planned).items()]
    for (name, block), (other_name, other) in combinations([*_cluster_ranges(planned), *subnets], 2):
        if block.overlaps(other):
            raise Waiting("RangesOverlap", f"Move {name} {block} or {other_name} {other}: they overlap.")


async def ranges_are_apart_from_others(planned: PlannedCluster) -> None:
    """Pods and Services hide whatever else in a borrowed network has their addresses."""
    spec = planned.cluster.spec.network
    if not (spec and spec.existing):
        return
    network, own = await networks.borrow(planned.scope, spec), IPv4Network(spec.subnet_cidr_block)
    others = [
        ("subnet", s.ip_range) for s in network.subnets if s.ip_range not in _own_subnets(planned).values()
    ]
    others += [
        ("route", route.destination)
        for route in network.routes
        if route.destination != networks.DEFAULT_ROUTE and IPv4Address(route.gateway) not in own
    ]
    for name, block in _cluster_ranges(planned):
        for what, other in others:
            if block.overlaps(IPv4Network(other)):
                raise Waiting(
                    "RangesOverlap", f"Move {name} {block}: it overlaps the {what} {other} of {network}."
                )


async def network_has_room(planned: PlannedCluster) -> None:
    if spec := planned.cluster.spec.network:
        place = f"the private network ({spec.subnet_cidr_block})"
        check_fits(
            planned.count(in_cloud=True), min(_addresses(planned), SERVERS_PER_NETWORK), "servers", place
        )


async def borrowed_network_has_room(planned: PlannedCluster) -> None:
    spec, scope = planned.cluster.spec.network, planned.scope
    if not (spec and spec.existing):
        return
    network = await networks.borrow(scope, spec)
    members = await networks.members(scope, network)
    others = [member for member in members if not scope.owner.owns_infrastructure(member)]
    taken = sum(ip in IPv4Network(spec.subnet_cidr_block) for ip in networks.addresses_of(others, network))
    seats = SERVERS_PER_NETWORK - sum(isinstance(member, Server) for member in others)
    room = min(_addresses(planned) - taken, seats)
    if room < min(_addresses(planned), SERVERS_PER_NETWORK):
        place = f"{network} ({spec.subnet_cidr_block}) beside its {len(others)} other members"
        check_fits(planned.count(in_cloud=True), max(room, 0), "servers", place)


async def vswitch_has_room(planned: PlannedCluster) -> None:
    if spec := planned.cluster.spec.v_switch:
        room = min(IPv4Network(spec.subnet_cidr_block).num_addresses - _RESERVED, HOSTS_PER_VSWITCH)
        check_fits(planned.count(in_cloud=False), room, "hosts", f"the vSwitch ({spec.subnet_cidr_block})")


async def vswitch_exists(planned: PlannedCluster) -> None:
    if spec := planned.cluster.spec.v_switch:
        robot = await credentials.robot(planned.scope.manager, planned.cluster)
        if (await robot.vswitch(spec.id).read()).cancelled:
            raise Waiting("VSwitchNotFound", f"The vSwitch {spec.id} is cancelled in Robot. Name another.")


async def hosts_are_in_vswitch(planned: PlannedCluster) -> None:
    manager, spec = planned.scope.manager, planned.cluster.spec.v_switch
    outside = [
        machine.name
        for machine in manager.cache(HetznerBareMetalMachine).all()
        if spec
        and machine.provisioned
        and manager.hetzner_cluster_of(machine) == planned.cluster
        and not machine.address_in(spec.subnet_cidr_block)
    ]
    if outside:
        message = f"A host joins the vSwitch only when it is installed. Replace {', '.join(sorted(outside))}."
        raise Caution("VSwitchNotConfigured", message)


def _addresses(planned: PlannedCluster) -> int:
    """What the cluster's subnet holds for servers."""
    spec = planned.cluster.spec
    assert spec.network
    return IPv4Network(spec.network.subnet_cidr_block).num_addresses - _RESERVED - bool(spec.load_balancer)


def _own_subnets(planned: PlannedCluster) -> dict[str, str]:
    specs = {
        "subnetCidrBlock": planned.cluster.spec.network,
        "vSwitch.subnetCidrBlock": planned.cluster.spec.v_switch,
    }
    return {name: spec.subnet_cidr_block for name, spec in specs.items() if spec}


def _cluster_ranges(planned: PlannedCluster) -> list[tuple[str, IPv4Network | IPv6Network]]:
    named = [("the pod range", block) for block in planned.ranges.pods.cidr_blocks]
    named += [("the service range", block) for block in planned.ranges.services.cidr_blocks]
    try:
        return [(name, ip_network(block, strict=False)) for name, block in named]
    except ValueError as error:
        raise Waiting("RangeInvalid", f"In the Cluster's clusterNetwork, {error}.") from None


CHECKS = (
    network_range,
    subnets_can_be_added,
    ranges_are_apart,
    ranges_are_apart_from_others,
    network_has_room,
    borrowed_network_has_room,
    vswitch_has_room,
    vswitch_exists,
    hosts_are_in_vswitch,
)
