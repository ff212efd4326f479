"""HetznerCluster and its template."""

from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import (
    CLUSTER_COLUMN,
    READY_COLUMNS,
    Cidr,
    Column,
    Initialization,
    Json,
    Managed,
    Model,
    Name,
    Port,
    Resource,
    Status,
    TemplateMetadata,
    immutable,
    keyed_by,
    rule,
    rules,
)
from caph.api.controller_manager import CloudControllerManager
from caph.api.firewall import FirewallSpec
from caph.api.names import EXTERNAL_CCM

Word = Annotated[str, Field(max_length=63)]


class Endpoint(Model):
    """Where the workload cluster's API is reached."""

    host: str = Field("", max_length=512, json_schema_extra={"default": None})
    """If empty, it becomes the load balancer's address."""
    port: int = Field(0, ge=0, le=65535, json_schema_extra={"default": None})
    """The port that the load balancer listens on. If 0, it becomes controlPlaneLoadBalancer.port."""


class ExtraService(Model):
    """A further port that the load balancer forwards to the control-plane machines."""

    protocol: Literal["http", "https", "tcp"] | None = None
    """tcp if left out."""
    listen_port: Port
    """The port on the load balancer."""
    destination_port: Port
    """The port on the machines."""


class HealthCheck(Model):
    """How the load balancer judges an API server."""

    model_config = rules(
        rule(
            "self.protocol != 'tcp' || !(has(self.path) || has(self.domain) || has(self.response)"
            " || has(self.statusCodes))",
            "path, domain, response and statusCodes need protocol http or https",
        )
    )

    protocol: Literal["tcp", "http", "https"] = "tcp"
    """tcp only connects; http and https send a request."""
    port: Port | None = None
    """The API server's port if left out."""
    interval_seconds: int | None = Field(None, ge=3, le=60)
    """The time between two checks."""
    timeout_seconds: int | None = Field(None, ge=1, le=60)
    """How long one check may take."""
    retries: int | None = Field(None, ge=1, le=5)
    """How many checks must fail before a target gets no traffic."""
    path: str | None = None
    """The path to request, such as /readyz."""
    domain: str | None = None
    """The Host header to send."""
    response: str | None = None
    """Text that the reply must contain."""
    status_codes: list[str] | None = None
    """Status codes that count as healthy; ? and * are wildcards."""


class LoadBalancerSpec(Model):
    """The load balancer in front of the API servers. Leaving this block out turns it off."""

    model_config = rules(
        *immutable("enabled", "port", "region", "public"),
        rule(
            "!has(self.name) || self.?public.orValue(true)",
            "public: false needs a load balancer of our own: a borrowed one keeps its interfaces",
        ),
        rule(
            "self.?enableProxyProtocol.orValue(false) || !oldSelf.?enableProxyProtocol.orValue(false)",
            "enableProxyProtocol cannot be turned off again",
        ),
        rule(
            "!has(self.extraServices) || self.extraServices.all(a,"
            " self.extraServices.exists_one(b, a.listenPort == b.listenPort))",
            "extraServices must differ in listenPort",
        ),
    )

    enabled: bool = True
    """Without a load balancer, set controlPlaneEndpoint yourself."""
    name: str | None = Field(None, max_length=128)
    """Borrows the existing load balancer of this name. It is given back, not deleted, with the cluster."""
    region: Word | None = None
    """The location to create it in, such as fsn1."""
    public: bool | None = None
    """false leaves it no public interface, and makes its private address the endpoint."""
    type: Word = "lb11"
    """Any load balancer type that Hetzner offers."""
    algorithm: Literal["round_robin", "least_connections"] = "round_robin"
    """How connections are spread over the targets."""
    port: Port = 6443
    """The port that the API servers listen on."""
    extra_services: list[ExtraService] | None = Field(None, max_length=50)
    """Further ports to forward."""
    health_check: HealthCheck | None = None
    enable_proxy_protocol: bool | None = None
    """Sends the PROXY header to the API servers' port."""
    target_address_family: Literal["ipv4", "ipv6", "dualstack"] | None = None
    """Which addresses of a bare-metal machine become targets. Both if left out."""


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
    network_zone: Word = "eu-central"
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


class PlacementGroupSpec(Model):
    """A group whose servers run on different physical hosts."""

    name: Annotated[str, Field(min_length=1, max_length=63)]
    """What machines put in placementGroupName."""
    type: Literal["spread"] = "spread"
    """Hetzner has no other type."""
    overflow: bool | None = None
    """Opens a further group for each ten machines. Servers are then spread only within each group."""


class SSHKey(Model):
    """An SSH key that exists in the Hetzner project."""

    name: Name
    """The key's name in the project."""
    fingerprint: str | None = Field(None, max_length=128)
    """If given, the key must have this MD5 fingerprint."""


class SSHSecretKeys(Model):
    """Which entries of the Secret hold what."""

    name: str = Field(max_length=253)
    """The entry with the key's name in Robot."""
    public_key: str = Field(max_length=253)
    """The entry with the public key."""
    private_key: str = Field(max_length=253)
    """The entry with the private key."""


class SSHSecretRef(Model):
    """A Secret with an SSH key pair, in the same namespace."""

    name: str = Field(max_length=253)
    """The Secret's name."""
    key: SSHSecretKeys


class SSHKeys(Model):
    """The SSH keys for servers and rescue systems."""

    hcloud: list[SSHKey] | None = Field(None, max_length=100)
    """Keys for the cloud servers whose machine names none."""
    robot_rescue_secret_ref: SSHSecretRef | None = None


