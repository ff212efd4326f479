"""Which control-plane machines get API traffic."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from ipaddress import ip_address

import aiohttp

from caph import clock, wake
from caph.api import names
from caph.api.cluster import HetznerCluster, LoadBalancerSpec
from caph.api.machine import InfraMachine
from caph.balancer.plan import Target, targets_of
from caph.cloud.scope import Scope
from caph.hetzner.resources import LoadBalancer
from caph.kube.manager import Manager
from caph.kube.reconciler import REACHABLE

_PROBE_SECONDS = 2
_HANDOVER = 45


class Stage(Enum):
    STARTING = "its API server is not known to answer"
    SERVING = "its API server answers"
    DRAINING = "its Machine is being deleted"
    LEAVING = "it is about to be shut down"


@dataclass(frozen=True)
class Member:
    targets: tuple[Target, ...]
    stage: Stage


def choose(members: Sequence[Member], present: set[Target], healthy: set[Target]) -> list[Target]:
    """The targets to have.

    While nothing is healthy a starting machine joins at once, since the first one needs the endpoint
    to start at all. A draining one stays for as long as it alone keeps the API up.
    """
    staying = [m for m in members if m.stage in (Stage.STARTING, Stage.SERVING)]
    covered = any(target in healthy for member in staying for target in member.targets)

    def is_wanted(member: Member) -> bool:
        joined = any(target in present for target in member.targets)
        if member.stage is Stage.STARTING:
            return joined or not healthy
        if member.stage is Stage.DRAINING:
            return joined and not covered
        return member.stage is Stage.SERVING

    return [target for member in members if is_wanted(member) for target in member.targets]


async def decide(
    scope: Scope, spec: LoadBalancerSpec, balancer: LoadBalancer, listen_port: int
) -> tuple[list[Target], list[Target]]:
    """The targets to have, and all that are our machines'."""
    present = set(targets_of(balancer))
    machines = scope.manager.control_planes_of(scope.cluster)
    found = await asyncio.gather(*(_member(scope, spec, machine, balancer) for machine in machines))
    members = [member for member in found if member.targets]
    if max_age := _health_needed(members, present, _healthy(balancer, listen_port)):
        if scope.cluster.status.condition(REACHABLE):  # The last change was refused, so there is no hurry.
            max_age = max(max_age, 30)
        balancer = await scope.project.load_balancers.fresh(balancer.id, max_age) or balancer
        wake.after(max_age)
    wanted = choose(members, present, _healthy(balancer, listen_port))
    return wanted, [target for member in members for target in member.targets]


async def note_leaving(manager: Manager, cluster: HetznerCluster) -> None:
    """Remembers the addresses of hosts in deletion for as long as they are targets.

    If Hetzner cannot be reached, such a machine goes first, and nothing else would tell its address from
    one that the user added.
    """
    if balancer := cluster.status.control_plane_load_balancer:
        deleting = [machine for machine in manager.control_planes_of(cluster) if machine.deleting]
        addresses = {ip for m in deleting for ip in (*m.public_addresses, *m.private_addresses)}
        noted = [t.ip for t in balancer.targets if t.ip and t.ip in addresses | leaving(cluster)]
        annotation = {names.LEAVING_TARGETS: " ".join(sorted(noted)) or None}
        await manager.cache(HetznerCluster).annotate(cluster, annotation)


def leaving(cluster: HetznerCluster) -> set[str]:
    return set(cluster.metadata.annotations.get(names.LEAVING_TARGETS, "").split())


def _healthy(balancer: LoadBalancer, listen_port: int) -> set[Target]:
    return {Target.of(target) for target in balancer.targets if target.healthy(listen_port)}


def _health_needed(members: Sequence[Member], present: set[Target], healthy: set[Target]) -> float | None:
    """How fresh the targets' health must be, if a decision hangs on it."""
    if any(m.stage is Stage.DRAINING and present & set(m.targets) for m in members):
        return 5 if any(m.stage is Stage.SERVING for m in members) else 60
    if present and any(m.stage is Stage.STARTING and not present & set(m.targets) for m in members):
        return 60 if healthy else 1
    return None


async def _member(
    scope: Scope, spec: LoadBalancerSpec, infra: InfraMachine, balancer: LoadBalancer
) -> Member:
    targets = await _targets(scope, spec, infra, balancer)
    machine = scope.manager.machine_of(infra)
    if stamp := infra.metadata.deletion_timestamp:
        # A successor that has only just joined gets a moment to pass its first health check.
        left = _HANDOVER - clock.since(stamp)
        has_successor = len(targets_of(balancer)) > len(targets) and not _cluster_is_going(scope)
        if has_successor and left > 0:
            wake.after(left)
        return Member(targets, Stage.DRAINING if has_successor and left > 0 else Stage.LEAVING)
    if machine and machine.deleting:
        return Member(targets, Stage.DRAINING)
    joined = any(target in targets_of(balancer) for target in targets)
    serving = joined or (bool(targets) and await _answers(scope, infra, spec.port))
    return Member(targets, Stage.SERVING if serving else Stage.STARTING)


def _cluster_is_going(scope: Scope) -> bool:
    cluster = scope.manager.cluster_of(scope.cluster)
    return scope.cluster.deleting or cluster is None or cluster.deleting


async def _targets(
    scope: Scope, spec: LoadBalancerSpec, infra: InfraMachine, balancer: LoadBalancer
) -> tuple[Target, ...]:
    if infra.server_id:
        server = await scope.project.servers.confirmed(infra.server_id)
        if server is None or not scope.owner.owns(server):
            return ()
        private = any(server.private_ip(net.network) for net in balancer.private_net)
        return (Target(server_id=server.id, private=private),)
    if not infra.spec.provider_id:
        return ()
    vswitch = scope.cluster.spec.v_switch
    if vswitch and (private_ip := infra.address_in(vswitch.subnet_cidr_block)):
        return (Target(ip=private_ip),)
    versions = {"ipv4": (4,), "ipv6": (6,)}.get(spec.target_address_family or "", (4, 6))
    return tuple(Target(ip=ip) for ip in infra.public_addresses if ip_address(ip).version in versions)


async def _answers(scope: Scope, infra: InfraMachine, port: int) -> bool:
    """By kubeadm's condition or by asking. Where neither can tell, the Node stands in for it."""
    machine = scope.manager.machine_of(infra)
    if machine is None:
        return False
    if machine.status.holds("APIServerPodHealthy"):
        return True
    young = clock.since(infra.metadata.creation_timestamp or clock.stamp()) < 1800
    wake.after(_PROBE_SECONDS if young else 30)
    address = next((a for a in infra.public_addresses if ip_address(a).version == 4), None)
    verdict = await _probe(address, port) if address else None
    if verdict or machine.status.condition("APIServerPodHealthy"):
        return bool(verdict)
    return machine.status.node_ref is not None and (verdict is None or machine.status.holds("NodeReady"))


async def _probe(address: str, port: int) -> bool | None:
    """None if a firewall or a proxy is in the way. Nothing secret is sent, so the peer is not verified."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)) as session,
            session.get(f"https://{address}:{port}/readyz", ssl=False, allow_redirects=False) as response,
        ):
            return response.status in (200, 401, 403)  # Talos lets nobody in anonymously.
    except (aiohttp.ClientError, TimeoutError) as error:
        return False if isinstance(error.__cause__, ConnectionRefusedError) else None
