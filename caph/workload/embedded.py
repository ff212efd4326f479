"""`caph run`: a connection to each workload cluster that is ours to serve."""

import asyncio
import contextlib

from caph import clock
from caph.api.base import Key
from caph.api.cluster import HetznerCluster
from caph.api.core import Cluster, Secret
from caph.errors import Waiting
from caph.kube import credentials, jobs, kubeconfig
from caph.kube.manager import Manager, is_paused
from caph.workload.connection import Connection, report_unreachable
from caph.workload.context import Setup

_LONGEST_PAUSE = 300


async def serve(manager: Manager, approves_csrs: bool) -> None:
    connections = Connections(manager, approves_csrs)
    try:
        await jobs.follow("WorkloadCluster", connections.run, manager.cache(HetznerCluster))
    finally:
        await connections.close()


class Connections:
    def __init__(self, manager: Manager, approves_csrs: bool) -> None:
        self._manager = manager
        self._approves_csrs = approves_csrs
        # With each, the UID and the kubeconfig that it was opened for.
        self._open: dict[Key, tuple[Connection, tuple[str, str]]] = {}
        # Since when the kubeconfig is missing, and whether the control plane was initialised by then.
        self._missed: dict[Key, tuple[float, bool]] = {}

    async def run(self, key: Key) -> None:
        manager = self._manager
        ours = manager.cache(HetznerCluster).peek(key)
        cluster = manager.cluster_of(ours) if ours else None
        if ours is None or cluster is None or not self._is_to_be_served(ours, cluster):
            await self._close(key)
            manager.reports.drop(key)
            self._missed.pop(key, None)
            return
        try:
            connection = await self._connect(ours, cluster)
        except Waiting as obstacle:
            if not obstacle.passing:
                await self._close(key)
                if cluster.status.initialization.control_plane_initialized:
                    report_unreachable(manager, ours, obstacle.reason, obstacle.message)
            raise
        await connection.context.configure(self._setup(ours, cluster))

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, list(self._open)))

    def _is_to_be_served(self, ours: HetznerCluster, cluster: Cluster) -> bool:
        """Not from the start of a deletion, so that nothing is created behind the teardown's back."""
        leaving = ours.deleting or cluster.deleting
        built = cluster.status.initialization.infrastructure_provisioned
        return built and self._manager.serves(ours) and not is_paused(ours, cluster) and not leaving

    async def _connect(self, ours: HetznerCluster, cluster: Cluster) -> Connection:
        secret = await self._kubeconfig(ours.key, cluster)
        identity = ours.metadata.uid, secret.text("value")
        if ours.key not in self._open or self._open[ours.key][1] != identity:
            await self._close(ours.key)
            kube = kubeconfig.connect(secret.text("value"), secret.name)
            self._open[ours.key] = Connection(self._manager, ours, kube, self._approves_csrs), identity
        return self._open[ours.key][0]

    async def _kubeconfig(self, key: Key, cluster: Cluster) -> Secret:
        """No watch shows a new Secret, so a missing one is asked for, ever less often."""
        missed = self._missed.pop(key, None)
        try:
            return await self._manager.secrets.watched(cluster.namespace, f"{cluster.name}-kubeconfig")
        except Waiting as obstacle:
            initialized = cluster.status.initialization.control_plane_initialized
            since = missed[0] if missed and missed[1] == initialized else clock.now()
            self._missed[key] = since, initialized
            if not obstacle.passing:
                obstacle.retry_after = min(max((clock.now() - since) / 8, 2), _LONGEST_PAUSE)
            raise

    async def _close(self, key: Key) -> None:
        if key in self._open:
            await self._open.pop(key)[0].close()

    async def _setup(self, ours: HetznerCluster, cluster: Cluster) -> Setup:
        project, robot = await credentials.project(self._manager, ours), None
        # Most clusters have no Robot login. A Node that needs one says so.
        with contextlib.suppress(Waiting):
            robot = await credentials.robot(self._manager, ours)
        network = ours.status.network_status.id if ours.status.network_status else None
        if ours.spec.network and network is None:
            raise Waiting(
                "WaitingForNetwork", "The private network is not known yet: see the HetznerCluster."
            )
        return Setup(
            ours.spec.ccm,
            project,
            robot,
            network if ours.spec.network else None,
            tuple(cluster.spec.cluster_network.pods.cidr_blocks),
            next(iter(ours.spec.control_plane_regions), None),
        )
