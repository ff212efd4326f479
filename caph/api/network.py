"""The private network and the vSwitch, as part of a HetznerCluster."""

from pydantic import Field

from caph.api.base import Cidr, Json, Model, Name, rule, rules


class ExistingNetwork(Model):
    """A network to borrow. The cluster gets its own subnet in it, and it outlives the cluster."""

    model_config = rules(rule("has(self.name) != has(self.id)", "set exactly one of name and id"))

    name: Name | None = None
    """The network's name."""
    id: int | None = Field(None, ge=1)
    """The network's ID."""


class NetworkSpec(Model):
    """The private network of the cluster's servers."""

    model_config = rules(
        rule(
            "!self.enabled || has(self.existing) || !isCIDR(self.cidrBlock) || !isCIDR(self.subnetCidrBlock)"
            " || cidr(self.cidrBlock).containsCIDR(self.subnetCidrBlock)",
            "subnetCidrBlock must lie inside cidrBlock",
        ),
        rule(
            "self.enabled || !(has(self.existing) || has(self.natGateway))",
            "existing and natGateway need enabled: true",
        ),
        rule(
            "!has(self.natGateway) || (isIP(self.natGateway) && ip(self.natGateway).family() == 4"
            " && (has(self.existing) || cidr(self.cidrBlock).containsIP(self.natGateway)))",
            "natGateway must be an IPv4 address inside the network",
        ),
    )

    enabled: bool
    """Whether the cluster has a private network."""
    cidr_block: Cidr = "10.0.0.0/16"
    """The range of the whole network. An existing network keeps its own."""
    subnet_cidr_block: Cidr = "10.0.0.0/24"
    """The range that servers get their addresses from."""
    network_zone: str = Field("eu-central", max_length=63)
    """The zone that all of the cluster's locations lie in."""
    existing: ExistingNetwork | None = None
    nat_gateway: str | None = Field(None, max_length=15)
    """The private address of your NAT gateway. The network gets a default route through it."""


class VSwitchSpec(Model):
    """A vSwitch of the Robot account, which brings bare-metal hosts into the private network."""

    model_config = rules(
        rule(
            "!isCIDR(self.subnetCidrBlock) || cidr(self.subnetCidrBlock).prefixLength() <= 30",
            "subnetCidrBlock must be a /30 or larger",
        )
    )

    id: int = Field(ge=1)
    """The vSwitch's ID in Robot. It is neither created nor cancelled for you."""
    subnet_cidr_block: Cidr
    """The range that hosts get their addresses from. Its first address is their gateway."""


def _vswitch_rule(expression: str, message: str) -> Json:
    """A rule for a cluster that has both a vSwitch and a network block."""
    return rule(f"!has(self.vSwitch) || !has(self.hcloudNetwork) || ({expression})", message)


# For the HetznerCluster's spec, which holds both blocks.
VSWITCH_RULES = [
    rule(
        "!has(self.vSwitch) || (has(self.hcloudNetwork) && self.hcloudNetwork.enabled)",
        "vSwitch needs hcloudNetwork",
    ),
    _vswitch_rule(
        "self.hcloudNetwork.networkZone == 'eu-central'",
        "vSwitch needs hcloudNetwork.networkZone eu-central, the only zone with bare metal",
    ),
    _vswitch_rule(
        "has(self.hcloudNetwork.existing)"
        " || cidr(self.hcloudNetwork.cidrBlock).containsCIDR(self.vSwitch.subnetCidrBlock)",
        "vSwitch.subnetCidrBlock must lie inside hcloudNetwork.cidrBlock",
    ),
    _vswitch_rule(
        "!cidr(self.hcloudNetwork.subnetCidrBlock).containsCIDR(self.vSwitch.subnetCidrBlock)"
        " && !cidr(self.vSwitch.subnetCidrBlock).containsCIDR(self.hcloudNetwork.subnetCidrBlock)",
        "vSwitch.subnetCidrBlock must not overlap hcloudNetwork.subnetCidrBlock",
    ),
    _vswitch_rule(
        "!has(self.hcloudNetwork.natGateway)"
        " || !cidr(self.vSwitch.subnetCidrBlock).containsIP(self.hcloudNetwork.natGateway)",
        "natGateway must not lie in vSwitch.subnetCidrBlock: Hetzner routes nothing through a vSwitch",
    ),
]
