"""The load balancer in front of the API servers."""

from dataclasses import replace
from ipaddress import ip_address

from caph.api.base import Json
from caph.api.cluster import Endpoint, LoadBalancerSpec
from caph.api.cluster_status import LoadBalancerStatus, TargetStatus
from caph.balancer import creation, lending, plan
from caph.balancer.apply import apply
from caph.balancer.plan import Desired, Target
from caph.cloud import listeners as api_listeners
from caph.cloud import network as networks
from caph.cloud import targets
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.resources import LoadBalancer, Network
from caph.kube import conditions

SWITCHED = "ListenerSwitched"


async def find(scope: Scope) -> LoadBalancer | None:
    return next(filter(scope.owner.owns_infrastructure, await scope.owned(LoadBalancer)), None)


def known(scope: Scope) -> Endpoint:
    """The endpoint so far. GitOps may have reset our object, but the Cluster keeps its copy."""
    own = scope.cluster.spec.control_plane_endpoint or Endpoint()
    cluster = scope.manager.cluster_of(scope.cluster)
    copied = cluster.spec.control_plane_endpoint if cluster else Endpoint()
    return Endpoint(host=own.host or copied.host, port=own.port or copied.port)


async def check_obtainable(scope: Scope, spec: LoadBalancerSpec) -> None:
    """Before anything else is made, so that a wrong type or name leaves nothing half-built."""
    if await find(scope) is None:
        await scope.project.catalogue.load_balancer_type(spec.type)
        if spec.name:
            await _lendable(scope, spec.name)


async def ensure(scope: Scope, spec: LoadBalancerSpec, network: Network | None) -> LoadBalancer:
    """Creates or borrows the load balancer. `sync` then keeps it right."""
    balancer = await find(scope)
    if balancer is None:
        balancer = await (_borrow(scope, spec.name) if spec.name else _create(scope, spec, network))
    elif spec.name and spec.name != balancer.name:
        balancer = await scope.project.update(balancer, name=spec.name)
    creation.check_set_up(scope.project, balancer)
    return balancer


def address(scope: Scope, spec: LoadBalancerSpec, network: Network | None) -> str:
    """Where the load balancer is reached, once `sync` has published it."""
    status = scope.cluster.status.control_plane_load_balancer or LoadBalancerStatus()
    if found := status.internal_ip if spec.public is False else status.ipv4:
        return found

    def has_address(balancer: LoadBalancer) -> bool:
        return bool(balancer.private_ip(network.id) if network and spec.public is False else balancer.ipv4)

    scope.project.load_balancers.poll_until(status.id or 0, has_address, "address")
    raise Waiting("WaitingForAddress", "Hetzner has not given the API load balancer its address yet.")


async def sync(scope: Scope, spec: LoadBalancerSpec, network: Network | None, balancer: LoadBalancer) -> None:
    listen_port = known(scope).port or spec.port
    _publish(scope, balancer, listen_port)
    wanted, ours = await targets.decide(scope, spec, balancer, listen_port)
    machines = scope.manager.control_planes_of(scope.cluster)
    listeners, held = api_listeners.plan(spec, listen_port, balancer, machines)
    lent = ownership.KEEP in balancer.labels
    if lent:
        added = [listener for listener in listeners if not balancer.service(listener["listen_port"])]
        # Ours first: a value of the keep label that the user chose stays.
        balancer = await scope.project.relabel(balancer, lambda labels: lending.labels(added, []) | labels)
    strays = [t for t in plan.targets_of(balancer) if t not in ours and await _is_stray(scope, t, lent)]
    desired = replace(
        _desired(scope, spec, network, listeners),
        targets=wanted,
        owns_listener=lambda port: not lent or lending.owns_listener(balancer, port),
        owns_target=lambda target: target in ours or target in strays,
    )
    try:
        _, refused = await apply(scope.project, balancer, desired)
    finally:
        _publish(scope, scope.project.load_balancers.store.get(balancer.id) or balancer, listen_port)
    if held:
        conditions.put(scope.cluster, SWITCHED, False, "WaitingForMachines", " ".join(held))
    else:
        conditions.remove(scope.cluster, SWITCHED)
    for _, error in refused:
        # The API stays up on the other targets, so this must not make the cluster unready.
        error.passing = True
        raise error


