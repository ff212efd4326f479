"""The few fields that we read of a workload cluster's kinds. Heartbeats, left out, wake nothing."""

from typing import Any

from pydantic import Field, field_validator

from caph.api.base import Model, Resource, Status
from caph.api.machine import cloud_id
from caph.api.metal import server_number

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"
PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip"
PROVIDED_BY = "instance.hetzner.cloud/provided-by"
NETWORK_UNAVAILABLE = "NetworkUnavailable"


class Taint(Model):
    key: str
    effect: str
    value: str | None = None
    time_added: str | None = None


class NodeAddress(Model):
    type: str
    address: str


class NodeSpec(Model):
    provider_id: str = ""
    pod_cidrs: list[str] = Field(default_factory=list, alias="podCIDRs")
    taints: list[Taint] = Field(default_factory=list)


class NodeStatus(Status):
    addresses: list[NodeAddress] = Field(default_factory=list)

    @field_validator("conditions", mode="before")
    @classmethod
    def _those_we_read(cls, conditions: list[Any]) -> list[Any]:
        return [c for c in conditions or [] if c.get("type") in ("Ready", NETWORK_UNAVAILABLE)]


class Node(Resource):
    api_version = "v1"
    namespaced = False

    spec: NodeSpec = Field(default_factory=NodeSpec)
    status: NodeStatus = Field(default_factory=NodeStatus)

    @property
    def readiness(self) -> str:
        """True; False, which its kubelet says; or Unknown, when that has gone silent."""
        condition = self.status.condition("Ready")
        return condition.status if condition else "Unknown"

    @property
    def ready(self) -> bool:
        return self.readiness == "True"

    @property
    def initialized(self) -> bool:
        return bool(self.spec.provider_id) and not self.has_taint(UNINITIALIZED)

    @property
    def server_id(self) -> int | None:
        """The cloud server that the Node claims to be."""
        return cloud_id(self.spec.provider_id)

    @property
    def server_number(self) -> int | None:
        """The Robot server that the Node claims to be."""
        return server_number(self.spec.provider_id)

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)

    def addresses(self, type: str) -> list[str]:
        return [entry.address for entry in self.status.addresses if entry.type == type]

    def ipv4(self, type: str) -> str | None:
        return next((address for address in self.addresses(type) if "." in address), None)


class EndpointSlice(Resource):
    api_version = "discovery.k8s.io/v1"

    ready_nodes: set[str] = Field(default_factory=set, validation_alias="endpoints")

    @field_validator("ready_nodes", mode="before")
    @classmethod
    def _with_a_ready_pod(cls, endpoints: list[Any] | None) -> set[str]:
        return {e.get("nodeName", "") for e in endpoints or [] if e.get("conditions", {}).get("ready", True)}
