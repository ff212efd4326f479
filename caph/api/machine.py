"""HCloudMachine and its template, and what machines of both kinds share."""

import re
from ipaddress import ip_address, ip_network
from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import (
    CLUSTER_COLUMN,
    READY_COLUMNS,
    Column,
    Initialization,
    Managed,
    Model,
    Status,
    TemplateSpec,
    immutable,
    rule,
    rules,
)
from caph.api.cluster import SSHKey
from caph.api.firewall import FirewallSpec

_WORD = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
TypeName = Annotated[str, Field(min_length=1, max_length=63)]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({_WORD})?$")]

# Removing the ID is allowed, since `kubectl replace` does that. The controller writes it again.
PROVIDER_ID_IS_KEPT = rule(
    "!has(oldSelf.providerID) || !has(self.providerID) || oldSelf.providerID == ''"
    " || self.providerID in ['', oldSelf.providerID]",
    "providerID cannot be changed once it is set",
)


def cloud_id(provider_id: str | None) -> int | None:
    """The server ID in a cloud server's provider ID."""
    match = re.fullmatch(r"hcloud://([0-9]{1,18})", provider_id or "")
    return int(match[1]) if match else None


class Address(Model):
    """An address of the machine."""

    type: Literal["Hostname", "ExternalIP", "InternalIP", "ExternalDNS", "InternalDNS"]
    address: str = Field(min_length=1, max_length=256)


class InfraMachineSpec(Model):
    provider_id: str | None = Field(None, max_length=512)
    """Set by the controller. The Node carries the same value."""


class InfraMachineStatus(Status):
    """What the controller last observed. It can be lost without harm."""

    initialization: Initialization | None = None
    addresses: list[Address] | None = None
    last_remediated_at: str | None = None
    """When a reboot last brought the machine back."""


class InfraMachine(Managed):
    """A machine of either kind."""

    spec: InfraMachineSpec
    status: InfraMachineStatus = Field(default_factory=InfraMachineStatus)

    @property
    def provisioned(self) -> bool:
        return bool(self.status.initialization and self.status.initialization.provisioned)

    @property
    def server_id(self) -> int | None:
        """The ID of the cloud server, if this machine has one."""
        return cloud_id(self.spec.provider_id)

    @property
    def public_addresses(self) -> list[str]:
        return self._ips("ExternalIP")

    @property
    def private_addresses(self) -> list[str]:
        return self._ips("InternalIP")

    def address_in(self, subnet: str) -> str | None:
        """Its private address in that range. Go CAPH reported public ones as internal too."""
        return next((ip for ip in self.private_addresses if ip_address(ip) in ip_network(subnet)), None)

    def addresses(self, type: str) -> list[str]:
        return [a.address for a in self.status.addresses or [] if a.type == type]

    def _ips(self, type: str) -> list[str]:
        """Go CAPH stored some with a prefix length, and a missing one as <nil>."""
        return [a.partition("/")[0] for a in self.addresses(type) if a != "<nil>"]


class PublicNetwork(Model):
    """Which public addresses the server gets. With neither, the cluster needs a private network."""

    enable_ipv4: bool = True
    """Hetzner bills a public IPv4 address."""
    enable_ipv6: bool = True
    """The server gets a /64."""


