"""Keeps the caches true to the management cluster: kopf's watches, and a census for what they miss."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from typing import Any

from caph.api.core import Secret
from caph.kube.cache import Cache
from caph.kube.client import METADATA_ONLY, KubeError, PlainRefusal, path
from caph.kube.secrets import SELECTOR
from caph.kube.watches import Watches

log = logging.getLogger(__name__)

_CENSUS_SECONDS = 60


class Feed:
    def __init__(self, caches: Iterable[Cache[Any]], kubeconfig: str | None, namespace: str | None) -> None:
        self.filled = asyncio.Event()
        self._caches = list(caches)
        self._kubeconfig = kubeconfig
        self._namespace = namespace

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                await self._follow(await self._served())
                log.warning("The watches ended and are started again")
            except KubeError as error:
                log.warning(error.message)
            await asyncio.sleep(2)

    async def _served(self) -> list[Cache[Any]]:
        """All kinds at first. Later some may go, and the others must still let go of their objects."""
        served = []
        for cache in self._caches:
            url = path(cache.kind, self._namespace)
            try:
                await cache.kube.request("GET", url, query={"limit": 1}, accept=METADATA_ONLY)
            except KubeError as error:
                if (error.http_status if isinstance(error, PlainRefusal) else error.status) not in (403, 404):
                    raise
                if not self.filled.is_set():
                    error.message += ". Our CRDs and Cluster API's must be installed and readable."
                    raise
            else:
                served.append(cache)
        return served

    async def _follow(self, caches: list[Cache[Any]]) -> None:
        """Returns when the watches end, or a CRD has come or gone, which kopf does not notice."""
        async with Watches(caches, self._kubeconfig, self._namespace) as watches:
            while watches.running:
                try:
                    if self.filled.is_set() and caches != await self._served():
                        return
                    await self._take_census(caches, watches)
                except KubeError as error:
                    log.warning(error.message)
                    await asyncio.sleep(2)

    async def _take_census(self, caches: list[Cache[Any]], watches: Watches) -> None:
        """Returns when the next one is due."""
        if not all([await self._count(cache) for cache in caches]):
            return
        if watches.running and not self.filled.is_set():
            watches.interrupted.clear()  # The very first listings follow no break.
        self.filled.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(watches.interrupted.wait(), _CENSUS_SECONDS)
        await asyncio.sleep(1)  # One census will do for all of a listing's objects.
        watches.interrupted.clear()

    async def _count(self, cache: Cache[Any]) -> bool:
        """Evicts what is gone, and says whether all that exists is cached.

        kopf tells neither when its first listing is done, nor what was deleted while a watch was down.
        """
        before = cache.all()
        query = {"labelSelector": SELECTOR} if cache.kind is Secret else {}
        pages = cache.kube.pages(path(cache.kind, self._namespace), query, METADATA_ONLY)
        listed = {item["metadata"]["uid"] async for page in pages for item in page["items"]}
        cache.evict(before, listed)
        for _ in range(50):
            if self.filled.is_set() or listed <= cache.unreadable | {r.metadata.uid for r in cache.all()}:
                return True
            await asyncio.sleep(0.02)
        return False
