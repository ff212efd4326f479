"""What the management cluster knows of who owns which server."""

from collections.abc import Sequence
from operator import attrgetter

from caph import wake
from caph.api.base import Key
from caph.api.cluster import HetznerCluster
from caph.api.host import HetznerBareMetalHost
from caph.api.machine import HCloudMachine, InfraMachine
from caph.api.metal import HetznerBareMetalMachine
from caph.hetzner import ownership
from caph.hetzner.project import Project
from caph.hetzner.resources import Server
from caph.kube import credentials
from caph.kube.cache import by_cluster
from caph.kube.manager import Manager, cluster_key
from caph.workload.context import AnyServer, Inventory

# Indexes of machines and hosts.
_by_id, _by_number, _by_server = map(attrgetter, ("server_id", "server_number", "spec.server_id"))


class Machines(Inventory):
    def __init__(self, manager: Manager, hetzner_cluster: HetznerCluster) -> None:
        self._cloud = manager.cache(HCloudMachine)
        self._metal = manager.cache(HetznerBareMetalMachine)
        self._hosts = manager.cache(HetznerBareMetalHost)
        self._cluster = cluster_key(hetzner_cluster)
        self._owner = credentials.owner(hetzner_cluster)

    def machine_named(self, node_name: str) -> InfraMachine | None:
        found = [
            *self._metal.select(_by_hostname, (self._cluster, node_name)),
            self._cloud.get((self._owner.namespace, node_name)),
        ]
        return self._ours(found)

    def machine_on(self, server: AnyServer) -> InfraMachine | None:
        if not isinstance(server, Server):
            return self._ours([*self._metal.select(_by_number, server.server_number)])
        if self._owner.owns(server):
            machine = self._ours(
                [self._cloud.get((self._owner.namespace, server.labels.get(ownership.MACHINE, "")))]
            )
            return machine if machine and machine.server_id in (None, server.id) else None
        return (
            self._ours([*self._cloud.select(_by_id, server.id)]) if self._owner.may_inherit(server) else None
        )

    async def is_foreign(self, server: AnyServer, project: Project) -> bool:
        if not isinstance(server, Server):
            holders = [self._holder(host) for host in self._hosts.select(_by_server, server.server_number)]
            holders += map(by_cluster, self._metal.select(_by_number, server.server_number))
            return any(holder not in (None, self._cluster) for holder in holders)
        if ownership.claimed_by(server):
            return not self._owner.owns(server) and not self.machine_on(server)
        # An autoscaler's server has no labels of ours, but the networks that it is in may.
        with wake.untracked():
            networks = [await project.networks.get(net.network) for net in server.private_net]
        owners = {ownership.of(n) if n and ownership.KEEP not in n.labels else None for n in networks}
        return bool(owners - {None}) and self._owner not in owners

    def _ours(self, machines: Sequence[InfraMachine | None]) -> InfraMachine | None:
        return next((m for m in machines if m and by_cluster(m) == self._cluster), None)

    def _holder(self, host: HetznerBareMetalHost) -> Key | None:
        """The cluster that has claimed the host."""
        if not (host.spec.consumer_ref and host.spec.consumer_ref.name):
            return None
        machine = self._metal.get((host.namespace, host.spec.consumer_ref.name))
        return by_cluster(machine) if machine else (host.namespace, "")


def _by_hostname(machine: HetznerBareMetalMachine) -> tuple[Key, str]:
    return by_cluster(machine), next(iter(machine.addresses("Hostname")), "").lower()
