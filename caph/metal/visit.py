"""Work on one host, for a machine or for an inspection: its record, its credentials and the ways in."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, ClassVar, NoReturn

from caph import clock
from caph.api.base import Key, Managed
from caph.api.cluster import HetznerCluster
from caph.api.core import Cluster
from caph.api.host import PERMANENT_ERROR, HetznerBareMetalHost
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.hetzner.robot import Robot
from caph.kube import credentials
from caph.kube.manager import Manager, is_paused
from caph.metal.record import Record, Setback, State, entering, now
from caph.rescue import keys, system
from caph.rescue.system import System

Login = tuple[ssh.Key, int]  # a key and a port


class Pending(Exception):
    """The host has yet to do something. Unlike other waits, this one counts against the step's deadline."""

    def __init__(self, detail: str, poll: float = 1) -> None:
        super().__init__(detail)
        self.poll = poll


def was_paused(stored: Managed | None) -> bool:
    """Whether the last reconcile, which wrote this status, found the object paused."""
    return stored is not None and stored.status.holds("Paused")


class Visit(ABC):
    """What the steps of the state table work with. `subject` holds the record, and gets the events."""

    # The state that follows once the rescue system is proven.
    purpose: ClassVar[State]

    def __init__(self, manager: Manager, subject: Managed, host_key: Key, record: Record) -> None:
        self.manager = manager
        self.hosts = manager.cache(HetznerBareMetalHost)
        self.subject = subject
        self.host_key = host_key
        self.record = record

    def __str__(self) -> str:
        return f"Host {self.host_key[1]} (server {self.record.server})"

    @abstractmethod
    async def save(self, exclusive: bool = False, **changes: Any) -> None:
        """Store the record with these changes."""

    @abstractmethod
    async def give_up(self, reason: str, message: str, blame: bool) -> NoReturn: ...

    @abstractmethod
    def hetzner_cluster(self) -> HetznerCluster:
        """The one that names the credentials."""

    @abstractmethod
    def cluster(self) -> Cluster | None:
        """The one whose pause applies."""

    @property
    def has_ssh(self) -> bool:
        """Whether the installed system is to be asked over SSH."""
        return True

    def needs_vswitch(self) -> bool:
        return False

    def find_host(self) -> HetznerBareMetalHost | None:
        host = self.hosts.get(self.host_key)
        return host if host and host.spec.server_id == self.record.server else None

    @property
    def host(self) -> HetznerBareMetalHost:
        if host := self.find_host():
            return host
        message = f"{self} has no HetznerBareMetalHost any more. Apply it again, or delete the Machine."
        raise Waiting("HostNotFound", message, passing=True)

    async def announce(self, **changes: Any) -> None:
        """Record a step that cannot be undone, provided that the subject is unpaused and unchanged."""
        if is_paused(self.subject, self.cluster()):
            raise Waiting("Paused", "The cluster is paused.", passing=True)
        await self.save(exclusive=True, **changes)

    async def enter(self, state: State, **changes: Any) -> None:
        await self.save(**entering(state), **changes)

    async def finish(self, **changes: Any) -> None:
        """Let go of the host, by way of undoing whatever is left in Robot."""
        await self.enter(State.TIDYING if self.record.untidy else State.RELEASED, **changes)

    async def restart_deadline(self, after: float = 0) -> None:
        """The time so far was no delay of the host's. It is left out if it comes to more than `after`."""
        if not self.record.at_rest and self.record.waited > after:
            await self.save(counted_from=now())

    async def hold(self, obstacle: Waiting, **changes: Any) -> NoReturn:
        """Leave the host alone until the obstacle's `retry_after` has passed, however often we are woken."""
        setback = Setback(
            reason=obstacle.reason, message=obstacle.message, since=now(), seconds=obstacle.retry_after
        )
        await self.save(setback=setback, **changes)
        raise obstacle

    async def fail(self, reason: str, message: str, *, blame: bool = True, retire: bool = False) -> NoReturn:
        """Give up. `blame` counts that against the host; `retire` keeps it out at once."""
        message = f"{self} {message}."
        if retire:
            await self.hosts.annotate(self.host, {PERMANENT_ERROR: f"{clock.stamp()} {message}"})
            message += f" Remove the host's annotation {PERMANENT_ERROR} once that is repaired."
        self.manager.events.warning(self.subject, reason, message)
        await self.give_up(reason, message, blame)

    async def robot(self) -> Robot:
        return await credentials.robot(self.manager, self.hetzner_cluster())

    async def rescue_key(self) -> keys.NamedKey:
        return await keys.rescue_key(self.manager, self.hetzner_cluster())

    async def logins(self) -> list[Login]:
        """Every way in that we may know."""
        return [((await self.rescue_key()).key, 22)]

    @asynccontextmanager
    async def in_rescue(self) -> AsyncIterator[system.Rescue]:
        """The boot of the rescue system that we have proven."""
        assert self.record.rescue
        key = (await self.rescue_key()).key
        async with system.enter(self.record.ipv4, key, self.record.rescue) as rescue:
            yield rescue

    @asynccontextmanager
    async def in_any(self) -> AsyncIterator[tuple[ssh.Session, System]]:
        """Whatever answers. It is unproven, and is only asked who it is and to reboot."""
        async with self._login(await self.logins(), None) as found:
            yield found

    @asynccontextmanager
    async def _login(
        self, logins: list[Login], host_keys: list[str] | None
    ) -> AsyncIterator[tuple[ssh.Session, System]]:
        errors = []
        async with AsyncExitStack() as stack:
            for key, port in dict.fromkeys(logins):
                try:
                    connection = ssh.connect(self.record.ipv4, key, host_keys=host_keys, port=port)
                    session = await stack.enter_async_context(connection)
                except ssh.SSHError as error:
                    errors.append(error)
                else:
                    yield session, await system.identify(session)
                    return
        raise next((error for error in errors if isinstance(error, ssh.Stranger)), errors[0])
