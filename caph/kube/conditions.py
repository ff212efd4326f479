"""Writes conditions. Messages hold no ticking timer, so an unchanged state costs no write."""

import contextlib
from collections.abc import Iterator

from caph import clock
from caph.api.base import Condition, Managed
from caph.errors import Waiting

READY = "Ready"
# A HetznerCluster has it, and bare-metal machines read it too.
FIREWALLS_SYNCED = "FirewallsSynced"


def put(resource: Managed, type: str, holds: bool | None, reason: str, message: str = "") -> None:
    """Sets a condition; None is Unknown."""
    status = "Unknown" if holds is None else str(holds)
    old = resource.status.condition(type)
    new = Condition.model_validate(
        {
            "type": type,
            "status": status,
            "reason": reason,
            "message": message[:8192],
            "last_transition_time": old.last_transition_time
            if old and old.status == status
            else clock.stamp(),
            "observed_generation": resource.metadata.generation,
        }
    )
    others = [c for c in resource.status.conditions if c.type != type]
    resource.status.conditions = sorted([*others, new], key=lambda c: (c.type != READY, c.type))


def remove(resource: Managed, *types: str) -> None:
    resource.status.conditions = [c for c in resource.status.conditions if c.type not in types]


@contextlib.contextmanager
def step(resource: Managed, type: str) -> Iterator[None]:
    """Makes the condition True if the block finishes, and False with the obstacle if it raises one."""
    try:
        yield
    except Waiting as obstacle:
        if not (obstacle.passing and resource.status.holds(type)):
            put(resource, type, False, obstacle.reason, obstacle.message)
        raise
    put(resource, type, True, type)
