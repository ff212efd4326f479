"""Which nodes are a Service's targets, and why the others are not."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from caph.api.annotations import Settings, annotation
from caph.balancer import lending
from caph.balancer.plan import Target, targets_of
from caph.hetzner.resources import LoadBalancer

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"

# The message for each event's reason.
EXPLANATIONS = {
    "NodesExcluded": f"No traffic goes to {{nodes}}, because of the label {EXCLUDE}.",
    "NodesWithoutIPv4": "No traffic goes to {nodes}, for lack of a public IPv4 address."
    f" Set {annotation('use_private_ip')} to true.",
    "NodesOutsideNetwork": "No traffic goes to {nodes}, for lack of an address in the private network.",
    "NodesReachedPublicly": "Traffic to {nodes} is public, for lack of a vSwitch address. Set --node-ip.",
    "MaxTargetsReached": "No traffic goes to {nodes}, as the load balancer is full."
    f" Set {annotation('type')} to a larger type.",
}


@dataclass(frozen=True)
class Backend:
    """A Node that is not on its way out. It is a cloud server if it has a `server_id`.

    Until it is `verified`, these are only the Node's own words: enough to stay a target, not to become one.
    """

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    server_id: int | None = None
    public_ip: str | None = None
    private_ip: str | None = None
    verified: bool = True
    ready: bool = True

    @property
    def places(self) -> set[int | str | None]:
        """The places of the targets that lead to it."""
        return {self.server_id} if self.server_id else {ip for ip in (self.public_ip, self.private_ip) if ip}


class Choice(NamedTuple):
    """`nodes` has each target's node, and `remarks` the nodes for keys of EXPLANATIONS."""

    nodes: dict[Target, str]
    remarks: dict[str, list[str]]


def own_targets(balancer: LoadBalancer | None) -> list[Target]:
    return [t for t in targets_of(balancer) if lending.owns_target(balancer, t)] if balancer else []


def are_private(backends: Sequence[Backend], balancer: LoadBalancer) -> bool:
    """Whether our targets are reached privately at present."""
    vswitch = {b.private_ip for b in backends if b.private_ip and b.private_ip != b.public_ip}
    return any(target.private or target.ip in vswitch for target in own_targets(balancer))


def choose(
    backends: Sequence[Backend], settings: Settings, balancer: LoadBalancer | None, most: int
) -> Choice:
    """`most` is the limit of the load balancer's type. Nodes that are targets already keep their place."""
    present, own = {t.place: t for t in targets_of(balancer)} if balancer else {}, own_targets(balancer)
    foreign = present.keys() - {target.place for target in own}
    room = most - (len(balancer.targets) - len(own) if balancer else 0)
    choice = Choice({}, defaultdict(list))
    selected = [b for b in backends if all(term.holds(b.labels) for term in settings.node_selector)]
    for backend in sorted(selected, key=lambda b: (present.keys().isdisjoint(b.places), b.name)):
        if backend.places & foreign:
            continue
        target, remark = _target(backend, settings)
        if not backend.verified and remark != "NodesExcluded":
            target, remark = next((present[p] for p in backend.places if p in present), None), None
        if target and len(choice.nodes) >= room:
            target, remark = None, "MaxTargetsReached"
        if target:
            choice.nodes[target] = backend.name
        if remark:
            choice.remarks[remark].append(backend.name)
    # Any address may be that of a Robot node which shows no IPv4 address and is not verified yet.
    if any(not (backend.verified or backend.server_id or backend.public_ip) for backend in selected):
        explained = {place for backend in backends for place in backend.places}
        choice.nodes.update({t: str(t) for t in own if t.ip and t.place not in explained})
    return choice


def _target(backend: Backend, settings: Settings) -> tuple[Target | None, str | None]:
    if backend.labels.get(EXCLUDE, "false").lower() not in ("false", "f", "0"):
        return None, "NodesExcluded"
    if settings.private and backend.private_ip:
        address = (
            Target(backend.server_id, private=True) if backend.server_id else Target(ip=backend.private_ip)
        )
        return address, None
    if settings.private and (backend.server_id or settings.disable_public_network):
        return None, "NodesOutsideNetwork"
    if not backend.public_ip:
        return None, "NodesWithoutIPv4"
    address = Target(backend.server_id) if backend.server_id else Target(ip=backend.public_ip)
    return address, "NodesReachedPublicly" if settings.private else None


def listed(names: Sequence[str]) -> str:
    """For a message."""
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(sorted(names)[:10]) + more
