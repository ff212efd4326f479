"""Request log and fault injection, shared by the simulated Hetzner APIs.

A pattern is a glob over "METHOD /path": "POST /servers", "GET /servers/*", "* /networks*" or "*".
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.typedefs import Middleware

from caph.sandbox.clock import Clock


@dataclass
class Request:
    """One request as it arrived. `status` is None while it is open, and stays so if no reply was sent."""

    method: str
    path: str
    query: dict[str, list[str]]
    body: Any
    time: float
    status: int | None = None

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def matches(self, pattern: str) -> bool:
        return fnmatchcase(str(self), pattern)


class RequestLog(list[Request]):
    """Requests in order of arrival."""

    @property
    def writes(self) -> Self:
        return type(self)(request for request in self if request.method != "GET")

    def matching(self, pattern: str) -> Self:
        return type(self)(request for request in self if request.matches(pattern))


Serve = Callable[[], Awaitable[web.Response]]
Effect = Callable[["Fault", Request, Serve], Awaitable[web.Response]]
Callback = Callable[[Request], Awaitable[object]]


class When(TypedDict, total=False):
    """Strike `count` times (default 1; None: until cleared), from the `nth` matching request on."""

    nth: int
    count: int | None


class Disconnect(Exception):
    """Close the connection after sending only these bytes."""

    def __init__(self, sent: bytes = b"") -> None:
        self.sent = sent


@dataclass
class Fault:
    """An armed fault. `hits` lists the requests that it struck, and `struck` is set at the first."""

    pattern: str
    effect: Effect
    nth: int = 1
    count: int | None = 1
    seen: int = 0
    hits: RequestLog = field(default_factory=RequestLog)
    struck: asyncio.Event = field(default_factory=asyncio.Event)
    cleared: asyncio.Event = field(default_factory=asyncio.Event)

    def clear(self) -> None:
        self.cleared.set()

    def strikes(self, request: Request) -> bool:
        if self.cleared.is_set() or len(self.hits) == self.count or not request.matches(self.pattern):
            return False
        self.seen += 1
        if self.seen < self.nth:
            return False
        self.hits.append(request)
        self.struck.set()
        return True


class Faults:
    """The request log and armed faults of one account. `error_reply` turns an error code into its reply."""

    def __init__(self, clock: Clock, error_reply: Callable[[str], web.Response]) -> None:
        self.requests = RequestLog()
        self._clock = clock
        self.error_reply = error_reply
        self._armed: list[Fault] = []

    def fail(self, pattern: str, code: str, *, applied: bool = False, **when: Unpack[When]) -> Fault:
        """Answer with the API's error `code`; if `applied`, the request takes effect all the same."""
        return self._replace(pattern, lambda: self.error_reply(code), applied, when)

    def reply(
        self,
        pattern: str,
        status: int = 502,
        text: str = "<html>Bad Gateway</html>",
        *,
        applied: bool = False,
        **when: Unpack[When],
    ) -> Fault:
        """Answer with any status and text, by default a proxy's error page."""
        return self._replace(pattern, lambda: web.Response(status=status, text=text), applied, when)

    def cut_off(self, pattern: str, **when: Unpack[When]) -> Fault:
        """Serve the request, but close the connection half-way through the body."""

        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            reply = await serve()
            body = (reply.text or "").encode()
            head = f"HTTP/1.1 {reply.status} {reply.reason}\r\nContent-Length: {len(body)}\r\n\r\n"
            raise Disconnect(head.encode() + body[: len(body) // 2])

        return self.arm(pattern, effect, **when)

    def lose_reply(self, pattern: str, **when: Unpack[When]) -> Fault:
        """Serve the request, then close the connection without a reply."""

        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            await serve()
            raise Disconnect

        return self.arm(pattern, effect, **when)

    def hang(self, pattern: str, *, applied: bool = False, **when: Unpack[When]) -> Fault:
        """Never answer; the connection is closed when the fault is cleared."""

        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            if applied:
                await serve()
            await fault.cleared.wait()
            raise Disconnect

        return self.arm(pattern, effect, **when)

    def before(self, pattern: str, callback: Callback, *, drop: bool = False, **when: Unpack[When]) -> Fault:
        """Await `callback` before the request takes effect; with `drop`, it never does."""

        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            await callback(request)
            if drop:
                raise Disconnect
            return await serve()

        return self.arm(pattern, effect, **when)

    def after(self, pattern: str, callback: Callback, **when: Unpack[When]) -> Fault:
        """Await `callback` after the request took effect and before its reply is sent."""

        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            reply = await serve()
            await callback(request)
            return reply

        return self.arm(pattern, effect, **when)

    def arm(self, pattern: str, effect: Effect, **when: Unpack[When]) -> Fault:
        """Let `effect` answer. It may serve the request, and may raise `Disconnect`."""
        self._armed.append(fault := Fault(pattern, effect, **when))
        return fault

    def clear(self) -> None:
        """Disarm every fault and release hanging requests."""
        while self._armed:
            self._armed.pop().clear()

    async def handle(self, http: web.Request, path: str, serve: Serve) -> web.Response:
        """Log one request and serve it through the faults that strike it, the oldest outermost."""
        request = Request(
            http.method, path, parse_qs(http.rel_url.raw_query_string), await _body(http), self._clock.now()
        )
        self.requests.append(request)
        for fault in reversed([fault for fault in self._armed if fault.strikes(request)]):
            serve = partial(fault.effect, fault, request, serve)
        try:
            reply = await serve()
        except Disconnect as disconnect:
            if http.transport:
                http.transport.write(disconnect.sent)
                http.transport.close()
            return web.Response()
        request.status = reply.status
        return reply

    def _replace(self, pattern: str, reply: Callable[[], web.Response], applied: bool, when: When) -> Fault:
        async def effect(fault: Fault, request: Request, serve: Serve) -> web.Response:
            if applied:
                await serve()
            return reply()

        return self.arm(pattern, effect, **when)


def fault_middleware(faults_for: Callable[[web.Request], Faults], prefix: str = "") -> Middleware:
    """Route each request through its account's `Faults`. Inner handlers return errors; they do not raise."""

    @web.middleware
    async def middleware(request: web.Request, handler: Any) -> web.StreamResponse:
        path = request.path.removeprefix(prefix)
        return await faults_for(request).handle(request, path, partial(handler, request))

    return middleware


async def _body(http: web.Request) -> Any:
    """A form as a dict of lists, JSON as itself, anything else as text."""
    text = (await http.read()).decode(errors="replace")
    if http.content_type == "application/x-www-form-urlencoded":
        return parse_qs(text, keep_blank_values=True)
    try:
        return json.loads(text)
    except ValueError:
        return text or None
