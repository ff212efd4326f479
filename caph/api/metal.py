"""HetznerBareMetalMachine and its template."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from caph.api.base import (
    CLUSTER_COLUMN,
    GROUP,
    READY_COLUMNS,
    Column,
    Model,
    Resource,
    TemplateSpec,
    immutable,
    rule,
    rules,
)
from caph.api.cluster import SSHSecretRef
from caph.api.machine import PROVIDER_ID_IS_KEPT, InfraMachine, InfraMachineSpec, InfraMachineStatus
from caph.api.names import PREFIX, SYSELF

# On the machine
HOST = f"{GROUP}/HetznerBareMetalHost"
PROGRESS = PREFIX + "provisioning"
# On the machine or the Cluster
CONSTANT_HOSTNAME = SYSELF + "constant-bare-metal-hostname"
# On the HetznerCluster
HROBOT_PROVIDER_ID = SYSELF + "use-hrobot-provider-id-for-baremetal"

ARCHIVE_SUFFIX = r"\.(tar|tar\.gz|tar\.bz|tar\.bz2|tar\.xz|tar\.zst|tgz|tbz|tbz2|txz)$"

# autosetup has no quoting, and installimage passes its fields to a shell.
Word = Annotated[str, Field(max_length=255, pattern=r"^[A-Za-z0-9_./@+-]+$")]


def server_number(provider_id: str | None) -> int | None:
    match = re.fullmatch(r"(?:hrobot://|hcloud://bm-)([0-9]+)", provider_id or "")
    return int(match[1]) if match else None


class Image(Model):
    """An archive of a root file system: either path, or name and url."""

    path: str | None = Field(None, max_length=1024)
    """A file in the rescue system, such as Hetzner's images in /root/.oldroot/nfs/images."""
    url: str | None = Field(None, max_length=4096, pattern=r"^\S*$")
    """An https, http or oci URL. It is downloaded and checked before any disk is written."""
    name: str | None = Field(None, max_length=200)
    """What installimage takes the download for, such as Ubuntu-2404-noble-amd64-base."""


class Partition(Model):
    """A partition on each root disk."""

    mount: Word
    """A path, swap, lvm for a volume group, or btrfs.NAME for a volume with subvolumes."""
    file_system: Word
    """ext2, ext3, ext4, xfs, btrfs, swap or esp, or the name of the volume group."""
    size: Word
    """Such as 512M or 20G. The last partition may have all."""


class LogicalVolume(Model):
    """A logical volume."""

    vg: Word
    """The volume group, which a partition with the mount lvm defines."""
    name: Word
    """The volume's name within its group."""
    mount: Word
    """A path, swap or none."""
    filesystem: Word
    """ext2, ext3, ext4, xfs, btrfs or swap."""
    size: Word
    """Such as 20G. The last volume of a group may have all."""


class Subvolume(Model):
    """A btrfs subvolume."""

    volume: Word
    """The mount of its partition, such as btrfs.1."""
    subvolume: Word
    """Its name, such as @home."""
    mount: Word
    """A path."""


_COMMAND = "self.?imageURLCommand.orValue('') != ''"
_URL, _NAME, _PATH = (f"self.image.?{field}.orValue('')" for field in ("url", "name", "path"))


class InstallImage(Model):
    """What to install, and how to divide the disks."""

    model_config = rules(
        rule(
            f"{_COMMAND} || {_PATH} != '' || ({_URL} != '' && {_NAME} != '')",
            "image needs either path, or name and url",
        ),
        rule(
            f"{_COMMAND} || {_URL} == '' || self.image.url.startsWith('oci://')"
            f" || self.image.url.matches(r'^https?://[^?]*{ARCHIVE_SUFFIX[:-1]}([?]|$)')",
            "image.url must start with oci:// or be the http(s) URL of a tar archive",
        ),
        rule(
            f"!({_COMMAND}) || ({_URL} != '' && {_NAME} == '' && {_PATH} == '')",
            "with imageURLCommand, image needs url and nothing else",
        ),
        rule(
            f"{_COMMAND} || self.?deviceStringType.orValue('') == ''",
            "deviceStringType needs imageURLCommand",
        ),
        rule(
            "!has(self.imageURLCommand) || !self.imageURLCommand.contains('..')",
            "imageURLCommand must not contain ..",
        ),
    )

    image: Image
    image_url_command: str | None = Field(None, max_length=253, pattern=r"^([a-z][a-z0-9._-]*)?$")
    """The name of a program in the controller's folder /shared that replaces installimage."""
    device_string_type: Literal["", "short", "wwn"] | None = None
    """How that program is told the disks: by short name, such as sda (the default), or by WWN."""
    partitions: list[Partition] = Field(default_factory=list, max_length=64)
    logical_volume_definitions: list[LogicalVolume] = Field(default_factory=list, max_length=64)
    btrfs_definitions: list[Subvolume] = Field(default_factory=list, max_length=64)
    post_install_script: str | None = Field(None, max_length=262144)
    """Run by bash inside the new system. It must leave cloud-init installed, and end with status 0."""
    swraid: Literal[0, 1] = 0
    """1 builds a software RAID from the disks in the host's rootDeviceHints."""
    swraid_level: Literal[0, 1, 5, 6, 10] = 1
    """The RAID level, if swraid is 1. All but 1 need a /boot partition."""


