"""The reconciler of HetznerClusters."""

from caph import clock, wake
from caph.api import names
from caph.api.base import Condition, Initialization, Key
from caph.api.cluster import Endpoint, HetznerCluster
from caph.api.cluster_status import FailureDomain
from caph.cloud import adoption, endpoint, firewalls, network, placement, targets
from caph.cloud.scope import Scope
from caph.cloud.teardown import tear_down
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.errors import HetznerError
from caph.hetzner.resources import Server
from caph.kube import conditions, credentials, gate
from caph.kube.conditions import READY
from caph.kube.manager import Manager
from caph.kube.reconciler import Reconciler

NETWORK, PLACEMENT, BALANCER = "NetworkReady", "PlacementGroupsSynced", "LoadBalancerReady"
ACCOUNTED = "ServersAccountedFor"


class ClusterReconciler(Reconciler[HetznerCluster]):
    kind = HetznerCluster
    owner_kind = "Cluster"
    condition_types = (
        NETWORK,
        PLACEMENT,
        BALANCER,
        conditions.FIREWALLS_SYNCED,
        ACCOUNTED,
        endpoint.SWITCHED,
        *gate.WORKLOAD_CONDITIONS,
    )
    paused_message = (
        "Nothing is done for this cluster until it is unpaused. That includes its nodes, routes, CSRs and"
        " Services; run `caph ccm` inside it to have those served regardless."
    )

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self._teardowns: dict[Key, float] = {}

    async def reconcile(self, cluster: HetznerCluster) -> None:
        was_held = _bring_up_hold(cluster) is not None
        await self._take_workload_report(cluster)
        hold = _bring_up_hold(cluster)
        await targets.note_leaving(self.manager, cluster)
        try:
            await self._build(await Scope.open(self.manager, cluster))
        except Waiting as obstacle:
            # The hold on Ready begins and ends whatever Hetzner is doing.
            if obstacle.passing and hold:
                raise Waiting(hold.reason, hold.message, obstacle.retry_after) from None
            if obstacle.passing and was_held:
                conditions.put(cluster, READY, True, READY)
            raise
        if hold:
            raise Waiting(hold.reason, hold.message)

    async def delete(self, cluster: HetznerCluster) -> None:
        if machines := self.manager.machines_of(cluster):
            await self._release_targets(cluster)
            listed = ", ".join(sorted(machine.name for machine in machines)[:10])
            message = f"Waiting for machines such as {listed} to go. Deleting the Cluster deletes them."
            raise Waiting("WaitingForMachines", message)
        if not credentials.may_have_built(self.manager, cluster):
            return
        try:
            scope = await Scope.open(self.manager, cluster)
            began = self._teardowns.setdefault(cluster.key, clock.now())
            await adoption.adopt(scope)
            await tear_down(scope, began)
        except (HetznerError, credentials.CredentialsError) as error:
            error.message += _still_there(cluster)
            raise
        del self._teardowns[cluster.key]

    async def _build(self, scope: Scope) -> None:
        cluster, spec = scope.cluster, scope.cluster.spec
        await _publish_failure_domains(scope)
        await scope.project.servers.load()
        # Before the first create, so that a deletion knows whether there can be anything to delete.
        await self.cache.annotate(cluster, {names.TRUSTED_TOKEN: scope.project.api.fingerprint})
        adoption.await_heirs(scope)
        await adoption.adopt(scope)
        if spec.load_balancer:
            await endpoint.check_obtainable(scope, spec.load_balancer)
        # Trouble with one part must not keep the others, such as the API's targets, from being right.
        obstacles = []
        for condition, in_use, work in (
            (NETWORK, spec.network, network.ensure),
            (
                PLACEMENT,
                spec.hcloud_placement_groups or cluster.status.hcloud_placement_groups,
                placement.ensure,
            ),
            (BALANCER, spec.load_balancer, self._serve_endpoint),
            (conditions.FIREWALLS_SYNCED, firewalls.in_use(scope), firewalls.ensure),
        ):
            try:
                if in_use:
                    with conditions.step(cluster, condition):
                        await work(scope)
                else:
                    conditions.remove(cluster, condition)
            except Waiting as obstacle:
                obstacles.append(obstacle)
                if obstacle.retry_after is not None:
                    wake.after(obstacle.retry_after)
        if obstacles:
            raise min(obstacles, key=lambda obstacle: obstacle.passing)
        if not spec.load_balancer:
            await self._publish_endpoint(cluster, endpoint.known(scope))
        cluster.status.initialization = Initialization(provisioned=True)
        await _account_for_servers(scope)

    async def _serve_endpoint(self, scope: Scope) -> None:
        spec = scope.cluster.spec.load_balancer
        assert spec
        private = await network.require(scope) if scope.cluster.spec.network else None
        await endpoint.sync(scope, spec, private, await endpoint.ensure(scope, spec, private))
        known = endpoint.known(scope)
        host = known.host or endpoint.address(scope, spec, private)
        await self._publish_endpoint(scope.cluster, Endpoint(host=host, port=known.port or spec.port))

    async def _publish_endpoint(self, cluster: HetznerCluster, address: Endpoint) -> None:
        if not address.host or not address.port:
            if not cluster.flag(names.ALLOW_EMPTY_ENDPOINT):
                message = (
                    "With no load balancer, spec.controlPlaneEndpoint needs a host and a port. Set them."
                )
                raise Waiting("ControlPlaneEndpointNotSet", message)
        elif address != cluster.spec.control_plane_endpoint:
            await self.cache.patch(cluster, {"spec": {"controlPlaneEndpoint": address.to_json()}})

    async def _take_workload_report(self, cluster: HetznerCluster) -> None:
        report = self.manager.reports.get(cluster.key)
        if report is not None:
            conditions.remove(cluster, *(set(gate.WORKLOAD_CONDITIONS) - {c.type for c in report}))
            for c in report:
                conditions.put(
                    cluster, c.type, {"True": True, "False": False}.get(c.status), c.reason, c.message
                )
        if names.GATE_OPENED not in cluster.metadata.annotations and gate.has_opened(self.manager, cluster):
            await self.cache.annotate(cluster, {names.GATE_OPENED: clock.stamp()})

    async def _release_targets(self, cluster: HetznerCluster) -> None:
        """When everything is deleted at once, machines still leave the load balancer before they stop."""
        balancer = cluster.status.control_plane_load_balancer
        if cluster.spec.load_balancer and balancer and balancer.targets:
            scope = await Scope.open(self.manager, cluster)
            if found := await endpoint.find(scope):
                await endpoint.sync(scope, cluster.spec.load_balancer, await network.find(scope), found)


