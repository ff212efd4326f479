"""The cluster's managed firewalls, and which of them each server has.

The HetznerCluster's reconciler keeps one for the cluster and one for each distinct set of rules among
its machines. A machine only attaches them.
"""

import hashlib
from collections.abc import Iterable
from ipaddress import ip_network

from caph import clock, wake
from caph.api.base import Key
from caph.api.cluster import HetznerCluster
from caph.api.cluster_status import FirewallStatus
from caph.api.firewall import FirewallRule, FirewallSpec
from caph.api.machine import HCloudMachine, HCloudMachineSpec, InfraMachine
from caph.cloud import firewall_rules, network
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.errors import CloudError
from caph.hetzner.resources import Firewall, Server
from caph.kube import conditions
from caph.kube.cache import by_cluster
from caph.kube.manager import cluster_key, is_control_plane

Wanted = dict[str, list[FirewallRule]]

_LABEL = "caph-firewall"
_OF_MACHINES = "machines-"
_ADDRESS_GRACE = 120
# We cannot know the address that our own connections come from. It is there only during the installation.
_RESCUE = [FirewallRule(description="caph writes the image", port="22", cidrs=["0.0.0.0/0", "::/0"])]


def in_use(scope: Scope) -> bool:
    return bool(_wanted(scope) or scope.cluster.status.firewalls)


async def ensure(scope: Scope) -> None:
    wanted, present, peers = _wanted(scope), await _by_key(scope), await _peers(scope)
    for key, rules in wanted.items():
        try:
            planned = firewall_rules.plan(rules, peers)
        except Waiting as full:
            # It leaves the cluster Ready, but unlike an outage it does not pass by itself.
            conditions.put(scope.cluster, conditions.FIREWALLS_SYNCED, False, full.reason, full.message)
            raise
        if key not in present:
            name = await scope.free_name(Firewall, f"{scope.cluster.name}-{key}")
            body = {"name": name, "rules": planned, "labels": scope.owner.labels | {_LABEL: key}}
            present[key] = await scope.project.create(Firewall, body)
        elif not firewall_rules.same(present[key].rules, planned) and _hosts_are_known(scope):
            async with scope.project.edit(present[key]) as edit:
                await edit.act("set_rules", {"rules": planned})
    for key in present.keys() - wanted.keys():
        if await _remove(scope, present[key]):
            del present[key]
    statuses = [FirewallStatus(id=wall.id, name=wall.name) for _, wall in sorted(present.items())]
    scope.cluster.status.firewalls = statuses or None


async def for_machine(scope: Scope, machine: HCloudMachine) -> list[Firewall]:
    """The firewalls that the machine's server must have now."""
    specs = specs_for(scope.cluster, machine.spec)
    if not specs:
        return []
    keys, present = _cluster_rules(scope) | _machine_rules(scope, machine), await _by_key(scope)
    if not keys.keys() <= present.keys():
        message = "The machine's firewall is not there yet: see the HetznerCluster."
        raise Waiting("WaitingForFirewall", message, passing=True)
    if not machine.status.addresses:
        with wake.untracked():
            await _check_room(scope, machine)
    return [*(present[key] for key in keys), *await existing(scope, specs)]


async def _check_room(scope: Scope, machine: HCloudMachine) -> None:
    """A server that the rules have no room for would become a Ready node that no other node hears.

    Older machines that have no address yet come first, so that a burst of orders stops in time.
    """
    limited = [rules for rules in _wanted(scope).values() if any(rule.peers for rule in rules)]
    if not limited:
        return
    peers, servers = await _peers(scope), await scope.owned(Server)
    ordered, turn = {server.name for server in servers}, (machine.metadata.creation_timestamp, machine.name)
    coming = [
        other
        for other in scope.manager.machines_of(scope.cluster)
        if (other.metadata.creation_timestamp, other.name) <= turn
        and not (other.name in ordered or other.status.addresses or other.deleting)
        and (not isinstance(other, HCloudMachine) or specs_for(scope.cluster, other.spec))
    ]
    each = 2 if lists_ipv6(scope.cluster, any(server.ipv6 and not server.ipv4 for server in servers)) else 1
    peers["nodes"] += firewall_rules.stand_ins(each * len(coming))
    peers["controlPlanes"] += firewall_rules.stand_ins(each * sum(map(is_control_plane, coming)))
    for rules in limited:
        try:
            firewall_rules.plan(rules, peers)
        except Waiting as full:
            raise Waiting(full.reason, full.message, 30) from None


