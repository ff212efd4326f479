"""The cached objects of one kind, and the writes that keep that cache current."""

import logging
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from pydantic import ValidationError

from caph.api.base import Json, Key, Managed, Resource
from caph.api.names import CLUSTER_NAME
from caph.kube.client import JSON_PATCH, Kube, KubeError, path, path_of
from caph.wake import Store

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Resource)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def by_namespace(resource: Resource) -> str:
    return resource.namespace


def by_cluster(resource: Resource) -> Key:
    """An index: the key of the Cluster that the object's label names."""
    return resource.namespace, resource.metadata.labels.get(CLUSTER_NAME, "")


def parse(kind: type[T], body: Mapping[str, object]) -> T:
    """A status that does not fit the model, as Go CAPH's may not, counts as no status."""
    try:
        resource = kind.model_validate(body)
    except ValidationError:
        resource = kind.model_validate({**body, "status": _fitting_status(kind, body)})
    resource.metadata.annotations.pop(_LAST_APPLIED, None)
    return resource


def _fitting_status(kind: type[Resource], body: Mapping[str, object]) -> Json:
    status = body.get("status")
    fitting = {}
    for name, value in status.items() if isinstance(status, dict) else ():
        try:
            kind.model_validate({**body, "status": {name: value}})
        except ValidationError:
            continue
        fitting[name] = value
    return fitting


def _version(resource: Resource) -> int:
    return int(resource.metadata.resource_version)


def _same(old: Resource, new: Resource) -> bool:
    version = {"resource_version": new.metadata.resource_version}
    return old.model_copy(update={"metadata": old.metadata.model_copy(update=version)}) == new


class Cache(Store[Key, T], Generic[T]):
    """Keyed by namespace and name. The namespace of a cluster-scoped object is empty."""

    def __init__(self, kube: Kube, kind: type[T]) -> None:
        super().__init__(_same)
        self.kube = kube
        self.kind = kind
        self.unreadable: set[str] = set()

    def observe(self, body: Mapping[str, object], deleted: bool = False, listed: bool = False) -> None:
        """Takes in a watch event. Events are in order only for each UID, and our own writes overtake them.

        What was `listed` is right even if its version has gone backwards, as after a restore of etcd.
        """
        try:
            resource = parse(self.kind, body)
        except ValidationError as error:
            metadata: Json = body["metadata"]  # type: ignore[assignment]
            self.unreadable.add(metadata["uid"])
            log.error(f"Cannot read {self.kind.__name__} {metadata['name']}: {error}")
            return
        cached = self.peek(resource.key)
        if deleted:
            if cached and cached.metadata.uid == resource.metadata.uid:
                self.drop(resource.key)
        elif listed or not cached or _version(resource) >= _version(cached):
            self.put(resource.key, resource)

    def evict(self, before: Iterable[T], listed: set[str]) -> None:
        """Drops what was cached `before` a listing began and is not among its UIDs."""
        for resource in before:
            cached = self.peek(resource.key)
            if cached and cached.metadata.uid == resource.metadata.uid and cached.metadata.uid not in listed:
                self.drop(resource.key)

    async def read_live(self, key: Key) -> T | None:
        """Asks the API server. Do this before anything that cannot be undone."""
        body = await self.kube.get(path(self.kind, *key))
        return self._written(body) if body else None

    async def patch(self, resource: T, patch: Json, *, exclusive: bool = False) -> T:
        """Merges `patch` into that very object, and updates the metadata of `resource`, the caller's copy.

        An `exclusive` patch fails with a conflict if the object has changed since it was read.
        """
        guard = {"uid": resource.metadata.uid}
        if exclusive:
            guard["resourceVersion"] = resource.metadata.resource_version
        body = patch | {"metadata": patch.get("metadata", {}) | guard}
        written = self._written(await self.kube.merge(path_of(resource), body))
        if resource is not self.peek(resource.key):
            resource.metadata = written.metadata
        return written

    async def annotate(
        self, resource: T, annotations: Mapping[str, str | None], exclusive: bool = False
    ) -> T:
        """Sets annotations, or removes those given as None. It writes only if that changes something."""
        if all(resource.metadata.annotations.get(key) == value for key, value in annotations.items()):
            return resource
        return await self.patch(
            resource, {"metadata": {"annotations": dict(annotations)}}, exclusive=exclusive
        )

    async def set_finalizers(self, resource: T, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
        old = resource.metadata.finalizers
        new = [name for name in dict.fromkeys([*old, *add]) if name not in set(remove)]
        if new != old:
            await self.patch(resource, {"metadata": {"finalizers": new}}, exclusive=True)

    async def replace_status(self, resource: Managed) -> None:
        """Replaces the status whole, which also clears out whatever Go CAPH kept there."""
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": resource.metadata.uid},
            {"op": "add", "path": "/status", "value": resource.status.to_json()},
        ]
        try:
            url = f"{path_of(resource)}/status"
            self._written(await self.kube.request("PATCH", url, operations, content_type=JSON_PATCH))
        except KubeError as error:
            if error.status != 404:
                raise

    def _written(self, body: Json) -> T:
        resource = parse(self.kind, body)
        cached = self.peek(resource.key)
        # Only the watch adds objects: a late reply must not bring back one that is deleted.
        if cached and cached.metadata.uid == resource.metadata.uid:
            self.observe(body)
        return resource