class HetznerSecretKeys(Model):
    """Which entries of the Secret hold what."""

    hcloud_token: str = Field("", max_length=253, json_schema_extra={"default": None})
    """The entry with the Cloud API token, which must allow writing."""
    hetzner_robot_user: str = "hetzner-robot-user"
    """The entry with the Robot webservice user."""
    hetzner_robot_password: str = "hetzner-robot-password"
    """The entry with that user's password."""
    ssh_key: str = "hcloud-ssh-key-name"
    """The entry, if present, with the name of a further SSH key for all cloud servers."""


class HetznerSecretRef(Model):
    """The Secret with the Hetzner credentials, in the same namespace."""

    model_config = rules(rule("self.key.?hcloudToken.orValue('') != ''", "key.hcloudToken must be set"))

    name: Name = "hetzner"
    """The Secret's name."""
    key: HetznerSecretKeys


def _vswitch_rule(expression: str, message: str) -> Json:
    """A rule for a cluster that has both a vSwitch and a network block."""
    return rule(f"!has(self.vSwitch) || !has(self.hcloudNetwork) || ({expression})", message)


class HetznerClusterSpec(Model):
    """What the cluster's machines share."""

    model_config = rules(
        rule(
            "self.?hcloudNetwork.?enabled.orValue(false)"
            " ? has(oldSelf.hcloudNetwork) && self.hcloudNetwork == oldSelf.hcloudNetwork"
            " : !oldSelf.?hcloudNetwork.?enabled.orValue(false)",
            "hcloudNetwork is immutable",
        ),
        rule(
            "self.?controlPlaneLoadBalancer.?enabled.orValue(false)"
            " == oldSelf.?controlPlaneLoadBalancer.?enabled.orValue(false)",
            "controlPlaneLoadBalancer.enabled is immutable",
        ),
        rule(
            "self.?controlPlaneLoadBalancer.?public.orValue(true)"
            " || self.?hcloudNetwork.?enabled.orValue(false)",
            "controlPlaneLoadBalancer.public: false needs hcloudNetwork",
        ),
        rule(
            "!has(oldSelf.vSwitch) || (has(self.vSwitch) && self.vSwitch == oldSelf.vSwitch)",
            "vSwitch cannot be changed or removed once it is set",
        ),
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
    )

    hetzner_secret_ref: HetznerSecretRef
    control_plane_regions: list[Word] = Field(max_length=20)
    """The locations for control-plane machines, such as fsn1. They become the failure domains."""
    control_plane_endpoint: Endpoint | None = None
    control_plane_load_balancer: LoadBalancerSpec | None = None
    hcloud_network: NetworkSpec | None = None
    v_switch: VSwitchSpec | None = None
    hcloud_placement_groups: list[PlacementGroupSpec] | None = Field(
        None, max_length=50, json_schema_extra=keyed_by("name")
    )
    """Placement groups to create. One that leaves this list is deleted once it is empty."""
    firewall: FirewallSpec | None = None
    ssh_keys: SSHKeys
    skip_creating_hetzner_secret_in_workload_cluster: bool | None = None
    """true never copies the credentials into the workload cluster, and false always does. If left out,
    they are copied where a copy exists already, or a Hetzner CCM or CSI driver runs."""
    cloud_controller_manager: CloudControllerManager | None = None

    @property
    def network(self) -> NetworkSpec | None:
        """The private network, if it is turned on."""
        return self.hcloud_network if self.hcloud_network and self.hcloud_network.enabled else None

    @property
    def load_balancer(self) -> LoadBalancerSpec | None:
        """The API load balancer, if it is turned on."""
        spec = self.control_plane_load_balancer
        return spec if spec and spec.enabled else None

    @property
    def ccm(self) -> CloudControllerManager:
        return self.cloud_controller_manager or CloudControllerManager()


class FailureDomain(Model):
    """A location."""

    name: str
    control_plane: bool = True


class NetworkStatus(Model):
    """The private network at Hetzner."""

    id: int | None = None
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


class HetznerCluster(Managed):
    """The Hetzner side of a Cluster: credentials, network, placement groups and API load balancer."""

    model_config = rules(
        rule(
            "size(self.metadata.name) <= 50",
            "metadata.name may have at most 50 characters, as it becomes part of a Hetzner label",
        )
    )
    short_name = "hccl"
    columns = (
        CLUSTER_COLUMN,
        Column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        Column("Regions", ".spec.controlPlaneRegions", wide=True),
        *READY_COLUMNS,
    )

    spec: HetznerClusterSpec
    status: HetznerClusterStatus = Field(default_factory=HetznerClusterStatus)

    @property
    def ccm_mode(self) -> str | None:
        """A cluster that we took over has a CCM, also if we cannot see it, until its spec says otherwise."""
        return self.spec.ccm.mode or ("external" if self.flag(EXTERNAL_CCM) else None)

    def secret_names(self) -> set[str]:
        rescue = self.spec.ssh_keys.robot_rescue_secret_ref
        return {self.spec.hetzner_secret_ref.name, *([rescue.name] if rescue else [])}


class ClusterTemplateBody(Model):
    """The HetznerCluster to make."""

    metadata: TemplateMetadata | None = None
    spec: HetznerClusterSpec


class HetznerClusterTemplateSpec(Model):
    """The template."""

    template: ClusterTemplateBody


class HetznerClusterTemplate(Resource):
    """A HetznerCluster for a ClusterClass. Its content cannot be changed."""

    short_name = "hcclt"

    spec: HetznerClusterTemplateSpec
