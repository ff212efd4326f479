"""The inspection of an unclaimed host, and the hardware that any inspection finds."""

from contextlib import suppress
from typing import Any, NoReturn

from pydantic import ValidationError

from caph.api.cluster import HetznerCluster
from caph.api.core import Cluster
from caph.api.host import HARDWARE, INSPECT, INSPECTION, HardwareDetails, HetznerBareMetalHost
from caph.errors import Waiting
from caph.kube.manager import Manager
from caph.metal import operations
from caph.metal.facts import Facts
from caph.metal.record import Record, State
from caph.metal.visit import Visit


class Inspection(Visit):
    """Its record is an annotation on the host, and is gone when it ends."""

    purpose = State.INSPECTING

    def __init__(self, manager: Manager, host: HetznerBareMetalHost, record: Record) -> None:
        super().__init__(manager, host, host.key, record)
        self._host = host

    @property
    def host(self) -> HetznerBareMetalHost:
        """The reconciler's own copy, so that each write builds on the last."""
        return self._host

    def hetzner_cluster(self) -> HetznerCluster:
        if found := lender(self.manager, self.host):
            return found
        message = (
            f"The annotation {INSPECT} must name a HetznerCluster of this namespace, whose Robot login and"
            f" rescue key are used. There is none called {_lender_name(self.host)[:253]!r}."
        )
        raise Waiting("InspectionClusterNotFound", message)

    def cluster(self) -> Cluster | None:
        return self.manager.cluster_of(self.hetzner_cluster())

    async def save(self, exclusive: bool = False, **changes: Any) -> None:
        record = self.record.model_copy(update=changes | {"lender": _lender_name(self.host)})
        annotations: dict[str, str | None] = {INSPECTION: None if record.at_rest else record.dump()}
        if record.state in (State.TIDYING, State.RELEASED):
            annotations[INSPECT] = None
        await self.hosts.annotate(self.host, annotations, exclusive)
        self.record = record

    async def give_up(self, reason: str, message: str, blame: bool) -> NoReturn:
        await self.finish()
        raise Waiting(reason, message, 0, passing=True)


def _lender_name(host: HetznerBareMetalHost) -> str:
    """The record remembers it, for tidying up once the request is gone."""
    record = Record.if_readable(host, INSPECTION)
    return host.metadata.annotations.get(INSPECT, "").strip() or (record.lender if record else "")


def lender(manager: Manager, host: HetznerBareMetalHost) -> HetznerCluster | None:
    """The HetznerCluster whose credentials an inspection of the host uses."""
    name = _lender_name(host)
    return manager.cache(HetznerCluster).get((host.namespace, name)) if name else None


async def inspect(visit: Visit) -> None:
    """The host stays in the rescue system, to which nothing is written."""
    async with visit.in_rescue() as rescue:
        facts = await operations.inspect(rescue)
    await note_hardware(visit, facts)
    visit.manager.events.normal(visit.subject, "Inspected", f"{visit} is inspected. {facts.inventory()}.")
    await visit.finish()


async def note_hardware(visit: Visit, facts: Facts) -> None:
    """In an annotation, since only another reboot could tell us again."""
    details = facts.details().model_dump_json(by_alias=True, exclude_none=True)
    await visit.hosts.annotate(visit.host, {HARDWARE: details})


def hardware(host: HetznerBareMetalHost) -> HardwareDetails | None:
    """What we last found, or else what Go CAPH did."""
    with suppress(KeyError, ValidationError):
        return HardwareDetails.model_validate_json(host.metadata.annotations[HARDWARE])
    with suppress(KeyError, ValidationError):
        return host.status.hardware_details or HardwareDetails.model_validate(
            (host.spec.status or {})["hardwareDetails"]
        )
    return None
