"""The cluster's private network: its own, or its part of one that it borrows.

Subnets and routes have no labels, so what we add to a borrowed network is noted in that network's.
"""

import contextlib
from ipaddress import IPv4Address, IPv4Network, ip_address

from caph.api.cluster_status import NetworkStatus
from caph.api.network import ExistingNetwork, NetworkSpec, VSwitchSpec
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.resources import LoadBalancer, Network, Route, Server, Subnet

_SUBNET_LABEL = "caph-subnet-"
_NAT_LABEL = "caph-nat-"
_VSWITCH_LABEL = "caph-vswitch-"
DEFAULT_ROUTE = "0.0.0.0/0"


def own_range(scope: Scope) -> str | None:
    """The subnet to ask for by name, where the network has other people's too."""
    spec = scope.cluster.spec.network
    return spec.subnet_cidr_block if spec and spec.existing else None


async def find(scope: Scope, max_age: float | None = None) -> Network | None:
    spec = scope.cluster.spec.network
    if spec and spec.existing:
        return await _find_existing(scope, spec.existing, max_age)
    return next(iter(await scope.owned(Network)), None) if spec else None


async def require(scope: Scope) -> Network:
    """The network, once the cluster's subnet is in it."""
    network, spec = await find(scope), scope.cluster.spec.network
    if network and spec and _has_subnet(network, spec.subnet_cidr_block):
        _check_subnet(scope, network, _cloud_subnet(spec))
        return network
    raise Waiting(
        "WaitingForNetwork", "The private network is not there: see the HetznerCluster.", passing=True
    )


async def ensure(scope: Scope) -> None:
    spec, vswitch = scope.cluster.spec.network, scope.cluster.spec.v_switch
    assert spec
    network = await find(scope) or await (borrow(scope, spec) if spec.existing else _create(scope, spec))
    await _add_subnet(scope, network, _cloud_subnet(spec))
    if spec.nat_gateway:
        await _add_default_route(scope, network, spec.nat_gateway)
    attached = [server.id for server in await scope.owned(Server) if server.private_ip(network.id)]
    status = NetworkStatus(id=network.id, ip_range=network.ip_range, attached_servers=attached or None)
    scope.cluster.status.network_status = status
    if vswitch:
        await _add_vswitch(scope, network, vswitch)
        status.v_switch_id = vswitch.id


async def check_vswitch_free(scope: Scope) -> None:
    """Hetzner joins a vSwitch to one network only."""
    vswitch, own = scope.cluster.spec.v_switch, await find(scope)
    if vswitch is None or (own and _has_subnet(own, vswitch.subnet_cidr_block)):
        return
    await scope.project.networks.load(55)
    for network in scope.project.networks.store.all():
        for subnet in network.subnets:
            if subnet.vswitch_id == vswitch.id:
                message = f"The vSwitch {vswitch.id} is the subnet {subnet.ip_range} of {network} already."
                raise Waiting("VSwitchInUse", f"{message} Remove that subnet, or name another vSwitch.", 60)


async def borrow(scope: Scope, spec: NetworkSpec) -> Network:
    if network := await find(scope, max_age=30):
        return network
    wanted = spec.existing and (spec.existing.name or spec.existing.id)
    message = f"The project has no network {wanted!r}. Create it; hcloudNetwork.existing only borrows one."
    raise Waiting("NetworkNotFound", message, 60)


