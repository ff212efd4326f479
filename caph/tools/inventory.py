"""The objects of the management cluster as they are stored, whoever wrote them. Each is a `body`."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

import yaml
from kubernetes.aio.config import ConfigException

from caph.api.base import Json, Key, Resource
from caph.api.core import Cluster, Machine, Secret
from caph.api.kinds import BY_NAME, KINDS
from caph.errors import Waiting
from caph.kube import kubeconfig as kubeconfigs
from caph.kube.client import Kube, KubeError, load_configuration, path
from caph.tools.report import Caution

READ: list[type[Resource]] = [*KINDS, Cluster, Machine]
_SSH_SECRETS = (
    "spec.sshKeys.robotRescueSecretRef",
    "spec.sshSpec.secretRef",
    "spec.template.spec.sshSpec.secretRef",
)


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None) -> AsyncIterator[Kube]:
    try:
        kube = Kube(await load_configuration(kubeconfig))
    except (ConfigException, OSError, yaml.YAMLError):
        # Their messages can quote the file, with its keys.
        message = "There is no usable kubeconfig. Pass --kubeconfig or set KUBECONFIG."
        raise Waiting("NoKubeconfig", message) from None
    try:
        yield kube
    finally:
        await kube.close()


@contextlib.asynccontextmanager
async def workload(kube: Kube, cluster: Key) -> AsyncIterator[Kube]:
    """The API of that Cluster. Any trouble with it is no more than a warning."""
    try:
        name = f"{cluster[1]}-kubeconfig"
        secret = Secret.model_validate(await kube.request("GET", path(Secret, cluster[0], name)))
        opened = kubeconfigs.connect(secret.text("value"), name)
        try:
            yield opened
        finally:
            await opened.close()
    except Waiting as obstacle:
        message = f"Its workload cluster is left out, as it cannot be reached. {obstacle.message}"
        raise Caution("WorkloadAPIUnreachable", message) from None


async def read(kube: Kube, namespace: str | None, kinds: Iterable[type[Resource]] = READ) -> list[Json]:
    """The objects of one namespace, or of all."""
    listings = await asyncio.gather(
        *(listed(kube, kind, namespace) for kind in kinds), return_exceptions=True
    )
    bodies: list[Json] = []
    for listing in listings:
        if isinstance(listing, BaseException):
            raise listing
        bodies += listing
    return bodies


async def listed(kube: Kube, kind: type[Resource], namespace: str | None, **query: str) -> list[Json]:
    identity = {"apiVersion": kind.api_version, "kind": kind.__name__}
    try:
        return [identity | item for item in await items(kube, path(kind, namespace), **query)]
    except KubeError as error:
        if error.status != 404:
            raise
        message = f"The cluster has no {kind.__name__} in {kind.api_version}. Is it the management cluster?"
        raise Waiting("KindNotServed", message) from None


async def items(kube: Kube, collection: str, **query: str) -> list[Json]:
    return [item async for page in kube.pages(collection, query) for item in page["items"]]


async def secrets(kube: Kube, keys: Iterable[Key]) -> list[Json]:
    """Those of the named Secrets that exist and that the user may read."""
    found = []
    for key in sorted(set(keys)):
        try:
            found.append(await kube.request("GET", path(Secret, *key)))
        except KubeError as error:
            if error.status not in (403, 404):
                raise
    return found


async def set_metadata(kube: Kube, kind: type[Resource], body: Json, **fields: Any) -> None:
    """It is refused if the object has changed since `body` was read."""
    metadata = fields | {"resourceVersion": body["metadata"]["resourceVersion"]}
    await kube.merge(path(kind, *key_of(body)), {"metadata": metadata})


def key_of(body: Json) -> Key:
    return body["metadata"]["namespace"], body["metadata"]["name"]


def credentials_of(hetzner_cluster: Json) -> Key:
    return key_of(hetzner_cluster)[0], dig(hetzner_cluster, "spec.hetznerSecretRef.name") or "hetzner"


def secrets_named(bodies: Iterable[Json]) -> set[Key]:
    """The Secrets with Hetzner credentials and SSH keys that the objects refer to."""
    named = set()
    for body in bodies:
        names = [dig(body, f"{place}.name") for place in _SSH_SECRETS if body["kind"] in BY_NAME]
        named |= {(key_of(body)[0], name) for name in names if name}
        if body["kind"] == "HetznerCluster":
            named.add(credentials_of(body))
    return named


def encoded(values: dict[str, str]) -> dict[str, str]:
    """As a Secret's `data`."""
    return {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}


def dig(body: Any, dotted: str) -> Any:
    """The value at a path such as `spec.replicas`, or None."""
    for name in dotted.split("."):
        body = body.get(name) if isinstance(body, dict) else None
    return body
