"""A small Kubernetes client that addresses objects by kind and name."""

import copy
import json
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp

Object = dict[str, Any]

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    """A refusal by the API server."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespaced: bool


class Kube:
    """One API server, as one user, with a default namespace."""

    def __init__(self, url: str, ca: str, token: str, proxy: str | None = None) -> None:
        self.namespace = "default"
        self._session = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {token}"},
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca)),
            proxy=proxy,
        )
        self._impersonation: list[tuple[str, str]] = []
        self._resources: dict[str, Resource] = {}

    async def aclose(self) -> None:
        await self._session.close()

    def within(self, namespace: str) -> "Kube":
        """A view of this client with another default namespace."""
        view = copy.copy(self)
        view.namespace = namespace
        return view

    def as_user(self, name: str, *groups: str) -> "Kube":
        """A view of this client that impersonates a user."""
        view = copy.copy(self)
        view._impersonation = [
            ("Impersonate-User", name),
            *(("Impersonate-Group", group) for group in groups),
        ]
        return view

    async def get(self, kind: str, name: str) -> Object:
        return await self.request("GET", await self.path(kind, name))

    async def find(self, kind: str, name: str) -> Object | None:
        """The object, or None if there is none."""
        try:
            return await self.get(kind, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list(self, kind: str, labels: str = "", fields: str = "") -> list[Object]:
        """The objects of a kind; those of every namespace after `within("")`."""
        listing = await self.request("GET", await self.path(kind), labelSelector=labels, fieldSelector=fields)
        return [{"apiVersion": listing["apiVersion"], "kind": kind, **item} for item in listing["items"]]

    async def watch(self, kind: str) -> AsyncIterator[Object]:
        """An event for each object that exists, then for each change, until the server ends the watch."""
        forever = aiohttp.ClientTimeout(total=None)
        async with self._session.get(await self.path(kind), params={"watch": "1"}, timeout=forever) as reply:
            reply.raise_for_status()
            async for line in reply.content:
                yield json.loads(line)

    async def create(self, obj: Object, dry_run: bool = False) -> Object:
        return await self.request("POST", await self._collection(obj), obj, **_write_options(dry_run))

    async def replace(self, obj: Object) -> Object:
        return await self.request("PUT", f"{await self._collection(obj)}/{obj['metadata']['name']}", obj)

    async def apply(self, obj: Object, manager: str = "sandbox", dry_run: bool = False) -> Object:
        """A forced server-side apply."""
        path = f"{await self._collection(obj)}/{obj['metadata']['name']}"
        options = {"fieldManager": manager, "force": "true", **_write_options(dry_run)}
        return await self.request("PATCH", path, obj, "application/apply-patch+yaml", **options)

    async def patch(self, kind: str, name: str, patch: Object, patch_type: str = MERGE_PATCH) -> Object:
        return await self.request("PATCH", await self.path(kind, name), patch, patch_type, **_write_options())

    async def patch_status(
        self, kind: str, name: str, status: Object | None, patch_type: str = MERGE_PATCH
    ) -> Object:
        return await self.patch(kind, f"{name}/status", {"status": status}, patch_type)

    async def delete(self, kind: str, name: str, **options: Any) -> None:
        """Ask for deletion, with DeleteOptions if any. An object that is already gone is fine."""
        try:
            await self.request("DELETE", await self.path(kind, name), options)
        except ApiError as error:
            if error.status != 404:
                raise

    async def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **params: str
    ) -> Object:
        headers = [("Content-Type", content_type), *self._impersonation]
        data = None if body is None else json.dumps(body)
        async with self._session.request(method, path, data=data, params=params, headers=headers) as reply:
            text = await reply.text()
        if not reply.ok:
            is_status = reply.content_type == "application/json"
            raise ApiError(reply.status, json.loads(text)["message"] if is_status else text)
        return json.loads(text)

    async def ready(self) -> bool:
        try:
            async with self._session.get("/readyz") as reply:
                return reply.ok
        except aiohttp.ClientError:
            return False

    async def resource(self, kind: str) -> Resource:
        """A kind at its preferred version."""
        if kind not in self._resources:
            await self._discover()
        if kind not in self._resources:
            raise ApiError(400, f"the API server has no kind {kind}")
        return self._resources[kind]

    async def path(self, kind: str, name: str = "", api_version: str = "") -> str:
        resource = await self.resource(kind)
        api_version = api_version or resource.api_version
        parts = ["/apis" if "/" in api_version else "/api", api_version]
        if resource.namespaced and self.namespace:
            parts += ["namespaces", self.namespace]
        return "/".join(filter(None, [*parts, resource.plural, name]))

    async def _collection(self, obj: Object) -> str:
        home = self.within(obj["metadata"].get("namespace", self.namespace))
        return await home.path(obj["kind"], api_version=obj.get("apiVersion", ""))

    async def _discover(self) -> None:
        # The first to be listed wins: the core group, and each group's preferred version.
        for root in ("/api", "/apis"):
            async with self._session.get(root, headers={"Accept": DISCOVERY}) as reply:
                reply.raise_for_status()
                groups = json.loads(await reply.text())["items"]
            for group in groups:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        resource = Resource(api_version, entry["resource"], entry["scope"] == "Namespaced")
                        self._resources.setdefault(entry["responseKind"]["kind"], resource)


def _write_options(dry_run: bool = False) -> dict[str, str]:
    """Like kubectl, have a misspelt field refused, not dropped."""
    return {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