def _check_subnet(scope: Scope, network: Network, wanted: Subnet) -> None:
    """Raises unless the cluster may have that subnet in the network, or has it already."""
    ip_range = IPv4Network(wanted.ip_range)
    others = [s.ip_range for s in network.subnets if not _is_same(s, wanted)]
    others += [route.destination for route in network.routes if route.destination != DEFAULT_ROUTE]
    taken = [other for other in others if ip_range.overlaps(IPv4Network(other))]
    zones = {subnet.network_zone for subnet in network.subnets} - {wanted.network_zone}
    holders = {network.labels.get(label, scope.suffix) for label in _claims(wanted)}
    if not ip_range.subnet_of(IPv4Network(network.ip_range)):
        problem = f"lies outside {network.ip_range}, the range of {network}"
    elif taken:
        problem = f"overlaps {', '.join(taken)} in {network}"
    elif zones:
        problem = f"is for {wanted.network_zone}, but {network} lies in {', '.join(sorted(zones))}"
    elif holders != {scope.suffix} or (ownership.of(network) or scope.owner) != scope.owner:
        problem = f"cannot be had: it or {network} belongs to another cluster"
    else:
        return
    raise Waiting("SubnetUnavailable", f"The subnet {wanted.ip_range} {problem}. Choose another.", 300)


async def give_back(scope: Scope) -> None:
    """Takes out of a borrowed network what we put into it."""
    network = await find(scope, max_age=0) if own_range(scope) else None
    if network is None:
        return
    held = addresses_of(await members(scope, network), network)
    added = [
        s.ip_range for s in network.subnets if network.labels.get(_subnet_label(s.ip_range)) == scope.suffix
    ]
    async with scope.project.edit(network) as edit:
        for route in network.routes:
            if _is_our_route(scope, network, route, held):
                await edit.act("delete_route", route.model_dump())
        for ip_range in added:
            # Somebody else's server, or a load balancer that was kept, needs the subnet to stay.
            if not any(address in IPv4Network(ip_range) for address in held):
                await edit.act("delete_subnet", {"ip_range": ip_range})
    await scope.project.relabel(network, lambda labels: _without_notes(labels, scope.suffix))


async def members(scope: Scope, network: Network) -> list[Server | LoadBalancer]:
    everyone: list[Server | LoadBalancer] = [
        *await scope.project.servers.all(),
        *await scope.project.load_balancers.all(),
    ]
    return [member for member in everyone if member.private_ip(network.id)]


def addresses_of(members: list[Server | LoadBalancer], network: Network) -> set[IPv4Address]:
    """Their own in the network, and those of the hosts that they send traffic to."""
    nets = [net for member in members for net in member.private_net if net.network == network.id]
    targets = [
        t.ip.ip for member in members if isinstance(member, LoadBalancer) for t in member.targets if t.ip
    ]
    found = map(ip_address, [*targets, *(ip for net in nets for ip in (net.ip, *net.alias_ips))])
    return {address for address in found if isinstance(address, IPv4Address)}


def _is_our_route(scope: Scope, network: Network, route: Route, held: set[IPv4Address]) -> bool:
    """The default route, if we are its last user, or one through an address that a server of ours had."""
    if route.destination == DEFAULT_ROUTE:
        spec = scope.cluster.spec.network
        users = {key for key in network.labels if key.startswith(_NAT_LABEL)}
        return spec is not None and route.gateway == spec.nat_gateway and users == {_NAT_LABEL + scope.suffix}
    subnet, gateway = own_range(scope) or "", IPv4Address(route.gateway)
    if gateway in held or gateway not in IPv4Network(subnet):
        return False
    if network.labels.get(_subnet_label(subnet)) == scope.suffix:
        return True
    cluster = scope.manager.cluster_of(scope.cluster)
    for text in cluster.spec.cluster_network.pods.cidr_blocks if cluster else []:
        with contextlib.suppress(ValueError):  # An IPv6 range has no routes.
            if IPv4Network(route.destination).subnet_of(IPv4Network(text, strict=False)):
                return True
    return False


def _without_notes(labels: dict[str, str], suffix: str) -> dict[str, str]:
    notes = (_SUBNET_LABEL, _NAT_LABEL, _VSWITCH_LABEL)
    return {key: value for key, value in labels.items() if not (key.startswith(notes) and value == suffix)}


