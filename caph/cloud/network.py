"""The cluster's private network: its own, or its part of one that it borrows."""

from ipaddress import IPv4Address, IPv4Network, ip_address

from caph.api.cluster_status import NetworkStatus
from caph.api.network import ExistingNetwork, NetworkSpec, VSwitchSpec
from caph.cloud import network_notes as notes
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.resources import LoadBalancer, Network, Route, Server, Subnet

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
    if spec.existing:
        network = await _drop_stale_notes(scope, network, spec)
    await _add_subnet(scope, network, _cloud_subnet(spec))
    if spec.nat_gateway:
        await _add_default_route(scope, network, spec.nat_gateway)
    attached = [server.id for server in await scope.owned(Server) if server.private_ip(network.id)]
    status = NetworkStatus(id=network.id, ip_range=network.ip_range, attached_servers=attached or None)
    scope.cluster.status.network_status = status
    if vswitch:
        await check_vswitch_free(scope)
        network = scope.project.networks.store.get(network.id) or network
        await _add_subnet(scope, network, _vswitch_subnet(vswitch))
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
    holders = {network.labels.get(label, scope.suffix) for label in notes.reserving(wanted)}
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
    remedy = "Choose another." if wanted.vswitch_id else "Change that, or recreate the cluster with another."
    raise Waiting("SubnetUnavailable", f"The subnet {wanted.ip_range} {problem}. {remedy}", 300)


async def members(scope: Scope, network: Network) -> list[Server | LoadBalancer]:
    everyone: list[Server | LoadBalancer] = [
        *await scope.project.servers.all(),
        *await scope.project.load_balancers.all(),
    ]
    return [member for member in everyone if member.private_ip(network.id)]


def addresses_of(members: list[Server | LoadBalancer], network: Network) -> set[IPv4Address]:
    """Their own in the network, and those of the hosts that they send traffic to."""
    nets = [net for member in members for net in member.private_net if net.network == network.id]
    balancers = [member for member in members if isinstance(member, LoadBalancer)]
    targets = [target.ip.ip for balancer in balancers for target in balancer.targets if target.ip]
    found = map(ip_address, [*targets, *(ip for net in nets for ip in (net.ip, *net.alias_ips))])
    return {address for address in found if isinstance(address, IPv4Address)}


async def _find_existing(scope: Scope, existing: ExistingNetwork, max_age: float | None) -> Network | None:
    networks = scope.project.networks
    await networks.load(max_age)
    if existing.id:
        return networks.store.get(existing.id)
    # By our note first, so that renaming the network takes nothing from a running cluster.
    noted = (n for n in networks.store.all() if notes.of_cluster(n.labels, scope.suffix))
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


def _vswitch_subnet(spec: VSwitchSpec) -> Subnet:
    return Subnet(
        type="vswitch", ip_range=spec.subnet_cidr_block, network_zone="eu-central", vswitch_id=spec.id
    )


async def _drop_stale_notes(scope: Scope, network: Network, spec: NetworkSpec) -> Network:
    """A vSwitch that was refused and then corrected must not leave us a claim to its range."""
    vswitch = scope.cluster.spec.v_switch
    subnets = [*network.subnets, _cloud_subnet(spec), *([_vswitch_subnet(vswitch)] if vswitch else [])]
    valid = {notes.nat(scope.suffix), *(note for subnet in subnets for note in notes.reserving(subnet))}
    return await scope.project.relabel(network, lambda labels: notes.without(labels, scope.suffix, but=valid))


async def _add_subnet(scope: Scope, network: Network, subnet: Subnet) -> None:
    """One that exists already is used as it is, and stays when the cluster goes."""
    _check_subnet(scope, network, subnet)
    present = _has_subnet(network, subnet.ip_range)
    if own_range(scope):
        new = set(notes.reserving(subnet)) - ({notes.added(subnet.ip_range)} if present else set())
        network = await scope.project.relabel(network, lambda old: dict.fromkeys(new, scope.suffix) | old)
        _check_subnet(scope, network, subnet)  # Another cluster may have been quicker.
    if not present:
        async with scope.project.edit(network) as edit:
            await edit.act("add_subnet", subnet.model_dump(exclude_none=True))


def _is_same(subnet: Subnet, other: Subnet) -> bool:
    """Not by type, since `server` is an older name for `cloud`."""
    return (subnet.ip_range, subnet.vswitch_id) == (other.ip_range, other.vswitch_id)


async def _add_default_route(scope: Scope, network: Network, gateway: str) -> None:
    """Clusters in one network share the route, and the last one that we added it for takes it away."""
    present = next((route for route in network.routes if route.destination == DEFAULT_ROUTE), None)
    if present and present.gateway != gateway:
        message = f"The default route of {network} goes through {present.gateway}, not natGateway {gateway}."
        raise Waiting("DefaultRouteDiffers", f"{message} Remove that route.", 300)
    if own_range(scope) and (not present or notes.nat_users(network)):
        await scope.project.add_labels(network, {notes.nat(scope.suffix): scope.suffix})
    if not present:
        route = Route(destination=DEFAULT_ROUTE, gateway=gateway)
        async with scope.project.edit(network) as edit:
            if route not in (scope.project.networks.store.get(network.id) or network).routes:
                await edit.act("add_route", route.model_dump())


def _has_subnet(network: Network, ip_range: str) -> bool:
    return any(subnet.ip_range == ip_range for subnet in network.subnets)
