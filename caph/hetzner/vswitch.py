"""The members of one vSwitch. Robot takes one change at a time and 100 an hour, so servers share them."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from caph import clock
from caph.errors import Waiting
from caph.hetzner.errors import RobotError
from caph.hetzner.resources import Reply

Method = Literal["POST", "DELETE"]

# Robot allows 500 reads an hour.
_READING_LASTS = 10
_GATHER = 2
# For when Robot is busy with a change that no reading shows, such as a rename.
_WHILE_BUSY = 60
RECHECK = 300
# Refusals that one server of a batch can cause.
_ABOUT_A_SERVER = {
    "SERVER_NOT_FOUND",
    "VSWITCH_VLAN_NOT_UNIQUE",
    "VSWITCH_SERVER_LIMIT_REACHED",
    "VSWITCH_PER_SERVER_LIMIT_REACHED",
}


class Member(Reply):
    server_number: int
    status: str


class Reading(Reply):
    vlan: int
    cancelled: bool = False
    server: list[Member] | None = None

    def status_of(self, number: int) -> str | None:
        """`ready`, `in process` or `failed`; None for a server that is no member."""
        return next((member.status for member in self.server or [] if member.server_number == number), None)

    @property
    def busy(self) -> bool:
        return any(member.status == "in process" for member in self.server or [])


class VSwitchNotFound(Waiting):
    def __init__(self, id: int) -> None:
        message = f"The Robot account has no vSwitch {id}. Check spec.vSwitch.id and the Robot login."
        super().__init__("VSwitchNotFound", message, RECHECK)


class VSwitch:
    def __init__(self, id: int, request: Callable[..., Awaitable[Any]]) -> None:
        self.id = id
        self._request = request
        self._reading: Reading | None = None
        self._expires = -math.inf
        self._next_change = -math.inf
        # Reads take turns with changes, so that no reading from before a change outlives it.
        self._turn = asyncio.Lock()
        self._waiting: dict[Method, set[int]] = defaultdict(set)

    @property
    def next_reading(self) -> float:
        """Seconds until there can be news. Those who come back then arrive together, and share a change."""
        return max(self._expires - clock.now(), 0)

    async def read(self) -> Reading:
        async with self._turn:
            return await self._read()

    async def attach(self, number: int) -> None:
        """Asks for it, unless a change is under way. Only a later reading tells the outcome."""
        await self._change("POST", number)

    async def detach(self, number: int) -> None:
        await self._change("DELETE", number)

    async def _read(self) -> Reading:
        if not self.next_reading:
            try:
                reply = await self._request(f"read vSwitch {self.id}", "GET", f"/vswitch/{self.id}")
            except RobotError as error:
                if error.code != "NOT_FOUND":
                    raise
                self._reading, self._expires = None, clock.now() + RECHECK
            else:
                self._reading, self._expires = Reading.model_validate(reply), clock.now() + _READING_LASTS
        if self._reading is None:
            raise VSwitchNotFound(self.id)
        return self._reading

    async def _change(self, method: Method, number: int) -> None:
        waiting = self._waiting[method]
        waiting.add(number)
        try:
            await clock.sleep(_GATHER)
            async with self._turn:
                is_due = number in waiting and clock.now() >= self._next_change
                if is_due and not (await self._read()).busy:
                    await self._send(method, [number, *sorted(waiting - {number})])
        finally:
            waiting.discard(number)

    async def _send(self, method: Method, batch: list[int]) -> None:
        """A refused batch is halved, so that the caller, who comes first, hears only of its own fault."""
        what = f"change the servers of vSwitch {self.id}"
        self._waiting[method].difference_update(batch)
        self._expires, self._next_change = -math.inf, clock.now() + _READING_LASTS
        try:
            form = [("server[]", str(number)) for number in batch]
            await self._request(what, method, f"/vswitch/{self.id}/server", form)
        except RobotError as error:
            if error.code in _ABOUT_A_SERVER and len(batch) > 1:
                kept = len(batch) // 2
                self._waiting[method].update(batch[kept:])
                await self._send(method, batch[:kept])
            elif error.code == "VSWITCH_IN_PROCESS":
                self._next_change = clock.now() + _WHILE_BUSY
            else:
                raise
