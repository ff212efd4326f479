"""Brings one Service's load balancer into line."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from caph import wake
from caph.api.annotations import annotation
from caph.api.base import Json
from caph.balancer import creation, lending
from caph.balancer.apply import apply
from caph.balancer.plan import Desired, Target
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.errors import CloudError
from caph.hetzner.resources import LoadBalancer, LoadBalancerType, Server
from caph.workload.services import certificates, checks, claim, handover, listeners, targets
from caph.workload.services.scope import Scope

_DEFAULT_TYPE = "lb11"


@dataclass(frozen=True)
class Order:
    """What is wanted, the node behind each target, and the labels that record it."""

    desired: Desired
    nodes: dict[Target, str]
    labels: dict[str, str]


async def prepare(scope: Scope, balancer: LoadBalancer | None) -> Order:
    """What to make of the load balancer that the Service has, may take or will get."""
    try:
        return await _order(scope, balancer)
    except Waiting:
        if balancer and claim.is_claimed(scope, balancer):
            await _follow_nodes(scope, balancer)
        raise


async def create(scope: Scope, order: Order) -> LoadBalancer:
    identity = {"name": claim.name(scope), "labels": order.labels} | _place(scope)
    balancer = await creation.create(scope.project, order.desired, identity)
    scope.say("LoadBalancerCreated", f"Created {balancer} in {balancer.location.name}.")
    return balancer


async def sync(scope: Scope, balancer: LoadBalancer, order: Order) -> LoadBalancer:
    if not claim.is_claimed(scope, balancer):
        balancer = await claim.take(scope, balancer)
    creation.check_set_up(scope.project, balancer)
    had, state = _certificates(balancer.services), balancer.labels.get(handover.STATE)
    try:
        balancer = await _carry_out(scope, balancer, order)
    except CloudError as error:
        if not error.passing and (current := await claim.own(scope)):
            await _follow_nodes(scope, current)
        raise
    if had or scope.settings.http_managed_certificate_domains:
        await certificates.tidy(scope, _certificates(balancer.services))
    if order.labels[handover.STATE] not in (state, handover.MANAGED):
        scope.say(
            "ListenersInherited",
            f"The listeners of {balancer} keep settings from HCCM that caph would choose otherwise, such as"
            " the health check, until the Service's ports or listener annotations next change.",
        )
    if deprecation := balancer.load_balancer_type.deprecation:
        message = f"Hetzner withdraws the type of {balancer} on {deprecation.unavailable_after[:10]}."
        scope.warn("LoadBalancerTypeDeprecated", f"{message} Set {annotation('type')} to another.")
    return balancer


def ingress(scope: Scope, balancer: LoadBalancer) -> list[Json]:
    """The Service's status. kube-proxy bypasses a VIP, and clients inside would then send no PROXY header."""
    settings = scope.settings
    if settings.hostname:
        return [{"hostname": settings.hostname}]
    public = [balancer.ipv4, None if settings.ipv6_disabled else balancer.ipv6]
    private = [] if settings.disable_private_ingress else [net.ip for net in balancer.private_net]
    proxied = any(scope.parsed.for_port(port.port).uses_proxyprotocol for port in scope.service.tcp_ports)
    addresses = [*public, *private] if balancer.public_net.enabled else private
    return [{"ip": ip, "ipMode": "Proxy" if proxied else "VIP"} for ip in addresses if ip]


def _place(scope: Scope) -> Json:
    """What the Service says, or the cluster's region, or where most of its servers are."""
    settings = scope.settings
    if settings.network_zone and not settings.location:
        return {"network_zone": settings.network_zone}
    if location := settings.location or scope.context.setup.location:
        return {"location": location}
    servers = [match.server for match in scope.context.matches.all() if match.server]
    places = [s.location.name if isinstance(s, Server) else s.dc.partition("-")[0].lower() for s in servers]
    if not places:
        raise Waiting("NoLocation", f"No node shows where the cluster is. Set {annotation('location')}.")
    return {"location": Counter(sorted(places)).most_common(1)[0][0]}


