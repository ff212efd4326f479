"""One Cloud project: its budget, catalogue and listings, and the order of writes to each resource."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from caph import clock
from caph.api.base import Json
from caph.hetzner import errors
from caph.hetzner.catalogue import Catalogue
from caph.hetzner.edit import Edit
from caph.hetzner.errors import CloudError
from caph.hetzner.listing import Listing
from caph.hetzner.resources import (
    Certificate,
    CloudResource,
    Firewall,
    LoadBalancer,
    Network,
    PlacementGroup,
    Server,
)
from caph.hetzner.transport import Transport

R = TypeVar("R", bound=CloudResource)

_SHORTEST_GAP = 0.04


class _Pace:
    """Spaces out servers that join a network, which may collide. The gap widens while they do."""

    def __init__(self) -> None:
        self._gap = _SHORTEST_GAP
        self._turn = asyncio.Lock()
        self._last = 0.0

    async def take_turn(self) -> None:
        async with self._turn:
            await clock.sleep(self._last + self._gap - clock.now())
            self._last, self._gap = clock.now(), max(self._gap * 0.97, _SHORTEST_GAP)

    def slow_down(self) -> None:
        self._gap = min(self._gap * 1.3, 2)


class Project:
    """Every write here keeps the listings true, so a reconciler can run again at once and at no cost."""

    def __init__(self, api: Transport, sync_period: float) -> None:
        self.api = api
        self.catalogue = Catalogue(api)
        self.servers = Listing(api, Server, sync_period)
        self.networks = Listing(api, Network, sync_period)
        self.load_balancers = Listing(api, LoadBalancer, sync_period)
        self.placement_groups = Listing(api, PlacementGroup, sync_period)
        self.firewalls = Listing(api, Firewall, sync_period)
        self.certificates = Listing(api, Certificate, sync_period)
        self._joining = _Pace()
        self._locks: WeakValueDictionary[tuple[str, int], asyncio.Lock] = WeakValueDictionary()

    def listing(self, kind: type[R]) -> Listing[R]:
        return getattr(self, kind.collection())

    async def create(self, kind: type[R], body: Json, what: str | None = None, stock: Hashable = None) -> R:
        """If the reply is lost or the name is taken, the next read of the listing shows what exists."""
        listing = self.listing(kind)
        what = what or f"create {kind.noun.replace('_', ' ')} {body['name']}"
        if body.get("networks"):
            await self._joining.take_turn()
        try:
            with _doubting_if_cancelled(listing):
                reply = await self.api.request(what, "POST", f"/{kind.collection()}", body, stock=stock)
        except CloudError as error:
            if error.sent and error.code in errors.BUSY:
                self._joining.slow_down()
            if error.sent and error.code in (*errors.OUTAGE, "uniqueness_error", "service_error"):
                listing.doubt()
            raise
        return listing.record(reply[kind.noun])

    async def update(self, resource: R, **fields: Any) -> R:
        """Sets `name` or `labels`. Hetzner replaces the labels as a whole."""
        async with self._lock(resource):
            return await self._put(resource, fields)

    async def add_labels(self, resource: R, labels: dict[str, str]) -> R:
        return await self.relabel(resource, lambda present: present | labels)

    async def relabel(self, resource: R, change: Callable[[dict[str, str]], dict[str, str]]) -> R:
        """Labels that others have set, since the cache was filled or at this moment, survive."""
        if change(resource.labels) == resource.labels:
            return resource
        async with self._lock(resource):
            current = await self.listing(type(resource)).fresh(resource.id, max_age=10) or resource
            return await self._put(resource, {"labels": change(current.labels)})

    async def _put(self, resource: R, fields: Json) -> R:
        reply = await self.api.request(f"update {resource}", "PUT", _path(resource), fields)
        return self.listing(type(resource)).record(reply[resource.noun])

    async def delete(self, resource: R) -> bool:
        """Whether it is gone. If not, Hetzner is at work, and the resource's readers are woken at the end."""
        listing = self.listing(type(resource))
        if not listing.is_deleting(resource.id):
            try:
                reply = await self.api.request(f"delete {resource}", "DELETE", _path(resource))
            except CloudError as error:
                if error.code != "not_found":
                    raise
                reply = {}
            if "action" not in reply:
                listing.record_absent(resource.id)
                return True
            listing.record_deleting(resource.id)
        listing.store.get(resource.id)
        listing.poll_until(resource.id, lambda _: False, "deletion")
        return False

    async def act(self, resource: CloudResource, verb: str, body: Json | None = None) -> Json:
        """Starts one action and does not wait for it: poll the resource for its effect."""
        what = f"{verb.replace('_', ' ')} {resource}"
        return await self.api.request(what, "POST", f"{_path(resource)}/actions/{verb}", body)

    @contextlib.asynccontextmanager
    async def edit(self, resource: CloudResource) -> AsyncIterator[Edit]:
        """Has the resource to itself for a run of actions. Then waits for them and reads it again.

        Another job may have changed the resource while this one waited: plan inside the block.
        """
        listing = self.listing(type(resource))
        async with self._lock(resource):
            edit = Edit(self.api, resource)
            with _doubting_if_cancelled(listing):
                try:
                    yield edit
                except Exception:
                    await _finish(edit, listing, resource)
                    raise
                await _finish(edit, listing, resource)

    def _lock(self, resource: CloudResource) -> asyncio.Lock:
        return self._locks.setdefault((resource.noun, resource.id), asyncio.Lock())


@contextlib.contextmanager
def _doubting_if_cancelled(listing: Listing[Any]) -> Iterator[None]:
    """A write goes on at Hetzner when the job that sent it is stopped."""
    try:
        yield
    except asyncio.CancelledError:
        listing.doubt()
        raise


async def _finish(edit: Edit, listing: Listing[Any], resource: CloudResource) -> None:
    try:
        await edit.settle()
    except CloudError:
        await listing.reread(resource.id)
        raise
    if edit.touched:
        await listing.reread(resource.id)


def _path(resource: CloudResource) -> str:
    return f"/{resource.collection()}/{resource.id}"
