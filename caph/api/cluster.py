"""HetznerCluster and its template."""

from typing import Annotated, Literal

from pydantic import Field

from caph.api.base import (
    CLUSTER_COLUMN,
    READY_COLUMNS,
    Column,
    Managed,
    Model,
    Name,
    Port,
    Resource,
    TemplateSpec,
    immutable,
    keyed_by,
    rule,
    rules,
)
from caph.api.cluster_status import HetznerClusterStatus
from caph.api.controller_manager import CloudControllerManager
from caph.api.firewall import FirewallSpec
from caph.api.names import EXTERNAL_CCM
from caph.api.network import VSWITCH_RULES, NetworkSpec, VSwitchSpec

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
        *VSWITCH_RULES,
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


class HetznerCluster(Managed):
    """The Hetzner side of a Cluster: credentials, network, placement groups and API load balancer."""

    model_config = rules(
        rule(
            "size(self.metadata.name) <= 50",
            "metadata.name may have at most 50 characters, as it becomes part of a Hetzner label",
        ),
        # Until then a wrong ID or range can be corrected.
        rule(
            "!has(oldSelf.spec.vSwitch) || !oldSelf.?status.?networkStatus.?vSwitchID.hasValue()"
            " || (has(self.spec.vSwitch) && self.spec.vSwitch == oldSelf.spec.vSwitch)",
            "spec.vSwitch cannot be changed or removed once it has joined the network",
        ),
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


class HetznerClusterTemplate(Resource):
    """A HetznerCluster for a ClusterClass. Its content cannot be changed."""

    short_name = "hcclt"

    spec: TemplateSpec[HetznerClusterSpec]