def _desired(scope: Scope, spec: LoadBalancerSpec, network: Network | None, listeners: list[Json]) -> Desired:
    defaults = LoadBalancerSpec()
    return Desired(
        listeners,
        targets=[],
        # Nobody chose a default, so it must not shrink or retune a load balancer that is somebody else's.
        type=None if spec.name and spec.type == defaults.type else spec.type,
        algorithm=None if spec.name and spec.algorithm == defaults.algorithm else spec.algorithm,
        public=spec.public,
        network=network.id if network else None,
        private_range=networks.own_range(scope),
    )


async def _is_stray(scope: Scope, target: Target, lent: bool) -> bool:
    """What is gone, or another's. A server or address with no machine may be awaiting a restore."""
    if target.server_id is None:
        return target.ip in targets.leaving(scope.cluster)
    server = await scope.project.servers.confirmed(target.server_id)
    return server is None or not (lent or scope.owner.owns(server) or scope.owner.may_inherit(server))


async def _create(scope: Scope, spec: LoadBalancerSpec, network: Network | None) -> LoadBalancer:
    cluster, host = scope.manager.cluster_of(scope.cluster), known(scope).host
    if cluster and cluster.status.initialization.infrastructure_provisioned and ip_version(host):
        raise Waiting(
            "LoadBalancerLost",
            f"The API load balancer at {host} is gone. A new one would get another address, which the"
            " cluster's certificates and nodes do not know, so none is created. If it only lost its"
            " labels, name it in controlPlaneLoadBalancer.name.",
        )
    listeners, _ = api_listeners.plan(spec, known(scope).port or spec.port, None, [])
    desired = _desired(scope, spec, network, listeners)
    identity = {
        "name": f"{scope.cluster.name}-kube-apiserver-{scope.suffix}",
        "location": spec.region,
        "labels": scope.owner.infrastructure_labels,
    }
    return await creation.create(scope.project, desired, identity)


async def _borrow(scope: Scope, name: str) -> LoadBalancer:
    labels = scope.owner.infrastructure_labels | {ownership.KEEP: lending.LENT}
    return await scope.project.add_labels(await _lendable(scope, name), labels)


async def _lendable(scope: Scope, name: str) -> LoadBalancer:
    balancer = await scope.project.load_balancers.named(name, max_age=30)
    if balancer is None:
        message = (
            f"No load balancer is named {name!r}. Create it, or leave controlPlaneLoadBalancer.name out."
        )
        raise Waiting("LoadBalancerNotFound", message, 60)
    if user := ownership.claimed_by(balancer) or (
        "a Service" if ownership.SERVICE in balancer.labels else None
    ):
        raise Waiting("LoadBalancerInUse", f"The {balancer} belongs to {user}. Name another one.", 60)
    return balancer


def _publish(scope: Scope, balancer: LoadBalancer, listen_port: int) -> None:
    scope.cluster.status.control_plane_load_balancer = LoadBalancerStatus(
        id=balancer.id,
        ipv4=balancer.ipv4,
        ipv6=balancer.ipv6,
        internal_ip=next((net.ip for net in balancer.private_net), None),
        targets=[
            TargetStatus(type="server" if t.server_id else "ip", server_id=t.server_id, ip=t.ip)
            for t in plan.targets_of(balancer)
        ],
        protected=balancer.protection.delete,
        proxy_protocol_enabled=(balancer.service(listen_port) or {}).get("proxyprotocol", False),
    )


def ip_version(host: str) -> int | None:
    """None for a name."""
    try:
        return ip_address(host).version
    except ValueError:
        return None
