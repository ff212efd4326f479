"""A Kubernetes API server, spoken to in plain JSON: the typed APIs cost a second and 100 MiB to import."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from requests.utils import get_environ_proxies, select_proxy

from caph.api.base import Json, Resource
from caph.errors import Waiting

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TIMEOUT = 30
_WATCH_SECONDS = 300
_LARGEST_REPLY = 64 << 20


class KubeError(Waiting):
    """A request to Kubernetes failed. `status` is 0 if no usable reply came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("KubernetesAPIError", message[:1000], 0.2 if status == 409 else 5, passing=True)
        self.status = status


class PlainRefusal(KubeError):
    """From a proxy, or for an API group that is not installed. Even a 404 says nothing of any object."""

    def __init__(self, http_status: int, message: str) -> None:
        super().__init__(0, message)
        self.http_status = http_status


def path(kind: type[Resource], namespace: str | None = None, name: str | None = None) -> str:
    root = "/apis/" if "/" in kind.api_version else "/api/"
    scope = f"/namespaces/{namespace}" if namespace and kind.namespaced else ""
    return f"{root}{kind.api_version}{scope}/{kind.plural()}" + (f"/{name}" if name else "")


def path_of(resource: Resource) -> str:
    return path(type(resource), resource.namespace, resource.name)


async def load_configuration(kubeconfig: str | None) -> Configuration:
    """Our own cluster: from the flag, KUBECONFIG, the pod's service account or the default kubeconfig."""
    configuration = Configuration()
    if not (kubeconfig or os.environ.get("KUBECONFIG")) and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(configuration)
    else:
        source = kubeconfig or os.environ.get("KUBECONFIG")
        await config.load_kube_config(source, client_configuration=configuration, persist_config=False)
    return configuration


def proxy_for(configuration: Configuration) -> str | None:
    """The kubeconfig's or the environment's. As in Go, and not in aiohttp, NO_PROXY may hold ranges."""
    return configuration.proxy or select_proxy(configuration.host, get_environ_proxies(configuration.host))


class Kube:
    """At most `parallel` requests are under way, watches aside. Waiting for a turn is no timeout."""

    def __init__(self, configuration: Configuration, parallel: int = 32) -> None:
        self._turns = asyncio.Semaphore(parallel)
        configuration.connection_pool_maxsize = 0  # No limit.
        configuration.proxy = proxy_for(configuration)
        configuration.client_session_kwargs = {"trust_env": False}
        self.api = ApiClient(configuration)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Json | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Json:
        headers = {"Content-Type": content_type, "Accept": accept}
        try:
            async with (
                self._turns,
                await self._open(method, path, body, query, headers, _TIMEOUT) as response,
            ):
                text = await _read(response)
            if not response.ok and response.content_type != JSON:
                raise PlainRefusal(response.status, f"{method} {path} was refused: HTTP {response.status}")
            reply = json.loads(text)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise KubeError(0, f"{method} {path} got no answer: {type(error).__name__} {error}") from None
        if not response.ok:
            raise KubeError(response.status, f"{method} {path} was refused: {reply.get('message')}")
        return reply

    async def get(self, path: str) -> Json | None:
        try:
            return await self.request("GET", path)
        except KubeError as error:
            if error.status != 404:
                raise
            return None

    async def merge(self, path: str, patch: Json) -> Json:
        return await self.request("PATCH", path, patch, content_type=MERGE_PATCH)

    async def pages(self, path: str, query: Json | None = None, accept: str = JSON) -> AsyncIterator[Json]:
        query = {"limit": 500, **(query or {})}
        while True:
            page = await self.request("GET", path, query=query, accept=accept)
            page["items"] = page.get("items") or []
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, version: str, query: Json | None = None) -> AsyncIterator[Json]:
        """The events after `version`, until the server ends the stream after a few minutes."""
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            **(query or {}),
        }
        # Bookmarks come every minute, so a longer silence is a dead connection.
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10, sock_read=75)
        try:
            async with await self._open("GET", path, None, query, {}, timeout) as response:
                if not response.ok:
                    raise KubeError(response.status, f"Watching {path} was refused: HTTP {response.status}")
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise KubeError(event["object"].get("code", 0), f"The watch of {path} has expired")
                    yield event
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError, ValueError) as error:
            raise KubeError(0, f"The watch of {path} broke: {type(error).__name__}") from None

    async def _open(
        self, method: str, path: str, body: Any, query: Json | None, headers: dict[str, str], timeout: Any
    ) -> aiohttp.ClientResponse:
        request = await self.api.param_serialize(
            method, path, None, list((query or {}).items()), headers, body, auth_settings=["BearerToken"]
        )
        return (await self.api.call_api(*request, _request_timeout=timeout)).response

    async def close(self) -> None:
        await self.api.close()


async def _read(response: aiohttp.ClientResponse) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_REPLY:
            raise ValueError(f"the reply is larger than {_LARGEST_REPLY >> 20} MiB")
    return body
