"""The one path to the Cloud API for a project: timeouts, budget, back-off and typed errors.

hcloud's `request` is used rather than its resource clients, whose models send hidden requests when
an attribute is read.
"""

import asyncio
import hashlib
import json
import logging
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, NamedTuple

import hcloud
import requests

from caph import clock
from caph.api.base import Json
from caph.hetzner import errors, metrics
from caph.hetzner.backoff import Backoff
from caph.hetzner.errors import CloudError
from caph.hetzner.tls import SharedTrust

log = logging.getLogger(__name__)

_THREADS = 50
_TIMEOUT = 20.0
_PROJECT = "project"
_VERSION = version("caph")
_CODE_OF_STATUS = {401: "unauthorized", 429: errors.RATE_LIMIT}


class _Refusal(NamedTuple):
    code: str
    detail: str


class Budget:
    """The project's hourly budget, as of Hetzner's last reply. Other tools spend from it too."""

    def __init__(self, project: str) -> None:
        self._project = project
        self.limit = 3600
        self._remaining = 3600.0
        self._read_at = clock.now()

    @property
    def remaining(self) -> float:
        return min(self.limit, self._remaining + (clock.now() - self._read_at) * self.limit / 3600)

    @property
    def low(self) -> bool:
        """The last fifth is kept for repair, deletion and the user's other tools."""
        return self.remaining < self.limit / 5

    def read(self, response: requests.Response, **_: Any) -> None:
        limit, remaining = (response.headers.get(f"RateLimit-{name}", "") for name in ("Limit", "Remaining"))
        if limit.isdigit() and remaining.isdigit():
            self.limit, self._remaining, self._read_at = int(limit), int(remaining), clock.now()
            metrics.BUDGET.labels(self._project).set_function(lambda: self.remaining)
            metrics.BUDGET_LIMIT.labels(self._project).set(self.limit)


class Transport:
    def __init__(self, token: str, endpoint: str, longest_pause: float) -> None:
        self.fingerprint = hashlib.sha256(token.encode()).hexdigest()[:12]
        self.budget = Budget(self.fingerprint)
        self._token = token
        self._longest_pause = longest_pause
        self._backoff: Backoff[_Refusal] = Backoff()
        self._failing: set[Hashable] = set()
        self._slots = asyncio.Semaphore(_THREADS)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="hcloud")
        # Time on the wire does not speed up with the clock, hence the floor.
        timeout = max(clock.real(_TIMEOUT), 3)
        self._client = hcloud.Client(token, endpoint.rstrip("/"), "caph", _VERSION, timeout=timeout)
        base = self._client._client
        base._retry_max_retries = 0  # Its retries would send a create twice.
        base._session.auth = lambda request: request  # Or else a .netrc file would replace the token.
        base._session.hooks["response"].append(self.budget.read)
        base._session.mount(endpoint, SharedTrust(pool_maxsize=_THREADS))

    async def request(
        self,
        what: str,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: Json | None = None,
        stock: Hashable = None,
    ) -> Json:
        """Sends a request, unless it, or the whole project, failed a moment ago.

        Requests with the same `stock` order the same thing: when one finds it sold out or over quota,
        the others wait with it.
        """
        key = hash((method, path, json.dumps([body, params])))
        async with self._slots:
            for scope in (_PROJECT, key, stock):
                if held := self._backoff.held(scope):
                    raise CloudError(what, *held[0], retry_after=held[1], sent=False)
            result = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._send, method, path, body, params
            )
        outcome = result.code if isinstance(result, _Refusal) else "ok"
        metrics.REQUESTS.labels("cloud", method, outcome).inc()
        log.debug("Cloud API request", extra={"method": method, "path": path, "result": outcome})
        if isinstance(result, _Refusal):
            raise CloudError(what, *result, retry_after=self._hold(method, key, stock, result))
        self._failing.clear()
        for scope in (_PROJECT, key, stock):
            self._backoff.clear(scope)
        return result

    def reject(self, method: str, path: str, body: Json | None, error: CloudError) -> None:
        """Holds back a request that Hetzner accepted, but whose action then failed."""
        key = hash((method, path, json.dumps([body, None])))
        error.retry_after = self._backoff.fail(key, _Refusal(error.code, error.detail), 30, 30)

    def _hold(self, method: str, key: Hashable, stock: Hashable, refusal: _Refusal) -> float:
        code = refusal.code
        if code == errors.RATE_LIMIT:
            return self._backoff.fail(_PROJECT, refusal, min(10, self._longest_pause), self._longest_pause)
        if code == "unauthorized":
            return self._backoff.fail(_PROJECT, refusal, 10, 300)
        if code in errors.OUTAGE:
            self._failing.add(key)
            # One request that keeps failing may be about one broken resource. Three are an outage.
            scope = _PROJECT if len(self._failing) >= 3 else key
            return self._backoff.fail(scope, refusal, 1, 60)
        self._backoff.clear(_PROJECT)
        if code in errors.BUSY:
            return self._backoff.fail(key, refusal, 0.1, 30)
        if code == "not_found" and method in ("GET", "DELETE"):
            return 2
        if stock and code in (*errors.NO_CAPACITY, errors.QUOTA):
            return self._backoff.fail(stock, refusal, 15, 180)
        return self._backoff.fail(key, refusal, 5, 600)

    def _send(self, method: str, path: str, body: Json | None, params: Json | None) -> Json | _Refusal:
        try:
            reply = self._client.request(method, path, json=body, params=params)
        except hcloud.APIException as error:
            if isinstance(error.code, int):  # Not Hetzner's own words, so even a 404 proves nothing.
                return _Refusal(_CODE_OF_STATUS.get(error.code, errors.UNREACHABLE), f"HTTP {error.code}")
            return _Refusal(error.code, _describe(error).replace(self._token, "<token>"))
        except requests.RequestException as error:
            return _Refusal(errors.UNREACHABLE, f"no reply from the Cloud API, {type(error).__name__}")
        return reply if reply or method == "DELETE" else _Refusal(errors.UNREACHABLE, "an empty reply")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._client._client._session.close()


def _describe(error: hcloud.APIException) -> str:
    details = error.details if isinstance(error.details, dict) else {}
    notes = [limit["name"] for limit in details.get("limits") or []]
    for field in details.get("fields") or []:
        # A complaint about user data could quote it.
        messages = [] if field["name"] == "user_data" else field.get("messages") or []
        notes.append(": ".join([field["name"], *messages]))
    return f"{error.message} [{'; '.join(notes)}]" if notes else str(error.message)
