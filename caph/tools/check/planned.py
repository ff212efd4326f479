"""What manifests ask for: each HetznerCluster with its Cluster and its groups of like machines."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from caph.api.base import Json
from caph.api.cluster import HetznerCluster
from caph.api.core import ClusterNetwork
from caph.api.machine import HCloudMachineSpec, InfraMachineSpec, PublicNetwork
from caph.api.metal import HetznerBareMetalMachineSpec
from caph.api.names import CONTROL_PLANE
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.tools.inventory import dig, key_of
from caph.tools.report import Caution

_MACHINE_SPECS: dict[str, type[InfraMachineSpec]] = {
    "HCloudMachine": HCloudMachineSpec,
    "HetznerBareMetalMachine": HetznerBareMetalMachineSpec,
}
# Where Cluster API's kinds and control plane providers refer to our machines, in either version.
_REFERENCES = (
    "spec.template.spec.infrastructureRef",
    "spec.machineTemplate.spec.infrastructureRef",
    "spec.machineTemplate.infrastructureRef",
    "spec.infrastructureTemplate",
    "spec.infrastructureRef",
)


@dataclass(frozen=True)
class MachineGroup:
    """The machines of one control plane, MachineDeployment or Machine. `source` holds their `spec`."""

    source: Json
    spec: InfraMachineSpec
    replicas: int = 0
    control_plane: bool = False
    failure_domain: str | None = None
    # The bytes of files and commands in kubeadm's configuration, which the user data holds at least.
    bootstrap_size: int = 0
    # Whether the bootstrap data is known to be for Talos or Ignition.
    foreign_bootstrap: bool = False

    @property
    def in_cloud(self) -> bool:
        return isinstance(self.spec, HCloudMachineSpec)

    @property
    def public_network(self) -> PublicNetwork:
        """A host has both kinds of address."""
        chosen = self.spec.public_network if isinstance(self.spec, HCloudMachineSpec) else None
        return chosen or PublicNetwork()


@dataclass(frozen=True)
class PlannedCluster:
    scope: Scope
    ranges: ClusterNetwork
    groups: list[MachineGroup]

    @property
    def cluster(self) -> HetznerCluster:
        return self.scope.cluster

    def count(self, in_cloud: bool) -> int:
        """How many cloud servers, or else hosts, it is to have."""
        return sum(group.replicas for group in self.groups if group.in_cloud == in_cloud)


class Objects:
    """Objects by kind, namespace and name. A later one replaces an earlier one."""

    def __init__(self, bodies: list[Json]) -> None:
        self._bodies = {(body["kind"], *key_of(body)): body for body in bodies}

    def of_kind(self, kind: str) -> list[Json]:
        return [body for body in self._bodies.values() if body["kind"] == kind]

    def follow(self, body: Json, reference: Any) -> Json | None:
        return self._bodies.get((str(dig(reference, "kind")), key_of(body)[0], str(dig(reference, "name"))))

    def cluster_of(self, user: Json) -> Json | None:
        """The Cluster that a control plane, MachineDeployment or Machine is part of."""
        for cluster in self.of_kind("Cluster"):
            named = key_of(cluster) == (key_of(user)[0], dig(user, "spec.clusterName"))
            if named or self.follow(cluster, dig(cluster, "spec.controlPlaneRef")) is user:
                return cluster
        return None

    def group(self, user: Json, source: Json) -> MachineGroup:
        spec, replicas = machine_spec(source), dig(user, "spec.replicas")
        assert spec
        domain = dig(user, "spec.template.spec.failureDomain") or dig(user, "spec.failureDomain")
        config, kinds = self._kubeadm_config(user), (user["kind"], dig(_bootstrap_reference(user), "kind"))
        return MachineGroup(
            source,
            spec,
            replicas if isinstance(replicas, int) else 1,
            user["kind"].endswith("ControlPlane") or CONTROL_PLANE in (dig(user, "metadata.labels") or {}),
            str(domain) if domain else None,
            sum(len(str(text).encode()) for text in _inline_texts(config)),
            dig(config, "format") == "ignition" or any("Talos" in str(kind) for kind in kinds),
        )

    def ranges(self, cluster: HetznerCluster) -> ClusterNetwork:
        for body in self.of_kind("Cluster"):
            if (key_of(body)[0], dig(body, "spec.infrastructureRef.name")) == cluster.key:
                with suppress(ValidationError):
                    return ClusterNetwork.model_validate(dig(body, "spec.clusterNetwork"))
        return ClusterNetwork()

    def installed_version(self, user: Json) -> str | None:
        """The Kubernetes version whose packages the machines install, if they come from our templates."""
        texts = "\n".join(map(str, _inline_texts(self._kubeadm_config(user))))
        found = re.search(r"^KUBERNETES_VERSION=(v?[0-9.]+)$", texts, re.MULTILINE)
        return found[1] if found else None

    def _kubeadm_config(self, user: Json) -> Any:
        config = self.follow(user, _bootstrap_reference(user))
        return dig(user, "spec.kubeadmConfigSpec") or dig(config, "spec.template.spec") or dig(config, "spec")


def machine_spec(body: Json) -> InfraMachineSpec | None:
    model = _MACHINE_SPECS.get(body["kind"].removesuffix("Template"))
    return model.model_validate(dig(body, "spec.template.spec") or body["spec"]) if model else None


def machine_reference(body: Json) -> Json | None:
    references = (dig(body, place) for place in _REFERENCES)
    return next(
        (r for r in references if str(dig(r, "kind")).removesuffix("Template") in _MACHINE_SPECS), None
    )


def check_fits(count: int, room: int, things: str, place: str) -> None:
    if count > room:
        raise Waiting("LimitExceeded", f"{count} {things} do not fit into {place}, which takes {room}.")
    if count and count == room:
        raise Caution("LimitReached", f"{count} {things} fill {place}. A rollout's extra one will not fit.")


def _bootstrap_reference(user: Json) -> Any:
    return dig(user, "spec.template.spec.bootstrap.configRef") or dig(user, "spec.bootstrap.configRef")


def _inline_texts(config: Any) -> Iterator[Any]:
    for field in ("files", "preKubeadmCommands", "postKubeadmCommands"):
        entries = dig(config, field)
        for entry in entries if isinstance(entries, list) else ():
            yield entry.get("content", "") if isinstance(entry, dict) else entry
