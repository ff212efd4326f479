"""What must change on a load balancer: a pure function of what is wanted and what is there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from caph.api.base import Json
from caph.hetzner import resources
from caph.hetzner.resources import LoadBalancer


@dataclass(frozen=True)
class Target:
    """A cloud server or the address of a bare-metal one."""

    server_id: int | None = None
    ip: str | None = None
    private: bool = False

    @classmethod
    def of(cls, target: resources.Target) -> "Target":
        if target.server:
            return cls(server_id=target.server.id, private=target.use_private_ip)
        return cls(ip=target.ip.ip if target.ip else None)

    @property
    def identity(self) -> Json:
        if self.server_id:
            return {"type": "server", "server": {"id": self.server_id}}
        return {"type": "ip", "ip": {"ip": self.ip}}

    @property
    def body(self) -> Json:
        return self.identity | ({"use_private_ip": self.private} if self.server_id else {})

    @property
    def place(self) -> int | str | None:
        """The server or address, which a load balancer can have only once, public or private."""
        return self.server_id or self.ip

    def __str__(self) -> str:
        return f"server {self.server_id}" if self.server_id else str(self.ip)


@dataclass(frozen=True)
class Desired:
    """None leaves a setting as it is. Listeners are in the Cloud API's form, with the fields that matter."""

    listeners: Sequence[Json]
    targets: Sequence[Target]
    type: str | None = None
    algorithm: str | None = None
    public: bool | None = None
    network: int | None = None
    private_ip: str | None = None
    private_range: str | None = None
    ipv4_rdns: str | None = None
    ipv6_rdns: str | None = None
    # Whether a listener or target that is not wanted is ours to remove.
    owns_listener: Callable[[int], bool] = field(default=lambda _: True)
    owns_target: Callable[[Target], bool] = field(default=lambda _: True)


@dataclass(frozen=True)
class Change:
    """One action of the Cloud API."""

    verb: str
    body: Json | None = None
    target: Target | None = None


def health_check(port: int, **settings: Any) -> Json:
    """A check with Hetzner's defaults spelled out, so that removing a setting restores them."""
    defaults = {"protocol": "tcp", "port": port, "interval": 15, "timeout": 10, "retries": 3}
    return defaults | {name: value for name, value in settings.items() if value is not None}


def targets_of(balancer: LoadBalancer) -> list[Target]:
    """Label selectors are left out: we never add one, so they are not ours."""
    return [Target.of(target) for target in balancer.targets if target.server or target.ip]


def creation(desired: Desired) -> Json:
    """The fields that make a new load balancer whole in one request, as far as Hetzner allows."""
    joins_now = desired.network and not desired.private_ip and not desired.private_range
    body = {
        "load_balancer_type": desired.type or "lb11",
        "algorithm": {"type": desired.algorithm} if desired.algorithm else None,
        "network": desired.network if joins_now else None,
        "public_interface": desired.public if joins_now else None,
        # A load balancer that must be private gets no listener while it is still public.
        "services": list(desired.listeners) if joins_now or desired.public is not False else None,
        "targets": [t.body for t in desired.targets] if joins_now or not desired.network else None,
    }
    return {name: value for name, value in body.items() if value is not None}


def plan(desired: Desired, balancer: LoadBalancer) -> list[Change]:
    """In an order that Hetzner accepts, that closes before it opens, and that keeps traffic flowing."""
    changes = [*_closings(desired, balancer), *_settings(desired, balancer)]
    if desired.public and not balancer.public_net.enabled:
        changes.append(Change("enable_public_interface"))
    present, wanted = targets_of(balancer), list(dict.fromkeys(desired.targets))
    if joining := _joining(desired, balancer):
        # Hetzner lets a load balancer leave a network only without private targets. Others' are put back.
        lifted = [t for t in present if t.private and joining[0].verb == "detach_from_network"]
        changes += [*map(_removal, lifted), *joining]
        present = [target for target in present if target not in lifted]
        wanted += [
            t for t in lifted if not desired.owns_target(t) and t.place not in {w.place for w in wanted}
        ]
    selectors = len(balancer.targets) - len(targets_of(balancer))
    room = balancer.load_balancer_type.max_targets - selectors - len(present)
    changes += _targets(wanted, present, room, desired.owns_target)
    if desired.public is False and balancer.public_net.enabled:
        changes.append(Change("disable_public_interface"))
    return [*changes, *_listeners(desired, balancer), *_reverse_names(desired, balancer)]


def _closings(desired: Desired, balancer: LoadBalancer) -> Iterator[Change]:
    wanted = {listener["listen_port"] for listener in desired.listeners}
    for port in (service["listen_port"] for service in balancer.services):
        if port not in wanted and desired.owns_listener(port):
            yield Change("delete_service", {"listen_port": port})


def _settings(desired: Desired, balancer: LoadBalancer) -> Iterator[Change]:
    if desired.type and desired.type != balancer.load_balancer_type.name:
        yield Change("change_type", {"load_balancer_type": desired.type})
    if desired.algorithm and desired.algorithm != balancer.algorithm.type:
        yield Change("change_algorithm", {"type": desired.algorithm})


def _joining(desired: Desired, balancer: LoadBalancer) -> list[Change]:
    address = balancer.private_ip(desired.network)
    if desired.network is None or (address and desired.private_ip in (None, address)):
        return []
    network = {"network": desired.network}
    place = {"ip": desired.private_ip} if desired.private_ip else {"ip_range": desired.private_range}
    attach = Change("attach_to_network", network | {name: value for name, value in place.items() if value})
    return [Change("detach_from_network", network), attach] if address else [attach]


def _targets(
    wanted: list[Target], present: list[Target], room: int, owns: Callable[[Target], bool]
) -> Iterator[Change]:
    """Adds before it removes, unless the load balancer is full or a server only changes its address."""
    missing = [target for target in wanted if target not in present]
    twins = {new: old for new in missing for old in present if old.place == new.place}
    surplus = [t for t in present if t not in wanted and t not in twins.values() and owns(t)]
    for target in missing:
        if target in twins:
            yield _removal(twins[target])
        elif room <= 0 and surplus:
            yield _removal(surplus.pop(0))
        else:
            room -= 1
        yield Change("add_target", target.body, target)
    yield from map(_removal, surplus)


def _removal(target: Target) -> Change:
    return Change("remove_target", target.identity, target)


def _listeners(desired: Desired, balancer: LoadBalancer) -> Iterator[Change]:
    for listener in desired.listeners:
        present = balancer.service(listener["listen_port"])
        if present is None:
            yield Change("add_service", listener)
        elif not satisfies(present, listener):
            yield Change("update_service", listener)


def _reverse_names(desired: Desired, balancer: LoadBalancer) -> Iterator[Change]:
    public = balancer.public_net
    for address, name in ((public.ipv4, desired.ipv4_rdns), (public.ipv6, desired.ipv6_rdns)):
        if name and address and address.ip and address.dns_ptr != name:
            yield Change("change_dns_ptr", {"ip": address.ip, "dns_ptr": name})


def satisfies(present: Any, wanted: Any) -> bool:
    """Whether `present` has every field of `wanted`. Hetzner adds defaults, and blurs null and empty."""
    if isinstance(wanted, dict):
        return all(satisfies((present or {}).get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list):
        return sorted(present or []) == sorted(wanted)
    return (present or None) == (wanted or None)
