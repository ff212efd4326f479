"""Remembers failures, so that being woken often does not mean asking Hetzner often."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from caph import clock

E = TypeVar("E")
_PROBE = 2.0
_FORGET = 3600.0


@dataclass
class _Failure(Generic[E]):
    cause: E
    delay: float
    until: float
    retried: bool = False


class Backoff(Generic[E]):
    """Holds back each key after a failure, half as long again each time.

    `probe` is how long the first try after a hold keeps further ones back.
    """

    def __init__(self, probe: float = _PROBE) -> None:
        self._probe = probe
        self._failures: dict[Hashable, _Failure[E]] = {}

    def held(self, key: Hashable) -> tuple[E, float] | None:
        """The last failure and the time left, or None if the caller may try."""
        failure = self._failures.get(key)
        if failure is None:
            return None
        if (left := failure.until - clock.now()) > 0:
            return failure.cause, left
        # One caller finds out whether the trouble is over, while the rest wait a little longer.
        failure.until = clock.now() + self._probe
        failure.retried = True
        return None

    def fail(self, key: Hashable, cause: E, first: float, longest: float) -> float:
        """Records a failure and returns how long the key is held."""
        now = clock.now()
        self._forget(now - _FORGET)
        last = self._failures.get(key)
        if last and not last.retried:  # It was sent before the last failure was known.
            return max(last.until - now, 0)
        delay = max(first, min(last.delay * 1.5, longest)) if last else first
        self.clear(key)  # So that the failures stay in order of age.
        self._failures[key] = _Failure(cause, delay, now + delay)
        return delay

    def clear(self, key: Hashable) -> None:
        self._failures.pop(key, None)

    def _forget(self, before: float) -> None:
        while self._failures and self._failures[oldest := next(iter(self._failures))].until < before:
            del self._failures[oldest]
