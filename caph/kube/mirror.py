"""A cache of one kind of a workload cluster, filled by its own list and watch."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from caph import wake
from caph.api.base import Json, Resource
from caph.kube.cache import Cache
from caph.kube.client import MERGE_PATCH, Kube, KubeError, path, path_of

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Resource)

# Keeps one cluster from filling the memory that all share.
MOST_OBJECTS = 20_000
# A real Node is some 10 KiB of JSON, and memory that a large page took is not given back.
_PAGE = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0


class Mirror(Cache[T], Generic[T]):
    def __init__(self, kube: Kube, kind: type[T], query: Json | None = None) -> None:
        super().__init__(kube, kind)
        self.filled = asyncio.Event()
        self._query = query or {}
        self._trouble: wake.Store[None, str] = wake.Store()

    @property
    def trouble(self) -> str | None:
        """Why the cache may be behind."""
        return self._trouble.get(None)

    async def patch_status(self, resource: T, status: Json, content_type: str = MERGE_PATCH) -> T:
        patch = {"metadata": {"uid": resource.metadata.uid}, "status": status}
        url = f"{path_of(resource)}/status"
        return self._written(await self.kube.request("PATCH", url, patch, content_type=content_type))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Mirror[T]"]:
        """Enters once the first listing is in, and keeps the cache current until the block ends."""
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(self.run())
            await self.filled.wait()
            yield self
            task.cancel()

    async def run(self) -> None:
        """Keeps the cache current, until it is cancelled."""
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                version = await self._list()
            except Exception as error:  # The other end can send anything.
                self._note(error)
            else:
                self._trouble.drop(None)
                self.filled.set()
                with contextlib.suppress(Exception):  # The next listing says whether it matters.
                    await self._watch(version)
            pause = _FIRST_PAUSE if time.monotonic() - started > 30 else min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _list(self) -> str:
        before = self.all()
        listed: set[str] = set()
        async for page in self.kube.pages(path(self.kind), {"limit": _PAGE, **self._query}):
            self._check_room(len(listed) + len(page["items"]) + page["metadata"].get("remainingItemCount", 0))
            for item in page["items"]:
                listed.add(item["metadata"]["uid"])
                self.observe(item, listed=True)
                await asyncio.sleep(0)
        self.evict(before, listed)
        return page["metadata"]["resourceVersion"]

    async def _watch(self, version: str) -> None:
        while True:
            async for event in self.kube.watch(path(self.kind), version, self._query):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.observe(event["object"], event["type"] == "DELETED")
                    self._check_room(len(self._items))
                await asyncio.sleep(0)  # A flood of events leaves the other clusters their turn.
            await asyncio.sleep(_FIRST_PAUSE)

    def _check_room(self, count: int) -> None:
        # While a listing runs, the cache also holds what that has yet to evict.
        if count > MOST_OBJECTS or len(self._items) > 2 * MOST_OBJECTS:
            raise KubeError(0, f"It has more than {MOST_OBJECTS} {self.kind.plural()}, which is caph's limit")

    def _note(self, error: Exception) -> None:
        message = error.message if isinstance(error, KubeError) else "Its reply is not Kubernetes'"
        if self._trouble.peek(None) is None:  # Only the first: details differ from try to try.
            log.info(f"Cannot list {self.kind.plural()}: {message}")
            self._trouble.put(None, message)
