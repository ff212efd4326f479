"""One project's resources of one kind: a cache that serves every reader."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Collection
from typing import Generic, TypeVar

from caph import clock, wake
from caph.api.base import Json
from caph.hetzner.errors import CloudError
from caph.hetzner.poller import Poller
from caph.hetzner.resources import CloudResource
from caph.hetzner.transport import Transport

R = TypeVar("R", bound=CloudResource)

_PAGE = 50
_DELETION = 60.0
_UNSTEADY = 15.0
_ABSENCE_IS_FRESH = 10.0


async def pages(api: Transport, collection: str, params: Json | None = None) -> AsyncIterator[Json]:
    page: int | None = 1
    while page:
        query = {"page": page, "per_page": _PAGE, **(params or {})}
        reply = await api.request(
            f"list {collection.replace('_', ' ')}", "GET", f"/{collection}", params=query
        )
        yield reply
        page = reply["meta"]["pagination"]["next_page"]


def _name(resource: CloudResource) -> str:
    return resource.name


class Listing(Generic[R]):
    """Reading from it wakes the current job when what it read changes, and at the next audit."""

    def __init__(self, api: Transport, kind: type[R], sync_period: float) -> None:
        self.kind = kind
        self.store: wake.Store[int, R] = wake.Store()
        self._api = api
        self._period = sync_period * 0.99  # The repair, not just the look, fits into the period.
        self._reading = asyncio.Lock()
        self._listed = -math.inf
        self._doubted = -math.inf
        self._unsteady = -math.inf
        # Listings have left no gap below this ID.
        self._newest = 0
        self._seen: dict[int, float] = {}
        self._absent: set[int] = set()
        # When Hetzner accepted our deletion. Once such a resource is absent, that is for good.
        self._deleted: dict[int, float] = {}
        self._asked: set[int] = set()
        self._poller = Poller(self.store, api.budget, self._poll, self._cost)

    async def load(self, max_age: float | None = None) -> None:
        """Makes sure of a full listing, no older than `max_age` if given. Callers share one."""
        if max_age is None and self._listed > self._doubted and self._api.budget.low:
            wake.after(max(self._listed + self._period - clock.now(), 60))  # An audit can wait.
            return
        oldest = max(clock.now() - (self._period if max_age is None else max_age), self._doubted)
        if self._listed <= oldest:
            async with self._reading:
                if self._listed <= oldest:
                    await self._list_all()
        wake.after(self._listed + self._period - clock.now())

    async def all(self, max_age: float | None = None) -> list[R]:
        await self.load(max_age)
        return self.store.all()

    async def get(self, id: int) -> R | None:
        """From the cache. None is no proof of absence: only `fresh` gives that."""
        await self.load()
        return self.store.get(id)

    async def named(self, name: str, max_age: float | None = None) -> R | None:
        await self.load(max_age)
        return next(iter(self.store.select(_name, name)), None)

    async def fresh(self, id: int, max_age: float = 0) -> R | None:
        """As Hetzner had it at most `max_age` ago. None is a definite not-found for this very ID."""
        oldest = clock.now() - (min(max_age, _ABSENCE_IS_FRESH) if id in self._absent else max_age)
        if not self._knows(id, oldest):
            self._asked.add(id)
            async with self._reading:
                if not self._knows(id, oldest):
                    asked, self._asked = self._asked | {id}, set()
                    if failure := (await self._read(asked)).get(id):
                        raise failure
        return self.store.get(id)

    async def read_newest(self) -> None:
        """Lists only what is newer than the last listing: usually one page, however large the project."""
        async with self._reading:
            await self._walk(self._newest)

    async def confirmed(self, id: int) -> R | None:
        """From the cache, but None only if Hetzner confirms that it is gone."""
        return await self.get(id) or await self.fresh(id, _ABSENCE_IS_FRESH)

    async def reread(self, id: int) -> None:
        """After a write. If this read fails, the cache is not trusted until it has been listed again."""
        try:
            await self.fresh(id)
        except CloudError:
            self.doubt()
            raise

    def poll_until(self, id: int, done: Callable[[R], bool], purpose: str) -> None:
        """Has the poller read the resource until `done` holds or it is gone. Its readers are woken."""
        self._poller.add(id, done, purpose)

    def is_awaited(self, id: int) -> bool:
        """Whether what `poll_until` waits for has yet to happen."""
        return self._poller.is_waiting(id)

    def record(self, reply: Json, as_of: float | None = None) -> R:
        """Takes in a resource from any reply, unless a later reading is there already."""
        resource = self.kind.model_validate(reply)
        as_of = as_of or clock.now()
        if as_of >= self._seen.get(resource.id, -math.inf):
            self._seen[resource.id] = as_of
            self._absent.discard(resource.id)
            self.store.put(resource.id, resource)
        return resource

    def record_absent(self, id: int, as_of: float | None = None) -> None:
        self._seen[id] = as_of or clock.now()
        self._absent.add(id)
        self.store.drop(id)

    def record_deleting(self, id: int) -> None:
        """Hetzner accepted the deletion, so leaving the listing is proof enough that it is gone."""
        self._deleted[id] = clock.now()
        wake.after(_DELETION)

    def was_deleted(self, id: int) -> bool:
        """Whether we deleted it lately, and saw it go."""
        return id in self._deleted and id in self._absent

    def is_deleting(self, id: int) -> bool:
        """Only for a while, since an accepted deletion can still fail."""
        left = self._deleted.get(id, -math.inf) + _DELETION - clock.now()
        if left > 0:
            wake.after(left)
        return left > 0

    def doubt(self) -> None:
        """A write may have happened unseen: list again before trusting the cache."""
        self._doubted = clock.now()

    def _knows(self, id: int, oldest: float) -> bool:
        known = id in self._absent or self.store.peek(id) is not None
        return self.was_deleted(id) or (known and self._seen[id] > max(oldest, self._doubted))

    def _cost(self, ids: Collection[int]) -> int:
        """The requests that it takes to read these: one each, or else the pages down to the oldest."""
        lowest = min(ids)
        return min(len(ids), sum(id >= lowest for id in self.store.known_keys()) // _PAGE + 1)

    async def _poll(self, ids: set[int]) -> None:
        async with self._reading:
            failures = await self._read(ids)
        if failures.keys() == ids:
            raise failures[min(ids)]

    async def _read(self, ids: set[int]) -> dict[int, CloudError]:
        """Returns the reads of single resources that failed: one that is broken holds up no other."""
        started, failures = clock.now(), {}
        if len(ids) > self._cost(ids):
            await self._walk(min(ids))
        for id in sorted(ids):
            if not self._knows(id, math.nextafter(started, 0)):
                try:
                    await self._read_one(id)
                except CloudError as error:
                    failures[id] = error
        return failures

    async def _read_one(self, id: int) -> None:
        noun, started = self.kind.noun, clock.now()
        try:
            reply = await self._api.request(f"read {noun} {id}", "GET", f"/{self.kind.collection()}/{id}")
        except CloudError as error:
            if error.code != "not_found":
                raise
            self.record_absent(id, started)
        else:
            self.record(reply[noun], started)

    async def _list_all(self) -> None:
        """What one walk may have missed could be unknown to us, and a caller may be about to create it."""
        started = clock.now()
        if started > self._unsteady + _UNSTEADY:
            gaps = await self._walk(0)
            again = await self._walk(0) if gaps else []
            if not any(max(a.start, b.start) < min(a.stop, b.stop) for a in gaps for b in again):
                self._listed = max(self._listed, started)
                return
            self._unsteady = clock.now()
        raise CloudError(f"list {self.kind.collection()}", "conflict", "they keep changing", _UNSTEADY)

    async def _walk(self, lowest: int) -> list[range]:
        """Lists from the newest down to the ID `lowest`, and returns the IDs that it may have missed.

        Newest first, a resource can slip between two pages only if the total shrinks meanwhile.
        """
        started, collection = clock.now(), self.kind.collection()
        ids: list[int] = []
        gaps, total = [], 0
        async for page in pages(self._api, collection, {"sort": "id:desc"}):
            found = [self.record(item, started).id for item in page[collection]]
            before, total = total, page["meta"]["pagination"]["total_entries"] or 0
            if ids and total < before:
                gaps.append(range(max(found, default=0) + 1, ids[-1]))
            ids += found
            if not page["meta"]["pagination"]["next_page"]:
                lowest = 0
            elif ids and ids[-1] <= lowest:
                lowest = ids[-1]
                break
        self._evict(lowest, gaps, started)
        if not any(gaps) and lowest <= self._newest:
            self._newest = max(ids, default=self._newest)
            self._listed = self._listed if lowest else started
        return list(filter(None, gaps))

    def _evict(self, lowest: int, gaps: list[range], listed: float) -> None:
        for id, seen in list(self._seen.items()):
            if id < lowest or seen >= listed or any(id in gap for gap in gaps):
                continue
            if id in self._deleted and id not in self._absent:
                self.record_absent(id, listed)
            elif id not in self._absent or seen < listed - self._remembered(id):
                del self._seen[id]
                self._absent.discard(id)
                self._deleted.pop(id, None)
                self.store.drop(id)

    def _remembered(self, absent: int) -> float:
        return self._period if absent in self._deleted else _ABSENCE_IS_FRESH
