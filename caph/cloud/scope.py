"""One HetznerCluster's view of its Cloud project."""

import hashlib
from dataclasses import dataclass
from typing import TypeVar

from caph.api.cluster import HetznerCluster
from caph.hetzner import ownership
from caph.hetzner.ownership import Owner
from caph.hetzner.project import Project
from caph.hetzner.resources import CloudResource
from caph.kube import credentials
from caph.kube.manager import Manager

R = TypeVar("R", bound=CloudResource)


@dataclass(frozen=True)
class Scope:
    manager: Manager
    cluster: HetznerCluster
    project: Project

    @classmethod
    async def open(cls, manager: Manager, cluster: HetznerCluster) -> "Scope":
        return cls(manager, cluster, await credentials.project(manager, cluster))

    @property
    def owner(self) -> Owner:
        return credentials.owner(self.cluster)

    @property
    def suffix(self) -> str:
        """Five characters that tell this cluster from its namesake in another namespace."""
        return hashlib.sha256("/".join(self.cluster.key).encode()).hexdigest()[:5]

    async def owned(self, kind: type[R], max_age: float | None = None) -> list[R]:
        """The resources with our labels for this cluster, oldest first."""
        listing = self.project.listing(kind)
        await listing.load(max_age)
        return sorted(listing.store.select(ownership.of, self.owner), key=lambda resource: resource.id)

    async def foreign_servers(self, ids: list[int]) -> list[int]:
        """Those that exist and are not this cluster's. Hetzner may still list members that have just gone."""
        servers = [await self.project.servers.confirmed(id) for id in ids]
        return [server.id for server in servers if server and not self.owner.owns(server)]

    async def free_name(self, kind: type[R], name: str) -> str:
        """Go CAPH's name for a resource, with our suffix if somebody else has it."""
        return f"{name}-{self.suffix}" if await self.project.listing(kind).named(name) else name