async def _find_existing(scope: Scope, existing: ExistingNetwork, max_age: float | None) -> Network | None:
    networks = scope.project.networks
    await networks.load(max_age)
    if existing.id:
        return networks.store.get(existing.id)
    # By our note first, so that renaming the network takes nothing from a running cluster.
    noted = (n for n in networks.store.all() if scope.suffix in map(n.labels.get, _subnet_labels(n)))
    return next(noted, None) or await networks.named(existing.name or "")


async def _create(scope: Scope, spec: NetworkSpec) -> Network:
    body = {
        "name": await scope.free_name(Network, scope.cluster.name),
        "ip_range": spec.cidr_block,
        "subnets": [_cloud_subnet(spec).model_dump(exclude_none=True)],
        "labels": scope.owner.infrastructure_labels,
    }
    return await scope.project.create(Network, body)


def _cloud_subnet(spec: NetworkSpec) -> Subnet:
    return Subnet(type="cloud", ip_range=spec.subnet_cidr_block, network_zone=spec.network_zone)


async def _add_vswitch(scope: Scope, network: Network, spec: VSwitchSpec) -> None:
    await check_vswitch_free(scope)
    subnet = Subnet(
        type="vswitch", ip_range=spec.subnet_cidr_block, network_zone="eu-central", vswitch_id=spec.id
    )
    await _add_subnet(scope, scope.project.networks.store.get(network.id) or network, subnet)


async def _add_subnet(scope: Scope, network: Network, subnet: Subnet) -> None:
    """One that exists already is used as it is, and stays when the cluster goes."""
    _check_subnet(scope, network, subnet)
    present = _has_subnet(network, subnet.ip_range)
    if own_range(scope):
        notes = [label for label in _claims(subnet) if not (present and label.startswith(_SUBNET_LABEL))]
        network = await scope.project.relabel(network, lambda old: dict.fromkeys(notes, scope.suffix) | old)
        _check_subnet(scope, network, subnet)  # Another cluster may have been quicker.
    if not present:
        async with scope.project.edit(network) as edit:
            await edit.act("add_subnet", subnet.model_dump(exclude_none=True))


def _claims(subnet: Subnet) -> list[str]:
    """The labels that reserve it. Hetzner does not know hosts' addresses, so two clusters would clash."""
    vswitch = [f"{_VSWITCH_LABEL}{subnet.vswitch_id}"] if subnet.vswitch_id else []
    return [_subnet_label(subnet.ip_range), *vswitch]


def _is_same(subnet: Subnet, other: Subnet) -> bool:
    """Not by type, since `server` is an older name for `cloud`."""
    return (subnet.ip_range, subnet.vswitch_id) == (other.ip_range, other.vswitch_id)


async def _add_default_route(scope: Scope, network: Network, gateway: str) -> None:
    """Clusters in one network share the route, and the last one that we added it for takes it away."""
    present = next((route for route in network.routes if route.destination == DEFAULT_ROUTE), None)
    if present and present.gateway != gateway:
        message = f"The default route of {network} goes through {present.gateway}, not natGateway {gateway}."
        raise Waiting("DefaultRouteDiffers", f"{message} Remove that route.", 300)
    if own_range(scope) and (not present or any(key.startswith(_NAT_LABEL) for key in network.labels)):
        await scope.project.add_labels(network, {_NAT_LABEL + scope.suffix: scope.suffix})
    if not present:
        route = Route(destination=DEFAULT_ROUTE, gateway=gateway)
        async with scope.project.edit(network) as edit:
            if route not in (scope.project.networks.store.get(network.id) or network).routes:
                await edit.act("add_route", route.model_dump())


def _has_subnet(network: Network, ip_range: str) -> bool:
    return any(subnet.ip_range == ip_range for subnet in network.subnets)


def _subnet_label(ip_range: str) -> str:
    return _SUBNET_LABEL + ip_range.replace("/", "-")


def _subnet_labels(network: Network) -> list[str]:
    return [key for key in network.labels if key.startswith(_SUBNET_LABEL)]
