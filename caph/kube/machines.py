"""Cluster API's contract for infrastructure machines, for both kinds."""

from dataclasses import dataclass

from caph import clock
from caph.api import names
from caph.api.cluster import HetznerCluster
from caph.api.cluster_status import TargetStatus
from caph.api.core import Cluster, Machine
from caph.api.machine import InfraMachine
from caph.errors import Waiting
from caph.kube import gate
from caph.kube.manager import Manager, is_control_plane

# The target of a machine that went sooner is removed later all the same.
_TARGET_REMOVAL = 60


@dataclass(frozen=True)
class Owners:
    machine: Machine
    cluster: Cluster
    hetzner_cluster: HetznerCluster


def owners(manager: Manager, infra: InfraMachine) -> Owners:
    machine, cluster = manager.machine_of(infra), manager.cluster_of(infra)
    if machine is None or cluster is None:
        message = "Waiting for the Machine and the Cluster that this object belongs to."
        raise Waiting("WaitingForOwner", message, passing=True)
    return Owners(machine, cluster, hetzner_cluster(manager, infra))


def hetzner_cluster(manager: Manager, infra: InfraMachine) -> HetznerCluster:
    if found := manager.hetzner_cluster_of(infra):
        return found
    message = "The cluster has no HetznerCluster, which names the credentials. Create or restore it."
    raise Waiting("WaitingForHetznerCluster", message, passing=True)


def check_may_start(manager: Manager, infra: InfraMachine, owners: Owners) -> None:
    """Raises what a machine must wait for before it gets a server or a host."""
    if owners.machine.deleting or owners.hetzner_cluster.deleting:
        raise Waiting("Deleting", "The Machine or its cluster is being deleted, so nothing is provisioned.")
    if not owners.cluster.status.initialization.infrastructure_provisioned:
        message = f"Waiting for the HetznerCluster {owners.hetzner_cluster.name}: see its conditions."
        raise Waiting("WaitingForClusterInfrastructure", message)
    if not owners.machine.spec.bootstrap.data_secret_name:
        message = "Waiting for the bootstrap provider's data."
        if not is_control_plane(infra) and not owners.cluster.status.initialization.control_plane_initialized:
            message += " Workers get it once the control plane is initialised."
        raise Waiting("WaitingForBootstrapData", message)
    if is_control_plane(infra):
        gate.check(manager, infra, owners.cluster, owners.hetzner_cluster)


async def bootstrap_data(manager: Manager, machine: Machine) -> bytes:
    secret = await manager.secrets.once(machine.namespace, machine.spec.bootstrap.data_secret_name or "")
    if "value" not in secret.data:
        message = f"The bootstrap Secret {secret.name} has no key 'value'. Check the bootstrap provider."
        raise Waiting("BootstrapDataInvalid", message, 30)
    return secret.data["value"]


async def ask_for_replacement(manager: Manager, machine: Machine) -> None:
    """Marks the Machine unhealthy, for the MachineHealthCheck that selects it."""
    if names.REMEDIATE_MACHINE not in machine.metadata.annotations:
        await manager.cache(Machine).annotate(machine, {names.REMEDIATE_MACHINE: ""})


def is_target(infra: InfraMachine, target: TargetStatus) -> bool:
    if target.server_id:
        return target.server_id == infra.server_id
    return any(address.address.partition("/")[0] == target.ip for address in infra.status.addresses or [])


def check_left_load_balancer(infra: InfraMachine, hetzner_cluster: HetznerCluster) -> None:
    """A machine in deletion keeps serving until the API load balancer has let go of it, or a deadline."""
    balancer = hetzner_cluster.status.control_plane_load_balancer
    left = _TARGET_REMOVAL - clock.since(infra.metadata.deletion_timestamp or clock.stamp())
    if balancer and left > 0 and any(is_target(infra, target) for target in balancer.targets):
        message = "Waiting to be removed from the API load balancer."
        raise Waiting("LeavingLoadBalancer", message, left, passing=True)
