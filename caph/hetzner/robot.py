"""One Robot account: its small hourly limits, its maintenance and its lock-out after failed logins."""

import asyncio
import contextlib
import json
import logging
import math
from collections.abc import Iterator, Sequence
from ipaddress import IPv6Network
from typing import Any

import aiohttp
from requests.utils import get_environ_proxies, select_proxy

from caph import clock, wake
from caph.hetzner import metrics
from caph.hetzner.backoff import Backoff
from caph.hetzner.errors import RobotError
from caph.hetzner.resources import Reply
from caph.hetzner.vswitch import VSwitch

log = logging.getLogger(__name__)

_ACCOUNT = "account"
_TIMEOUT = 30.0
_LOGIN_IS_PROVEN = 30.0


class RobotServer(Reply):
    server_number: int
    server_name: str | None = None
    server_ip: str | None = None
    server_ipv6_net: str | None = None
    product: str = ""
    dc: str = ""
    ip: list[str] | None = None

    @property
    def ipv6_net(self) -> IPv6Network | None:
        return IPv6Network(f"{self.server_ipv6_net}/64", strict=False) if self.server_ipv6_net else None

    @property
    def ipv6(self) -> str | None:
        return str(self.ipv6_net[1]) if self.ipv6_net else None


@contextlib.contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    """Leaves the block quietly if Robot refuses with one of these codes."""
    try:
        yield
    except RobotError as error:
        if error.code not in codes:
            raise


class Robot:
    def __init__(self, user: str, password: str, endpoint: str, pause: float, sync_period: float) -> None:
        self.store: wake.Store[int, RobotServer] = wake.Store()
        self._endpoint = endpoint.rstrip("/")
        self._pause = pause
        self._period = sync_period
        self._backoff: Backoff[tuple[int, str]] = Backoff()
        self._vswitches: dict[int, VSwitch] = {}
        self._listed = -math.inf
        self._answered = -math.inf
        self._listing = asyncio.Lock()
        self._first = asyncio.Lock()
        self._slots = asyncio.Semaphore(20)
        self._session = aiohttp.ClientSession(
            headers={"Authorization": aiohttp.encode_basic_auth(user, password)},
            timeout=aiohttp.ClientTimeout(max(clock.real(_TIMEOUT), 3)),
            # Not aiohttp's trust_env, which reads ~/.netrc and knows no ranges in NO_PROXY.
            proxy=select_proxy(endpoint, get_environ_proxies(endpoint)),
        )

    async def servers(self, max_age: float | None = None) -> list[RobotServer]:
        """From one listing that all callers share: lists and single reads have 200 an hour between them."""
        await self._load(max_age)
        return self.store.all()

    async def server(self, number: int, max_age: float | None = None) -> RobotServer | None:
        """From the shared listing. None is no proof of absence: only `fresh` gives that."""
        await self._load(max_age)
        return self.store.get(number)

    async def fresh(self, number: int) -> RobotServer | None:
        """Reads that very server. None is a definite not-found."""
        with tolerating("SERVER_NOT_FOUND"):
            return self._record(await self.request(f"read Robot server {number}", "GET", f"/server/{number}"))
        self.store.drop(number)
        return None

    async def rename(self, number: int, name: str) -> RobotServer:
        what = f"rename Robot server {number}"
        return self._record(await self.request(what, "POST", f"/server/{number}", [("server_name", name)]))

    def vswitch(self, id: int) -> VSwitch:
        return self._vswitches.setdefault(id, VSwitch(id, self.request))

    async def request(self, what: str, method: str, path: str, form: Sequence[tuple[str, str]] = ()) -> Any:
        """Returns the reply's JSON, or None if it has no body. `what` completes "Cannot ..."."""
        limit = method == "GET", path.split("/")[1]
        async with self._slots, contextlib.AsyncExitStack() as stack:
            # While the login is in doubt one request goes first: three bad ones would lock us out.
            await stack.enter_async_context(self._first)
            if clock.now() - self._answered < _LOGIN_IS_PROVEN:
                await stack.aclose()
            for scope in (_ACCOUNT, limit):
                if held := self._backoff.held(scope):
                    raise RobotError(what, *held[0], retry_after=held[1] if held[1] < math.inf else None)
            status, body = await self._send(method, path, form)
            return self._judge(what, method, limit, status, body)

    def _judge(self, what: str, method: str, limit: tuple[bool, str], status: int, body: Any) -> Any:
        error = body.get("error", {}) if isinstance(body, dict) else {}
        code = str(error.get("code") or (f"HTTP {status}" if status else "no reply"))
        metrics.REQUESTS.labels("robot", method, "ok" if 200 <= status < 300 else code).inc()
        log.debug("Robot request", extra={"what": what, "status": status})
        if status in (0, 401, 403, 502, 503, 504):
            self._answered = -math.inf
            raise RobotError(what, status, code, self._hold(limit, status, code, bool(error)))
        self._answered = clock.now()
        self._backoff.clear(_ACCOUNT)
        self._backoff.clear(limit)
        if status >= 300:
            raise RobotError(what, status, code)
        return body

    def _hold(self, limit: tuple[bool, str], status: int, code: str, explained: bool) -> float | None:
        if status == 401:
            self._backoff.clear(_ACCOUNT)
            self._backoff.fail(_ACCOUNT, (status, code), math.inf, math.inf)
            return None
        if status == 403:
            return self._backoff.fail(limit if explained else _ACCOUNT, (status, code), self._pause, 900)
        return self._backoff.fail(_ACCOUNT, (status, code), 5, 300)

    async def _send(self, method: str, path: str, form: Sequence[tuple[str, str]]) -> tuple[int, Any]:
        try:
            async with self._session.request(method, self._endpoint + path, data=form or None) as response:
                text = await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return 0, None
        try:
            return response.status, json.loads(text) if text else None
        except ValueError:
            return (0 if response.ok else response.status), None

    async def _load(self, max_age: float | None) -> None:
        oldest = clock.now() - (self._period if max_age is None else max_age)
        if self._listed <= oldest:
            async with self._listing:
                if self._listed <= oldest:
                    await self._list()
        wake.after(self._listed + self._period - clock.now())

    async def _list(self) -> None:
        started, reply = clock.now(), []
        with tolerating("SERVER_NOT_FOUND"):  # Robot's way to say that the list is empty
            reply = await self.request("list Robot servers", "GET", "/server")
        listed = {self._record(item).server_number for item in reply}
        for number in set(self.store.known_keys()) - listed:
            self.store.drop(number)
        self._listed = started

    def _record(self, reply: Any) -> RobotServer:
        server = RobotServer.model_validate(reply["server"])
        self.store.put(server.server_number, server)
        return server

    async def close(self) -> None:
        await self._session.close()
