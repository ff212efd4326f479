"""Work is woken by what it read.

A job that reads from a `Store` runs again when that entry changes, so no table says which kind wakes
which. Each run starts afresh: only what the latest run read can wake the job.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Readers = dict[Hashable, set["Job"]]


class Job:
    """What one piece of work has read, and when it wants to run again."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.wake = wake
        self.delay: float | None = None
        self._read: list[tuple[Readers, Hashable]] = []

    def note(self, readers: Readers, topic: Hashable) -> None:
        jobs = readers.setdefault(topic, set())
        if self not in jobs:
            jobs.add(self)
            self._read.append((readers, topic))

    def forget(self) -> None:
        for readers, topic in self._read:
            readers[topic].discard(self)
            if not readers[topic]:
                del readers[topic]
        self._read.clear()
        self.delay = None

    def has_interest(self) -> bool:
        return bool(self._read) or self.delay is not None


current: ContextVar[Job | None] = ContextVar("job", default=None)


def after(seconds: float) -> None:
    """Run the current job again after `seconds` at the latest."""
    if job := current.get():
        job.delay = seconds if job.delay is None else min(job.delay, seconds)


@contextlib.contextmanager
def untracked() -> Iterator[None]:
    """Read without being woken, for wide reads whose changes can wait."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


class Store(Generic[K, V]):
    """A dictionary that wakes its readers. Values are shared: copy one before changing it."""

    def __init__(self, same: Callable[[V, V], bool] = lambda a, b: a == b) -> None:
        self._same = same
        self._items: dict[K, V] = {}
        self._indexes: dict[Callable[[V], Hashable], dict[Hashable, set[K]]] = {}
        self._readers: Readers = {}
        self.on_change: list[Callable[[K], None]] = []

    def get(self, key: K) -> V | None:
        self._track(("key", key))
        return self._items.get(key)

    def all(self) -> list[V]:
        self._track("all")
        return list(self._items.values())

    def select(self, index: Callable[[V], Hashable], value: Hashable) -> list[V]:
        """The entries for which `index` gives `value`, or a frozenset with it.

        `index` is a named function, since it is kept.
        """
        self._track((index, value))
        return [self._items[key] for key in self._groups(index).get(value, ())]

    def has(self, index: Callable[[V], Hashable], value: Hashable) -> bool:
        """Whether `select` would find anything, at a cost that does not grow with what it would find."""
        self._track((index, value))
        return value in self._groups(index)

    def peek(self, key: K) -> V | None:
        return self._items.get(key)

    def known_keys(self) -> list[K]:
        return list(self._items)

    def put(self, key: K, item: V) -> None:
        old = self._items.get(key)
        self._items[key] = item
        if old is None or not self._same(old, item):
            self._changed(key, old, item)

    def drop(self, key: K) -> None:
        if (old := self._items.pop(key, None)) is not None:
            self._changed(key, old, None)

    def _groups(self, index: Callable[[V], Hashable]) -> dict[Hashable, set[K]]:
        if index not in self._indexes:
            groups = self._indexes[index] = {}
            for key, item in self._items.items():
                for value in _values(index, item):
                    groups.setdefault(value, set()).add(key)
        return self._indexes[index]

    def _track(self, topic: Hashable) -> None:
        if job := current.get():
            job.note(self._readers, topic)

    def _changed(self, key: K, old: V | None, new: V | None) -> None:
        topics: list[Hashable] = ["all", ("key", key)]
        for index, groups in self._indexes.items():
            for value in _values(index, old):
                topics.append((index, value))
                groups[value].discard(key)
                if not groups[value]:
                    del groups[value]
            for value in _values(index, new):
                topics.append((index, value))
                groups.setdefault(value, set()).add(key)
        for topic in topics:
            for job in list(self._readers.get(topic, ())):
                job.wake()
        for callback in self.on_change:
            callback(key)


def _values(index: Callable[[V], Hashable], item: V | None) -> Iterable[Hashable]:
    if item is None:
        return ()
    value = index(item)
    return value if isinstance(value, frozenset) else (value,)