async def existing(scope: Scope, specs: Iterable[FirewallSpec]) -> list[Firewall]:
    found, listing = [], scope.project.firewalls
    for name in dict.fromkeys(name for spec in specs for name in spec.existing or []):
        wall = await listing.named(name) or await listing.named(name, max_age=55)
        if wall is None:
            message = f"The project has no firewall {name!r}. Create it, or take it out of firewall.existing."
            raise Waiting("FirewallNotFound", message, 60, passing=True)
        found.append(wall)
    return found


async def attach(scope: Scope, machine: HCloudMachine, server: Server) -> None:
    """Gives a running server the firewalls that it lacks, and takes away ours that it is done with."""
    if not specs_for(scope.cluster, machine.spec):
        return
    wanted, applied = await for_machine(scope, machine), {wall.id for wall in server.public_net.firewalls}
    missing = [wall for wall in wanted if wall.id not in applied]
    surplus = [wall for wall in (await _by_key(scope)).values() if wall.id in applied and wall not in wanted]
    for wall in missing:
        await _change(scope, wall, "apply_to_resources", "apply_to", [server.id])
    for wall in surplus:
        await _change(scope, wall, "remove_from_resources", "remove_from", [server.id])
    if missing or surplus:
        await scope.project.servers.reread(server.id)


async def _change(scope: Scope, wall: Firewall, verb: str, field: str, servers: list[int]) -> None:
    try:
        async with scope.project.edit(wall) as edit:
            await edit.act(verb, {field: [{"type": "server", "server": {"id": id}} for id in servers]})
    except CloudError as error:
        if error.code not in ("firewall_already_applied", "firewall_already_removed"):
            raise


async def _remove(scope: Scope, wall: Firewall) -> bool:
    """It stays if somebody has applied it to more than our servers."""
    current = await scope.project.firewalls.fresh(wall.id, max_age=55)
    if current is None:
        return True
    ours = {server.id for server in await scope.owned(Server)}
    if leaving := [id for id in _applied_servers(current) if id in ours]:
        if wall.labels[_LABEL].startswith(_OF_MACHINES):
            return False  # Their machines may be awaiting a restore.
        await _change(scope, wall, "remove_from_resources", "remove_from", leaving)
    return not await is_used_by_others(scope, current) and await scope.project.delete(wall)


async def is_used_by_others(scope: Scope, wall: Firewall) -> bool:
    has_selector = any(use["type"] != "server" for use in wall.applied_to)
    return has_selector or bool(await scope.foreign_servers(_applied_servers(wall)))


def _applied_servers(wall: Firewall) -> list[int]:
    return [use["server"]["id"] for use in wall.applied_to if use["type"] == "server"]


def specs_for(cluster: HetznerCluster, machine: HCloudMachineSpec) -> list[FirewallSpec]:
    """None for a server that has no public interface to filter."""
    public = machine.public_network
    if public and not public.enable_ipv4 and not public.enable_ipv6:
        return []
    return [spec for spec in (cluster.spec.firewall, machine.firewall) if spec]


def lists_ipv6(cluster: HetznerCluster, some_have_only_ipv6: bool) -> bool:
    """Each address counts against Hetzner's limit, so IPv6 ones are listed only where nodes use them."""
    return some_have_only_ipv6 or cluster.spec.ccm.address_family in ("ipv6", "dualstack")