async def _order(scope: Scope, balancer: LoadBalancer | None) -> Order:
    service, settings = scope.service, scope.settings
    await checks.check(scope, balancer)
    type = await _type(scope, balancer)
    checks.check_fits(service, type, balancer)
    planned = listeners.plan(service, scope.parsed, await certificates.resolve(scope))
    wanted, state = handover.inherit(service, planned, balancer)
    nodes = _choose(scope, balancer, type)
    # One that exists joins the network only if it must: that adds an address to the Service.
    joins = not balancer or settings.private or settings.private_ipv4 or settings.private_subnet_ip_range
    desired = Desired(
        wanted,
        list(nodes),
        type=type.name,
        algorithm=settings.algorithm_type,
        public=None if settings.disable_public_network is None else not settings.disable_public_network,
        network=scope.context.setup.network_id if joins else None,
        private_ip=_text(settings.private_ipv4),
        private_range=_text(settings.private_subnet_ip_range),
        ipv4_rdns=settings.ipv4_rdns,
        ipv6_rdns=settings.ipv6_rdns,
    )
    return Order(desired, nodes, _labels(scope, balancer, desired) | {handover.STATE: state})


async def _follow_nodes(scope: Scope, balancer: LoadBalancer) -> None:
    """All else stays as it is, but a load balancer whose targets froze would not survive a rollout."""
    if any(annotation("node_selector") in problem for problem in scope.parsed.problems.values()):
        return
    if targets.own_targets(balancer):
        private = targets.are_private(scope.backends, balancer)
    else:
        private = handover.PRIVATE in balancer.labels
    as_it_is = {
        "use_private_ip": private or not balancer.public_net.enabled,
        "disable_public_network": not balancer.public_net.enabled,
    }
    scope = replace(scope, parsed=scope.parsed._replace(settings=scope.settings.model_copy(update=as_it_is)))
    nodes = _choose(scope, balancer, balancer.load_balancer_type)
    ours = [each for each in balancer.services if lending.owns_listener(balancer, each["listen_port"])]
    desired = Desired(ours, list(nodes))
    labels = {k: v for k, v in balancer.labels.items() if not k.startswith(ownership.TARGET)}
    if lending.is_lent(balancer):
        labels |= lending.labels(ours, nodes)
    await _carry_out(scope, balancer, Order(desired, nodes, labels))


async def _carry_out(scope: Scope, balancer: LoadBalancer, order: Order) -> LoadBalancer:
    """Labels record a thing from before it is added until after it is removed."""
    labelled = await scope.project.add_labels(balancer, order.labels)
    desired = replace(
        order.desired,
        owns_listener=lambda port: lending.owns_listener(labelled, port),
        owns_target=lambda target: lending.owns_target(labelled, target),
    )
    balancer, refused = await apply(scope.project, labelled, desired)
    for change, error in refused:
        node = order.nodes.get(change.target) if change.target else None
        scope.warn("TargetRefused", f"Node {node}: {error.message}" if node else error.message)
        wake.after(error.retry_after or 60)
    return balancer if refused else await claim.keep_only(scope, balancer, order.labels)


def _choose(scope: Scope, balancer: LoadBalancer | None, type: LoadBalancerType) -> dict[Target, str]:
    nodes, remarks = targets.choose(scope.backends, scope.settings, balancer, type.max_targets)
    for reason, names in remarks.items():
        message = targets.EXPLANATIONS[reason].format(nodes=targets.listed(names))
        if reason != "NodesExcluded" or not nodes:
            scope.warn(reason, message)
        elif set(nodes) != set(targets.own_targets(balancer)):
            scope.say(reason, message)  # Only with a change: kubeadm excludes every control plane.
    return nodes


async def _type(scope: Scope, balancer: LoadBalancer | None) -> LoadBalancerType:
    if balancer and scope.settings.type in ("", balancer.load_balancer_type.name):
        return balancer.load_balancer_type
    return await scope.project.catalogue.load_balancer_type(scope.settings.type or _DEFAULT_TYPE)


def _labels(scope: Scope, balancer: LoadBalancer | None, desired: Desired) -> dict[str, str]:
    labels = claim.labels(scope, balancer)
    if any(listener["proxyprotocol"] for listener in desired.listeners):
        labels[handover.PROXY] = ""
    if scope.settings.private:
        labels[handover.PRIVATE] = ""
    lent = balancer and lending.is_lent(balancer)
    return labels | (lending.labels(desired.listeners, desired.targets) if lent else {})


def _certificates(services: Sequence[Json]) -> set[int]:
    return {id for listener in services for id in (listener.get("http") or {}).get("certificates") or []}


def _text(value: object) -> str | None:
    return None if value is None else str(value)
