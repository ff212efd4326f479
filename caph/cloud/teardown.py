"""Removes everything that carries a cluster's labels, and gives back what was lent or is protected."""

import asyncio

from caph import clock, wake
from caph.balancer import lending
from caph.cloud import firewalls, network_teardown
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.resources import (
    Certificate,
    CloudResource,
    Firewall,
    LoadBalancer,
    Network,
    PlacementGroup,
    Server,
)

# Each stage frees what the next one deletes.
_STAGES: list[list[type[CloudResource]]] = [
    [LoadBalancer, Server],
    [Network, PlacementGroup, Firewall, Certificate],
]


async def tear_down(scope: Scope, began: float) -> None:
    """Only listings from after `began` count, and the last stage's must show the first stage's result."""
    for kinds in _STAGES:
        max_age = clock.now() - began if kinds is _STAGES[0] else 0
        with wake.untracked():  # Or each fresh listing would wake us for the next.
            listed = await asyncio.gather(*(scope.owned(kind, max_age) for kind in kinds))
        resources = [resource for found in listed for resource in found]
        gone = await asyncio.gather(*(_remove(scope, r) for r in resources), return_exceptions=True)
        for outcome in gone:
            if isinstance(outcome, BaseException):
                raise outcome
        if left := [str(resource) for resource, done in zip(resources, gone, strict=True) if not done]:
            raise Waiting("Deleting", f"Hetzner is deleting {', '.join(left)}.")

    await network_teardown.give_back(scope)


async def _remove(scope: Scope, resource: CloudResource) -> bool:
    if why := await _reason_to_keep(scope, resource):
        if isinstance(resource, LoadBalancer) and not ownership.is_infrastructure(resource):
            resource = await lending.vacate(scope.project, resource)
        await scope.project.update(resource, labels=scope.owner.without_labels(resource))
        scope.manager.events.normal(scope.cluster, "ResourceKept", f"The {resource} stays, as {why}.")
        return True
    return await scope.project.delete(resource)


async def _reason_to_keep(scope: Scope, resource: CloudResource) -> str | None:
    spec = scope.cluster.spec.load_balancer
    if ownership.KEEP in resource.labels or (
        isinstance(resource, LoadBalancer) and spec and spec.name == resource.name
    ):
        return "it was lent or marked to be kept"
    if resource.protection.delete:
        return "it is protected"
    # Deleting a network would silently detach whatever is still in it.
    members = resource.servers if isinstance(resource, Network | PlacementGroup) else []
    if others := await scope.foreign_servers(members):
        return f"servers that are not this cluster's are in it: {others}"
    if isinstance(resource, Network) and (others := _foreign_balancers(scope, resource)):
        return f"load balancers that are not this cluster's use it: {others}"
    if isinstance(resource, Certificate) and resource.used_by:
        return "a load balancer that stays uses it"
    if isinstance(resource, Firewall) and await firewalls.is_used_by_others(scope, resource):
        return "it is applied to a label selector or to servers that are not this cluster's"
    return None


def _foreign_balancers(scope: Scope, network: Network) -> list[int]:
    """Those that reach targets through the network. One that we gave back has none, and just leaves it."""
    balancers = map(scope.project.load_balancers.store.peek, network.load_balancers)
    return [lb.id for lb in balancers if lb and (not lb.public_net.enabled or any(t.ip for t in lb.targets))]
