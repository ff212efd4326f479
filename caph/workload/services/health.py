"""The health of targets, as metrics and events."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Gauge

from caph import clock, wake
from caph.api.base import Key
from caph.api.service import Service
from caph.balancer.plan import Target, targets_of
from caph.hetzner.resources import LoadBalancer
from caph.kube import jobs
from caph.kube.mirror import Mirror
from caph.workload.context import Context
from caph.workload.objects import EndpointSlice
from caph.workload.services.scope import Scope
from caph.workload.services.targets import listed

TARGETS = Gauge(
    "caph_load_balancer_targets",
    "Targets of a Service's port by health: healthy, unhealthy or unknown",
    ["cluster", "service", "port", "health"],
)
_STATES = ("healthy", "unhealthy", "unknown")
# Three failed checks of 15 seconds, and a margin within which Services share one listing.
_SETTLED = 45.0
_SHARED = 15.0
# Trouble that lasts longer is how this Service is, and is left to the audit.
_CHRONIC = 3600.0


@dataclass
class _Watch:
    situation: object = None
    changed: float = 0
    troubled: float | None = None
    ports: Sequence[int] = ()


class Health:
    """Hetzner's view comes with the audit, a minute after a change, and now and then during trouble."""

    def __init__(
        self, context: Context, services: Mirror[Service], scope: Callable[[Service], Scope]
    ) -> None:
        self._cluster = f"{context.owner.namespace}/{context.owner.name}" if context.owner else ""
        self._services = services
        self._scope = scope
        self._slices = Mirror(
            context.kube, EndpointSlice, {"labelSelector": "!service.kubernetes.io/headless"}
        )
        self._watches: dict[Key, _Watch] = {}

    async def serve(self) -> None:
        try:
            await jobs.together(self._slices.run(), jobs.follow("ServiceHealth", self._run, self._services))
        finally:
            for key, watch in self._watches.items():
                self._publish(key, watch, {})

    async def _run(self, key: Key) -> None:
        service = self._services.peek(key)
        scope = self._scope(service) if service and service.wants_balancer else None
        balancers = await scope.owned(LoadBalancer) if scope else []
        if not scope or not balancers:
            self._publish(key, self._watches.pop(key, _Watch()), {})
            return
        balancer, watch = balancers[0], self._watches.setdefault(key, _Watch())
        states = _states(scope, balancer)
        self._publish(key, watch, states)
        if watch.situation != (situation := self._situation(scope, balancer)):
            watch.situation, watch.changed = situation, clock.now()
        if (early := watch.changed + _SETTLED + _SHARED - clock.now()) > 0:
            wake.after(early)
            return
        await _look(scope, watch)
        if await scope.owned(LoadBalancer) == balancers:  # If not, the look has woken us.
            _tell(scope, balancer, states, watch)

    def _situation(self, scope: Scope, balancer: LoadBalancer) -> object:
        """All that we can see of what the health checks depend on."""
        slices = self._slices.select(_service_of, scope.service.key)
        with_pods = {node for each in slices for node in each.ready_nodes}
        # Unless traffic stays local, any pod serves all nodes.
        pods = with_pods if scope.service.spec.health_check_node_port else bool(with_pods)
        return balancer.services, targets_of(balancer), [b.name for b in scope.backends if b.ready], pods

    def _publish(self, key: Key, watch: _Watch, states: Mapping[int, dict[str, list[str]]]) -> None:
        for port, state in itertools.product({*watch.ports, *states}, _STATES):
            labels = self._cluster, "/".join(key), port, state
            if port in states:
                TARGETS.labels(*labels).set(len(states[port][state]))
            else:
                TARGETS.remove(*labels)
        watch.ports = list(states)


def _service_of(slice: EndpointSlice) -> Key:
    return slice.namespace, slice.metadata.labels.get("kubernetes.io/service-name", "")


async def _look(scope: Scope, watch: _Watch) -> None:
    max_age = clock.now() - watch.changed - _SETTLED
    if watch.troubled and not scope.project.api.budget.low:
        began = max(watch.troubled, watch.changed)
        if clock.now() - began < _CHRONIC:
            max_age = min(max_age, jobs.slot_age(began, 64, 1024))
    with wake.untracked():
        await scope.project.load_balancers.load(max_age)


def _states(scope: Scope, balancer: LoadBalancer) -> dict[int, dict[str, list[str]]]:
    """For each port, the nodes, or for somebody else's targets the addresses, in each state."""
    nodes = {place: backend.name for backend in scope.backends for place in backend.places}
    ports = [port.port for port in scope.service.tcp_ports if balancer.service(port.port)]
    states: dict[int, dict[str, list[str]]] = {port: {state: [] for state in _STATES} for port in ports}
    for port, entry in itertools.product(ports, balancer.targets):
        if (target := Target.of(entry)).place:
            state = next((h.status for h in entry.health_status if h.listen_port == port), "unknown")
            states[port].get(state, states[port]["unknown"]).append(nodes.get(target.place, str(target)))
    return states


def _tell(
    scope: Scope, balancer: LoadBalancer, states: Mapping[int, dict[str, list[str]]], watch: _Watch
) -> None:
    troubled = False
    for port, names in states.items():
        failing = listed(names["unhealthy"])
        if not names["healthy"] and not names["unknown"]:
            cause = f"the health check fails on {failing}" if failing else "it has none"
            scope.warn("NoHealthyTargets", f"Port {port} of {balancer} has no healthy target: {cause}.")
        # Under externalTrafficPolicy: Local, a node without a pod of the Service is meant to fail.
        elif failing and not scope.service.spec.health_check_node_port:
            scope.warn(
                "TargetsUnhealthy", f"The health check for port {port} of {balancer} fails on {failing}."
            )
        else:
            continue
        troubled = True
    if troubled and not watch.troubled:
        watch.troubled = clock.now()
        wake.after(_SETTLED + _SHARED)
    elif watch.troubled and not troubled:
        watch.troubled = None
        scope.say("TargetsHealthy", f"The targets of {balancer} have recovered.")
