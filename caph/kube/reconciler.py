"""The wrapper around every reconciler: pause, finalizer, errors and the status patch."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from caph.api.base import GROUP, Key, Managed
from caph.api.core import Cluster
from caph.errors import Waiting
from caph.hetzner.errors import HetznerError
from caph.kube import conditions
from caph.kube.client import CRDS, METADATA_ONLY, KubeError
from caph.kube.conditions import READY
from caph.kube.manager import Manager, is_paused

T = TypeVar("T", bound=Managed)

REACHABLE = "HetznerAPIReachable"


class Reconciler(ABC, Generic[T]):
    """A subclass holds only its subject.

    `reconcile` and `delete` get a copy of the object whose status they may change. They return when
    all is done, which makes `Ready` True or lets the object go, or else raise `Waiting`.
    """

    kind: type[T]
    has_finalizer: ClassVar[bool] = True
    # The kind of the owner that Cluster API must have set before there is anything to do.
    owner_kind: ClassVar[str | None] = None
    # Conditions that this reconciler writes besides the wrapper's. Any others are Go CAPH's, and go.
    condition_types: ClassVar[tuple[str, ...]] = ()
    paused_message: ClassVar[str] = "Nothing is done for this object until it is unpaused."

    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.cache = manager.cache(self.kind)
        self.events = manager.events
        name = self.kind.__name__.lower()
        self._finalizer, self._old_finalizer = f"{GROUP}/{name}", f"{name}.{GROUP}"

    @abstractmethod
    async def reconcile(self, resource: T) -> None:
        """Brings about what the object asks for."""

    async def delete(self, resource: T) -> None:
        """Removes what was made for the object."""

    def cluster_of(self, resource: T) -> Cluster | None:
        """The Cluster whose pause applies."""
        return self.manager.cluster_of(resource)

    def spoils_ready(self, obstacle: Waiting) -> bool:
        """Whether the obstacle turns a Ready object unready."""
        return not obstacle.passing

    def finalizers(self) -> tuple[str, ...]:
        """Every spelling that Go CAPH has used for this kind."""
        return self._finalizer, self._old_finalizer

    async def run(self, key: Key) -> None:
        cached = self.cache.peek(key)
        if cached is None or not self.manager.serves(cached):
            return
        if cached.deleting and not set(self.finalizers()) & set(cached.metadata.finalizers):
            return
        resource = cached.model_copy(deep=True)
        known = (READY, REACHABLE, "Paused", *self.condition_types)
        resource.status.conditions = [c for c in resource.status.conditions if c.type in known]
        try:
            if await self._work(resource):
                await self.cache.set_finalizers(resource, remove=self.finalizers())
                return
        except Waiting as obstacle:
            self._report(resource, obstacle)
            await self._save(cached, resource)
            raise
        except Exception as error:
            # The message could hold anything, so only its type is published.
            message = (
                f"caph hit an unexpected {type(error).__name__} and tries again. Its log has the details."
            )
            self._report(resource, Waiting("InternalError", message, passing=True))
            await self._save(cached, resource)
            raise
        await self._save(cached, resource)

    async def _work(self, resource: T) -> bool:
        """Returns whether the object may now go."""
        if resource.deleting and await self._is_being_uninstalled():
            return True
        if is_paused(resource, self.cluster_of(resource)):
            conditions.put(resource, "Paused", True, "Paused", self.paused_message)
            return False
        conditions.put(resource, "Paused", False, "NotPaused")
        if resource.deleting:
            await self.delete(resource)
            return True
        if self.owner_kind and not resource.owner(self.owner_kind):
            message = f"No {self.owner_kind} owns this object yet. Check that one refers to it."
            raise Waiting("WaitingForOwner", message, passing=True)
        if self.has_finalizer:
            await self.cache.set_finalizers(resource, add=[self._finalizer], remove=[self._old_finalizer])
        await self.manager.secrets.watch_those_of(resource)
        await self.reconcile(resource)
        conditions.remove(resource, REACHABLE)
        conditions.put(resource, READY, True, READY)
        return False

    async def _is_being_uninstalled(self) -> bool:
        """Deleting a CRD deletes its objects. That is no wish to lose the servers."""
        url = f"{CRDS}/{self.kind.plural()}.{GROUP}"
        accept = METADATA_ONLY.replace("MetadataList", "Metadata")
        definition = await self.manager.kube.request("GET", url, accept=accept)
        return "deletionTimestamp" in definition["metadata"]

    def _report(self, resource: T, obstacle: Waiting) -> None:
        if isinstance(obstacle, KubeError) and obstacle.status in (404, 409):
            return  # Our cache was behind, and the watch is about to wake us.
        ready = resource.status.holds(READY) and not resource.deleting and not self.spoils_ready(obstacle)
        if not ready:
            conditions.put(resource, READY, False, obstacle.reason, obstacle.message)
        if isinstance(obstacle, HetznerError) and (ready or obstacle.passing):
            conditions.put(resource, REACHABLE, False, obstacle.reason, obstacle.message)
        else:
            conditions.remove(resource, REACHABLE)
        if isinstance(obstacle, HetznerError) or (obstacle.retry_after and not obstacle.passing):
            self.events.warning(resource, obstacle.reason, obstacle.message)

    async def _save(self, cached: T, resource: T) -> None:
        if resource.status != cached.status:
            await self.cache.replace_status(resource)