def _bring_up_hold(cluster: HetznerCluster) -> Condition | None:
    condition = cluster.status.condition(gate.NODES_READY)
    return condition if condition and condition.status == "False" else None


async def _publish_failure_domains(scope: Scope) -> None:
    spec, status = scope.cluster.spec, scope.cluster.status
    domains = [FailureDomain(name=name) for name in sorted(set(spec.control_plane_regions))]
    if domains != (status.failure_domains or []) or not status.initialization:
        region = spec.load_balancer.region if spec.load_balancer else None
        await check_locations(scope, [*spec.control_plane_regions, *([region] if region else [])])
    status.failure_domains = domains or None


async def check_locations(scope: Scope, locations: list[str]) -> None:
    """A private network, and a load balancer's targets, lie in one network zone."""
    spec = scope.cluster.spec
    zones = {name: (await scope.project.catalogue.location(name)).network_zone for name in locations}
    if spec.network:
        zones["hcloudNetwork.networkZone"] = spec.network.network_zone
    if len(set(zones.values())) > 1 and (spec.network or spec.load_balancer):
        listed = ", ".join(f"{name} is {zone}" for name, zone in zones.items())
        raise Waiting("NetworkZonesDiffer", f"The cluster must lie in one network zone, but {listed}.")


async def _account_for_servers(scope: Scope) -> None:
    """A server with no machine is only reported: a move or a restore looks just the same."""
    with wake.untracked():
        known = {machine.name for machine in scope.manager.machines_of(scope.cluster)}
        servers = await scope.owned(Server)
    strays = sorted(s.name for s in servers if s.labels.get(ownership.MACHINE) not in known)
    if not strays:
        conditions.remove(scope.cluster, ACCOUNTED)
        return
    message = (
        f"These servers have the cluster's labels but no HCloudMachine: {', '.join(strays[:20])}. Restore"
        " their machines or delete them at Hetzner. Otherwise they go when the cluster does."
    )
    conditions.put(scope.cluster, ACCOUNTED, False, "ServersWithoutMachine", message)
    wake.after(60)


def _still_there(cluster: HetznerCluster) -> str:
    status = cluster.status
    found = [f"placement group {group.id}" for group in status.hcloud_placement_groups or []]
    if status.network_status:
        found.append(f"network {status.network_status.id}")
    if status.control_plane_load_balancer:
        found.append(f"load balancer {status.control_plane_load_balancer.id}")
    return f" Deletion waits, as these may still be billed: {', '.join(reversed(found))}." if found else ""
