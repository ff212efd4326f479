"""Long-lived work, as coroutines that run until they are cancelled and then start no further write."""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from caph import clock, wake
from caph.kube.queue import K, Queue

log = logging.getLogger(__name__)

Work = Coroutine[Any, Any, None]

_REST_FACTOR, _LONGEST_REST = 50, 0.5


async def together(*works: Work) -> None:
    async with asyncio.TaskGroup() as tasks:
        for work in works:
            tasks.create_task(work)


async def follow(name: str, work: Callable[[K], Awaitable[None]], store: wake.Store[K, Any]) -> None:
    """A job for each entry of the store."""
    queue = Queue(name, work).follow(store)
    try:
        await asyncio.Event().wait()
    finally:
        store.on_change.remove(queue.add)
        await queue.stop()


async def single(name: str, work: Callable[[], Awaitable[None]]) -> None:
    """One job, which may read every Node and be woken by each.

    So that this does not cost their square, it rests between runs in proportion to the processor time
    that the last one took.
    """
    rested = 0.0

    async def run(_: None) -> None:
        nonlocal rested
        await asyncio.sleep(rested - time.monotonic())
        began = time.thread_time()
        try:
            await work()
        finally:
            rested = time.monotonic() + min((time.thread_time() - began) * _REST_FACTOR, _LONGEST_REST)

    one: wake.Store[None, bool] = wake.Store()
    one.put(None, True)
    await follow(name, run, one)


async def whenever(name: str, holds: Callable[[], bool], work: Callable[[], Work]) -> None:
    """Starts the work each time that `holds` turns true, and cancels it when that turns false."""
    task: asyncio.Task[None] | None = None

    async def switch() -> None:
        nonlocal task
        if not holds():
            await stop(task)
            task = None
        elif task is None:
            task = start(work())

    try:
        await single(name, switch)
    finally:
        await stop(task)


def start(work: Work) -> asyncio.Task[None]:
    """Apart from the current job, which what the work reads must not wake."""
    return asyncio.create_task(work, context=contextvars.Context())


async def stop(task: asyncio.Task[None] | None) -> None:
    if task is None:
        return
    if not task.cancelling():  # A second cancellation would cut its clean-up short.
        task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        log.error("Controllers had ended by themselves", exc_info=task.exception())


def slot_age(trouble_began: float, shortest: int, longest: int) -> float:
    """How old a reading may be while some trouble lasts. The current job is woken for the next one.

    Looks thin out as the trouble ages. They fall on powers of two of the clock, so that all waiting
    jobs ask at once and share a listing.
    """
    now = clock.now()
    period = min(2 ** int(math.log2(max((now - trouble_began) / 2, shortest))), longest)
    wake.after(period - now % period)
    return now % period
