"""All that `caph run` does in one workload cluster: serve it or stand down, copy the Secret, and report."""

import asyncio
import contextlib

from caph import clock, wake
from caph.api import names
from caph.api.base import Condition
from caph.api.cluster import HetznerCluster
from caph.errors import Waiting
from caph.kube import credentials, gate, jobs
from caph.kube.client import Kube
from caph.kube.manager import Manager
from caph.workload import report, secret_copy
from caph.workload.addons import CCM, CSI, Addons
from caph.workload.context import Context, condition
from caph.workload.inventory import Machines
from caph.workload.nodes import certificates
from caph.workload.nodes import controller as nodes
from caph.workload.routes import controller as routes
from caph.workload.services import controller as services


def report_unreachable(manager: Manager, cluster: HetznerCluster, reason: str, message: str) -> None:
    """What we last knew of the cluster stands."""
    known = manager.reports.peek(cluster.key) or cluster.status.conditions
    kept = [c for c in known if c.type in gate.WORKLOAD_CONDITIONS and c.type != gate.REACHABLE]
    manager.reports.put(cluster.key, [*kept, condition(gate.REACHABLE, False, reason, message)])


class Connection:
    def __init__(self, manager: Manager, cluster: HetznerCluster, kube: Kube, approves_csrs: bool) -> None:
        self.context = Context(kube, Machines(manager, cluster), credentials.owner(cluster))
        self._manager = manager
        self._key = cluster.key
        self._addons = Addons(kube)
        self._mirrors = [self.context.nodes, *self._addons.mirrors]
        self._filled: wake.Store[None, bool] = wake.Store()
        self._silent_since: float | None = None
        self._task = jobs.start(self._run(approves_csrs))

    async def close(self) -> None:
        await jobs.stop(self._task)
        await self.context.events.flush()
        await self.context.kube.close()

    @property
    def _cluster(self) -> HetznerCluster:
        if cluster := self._manager.cache(HetznerCluster).get(self._key):
            return cluster
        raise Waiting("Deleting", "The HetznerCluster is gone.")

    async def _run(self, approves_csrs: bool) -> None:
        async with asyncio.TaskGroup() as tasks, contextlib.AsyncExitStack() as mirrors:
            tasks.create_task(jobs.single("WorkloadReport", self._report))
            tasks.create_task(jobs.single("WorkloadOutage", self._check_servers))
            for mirror in self._mirrors:
                await mirrors.enter_async_context(mirror.running())
            self._filled.put(None, True)
            if approves_csrs:  # Also beside HCCM, which approves none.
                tasks.create_task(certificates.serve(self.context))
            tasks.create_task(jobs.single("WorkloadSecret", self._copy_secret))
            await jobs.whenever("WorkloadMode", lambda: self._embedded().status == "True", self._serve)

    def _embedded(self) -> Condition:
        return report.embedded(self._cluster.ccm_mode, self._addons.find(CCM))

    async def _serve(self) -> None:
        await jobs.together(*(part.serve(self.context) for part in (nodes, routes, services)))

    async def _copy_secret(self) -> None:
        cluster, context = self._cluster, self.context
        skip = cluster.spec.skip_creating_hetzner_secret_in_workload_cluster
        if skip:
            context.findings.drop(gate.SECRET_COPIED)
            return
        external = bool(self._addons.find(CCM))
        needed = skip is False or external or bool(self._addons.find(CSI))
        robot = external or cluster.ccm_mode == "external"
        try:
            await credentials.project(self._manager, cluster)  # A token of the wrong project stays here.
            source = await credentials.secret(self._manager, cluster)
            copied = await secret_copy.sync(context.kube, cluster, source, needed=needed, with_robot=robot)
        except Waiting as obstacle:
            if needed:
                context.report(gate.SECRET_COPIED, obstacle)
            raise
        if copied:
            context.report(gate.SECRET_COPIED)
        else:
            context.findings.drop(gate.SECRET_COPIED)

    def _outage(self) -> str | None:
        """Why the API does not answer, once it should."""
        trouble = next((mirror.trouble for mirror in self._mirrors if mirror.trouble), None)
        owner = self._manager.cluster_of(self._cluster) if trouble else None
        return trouble if owner and owner.status.initialization.control_plane_initialized else None

    async def _check_servers(self) -> None:
        """A silent API shows no Node turning unready, so we look at the control plane's servers."""
        if not self._outage():
            self._silent_since = None
            return
        self._silent_since = self._silent_since or clock.now()
        max_age = min(jobs.slot_age(self._silent_since, 16, 2048), clock.now() - self._silent_since + 1)
        servers, machines = self.context.setup.project.servers, self._manager.control_planes_of(self._cluster)
        known = [m.server_id for m in machines if m.server_id and servers.store.peek(m.server_id)]
        await asyncio.gather(*(servers.fresh(id, max_age) for id in known))

    async def _report(self) -> None:
        manager, cluster = self._manager, self._cluster
        if outage := self._outage():
            message = (
                f"The workload API does not answer. {outage}. Check the control plane and its load balancer."
            )
            report_unreachable(manager, cluster, "WorkloadAPIUnreachable", message)
        elif self._filled.get(None):
            found = report.progress(manager, cluster, self.context, self._addons.find(CCM))
            manager.reports.put(self._key, found)
            is_up = any(c.type == gate.NODES_READY and c.status == "True" for c in found)
            if is_up and names.BROUGHT_UP not in cluster.metadata.annotations:
                stamp = {names.BROUGHT_UP: clock.stamp()}
                await manager.cache(HetznerCluster).annotate(cluster.model_copy(), stamp)
