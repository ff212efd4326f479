"""What we have written to a host's disks, by which a disk rule tells our data from that of others."""

from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from caph.api.host import WRITTEN_DISKS, HetznerBareMetalHost
from caph.metal import operations
from caph.metal.disks import Written
from caph.metal.facts import Device
from caph.metal.visit import Visit
from caph.rescue.system import Rescue

_FORMAT = TypeAdapter(dict[str, list[str]])


def of(host: HetznerBareMetalHost) -> Written:
    """If the annotation is lost or damaged, nothing counts as ours."""
    try:
        return _FORMAT.validate_json(host.metadata.annotations.get(WRITTEN_DISKS, "{}"))
    except ValidationError:
        return {}


async def begin(visit: Visit, disks: Iterable[Device]) -> None:
    await _note(visit, {**of(visit.host), **{disk.wwn: [] for disk in disks}})


async def complete(visit: Visit, rescue: Rescue) -> None:
    """Note the signatures that an installation has left, whether or not it succeeded."""
    known = of(visit.host)
    if all(known.values()):
        return
    disks = [disk for disk in (await operations.inspect(rescue)).disks if not disk.is_blank]
    found = {disk.wwn: sorted(disk.signatures()) for disk in disks if known.get(disk.wwn) == []}
    await _note(visit, {wwn: signatures for wwn, signatures in known.items() if signatures} | found)


async def _note(visit: Visit, written: Written) -> None:
    await visit.hosts.annotate(visit.host, {WRITTEN_DISKS: _FORMAT.dump_json(dict(written)).decode()})
