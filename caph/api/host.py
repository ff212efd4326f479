"""HetznerBareMetalHost."""

from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import READY_COLUMNS, Column, Json, Managed, Model, Status, immutable, rule, rules
from caph.api.names import MOVE, PREFIX, SYSELF

REBOOT = SYSELF + "reboot"
PERMANENT_ERROR = SYSELF + "permanent-error"
WIPE_DISK = SYSELF + "wipe-disk"
IGNORE_CHECK_DISK = SYSELF + "ignore-check-disk"
ALLOW_INSTALL = PREFIX + "allow-install"
FAILED_MACHINES = PREFIX + "failed-machines"
INSPECT = PREFIX + "inspect"
# Written by the controller
INSPECTION = PREFIX + "inspection"
HARDWARE = PREFIX + "hardware"
WRITTEN_DISKS = PREFIX + "written-disks"

WWN = Annotated[str, Field(max_length=256)]


class Raid(Model):
    """The disks of a software RAID."""

    wwn: list[WWN] = Field(default_factory=list, max_length=64)
    """At least two WWNs. The machine's installImage.swraid must be 1."""


class DiskRule(Model):
    """Selects the disks that meet all its conditions. They must be blank, or hold what caph wrote."""

    model_config = rules(
        rule(
            "!has(self.minSizeGB) || !has(self.maxSizeGB) || self.minSizeGB <= self.maxSizeGB",
            "minSizeGB must not exceed maxSizeGB",
        )
    )

    type: Literal["NVMe", "SSD", "HDD"] | None = None
    """SSD is a solid-state disk that is not NVMe."""
    model: str | None = Field(None, max_length=256)
    """A part of the disk's model name, in any case."""
    min_size_gb: int | None = Field(None, ge=0)
    """The smallest size that matches, in 10^9 bytes, as sizeGB in the host's status."""
    max_size_gb: int | None = Field(None, ge=1)
    """The largest size that matches."""
    count: int = Field(1, ge=1, le=64)
    """How many disks must match, no more and no fewer. More than one needs installImage.swraid 1."""


class RootDeviceHints(Model):
    """The disks that an installation erases. Without hints, the host's Ready condition lists its disks."""

    model_config = rules(
        rule(
            "!has(self.rule) || ((!has(self.wwn) || self.wwn == '')"
            " && (!has(self.raid) || !has(self.raid.wwn) || size(self.raid.wwn) == 0))",
            "rule takes the place of wwn and raid.wwn; keep one",
        )
    )

    wwn: WWN | None = None
    """The WWN of the one root disk, as `lsblk -d -o NAME,WWN` shows it."""
    raid: Raid | None = None
    rule: DiskRule | None = None


class ConsumerRef(Model):
    """The machine that has claimed the host. Set by the controller."""

    api_version: str | None = None
    """The machine's API version."""
    kind: str | None = None
    """HetznerBareMetalMachine."""
    name: str | None = None
    """The machine's name. No other machine claims the host while this is set."""
    namespace: str | None = None
    """The host's own namespace."""
    uid: str | None = None
    """Takes no part in matching, since a move changes it."""
    resource_version: str | None = None
    """Takes no part in matching."""
    field_path: str | None = None
    """Takes no part in matching."""


class HetznerBareMetalHostSpec(Model):
    """The server and its disks."""

    model_config = rules(*immutable("serverID"))

    server_id: int
    """The server's number in Robot."""
    root_device_hints: RootDeviceHints | None = None
    maintenance_mode: bool | None = None
    """Keeps the host from being claimed or rebooted. A machine that has it is handed back for replacement."""
    description: str | None = None
    """Free text."""
    consumer_ref: ConsumerRef | None = None
    status: Json | None = None
    """Where Syself's provider keeps its state. We read it to take over a running host."""


class CPU(Model):
    """The processor."""

    arch: str | None = None
    model: str | None = None
    threads: int | None = None


class NIC(Model):
    """A network interface."""

    name: str | None = None
    mac: str | None = None
    ip: str | None = None


class Storage(Model):
    """A disk. Its name can change with every boot; its WWN does not."""

    name: str | None = None
    wwn: str | None = None
    size_bytes: int | None = None
    size_gb: int | None = None
    vendor: str | None = None
    model: str | None = None
    serial_number: str | None = None
    hctl: str | None = None
    rota: bool | None = None


class HardwareDetails(Model):
    """The hardware at the last inspection."""

    ram_gb: int | None = None
    cpu: CPU | None = None
    nics: list[NIC] | None = None
    storage: list[Storage] | None = None


class HetznerBareMetalHostStatus(Status):
    """Mirrors what the claiming machine has recorded. It can be lost without harm."""

    provisioning_state: str | None = None
    """The step that the host is in. Empty while it is neither claimed nor inspected."""
    since: str | None = None
    """When that step began."""
    ipv4: str | None = None
    ipv6: str | None = None
    hardware_details: HardwareDetails | None = None


class HetznerBareMetalHost(Managed):
    """A dedicated server in Hetzner's Robot that machines may claim and install."""

    short_name = "hbmh"
    # Hosts have no owner, so that nothing deletes them with a machine. The label takes them along in a move.
    crd_labels = {MOVE: ""}
    columns = (
        Column("Server", ".spec.serverID", "integer"),
        Column("Machine", ".spec.consumerRef.name"),
        Column("State", ".status.provisioningState"),
        Column("IPv4", ".status.ipv4", wide=True),
        *READY_COLUMNS,
    )

    spec: HetznerBareMetalHostSpec
    status: HetznerBareMetalHostStatus = Field(default_factory=HetznerBareMetalHostStatus)
