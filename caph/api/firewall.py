"""Firewalls, as part of a HetznerCluster and of an HCloudMachine."""

from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import Model, Name, is_range, rule, rules

Range = Annotated[str, Field(max_length=43)]


class FirewallRule(Model):
    """Traffic to let through on the public interface."""

    model_config = rules(
        rule(
            "(self.protocol in ['tcp', 'udp']) == has(self.port)",
            "tcp and udp need a port, and other protocols take none",
        ),
        rule(
            "!has(self.port) || self.port == 'any' || (int(self.port.split('-')[0]) > 0"
            " && int(self.port.split('-')[0]) <= int(self.port.split('-')[size(self.port.split('-')) - 1])"
            " && int(self.port.split('-')[size(self.port.split('-')) - 1]) <= 65535)",
            "port must lie in 1-65535, with the lower end of a range first",
        ),
        rule(
            "(has(self.cidrs) && size(self.cidrs) > 0) || (has(self.peers) && size(self.peers) > 0)",
            "a rule needs cidrs or peers",
        ),
        rule(
            f"!has(self.cidrs) || self.cidrs.all(c, {is_range('c')})",
            "cidrs must be ranges with no host bits set, such as 203.0.113.7/32",
        ),
    )

    description: str | None = Field(None, max_length=255)
    """Shown in the Hetzner Console."""
    direction: Literal["in", "out"] = "in"
    """Outbound traffic is open until there is a first outbound rule."""
    protocol: Literal["tcp", "udp", "icmp", "esp", "gre"] = "tcp"
    """The IP protocol."""
    port: str | None = Field(None, max_length=11, pattern=r"^(any|[0-9]{1,5}(-[0-9]{1,5})?)$")
    """A port or a range, in quotes, such as "22" or "30000-32767"."""
    cidrs: list[Range] | None = Field(None, max_length=100)
    """Fixed ranges at the other end."""
    peers: list[Literal["nodes", "controlPlanes", "loadBalancers"]] | None = Field(None, max_length=3)
    """Parts of the cluster at the other end, bare metal included. Their addresses are kept up to date."""


class FirewallSpec(Model):
    """Filters the public interface of cloud servers, from their first boot."""

    rules: list[FirewallRule] | None = Field(None, max_length=50)
    """Makes a firewall that drops all other inbound traffic. An empty list drops all of it."""
    existing: list[Name] | None = Field(None, max_length=5)
    """The names of firewalls to attach as they are. A server keeps one that leaves this list."""
