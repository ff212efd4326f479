"""Waiting for something to become true, or to stay true. Times are real seconds."""

import asyncio
import inspect
import time

DEADLINE = 90

# Called at every look. One that raises, as for a controller that has crashed, ends the wait at once.
watchdogs = []


async def eventually(check, timeout=DEADLINE):
    """The first true result of `check`, a plain or async function. A failed assertion in it is retried."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        try:
            return await _look(check)
        except AssertionError as failure:
            if time.monotonic() > deadline:
                failure.add_note(f"(still so after {timeout} s)")
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.25)


async def consistently(check, seconds=1.5):
    """Fail as soon as `check` is false, and return once it has held for that long."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    await _look(check)
    while time.monotonic() < deadline:
        await asyncio.sleep(0.1)
        await _look(check)


async def _look(check):
    """A check that ends in `return x` must give a true value; one made of assertions returns True."""
    __tracebackhide__ = True
    for watchdog in watchdogs:
        watchdog()
    result = check()
    if inspect.isawaitable(result):
        result = await result
    if not result:
        raise AssertionError(f"the check gave {result!r}")
    return result
