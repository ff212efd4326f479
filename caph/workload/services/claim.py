"""Which load balancer is a Service's: finding, labelling and releasing it."""

import asyncio
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from caph.api import annotations
from caph.balancer import lending
from caph.balancer.plan import targets_of
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.project import Project
from caph.hetzner.resources import LoadBalancer
from caph.workload.services import certificates, handover
from caph.workload.services.scope import Scope

_LOOK_AGAIN = 300.0
# Hetzner has no conditional update, so Services that name the same load balancer take turns.
_turns: WeakKeyDictionary[Project, asyncio.Lock] = WeakKeyDictionary()


def name(scope: Scope) -> str:
    """Without the annotation, the name that Kubernetes' own service controller chooses."""
    return scope.settings.name or f"a{scope.service.metadata.uid.replace('-', '')}"[:32]


def labels(scope: Scope, balancer: LoadBalancer | None) -> dict[str, str]:
    """Whose it is, and whether it stays when that owner goes."""
    if balancer and lending.is_lent(balancer):
        return scope.labels | {ownership.KEEP: lending.LENT}
    return scope.labels | ({ownership.KEEP: lending.KEPT} if _is_to_be_kept(scope) else {})


async def own(scope: Scope) -> LoadBalancer | None:
    balancer = next(iter(await scope.owned(LoadBalancer)), None)
    if balancer and handover.was_lent_to_hccm(scope.service, balancer):
        loan = lending.labels(balancer.services, targets_of(balancer))
        return await scope.project.add_labels(balancer, loan)
    return balancer


async def renew(scope: Scope) -> LoadBalancer | None:
    """The Service's own, with its labels up to date: they must not wait until the rest is in order."""
    balancer = await own(scope)
    if balancer and not all(lending.owns_listener(balancer, port.port) for port in scope.service.tcp_ports):
        await scope.project.load_balancers.fresh(balancer.id)  # Its lender may have taken or freed that port.
        balancer = await own(scope)
    return balancer and await scope.project.add_labels(balancer, labels(scope, balancer))


def is_claimed(scope: Scope, balancer: LoadBalancer) -> bool:
    return balancer.labels.get(ownership.SERVICE) == scope.service.metadata.uid


async def unclaimed(scope: Scope, is_live: Callable[[str], bool]) -> LoadBalancer | None:
    """The load balancer that has the Service's name for it. `is_live` tells whether a UID is a Service's."""
    listing = scope.project.load_balancers
    cached = await listing.named(name(scope), _LOOK_AGAIN / 5 if scope.settings.name else None)
    balancer = cached and await listing.fresh(cached.id, _LOOK_AGAIN / 10)
    if balancer is None:
        return None
    uid, cluster = balancer.labels.get(ownership.SERVICE), ownership.claimed_by(balancer)
    if ownership.is_infrastructure(balancer):
        user = f"is the API load balancer of the cluster {cluster}"
    elif cluster and ownership.of(balancer) != scope.context.owner:
        user = f"belongs to the cluster {cluster}"
    elif uid and (not cluster or is_live(uid)):
        user = f"belongs to the Service with the UID {uid}, until its label {ownership.SERVICE} is removed"
    else:
        return balancer
    message = f"The {balancer} {user}. To get another one, change {annotations.annotation('name')}."
    raise Waiting("LoadBalancerInUse", message, _LOOK_AGAIN)


async def take(scope: Scope, balancer: LoadBalancer) -> LoadBalancer:
    """Claims what `unclaimed` gave. One that a Service of this cluster left behind is not a loan."""
    async with _turns.setdefault(scope.project, asyncio.Lock()):
        current = await scope.project.load_balancers.fresh(balancer.id, 1)
        if current is None or current.labels != balancer.labels:
            raise Waiting("ResourceBusy", f"The {balancer} has just changed.", 1, passing=True)
        taken = labels(scope, current) | {handover.STATE: handover.MANAGED}
        return await scope.project.update(current, labels=current.labels | taken)


async def keep_only(scope: Scope, balancer: LoadBalancer, wanted: Mapping[str, str]) -> LoadBalancer:
    """Removes those of our labels that record what is no longer so."""
    records = (ownership.KEEP, ownership.LISTENER, ownership.TARGET, ownership.SERVICE_STATE)
    stale = {key for key in balancer.labels if key.startswith(records) and key not in wanted}
    return await scope.project.relabel(balancer, lambda old: {k: v for k, v in old.items() if k not in stale})


async def rename(scope: Scope, balancer: LoadBalancer) -> None:
    wanted = scope.settings.name
    if wanted in ("", balancer.name):
        return
    if await scope.project.load_balancers.named(wanted):
        message = f"Another load balancer is named {wanted!r}, so {balancer} keeps its name."
        raise Waiting("LoadBalancerInUse", message)
    await scope.project.update(balancer, name=wanted)


async def release(scope: Scope) -> None:
    """Deletes or gives back all that the Service has. Raises Waiting until that is done."""
    listing = scope.project.load_balancers
    while cached := await own(scope):
        # It may have been protected or marked since we last looked.
        balancer = cached if listing.is_deleting(cached.id) else await listing.fresh(cached.id, 5)
        if balancer is None or balancer not in await scope.owned(LoadBalancer):
            continue
        if why := _reason_to_keep(scope, balancer):
            balancer = await lending.vacate(scope.project, balancer)
            await scope.project.update(balancer, labels=ownership.foreign_labels(balancer))
            again = f"{annotations.annotation('name')}={balancer.name}"
            scope.say(
                "LoadBalancerKept", f"The {balancer} stays, as {why}. A Service with {again} can use it."
            )
        elif not await scope.project.delete(balancer):
            raise Waiting("Deleting", f"Hetzner is deleting {balancer}.")
    await certificates.tidy(scope, set())


def _is_to_be_kept(scope: Scope) -> bool:
    """A mistyped annotation most likely meant true, and an address that is gone does not come back."""
    return scope.settings.keep or any(annotations.KEEP in text for text in scope.parsed.problems.values())


def _reason_to_keep(scope: Scope, balancer: LoadBalancer) -> str | None:
    if lending.is_lent(balancer):
        return "it was lent"
    if _is_to_be_kept(scope) or ownership.KEEP in balancer.labels:
        return "it is marked to be kept"
    return "it is protected" if balancer.protection.delete else None