class HCloudMachineSpec(InfraMachineSpec):
    """The cloud server to create."""

    model_config = rules(
        rule("has(self.imageName) != has(self.imageURL)", "set exactly one of imageName and imageURL"),
        rule(
            "has(self.imageURL) == (self.?imageURLCommand.orValue('') != '')",
            "imageURL and imageURLCommand need each other",
        ),
        rule(
            "!has(self.imageURLCommand) || !self.imageURLCommand.contains('..')",
            "imageURLCommand must not contain ..",
        ),
        *immutable("type", "imageName", "imageURL", "imageURLCommand", "sshKeys", "placementGroupName"),
        rule(
            "self.?publicNetwork.?enableIPv4.orValue(true)"
            " == oldSelf.?publicNetwork.?enableIPv4.orValue(true)"
            " && self.?publicNetwork.?enableIPv6.orValue(true)"
            " == oldSelf.?publicNetwork.?enableIPv6.orValue(true)",
            "publicNetwork is immutable",
        ),
        *immutable("fallbackTypes", "labels", "firewall"),
        rule(
            "!has(self.fallbackTypes) || !(self.type in self.fallbackTypes)",
            "fallbackTypes must not repeat type",
        ),
        rule(
            "!has(self.firewall) || self.?publicNetwork.?enableIPv4.orValue(true)"
            " || self.?publicNetwork.?enableIPv6.orValue(true)",
            "firewall needs a public interface: Hetzner's firewalls do not filter private networks",
        ),
        rule(
            f"!has(self.labels) || self.labels.all(k, k.matches('^([a-z0-9][a-z0-9.-]{{0,252}}/)?{_WORD}$'))",
            "labels must have keys such as team or example.com/team",
        ),
        rule(
            "!has(self.labels) || self.labels.all(k,"
            " !k.matches('^(caph-.*|machine[.]caph-name|machine_type|hetzner[.]cloud/.*)$'))",
            "labels must not use caph-*, machine.caph-name, machine_type or hetzner.cloud/*",
        ),
        PROVIDER_ID_IS_KEPT,
    )

    type: TypeName
    """Any server type that Hetzner offers, such as cpx32."""
    fallback_types: list[TypeName] | None = Field(None, max_length=10)
    """Types of the same architecture to try in turn when the one before is sold out or retired."""
    image_name: str | None = Field(None, min_length=1, max_length=253)
    """The name of a Hetzner image, or the value of a snapshot's label caph-image-name."""
    image_url: str | None = Field(None, min_length=1, max_length=4096)
    """An image that imageURLCommand writes to the disk from the rescue system."""
    image_url_command: str | None = Field(None, max_length=253, pattern=r"^([a-z][a-z0-9._-]*)?$")
    """The name of a program in the controller's folder /shared."""
    ssh_keys: list[SSHKey] | None = Field(None, max_length=100)
    """The cluster's keys if left out."""
    placement_group_name: str | None = Field(None, max_length=63)
    """One of the HetznerCluster's hcloudPlacementGroups."""
    public_network: PublicNetwork | None = None
    firewall: FirewallSpec | None = None
    labels: dict[str, LabelValue] | None = Field(None, max_length=32)
    """Labels for the server at Hetzner, beside ours."""


class HCloudMachineStatus(InfraMachineStatus):
    """What the controller last observed. It can be lost without harm."""

    failure_domain: str | None = None
    """The server's location."""
    instance_state: str | None = None
    """The server's status at Hetzner."""
    server_type: str | None = None
    """The type that the server has."""


class HCloudMachine(InfraMachine):
    """A Hetzner Cloud server for a Machine."""

    short_name = "hcma"
    columns = (
        CLUSTER_COLUMN,
        Column("Type", ".status.serverType"),
        Column("Location", ".status.failureDomain"),
        Column("State", ".status.instanceState"),
        Column("ProviderID", ".spec.providerID", wide=True),
        *READY_COLUMNS,
    )

    spec: HCloudMachineSpec
    status: HCloudMachineStatus = Field(default_factory=HCloudMachineStatus)


class NodeInfo(Model):
    """What kind of Node such a machine becomes."""

    architecture: Literal["amd64", "arm64"]
    operating_system: str = "linux"


class MachineTemplateStatus(Status):
    """What the autoscaler needs to scale from zero."""

    capacity: dict[str, str] | None = None
    """The cpu, memory and ephemeral-storage of one machine."""
    node_info: NodeInfo | None = None


class HCloudMachineTemplate(Managed):
    """HCloudMachines for a control plane or MachineDeployment. Its content cannot be changed."""

    short_name = "capihcmt"
    columns = (
        Column("Type", ".spec.template.spec.type"),
        Column("Image", ".spec.template.spec.imageName"),
        Column("CPU", ".status.capacity.cpu"),
        Column("Memory", ".status.capacity.memory"),
    )

    spec: TemplateSpec[HCloudMachineSpec]
    status: MachineTemplateStatus = Field(default_factory=MachineTemplateStatus)
