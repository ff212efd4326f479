"""Sits before every Hetzner request and SSH command of a life: notes each, and spoils one."""

import asyncio
from functools import partial
from typing import NamedTuple

from caph.sandbox import faults
from caph.sandbox.robot import commands
from tests.chaos.steps import Names

_ANYWHERE = ("kill-before", "kill-after", "lose-reply", "hang")
# What each API says for "too many requests", "failed", and "failed" although it did the work.
_ERRORS = {
    "cloud": {"429": "rate_limit_exceeded", "5xx": "unavailable", "5xx-applied": "timeout"},
    "robot": {"429": "RATE_LIMIT_EXCEEDED", "5xx": "MAINTENANCE", "5xx-applied": "INTERNAL_ERROR"},
}


class Step(NamedTuple):
    phase: str
    api: str
    name: str

    def __str__(self):
        return " ".join(self)

    @property
    def ways(self):
        if self.api == "ssh":
            return (*_ANYWHERE, "cut")
        errors = ("429", "5xx") if self.name.startswith("GET") else ("429", "5xx", "5xx-applied")
        return (*_ANYWHERE, *errors)


class Case(NamedTuple):
    step: Step
    way: str

    def __str__(self):
        return f"{self.step}: {self.way}"


class Saboteur:
    """Spoils the first occurrence of the case's step. With no case, it only takes notes."""

    def __init__(self, life, case=None):
        self.steps = []
        self.fired = False
        self._life, self._case = life, case
        world = life.world
        self._names = Names(world.project)
        self._faults = {"cloud": world.project.faults, "robot": world.account.faults}
        for api, armory in self._faults.items():
            armory.arm("*", partial(self._intercept, api), count=None)
        life.host.commands.traps.append(commands.Trap("*", partial(self._intercept, "ssh"), count=None))

    async def _intercept(self, api, trap, request, serve):
        step = Step(self._life.phase, api, getattr(self._names, api)(request))
        self.steps.append(step)
        if self.fired or not self._case or step != self._case.step:
            return await serve()
        self.fired, way = True, self._case.way
        try:
            if way in ("kill-after", "lose-reply", "5xx-applied"):
                await serve()
        finally:
            # A host that reboots cancels its sessions, and with them this task.
            if way.startswith("kill"):
                await asyncio.shield(self._restart())
        if way in _ERRORS.get(api, ()):
            return self._faults[api].error_reply(_ERRORS[api][way])
        if way == "hang":
            await trap.cleared.wait()
        raise commands.Disconnect if api == "ssh" else faults.Disconnect

    async def _restart(self):
        controller = self._life.world.controller
        await controller.kill()
        await controller.start(wait=False)
