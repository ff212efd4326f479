"""The status of a HetznerCluster."""

from pydantic import Field

from caph.api.base import Initialization, Model, Status


class FailureDomain(Model):
    """A location."""

    name: str
    control_plane: bool = True


class NetworkStatus(Model):
    """The private network at Hetzner."""

    id: int | None = None
    ip_range: str | None = None
    v_switch_id: int | None = None
    """Set once the vSwitch's subnet is in the network."""
    attached_servers: list[int] | None = None


class TargetStatus(Model):
    """A cloud server or a bare-metal address that gets API traffic."""

    type: str
    server_id: int | None = None
    ip: str | None = None


class LoadBalancerStatus(Model):
    """The API load balancer at Hetzner."""

    id: int | None = None
    ipv4: str | None = None
    ipv6: str | None = None
    internal_ip: str | None = None
    targets: list[TargetStatus] = Field(default_factory=list)
    protected: bool | None = None
    proxy_protocol_enabled: bool | None = None


class PlacementGroupStatus(Model):
    """A placement group at Hetzner."""

    id: int | None = None
    name: str | None = None
    type: str | None = None
    servers: list[int] | None = None


class FirewallStatus(Model):
    """A firewall that we manage at Hetzner."""

    id: int
    name: str


class HetznerClusterStatus(Status):
    """What the controller last observed. It can be lost without harm."""

    initialization: Initialization | None = None
    failure_domains: list[FailureDomain] | None = None
    network_status: NetworkStatus | None = None
    control_plane_load_balancer: LoadBalancerStatus | None = None
    hcloud_placement_groups: list[PlacementGroupStatus] | None = None
    firewalls: list[FirewallStatus] | None = None
