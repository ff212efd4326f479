"""Adds our labels to what Go CAPH made for a cluster."""

from caph import wake
from caph.balancer import lending
from caph.cloud.scope import Scope
from caph.hetzner import ownership
from caph.hetzner.resources import CloudResource, LoadBalancer, Network, PlacementGroup
from caph.kube import credentials


async def inheritance(scope: Scope) -> list[CloudResource]:
    """What has only Go CAPH's labels and is this cluster's.

    Go CAPH cannot run two clusters of one name in a project, so one match by ID or address vouches for
    the network, load balancer and placement groups with the same label. A server needs its own match.
    """
    spec = scope.cluster.spec
    used: dict[type[CloudResource], object] = {
        LoadBalancer: spec.load_balancer,
        Network: spec.network,
        PlacementGroup: spec.hcloud_placement_groups,
    }
    with wake.untracked():
        listed = [
            r for kind, wanted in used.items() if wanted for r in await scope.project.listing(kind).all()
        ]
        shared = [resource for resource in listed if scope.owner.may_inherit(resource)]
        matches = await credentials.inherited(scope.manager, scope.cluster, scope.project)
    # The matches come last: if we are killed halfway, they are still there to vouch.
    return [*(r for r in shared if r not in matches), *matches] if matches else []


def await_heirs(scope: Scope) -> None:
    """While a server has only Go CAPH's labels, a new machine wakes us: it may be that server's."""
    with wake.untracked():
        servers = scope.project.servers.store.all()
    if any(map(scope.owner.may_inherit, servers)):
        scope.manager.machines_of(scope.cluster)


async def adopt(scope: Scope) -> None:
    spec = scope.cluster.spec.load_balancer
    for resource in await inheritance(scope):
        lent = isinstance(resource, LoadBalancer) and spec is not None and spec.name == resource.name
        await scope.project.add_labels(
            resource, scope.owner.labels | ({ownership.KEEP: lending.LENT} if lent else {})
        )