class SSHSpec(Model):
    """How we reach the installed system."""

    secret_ref: SSHSecretRef
    port_after_install_image: int = Field(22, ge=0, le=65535)
    """The port of the installed system's sshd. postInstallScript has to configure any other than 22."""
    port_after_cloud_init: int | None = Field(None, ge=0, le=65535)
    """Tried as well, for bootstrap data that moves sshd to another port."""
    no_ssh_after_install_image: bool | None = None
    """For systems without sshd, such as Talos. Reboots and the release then go through Robot."""


class Requirement(Model):
    """A condition on one label."""

    model_config = rules(
        rule(
            "self.operator.lowerAscii()"
            " in ['in', 'notin', 'exists', 'doesnotexist', '!', '=', '==', '!=', 'gt', 'lt']",
            "operator must be one of In, NotIn, Exists, DoesNotExist, !, =, ==, !=, Gt and Lt",
        )
    )

    key: str = Field(max_length=317)
    """The label's name."""
    operator: str = Field(max_length=16)
    """In, NotIn, Exists, DoesNotExist, Gt or Lt, or one of =, ==, != and !."""
    values: list[Annotated[str, Field(max_length=63)]] = Field(default_factory=list, max_length=256)
    """What the label is compared with. Gt and Lt take one whole number."""


class HostSelector(Model):
    """Which hosts of the namespace the machine may claim. All conditions must hold."""

    match_labels: dict[str, str] | None = None
    """Labels that the host must have, with these values."""
    match_expressions: list[Requirement] | None = Field(None, max_length=32)


class HetznerBareMetalMachineSpec(InfraMachineSpec):
    """Which host to claim and what to install on it."""

    model_config = rules(*immutable("installImage", "sshSpec", "hostSelector"), PROVIDER_ID_IS_KEPT)

    install_image: InstallImage
    host_selector: HostSelector | None = None
    ssh_spec: SSHSpec | None = None
    """If left out, the installed system gets the cluster's rescue key."""
    skip_check_disk: bool | None = None
    """Install also on disks that fail their health check."""


class HetznerBareMetalMachineStatus(InfraMachineStatus):
    """What the controller last observed. It can be lost without harm."""

    phase: str | None = None
    """The provisioning state of the machine's host."""
    host: str | None = None
    """The name of the claimed host."""

    @model_validator(mode="after")
    def _only_our_addresses(self) -> Self:
        """Go CAPH names no host, and lists each interface's address, which must not become a target."""
        if self.host is None:
            self.addresses = None
        return self


class HetznerBareMetalMachine(InfraMachine):
    """A dedicated server for a Machine. It claims a HetznerBareMetalHost and installs it."""

    short_name = "hbmm"
    columns = (
        CLUSTER_COLUMN,
        Column("Host", ".status.host"),
        Column("Phase", ".status.phase"),
        Column("ProviderID", ".spec.providerID", wide=True),
        *READY_COLUMNS,
    )

    spec: HetznerBareMetalMachineSpec
    status: HetznerBareMetalMachineStatus = Field(default_factory=HetznerBareMetalMachineStatus)

    @property
    def host_name(self) -> str | None:
        """The host that this machine has claimed, in its own namespace."""
        return self.metadata.annotations.get(HOST, "").rpartition("/")[2] or None

    @property
    def server_number(self) -> int | None:
        """The Robot server that the provider ID names."""
        return server_number(self.spec.provider_id)

    def secret_names(self) -> set[str]:
        return {self.spec.ssh_spec.secret_ref.name} - {""} if self.spec.ssh_spec else set()


class HetznerBareMetalMachineTemplate(Resource):
    """HetznerBareMetalMachines for a control plane or MachineDeployment. Its content cannot be changed."""

    short_name = "hbmmt"

    spec: TemplateSpec[HetznerBareMetalMachineSpec]
