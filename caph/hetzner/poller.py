"""Decides when to read the resources that somebody waits for, so that one reading serves them all."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from caph import clock, wake
from caph.hetzner.errors import CloudError
from caph.hetzner.transport import Budget

log = logging.getLogger(__name__)
R = TypeVar("R")

_POLL = 2.0
_LONGEST_WAIT = 1800.0


@dataclass
class _Wait(Generic[R]):
    done: Callable[[R], bool]
    purpose: str
    since: float = field(default_factory=clock.now)


class Poller(Generic[R]):
    """`read` brings these IDs in `store` up to date, and `cost` says how many requests that would take."""

    def __init__(
        self,
        store: wake.Store[int, R],
        budget: Budget,
        read: Callable[[set[int]], Awaitable[None]],
        cost: Callable[[Collection[int]], int],
    ) -> None:
        self._store = store
        self._budget = budget
        self._read = read
        self._cost = cost
        self._waits: dict[int, _Wait[R]] = {}
        self._durations: dict[str, deque[float]] = {}
        self._new_wait = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def add(self, id: int, done: Callable[[R], bool], purpose: str) -> None:
        wake.after(_LONGEST_WAIT)
        if id not in self._waits or self._waits[id].purpose != purpose:
            self._waits[id] = _Wait(done, purpose)
            self._new_wait.set()
        if self._task is None or self._task.done():
            with wake.untracked():
                self._task = asyncio.create_task(self._poll())

    def is_waiting(self, id: int) -> bool:
        wait, resource = self._waits.get(id), self._store.get(id)
        return wait is not None and resource is not None and not wait.done(resource)

    async def _poll(self) -> None:
        last = -math.inf
        while self._end_finished_waits():
            self._new_wait.clear()
            if (early := self._next_poll(last) - clock.now()) > 0:
                await clock.wait(self._new_wait, early)
                await clock.sleep(min(early, 0.05))  # A burst of new waits needs only one new plan.
                continue
            last = clock.now()
            try:
                await self._read(set(self._waits))
            except CloudError as error:
                log.info(error.message)
                await clock.sleep(error.retry_after or _POLL)

    def _next_poll(self, last: float) -> float:
        """Not before such waits usually end, and less often the longer they last or the more they cost."""
        shortest = max(_POLL, self._cost(self._waits) * 0.4) * (10 if self._budget.low else 1)
        usual = {purpose: min(durations) for purpose, durations in self._durations.items()}

        def due(wait: _Wait[R]) -> float:
            first = min(max(usual.get(wait.purpose, 0) * 0.7, 0.5), 20)
            pause = max(shortest, min((last - wait.since) / 10, 60))
            return max(wait.since + first, last + pause)

        return min(map(due, self._waits.values()))

    def _end_finished_waits(self) -> bool:
        for id, wait in list(self._waits.items()):
            resource, waited = self._store.peek(id), clock.now() - wait.since
            if resource is None or wait.done(resource) or waited > _LONGEST_WAIT:
                self._durations.setdefault(wait.purpose, deque(maxlen=20)).append(waited)
                del self._waits[id]
        return bool(self._waits)
