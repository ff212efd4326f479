"""The Secrets that our objects name: watched once read, and kept until their last user is gone."""

from collections.abc import Iterable
from typing import Any

from caph.api.base import GROUP, Json, Key, Resource
from caph.api.core import Secret
from caph.api.names import DELETE_FOR_MOVE, MOVE
from caph.errors import Waiting
from caph.kube.cache import Cache

# Go CAPH's label. Only Secrets with it are watched, so the others never reach our memory.
WATCHED = ("caph.environment", "owned")
SELECTOR = "=".join(WATCHED)
FINALIZER = f"{GROUP}/caph-secret"
_FINALIZERS = (FINALIZER, f"hetznercluster.{GROUP}/secret")
_RETRY = 5


class Secrets:
    def __init__(self, cache: Cache[Secret], users: Iterable[Cache[Any]]) -> None:
        self._cache = cache
        self._users = list(users)

    async def watched(self, namespace: str, name: str) -> Secret:
        """From the cache, so that a change wakes the reader."""
        if secret := self._cache.get((namespace, name)):
            return secret
        secret = await self.once(namespace, name)
        if secret.metadata.labels.get(WATCHED[0]) == WATCHED[1]:
            return secret
        return await self._cache.patch(secret, {"metadata": {"labels": dict([WATCHED])}})

    async def watch_those_of(self, user: Resource) -> None:
        """Brings the Secrets that an object names under `guard`, even if nothing reads them for now.

        An SSH key is next read when its host is released, and replacing the Secret drops our label.
        """
        for name in user.secret_names():
            try:
                await self.watched(user.namespace, name)
            except Waiting as obstacle:
                if obstacle.reason != "SecretNotFound":
                    raise

    async def once(self, namespace: str, name: str) -> Secret:
        """From the API server, for what is needed once, such as bootstrap data."""
        if secret := await self._cache.read_live((namespace, name)):
            return secret
        raise Waiting("SecretNotFound", f"The Secret {namespace}/{name} does not exist. Create it.", _RETRY)

    async def guard(self, key: Key) -> None:
        """Keeps a finalizer on the Secret for as long as any object needs it to clean up."""
        secret = self._cache.get(key)
        if secret is None or DELETE_FOR_MOVE in secret.metadata.annotations:
            return
        needed = any(cache.has(_by_secret, key) for cache in self._users)
        if changes := _guard_changes(secret, needed):
            await self._cache.patch(secret, {"metadata": changes}, exclusive=True)


def _by_secret(user: Resource) -> frozenset[Key]:
    return frozenset((user.namespace, name) for name in user.secret_names())


def _guard_changes(secret: Secret, needed: bool) -> Json:
    metadata = secret.metadata
    held = any(name in _FINALIZERS for name in metadata.finalizers)
    if not needed and not held:
        return {}
    changes: Json = {}
    if not needed:
        changes["finalizers"] = [name for name in metadata.finalizers if name not in _FINALIZERS]
    elif not held and not secret.deleting:
        changes["finalizers"] = [*metadata.finalizers, FINALIZER]
    # A label takes the Secret along in a move. Go CAPH's owner reference does too, but lets the
    # garbage collector delete the user's Secret with the cluster.
    if needed and MOVE not in metadata.labels:
        changes["labels"] = {MOVE: ""}
    owners = [ref for ref in metadata.owner_references if ref.kind != "HetznerCluster"]
    if owners != metadata.owner_references:
        changes["ownerReferences"] = [ref.to_json() for ref in owners]
    return changes
