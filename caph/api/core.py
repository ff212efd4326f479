"""The few fields that we read of Kubernetes' and Cluster API's own kinds.

Leaving the rest out keeps the cache small, and a change that we do not see wakes nothing.
"""

from pydantic import Base64Bytes, Field, field_validator

from caph.api.base import Condition, Model, Resource, Status
from caph.api.cluster import Endpoint
from caph.api.cluster_status import FailureDomain

CAPI_VERSION = "cluster.x-k8s.io/v1beta2"


class Namespace(Resource):
    api_version = "v1"
    namespaced = False


class Secret(Resource):
    api_version = "v1"

    data: dict[str, Base64Bytes] = Field(default_factory=dict, repr=False)

    def text(self, key: str) -> str:
        """One entry, without the white space that editors and `echo` leave around it."""
        return self.data.get(key, b"").decode("utf-8-sig", errors="replace").strip()


class Reference(Model):
    kind: str = ""
    name: str = ""


class Ranges(Model):
    cidr_blocks: list[str] = Field(default_factory=list)


class ClusterNetwork(Model):
    pods: Ranges = Field(default_factory=Ranges)
    services: Ranges = Field(default_factory=Ranges)


class ClusterSpec(Model):
    paused: bool = False
    cluster_network: ClusterNetwork = Field(default_factory=ClusterNetwork)
    control_plane_endpoint: Endpoint = Field(default_factory=Endpoint)
    infrastructure_ref: Reference = Field(default_factory=Reference)


class ClusterInitialization(Model):
    infrastructure_provisioned: bool = False
    control_plane_initialized: bool = False


class ClusterStatus(Model):
    initialization: ClusterInitialization = Field(default_factory=ClusterInitialization)
    failure_domains: list[FailureDomain] = Field(default_factory=list)


class Cluster(Resource):
    api_version = CAPI_VERSION

    spec: ClusterSpec = Field(default_factory=ClusterSpec)
    status: ClusterStatus = Field(default_factory=ClusterStatus)


class Bootstrap(Model):
    data_secret_name: str | None = None


class MachineSpec(Model):
    cluster_name: str = ""
    bootstrap: Bootstrap = Field(default_factory=Bootstrap)
    infrastructure_ref: Reference = Field(default_factory=Reference)
    failure_domain: str | None = None
    provider_id: str | None = None


class MachineStatus(Status):
    node_ref: Reference | None = None

    @field_validator("conditions")
    @classmethod
    def _those_we_read(cls, conditions: list[Condition]) -> list[Condition]:
        read = {"APIServerPodHealthy", "NodeHealthy", "NodeReady", "HealthCheckSucceeded", "OwnerRemediated"}
        return [c for c in conditions if c.type in read]


class Machine(Resource):
    api_version = CAPI_VERSION

    spec: MachineSpec = Field(default_factory=MachineSpec)
    status: MachineStatus = Field(default_factory=MachineStatus)
