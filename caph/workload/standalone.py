"""`caph ccm`: serves the cluster that it runs in."""

import asyncio
import logging
from collections.abc import Callable

from caph import wake
from caph.errors import Waiting
from caph.hetzner.accounts import Accounts
from caph.hetzner.project import Project
from caph.kube import jobs
from caph.kube.client import Kube
from caph.workload.context import Context, Inventory, Setup
from caph.workload.environment import Environment
from caph.workload.nodes import certificates
from caph.workload.nodes import controller as nodes
from caph.workload.routes import controller as routes
from caph.workload.services import controller as services

log = logging.getLogger(__name__)

# Mounted Secrets change in place.
_REREAD = 60


class Standalone:
    def __init__(self, kube: Kube, accounts: Accounts, read: Callable[[], Environment]) -> None:
        self._context = Context(kube, Inventory())
        self._accounts = accounts
        self._read = read
        self._proven: set[Project] = set()
        self._complaint = ""

    async def serve(self, working: asyncio.Event, approves_csrs: bool) -> None:
        context = self._context
        try:
            async with context.nodes.running(), asyncio.TaskGroup() as tasks:
                tasks.create_task(jobs.single("Settings", self._configure))
                tasks.create_task(jobs.single("Robot", self._list_robot))
                for part in (nodes, routes, services):
                    tasks.create_task(part.serve(context))
                if approves_csrs:
                    tasks.create_task(certificates.serve(context))
                working.set()
                log.info("Started")
        finally:
            await context.events.flush()

    async def _configure(self) -> None:
        wake.after(_REREAD)
        try:
            await self._context.configure(self._setup())
        except Waiting as obstacle:
            if obstacle.message != self._complaint:
                log.error(obstacle.message)
            self._complaint = obstacle.message
            raise
        self._complaint = ""

    async def _list_robot(self) -> None:
        """With Robot's names at hand, an ambiguous one shows without a cloud Node waiting for Robot."""
        if robot := self._context.setup.robot:
            await robot.servers()

    async def _setup(self) -> Setup:
        try:
            environment = self._read()
        except ValueError as error:
            raise Waiting("SettingsInvalid", str(error)) from None
        project = self._accounts.project(environment.hcloud_token)
        if project not in self._proven:
            await self._check_sees_cluster(project)
        login = environment.robot_user, environment.robot_password
        return Setup(
            environment.settings(),
            project,
            self._accounts.robot(*login) if environment.robot_enabled and all(login) else None,
            await _network_id(project, environment.hcloud_network) if environment.hcloud_network else None,
            environment.pod_ranges,
            zone_label=environment.hcloud_instances_zone_label_enabled,
            forward_internal_ips=environment.robot_forward_internal_ips,
            manages_nodes=environment.manages_nodes,
            trusts_robot_nodes=environment.robot_enabled and not any(login),
            project_is_proven=project in self._proven,
        )

    async def _check_sees_cluster(self, project: Project) -> None:
        """Another project's token would make every server look deleted."""
        for max_age in (None, _REREAD):
            await project.servers.load(max_age)
            ids = [n.server_id for n in self._context.nodes.all() if n.initialized and n.server_id]
            if not ids:
                return
            if any(map(project.servers.store.get, ids)):
                self._proven.add(project)
                return
        raise Waiting(
            "HCloudCredentialsSuspect",
            "HCLOUD_TOKEN sees none of this cluster's cloud servers, so it is probably for another"
            " project. Nothing is changed until the right token is there. If they are really all gone,"
            " delete their Nodes.",
        )


async def _network_id(project: Project, wanted: str) -> int:
    """As in HCCM, an ID comes before a name."""
    for max_age in (None, _REREAD):
        await project.networks.load(max_age)
        by_id = project.networks.store.get(int(wanted)) if wanted.isdecimal() else None
        if network := by_id or await project.networks.named(wanted):
            return network.id
    raise Waiting("NetworkNotFound", f"The project has no network {wanted}. Correct HCLOUD_NETWORK.")
