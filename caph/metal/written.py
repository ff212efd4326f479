"""What we have written to a host's disks, by which a disk rule tells our data from that of others."""

from pydantic import TypeAdapter, ValidationError

from caph.api.host import WRITTEN_DISKS, HetznerBareMetalHost
from caph.metal import operations
from caph.metal.disks import Written
from caph.metal.record import Record
from caph.metal.visit import Visit
from caph.rescue.system import Rescue

_FORMAT = TypeAdapter(dict[str, list[str]])


def ours(host: HetznerBareMetalHost, record: Record) -> Written:
    """What this claim has begun to erase is ours whatever it holds, but no longer than the claim lasts."""
    return _noted(host) | dict.fromkeys(record.ruled_disks)


async def note(visit: Visit, rescue: Rescue) -> None:
    """Keep the signatures that an installation has left, whether or not it succeeded."""
    if wwns := visit.record.ruled_disks:
        disks = (await operations.inspect(rescue)).disks
        found = {disk.wwn: sorted(disk.signatures()) for disk in disks if disk.wwn in wwns}
        text = _FORMAT.dump_json(_noted(visit.host) | found).decode()
        await visit.hosts.annotate(visit.host, {WRITTEN_DISKS: text})


def _noted(host: HetznerBareMetalHost) -> dict[str, list[str]]:
    """If the annotation is lost or damaged, nothing counts as ours."""
    try:
        return _FORMAT.validate_json(host.metadata.annotations.get(WRITTEN_DISKS, "{}"))
    except ValidationError:
        return {}
