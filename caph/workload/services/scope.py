"""One Service's view of its cluster and Cloud project."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

from caph import clock, wake
from caph.api import annotations
from caph.api.annotations import Parsed, Settings
from caph.api.service import LoadBalancerDefaults, Service
from caph.balancer import lending
from caph.hetzner import ownership
from caph.hetzner.project import Project
from caph.hetzner.resources import CloudResource, LoadBalancer
from caph.workload.context import Context
from caph.workload.services.targets import Backend

R = TypeVar("R", bound=CloudResource)


def _service_uid(resource: CloudResource) -> str | None:
    return resource.labels.get(ownership.SERVICE)


@dataclass(frozen=True)
class Scope:
    context: Context
    project: Project
    service: Service
    parsed: Parsed
    backends: list[Backend]
    # When we began to serve the cluster's Services. Until then HCCM may have been at work.
    since: float

    @property
    def settings(self) -> Settings:
        return self.parsed.settings

    @property
    def labels(self) -> dict[str, str]:
        """For all that goes with the Service, and so with its cluster."""
        owner = self.context.owner
        return {ownership.SERVICE: self.service.metadata.uid} | (owner.labels if owner else {})

    def on(self, balancer: LoadBalancer | None) -> Self:
        """A lent load balancer is another's, which the cluster's defaults must not open, resize or retune."""
        if balancer is None or not lending.is_lent(balancer):
            return self
        defaults = self.context.setup.balancer_defaults
        fitted = {
            "type": None,
            "algorithm_type": None,
            "disable_public_network": defaults.disable_public_network or None,
            "use_private_ip": defaults.use_private_ip if balancer.public_net.enabled else True,
            "private_subnet_ip_range": defaults.private_subnet_ip_range if self.settings.private else None,
        }
        return replace(self, parsed=parse(self.service, defaults.model_copy(update=fitted)))

    async def owned(self, kind: type[R]) -> list[R]:
        """What is labelled for this Service, oldest first.

        HCCM puts its label on any load balancer that a Service names, so the label alone is not enough.
        """
        listing = self.project.listing(kind)
        with wake.untracked():
            await listing.load(clock.now() - self.since)
        await listing.load()
        labelled = listing.store.select(_service_uid, self.service.metadata.uid)
        return sorted((r for r in labelled if not self._is_another_clusters(r)), key=lambda r: r.id)

    def say(self, reason: str, message: str) -> None:
        self.context.events.normal(self.service, reason, message)

    def warn(self, reason: str, message: str) -> None:
        self.context.events.warning(self.service, reason, message)

    def _is_another_clusters(self, resource: CloudResource) -> bool:
        """Whether a cluster has it for its API, or another cluster for a Service."""
        owner = self.context.owner
        foreign = owner is not None and ownership.of(resource) not in (None, owner)
        return foreign or ownership.is_infrastructure(resource)


def parse(service: Service, defaults: LoadBalancerDefaults) -> Parsed:
    return annotations.parse(service.metadata.annotations, defaults.as_annotations())
