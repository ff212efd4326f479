"""What we remember of our work on a host: all that neither Robot nor the host could tell us again.

A claim's is an annotation on the machine, since GitOps may reset the host object and a move drops all status.
Each step is recorded before it is taken.
"""

from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Network
from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationError

from caph import clock
from caph.api.base import Model, Resource
from caph.api.metal import PROGRESS, HetznerBareMetalMachine
from caph.errors import Waiting
from caph.rescue.system import System


class State(StrEnum):
    PREPARING = "preparing"
    ATTACHING = "attaching"
    REGISTERING = "registering"
    INSPECTING = "inspecting"
    PRE_PROVISIONING = "pre-provisioning"
    DOWNLOADING = "downloading"
    CHECKING = "checking"
    INSTALLING = "image-installing"
    LEAVING_RESCUE = "leaving-rescue"
    BOOTING = "booting"
    ENSURE_PROVISIONED = "ensure-provisioned"
    PROVISIONED = "provisioned"
    REBOOTING = "rebooting"
    DEPROVISIONING = "deprovisioning"
    TIDYING = "tidying"
    RELEASED = "released"


class Setback(Model):
    """An obstacle that lasts for `seconds`, or for good if there are none."""

    reason: str
    message: str
    since: str
    seconds: float | None = None


class Membership(Model):
    """A host's place in the vSwitch `id`. `network` is the whole private network's range."""

    mtu: ClassVar[int] = 1400

    id: int
    address: str
    subnet: str
    vlan: int = 0
    network: str = ""
    attached_by_us: bool = False
    # False if an image command has not set up the interface.
    configured: bool = True

    @property
    def interface(self) -> str:
        return f"{self.address}/{IPv4Network(self.subnet).prefixlen}"

    @property
    def gateway(self) -> str:
        return str(IPv4Network(self.subnet)[1])


class Record(Model):
    server: int
    # An inspection has no hostname, and names the HetznerCluster that lends it the credentials.
    hostname: str = ""
    lender: str = ""
    state: State
    since: str
    # Random, and written into the installed system, by which we can tell our own work.
    claim: str = ""
    setback: Setback | None = None
    # What the host's past gains from this machine.
    outcome: Literal["served", "failed"] | None = None

    ipv4: str = ""
    ipv6: str = ""
    vswitch: Membership | None = None

    # The server was marked as in use, and we have yet to see its old system stopped.
    unreleased: bool = False
    # The claim that the old system showed, which tells it from one that is installed later.
    old_claim: str = ""
    # What may be left in Robot: a rescue activation, and the key with this fingerprint.
    armed: bool = False
    uploaded_key: str | None = None

    # The reboots of the present state, and what ran before the last one.
    reboots: int = 0
    rebooted_at: str | None = None
    old_boot_id: str | None = None
    old_rescue_time: str | None = None
    reboot_request: str | None = None

    rescue: System | None = None
    unproven_since: str | None = None
    rescues_lost: int = 0
    # The end of a wait that was not the host's fault, such as a pause. Its deadline runs from then.
    counted_from: str | None = None

    # Failed tries, which also number the jobs.
    downloads: int = 0
    installs: int = 0
    wipe: str | None = None
    install_begun: bool = False
    # The WWNs of the disks that a rule chose for the latest try.
    ruled_disks: list[str] = Field(default_factory=list)
    # Set once the new system is on disk. If its keys are unknown, we know it by its hostname.
    installed: bool = False
    host_keys: list[str] | None = None

    @classmethod
    def of(cls, holder: Resource, annotation: str = PROGRESS) -> "Record | None":
        text = holder.metadata.annotations.get(annotation)
        try:
            return _parse(text) if text else None
        except ValidationError:
            message = f"The annotation {annotation} is damaged. Remove it: that repeats no installation."
            raise Waiting("RecordUnreadable", message) from None

    @classmethod
    def if_readable(cls, holder: Resource, annotation: str = PROGRESS) -> "Record | None":
        """For the records of others: a damaged one is its holder's trouble alone."""
        try:
            return cls.of(holder, annotation)
        except Waiting:
            return None

    @classmethod
    def server_of(cls, machine: HetznerBareMetalMachine) -> int | None:
        """The server that the machine holds."""
        record = cls.if_readable(machine)
        return record.server if record else machine.server_number

    @property
    def provisioned(self) -> bool:
        return self.state in (State.PROVISIONED, State.REBOOTING)

    @property
    def at_rest(self) -> bool:
        return self.state in (State.PROVISIONED, State.RELEASED)

    @property
    def untidy(self) -> bool:
        return bool(self.armed or self.uploaded_key or (self.vswitch and self.vswitch.attached_by_us))

    @property
    def waited(self) -> float:
        """How long the host has kept us waiting in this state, or since its last reboot."""
        return min(map(clock.since, filter(None, (self.since, self.rebooted_at, self.counted_from))))

    @property
    def failed(self) -> bool:
        return self.setback is not None and self.setback.seconds is None

    def dump(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


def now() -> str:
    return clock.stamp("milliseconds")


def entering(state: State) -> dict[str, Any]:
    """The changes to a record that begin a state."""
    cleared = dict.fromkeys(["rebooted_at", "counted_from", "setback"])
    return {"state": state, "since": now(), "reboots": 0, **cleared}


@lru_cache(maxsize=4096)  # Each machine that waits for a host reads the records of all others.
def _parse(text: str) -> Record:
    return Record.model_validate_json(text)