def _wanted(scope: Scope) -> Wanted:
    wanted = _cluster_rules(scope)
    for machine in scope.manager.cache(HCloudMachine).select(_by_special_needs, cluster_key(scope.cluster)):
        wanted |= _machine_rules(scope, machine)
    return wanted


def _by_special_needs(machine: HCloudMachine) -> Key | None:
    return by_cluster(machine) if machine.spec.firewall or machine.spec.image_url else None


def _cluster_rules(scope: Scope) -> Wanted:
    spec = scope.cluster.spec.firewall
    return {"cluster": spec.rules} if spec and spec.rules is not None else {}


def _machine_rules(scope: Scope, machine: HCloudMachine) -> Wanted:
    spec, wanted = machine.spec.firewall, {}
    if spec and spec.rules is not None:
        content = repr([sorted(rule.to_json().items()) for rule in spec.rules])
        wanted[f"{_OF_MACHINES}{hashlib.sha256(content.encode()).hexdigest()[:8]}"] = spec.rules
    if machine.spec.image_url and not machine.spec.provider_id and specs_for(scope.cluster, machine.spec):
        wanted["rescue"] = _RESCUE
    return wanted


async def _by_key(scope: Scope) -> dict[str, Firewall]:
    return {wall.labels[_LABEL]: wall for wall in await scope.owned(Firewall) if _LABEL in wall.labels}


def _hosts(scope: Scope) -> list[InfraMachine]:
    return [m for m in scope.manager.machines_of(scope.cluster) if not isinstance(m, HCloudMachine)]


def _hosts_are_known(scope: Scope) -> bool:
    """After a move a running host has no status for a moment, and must not be shut out for that."""
    for host in _hosts(scope):
        if host.spec.provider_id and not host.status.addresses:
            # One that stays stuck must not keep new nodes out for good.
            changes = [c.last_transition_time for c in host.status.conditions if c.last_transition_time]
            stuck_for = clock.since(max(changes)) if changes else 0
            if stuck_for < _ADDRESS_GRACE:
                wake.after(_ADDRESS_GRACE - stuck_for)
                return False
    return True


async def _nat_gateway(scope: Scope) -> list[str]:
    """Nodes with no public address reach the others' from that of the default route's server."""
    private = await network.find(scope)
    if private is None:
        return []
    for route in private.routes:
        if route.destination == network.DEFAULT_ROUTE:
            servers = await scope.project.servers.all()
            return [s.ipv4 for s in servers if s.ipv4 and s.private_ip(private.id) == route.gateway]
    return []


async def _peers(scope: Scope) -> dict[str, list[str]]:
    """Public addresses only, since that is all that a firewall sees."""
    servers, hosts = await scope.owned(Server), _hosts(scope)
    ipv6 = lists_ipv6(scope.cluster, any(server.ipv6 and not server.ipv4 for server in servers))

    def addresses(servers: list[Server], hosts: list[InfraMachine]) -> list[str]:
        found = [ip for server in servers for ip in (server.ipv4, server.ipv6) if ip]
        found += [ip for host in hosts for ip in host.public_addresses]
        # A machine may send from any address of its /64.
        ranges = [ip_network(f"{ip}/64" if ":" in ip else ip, strict=False) for ip in found]
        return [str(each) for each in ranges if ipv6 or each.version == 4]

    ids = {server.id for server in servers}
    balancers = [
        balancer
        for balancer in await scope.project.load_balancers.all()
        if scope.owner.owns(balancer) or any(t.server and t.server.id in ids for t in balancer.targets)
    ]
    return {
        "nodes": [*addresses(servers, hosts), *await _nat_gateway(scope)],
        "controlPlanes": addresses(
            [server for server in servers if server.labels.get(ownership.MACHINE_TYPE) == "control_plane"],
            [host for host in hosts if is_control_plane(host)],
        ),
        "loadBalancers": [balancer.ipv4 for balancer in balancers if balancer.ipv4],
    }
