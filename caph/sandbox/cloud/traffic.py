"""What load balancers do: check their targets, forward TCP, and notice when no target works."""

import asyncio
import contextlib
import itertools
import logging
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address

from caph.sandbox.clock import Clock
from caph.sandbox.cloud.inventory import Inventory
from caph.sandbox.cloud.resources import LoadBalancer, Server, Service, Target
from caph.sandbox.cloud.tasks import Tasks
from caph.sandbox.relay import Address, Relay

log = logging.getLogger(__name__)

# Real seconds between looks for changes that nobody announced, such as a guest closing its port.
_WATCH_INTERVAL = 2.0


@dataclass(frozen=True)
class Outage:
    """A listener that had a working target was left with none."""

    load_balancer: str
    listen_port: int
    time: float
    cause: str


class Traffic:
    """Health is probed when it is asked for, so an idle load balancer costs next to nothing."""

    def __init__(self, inventory: Inventory, clock: Clock, tasks: Tasks) -> None:
        self.outages: list[Outage] = []
        self.overrides: dict[int | str, bool] = {}  # by server ID or IP address
        self.vswitch_hosts: dict[str, str] = {}  # private address to the loopback address that stands in
        self._inventory = inventory
        self._clock = clock
        self._tasks = tasks
        self._working: set[tuple[int, int]] = set()
        self._relays: dict[tuple[int, int], Relay] = {}
        self._private_turns: dict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
        self._listeners_changed = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    def resolve(self, balancer: LoadBalancer) -> dict[Target, list[Target]]:
        """The servers and addresses behind each target. Selector matches past the limit are dropped."""
        resolved = {target: [target] for target in balancer.targets}
        selectors = [target for target in balancer.targets if target.type == "label_selector"]
        room = max(0, balancer.load_balancer_type.max_targets - len(resolved) + len(selectors))
        for target in selectors:
            matches = [
                Target("server", s.id, target.use_private_ip) for s in self._inventory.servers_of(target)
            ]
            if self._inventory.switches.selector_matches_count:
                matches = matches[:room]
                room -= len(matches)
            resolved[target] = matches
        return resolved

    def healthy(self, balancer: LoadBalancer, target: Target, service: Service) -> bool:
        host = self._host(balancer, target)
        if target.value in self.overrides:
            return self.overrides[target.value] and (target.type == "ip" or host is not None)
        return host is not None and _accepts(host, service.health_check.port)

    def private_route(self, address: str, port: int) -> Address | None:
        """Where a connection to a load balancer's private address ends. Networks may repeat an address."""
        found = [lb for lb in self._inventory.load_balancers.values() if address in lb.private_ips]
        balancer = min(found, key=lambda lb: lb.public_interface, default=None)
        return self._pick(balancer, port, self._private_turns[balancer.id, port]) if balancer else None

    def balancers_of(self, server: Server) -> list[LoadBalancer]:
        return [
            balancer
            for balancer in self._inventory.load_balancers.values()
            if any(self._inventory.covers(target, server) for target in balancer.targets)
        ]

    @contextlib.contextmanager
    def changing(self, balancers: Iterable[LoadBalancer], cause: str) -> Iterator[None]:
        """Look at these load balancers just before and after a change, so that no gap is missed."""
        balancers = list(balancers)
        self._survey(balancers, "its targets stopped answering")
        yield
        self._survey(balancers, cause)

    def listeners_changed(self) -> None:
        self._listeners_changed.set()
        self._watcher = self._watcher or self._tasks.spawn(self._watch())

    async def stop(self) -> None:
        while self._relays:
            await self._relays.popitem()[1].stop()

    async def _watch(self) -> None:
        while True:
            self._listeners_changed.clear()
            await self._sync_listeners()
            try:
                async with asyncio.timeout(_WATCH_INTERVAL):
                    await self._listeners_changed.wait()
            except TimeoutError:
                self._survey(self._inventory.load_balancers.values(), "its targets stopped answering")

    async def _sync_listeners(self) -> None:
        balancers = self._inventory.load_balancers.values()
        wanted = {(balancer.id, port): balancer for balancer in balancers for port in balancer.services}
        for key in self._relays.keys() - wanted.keys():
            self._working.discard(key)
            await self._relays.pop(key).stop()
        for key in wanted.keys() - self._relays.keys():
            balancer, port = wanted[key], key[1]
            pick = partial(self._pick_publicly, balancer, port, itertools.count())
            relay = self._relays[key] = Relay(balancer.primary_ips["ipv4"].ip, port, pick)
            try:
                await relay.start()
            except OSError as error:
                log.warning("%s does not forward port %d: %s", balancer, port, error)

    def _pick_publicly(self, balancer: LoadBalancer, port: int, turns: Iterator[int]) -> Address | None:
        return self._pick(balancer, port, turns) if balancer.public_interface else None

    def _pick(self, balancer: LoadBalancer, port: int, turns: Iterator[int]) -> Address | None:
        """The next healthy target in turn."""
        service, targets = balancer.services.get(port), self._targets(balancer)
        if service is None:
            return None
        for turn in itertools.islice(turns, len(targets)):
            target = targets[turn % len(targets)]
            if (host := self._host(balancer, target)) and self.healthy(balancer, target, service):
                self._working.add((balancer.id, port))
                return host, service.destination_port
        return None

    def _survey(self, balancers: Iterable[LoadBalancer], cause: str) -> None:
        for balancer in balancers:
            targets = self._targets(balancer)
            for port, service in balancer.services.items():
                if any(self.healthy(balancer, target, service) for target in targets):
                    self._working.add((balancer.id, port))
                elif (balancer.id, port) in self._working:
                    self._working.remove((balancer.id, port))
                    self.outages.append(Outage(balancer.name, port, self._clock.now(), cause))

    def _targets(self, balancer: LoadBalancer) -> list[Target]:
        return list(dict.fromkeys(itertools.chain(*self.resolve(balancer).values())))

    def _host(self, balancer: LoadBalancer, target: Target) -> str | None:
        """The loopback address at which the load balancer reaches a target now, if it does."""
        if target.type == "ip":
            host = self.vswitch_hosts.get(str(target.value), str(target.value))
            return host if ip_address(host).version == 4 and ip_address(host).is_loopback else None
        server = self._inventory.servers.get(int(target.value))
        if server is None or server.status != "running" or not server.guest_up:
            return None
        if not target.use_private_ip:
            return server.ipv4
        return server.address if any(server.attachment(a.network) for a in balancer.attachments) else None


def _accepts(host: str, port: int) -> bool:
    # On loopback the kernel answers at once, so this need not be asynchronous.
    with socket.socket() as probe:
        probe.settimeout(0.1)
        return probe.connect_ex((host, port)) == 0
