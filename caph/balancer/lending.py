"""What is ours on a Service's load balancer: all of it, or on a lent one only what labels record."""

from collections.abc import Iterable

from caph.api.base import Json
from caph.balancer.apply import apply
from caph.balancer.plan import Desired, Target
from caph.hetzner import ownership
from caph.hetzner.project import Project
from caph.hetzner.resources import LoadBalancer

# The values of the label `ownership.KEEP`.
LENT = "lent"
KEPT = "kept"


def is_lent(balancer: LoadBalancer) -> bool:
    """Also true of one that no Service has claimed yet."""
    return balancer.labels.get(ownership.KEEP) == LENT or ownership.SERVICE not in balancer.labels


def labels(listeners: Iterable[Json], targets: Iterable[Target]) -> dict[str, str]:
    """The labels of a lent load balancer on which these are ours."""
    ports = (_listener_label(listener["listen_port"]) for listener in listeners)
    return dict.fromkeys([*ports, *map(_target_label, targets)], "") | {ownership.KEEP: LENT}


def _listener_label(port: int) -> str:
    return f"{ownership.LISTENER}{port}"


def _target_label(target: Target) -> str:
    return f"{ownership.TARGET}{target.place}".replace(":", "_")


def owns_listener(balancer: LoadBalancer, port: int) -> bool:
    return not is_lent(balancer) or _listener_label(port) in balancer.labels


def owns_target(balancer: LoadBalancer, target: Target) -> bool:
    return not is_lent(balancer) or _target_label(target) in balancer.labels


async def vacate(project: Project, balancer: LoadBalancer) -> LoadBalancer:
    """Removes our listeners and targets from a load balancer that outlives its Service.

    Left there, they would expose whatever gets the node port next, and stand in the next Service's way.
    """
    desired = Desired(
        [],
        [],
        owns_listener=lambda port: owns_listener(balancer, port),
        owns_target=lambda target: owns_target(balancer, target),
    )
    emptied, refused = await apply(project, balancer, desired)
    for _, error in refused:
        raise error
    return emptied
