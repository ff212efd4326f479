"""Gathers the files' objects and what they refer to, and runs the checks."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from caph.api.base import GROUP, Json, Key
from caph.api.cluster import HetznerCluster
from caph.api.host import HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachineSpec
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner.project import Project
from caph.kube import credentials
from caph.kube.cache import parse
from caph.metal import layout
from caph.tools.check import (
    admission,
    cloud_machines,
    firewalls,
    hosts,
    infrastructure,
    manifests,
    network,
    sources,
)
from caph.tools.check.planned import (
    MachineGroup,
    Objects,
    PlannedCluster,
    machine_reference,
    machine_spec,
)
from caph.tools.inventory import dig, key_of
from caph.tools.rehearsal import Rehearsal, unreachable_project
from caph.tools.report import Level, Report, Unchecked, title

_CLUSTER_CHECKS = (*network.CHECKS, *infrastructure.CHECKS, firewalls.of_cluster)
_CLOUD_CHECKS = (*cloud_machines.CHECKS, firewalls.of_machines)


async def check_files(files: Sequence[str], namespace: str, kubeconfig: str | None, offline: bool) -> Report:
    report, given = Report(), []
    for source in files:
        with report.about("standard input" if source == "-" else source):
            given += manifests.read(source, namespace)
    if report.findings:
        return report
    if not any(GROUP in str(body) or body["kind"] == "Cluster" for body in given):
        report.add(Level.ERROR, ", ".join(files), "NothingToCheck", "There is no Cluster or object of ours.")
        return report
    valid = admission.accepted(given, report)
    live = [] if offline else await sources.from_cluster(valid, kubeconfig, report)
    refused = {title(body) for body in given} - {title(body) for body in valid}
    known = [body for body in [*live, *valid] if title(body) not in refused]
    async with Rehearsal(known, offline) as rehearsal:
        await _Checker(rehearsal, report, valid, Objects(known), bool(refused)).run()
    return report


class _Checker:
    """Judges the `given` objects, among all `objects` that are known. Some may have been `refused`."""

    def __init__(
        self, rehearsal: Rehearsal, report: Report, given: list[Json], objects: Objects, refused: bool
    ) -> None:
        self._rehearsal = rehearsal
        self._report = report
        self._given = given
        self._objects = objects
        self._refused = refused

    async def run(self) -> None:
        groups = self._groups()
        for body in self._given:
            with self._report.about(body):
                self._check_alone(body)
        for key in sorted({*groups, *(key_of(b) for b in self._given if b["kind"] == "HetznerCluster")}):
            if cluster := self._rehearsal.cache(HetznerCluster).get(key):
                await self._check_cluster(cluster, groups[key])

    def _check_alone(self, body: Json) -> None:
        """What is wrong whatever cluster the object is for."""
        spec = machine_spec(body)
        if isinstance(spec, HetznerBareMetalMachineSpec) and (
            problems := layout.problems(spec.install_image)
        ):
            raise Waiting("LayoutInvalid", f"installImage cannot be installed: {'; '.join(problems)}.")
        if body["kind"] == "HetznerBareMetalHost":
            hosts.check_host(self._rehearsal, parse(HetznerBareMetalHost, body))
        if machine_reference(body):
            self._check_version(body)
        if body["kind"] == "Cluster" and dig(body, "spec.topology"):
            raise Unchecked(
                "Topology", "What a ClusterClass makes of a Cluster: check the objects made from it."
            )
        if body["kind"] == "Cluster" and dig(body, "spec.infrastructureRef.kind") == "HetznerCluster":
            self._follow(body, body["spec"]["infrastructureRef"])

    def _check_version(self, user: Json) -> None:
        wanted = dig(user, "spec.version") or dig(user, "spec.template.spec.version")
        installed = self._objects.installed_version(user)
        if wanted and installed and str(wanted).lstrip("v") != installed.lstrip("v"):
            message = f"Its version is {wanted}, but its files set KUBERNETES_VERSION={installed}."
            raise Waiting("VersionsDiffer", f"{message} New nodes would install that. Change both.")

    def _groups(self) -> dict[Key, list[MachineGroup]]:
        """By the key of their HetznerCluster."""
        groups: dict[Key, list[MachineGroup]] = defaultdict(list)
        for user in self._given:
            reference = machine_reference(user) if user["apiVersion"].count("cluster.x-k8s.io") else None
            if reference and (source := self._follow(user, reference)):
                cluster = self._objects.cluster_of(user)
                if name := dig(cluster, "spec.infrastructureRef.name"):
                    groups[key_of(user)[0], str(name)].append(self._objects.group(user, source))
                elif not self._refused:
                    message = f"Whether the machines of {title(user)} fit: its Cluster was not found."
                    self._report.add(Level.UNCHECKED, user, "NoCluster", message)
        used = [group.source for found in groups.values() for group in found]
        for body in self._given:
            if (spec := machine_spec(body)) and body not in used:
                near = [
                    key_of(c)
                    for c in self._objects.of_kind("HetznerCluster")
                    if key_of(c)[0] == key_of(body)[0]
                ]
                if len(near) == 1:
                    groups[near[0]].append(MachineGroup(body, spec))
                else:
                    message = "Machines and their templates for which no HetznerCluster is known."
                    self._report.add(Level.UNCHECKED, body, "NoCluster", message)
        return groups

    def _follow(self, body: Json, reference: Json) -> Json | None:
        found = self._objects.follow(body, reference)
        if found is None and not self._refused:
            message = f"It refers to the {reference['kind']} {reference.get('name')}, which was not found."
            self._report.add(Level.WARNING, body, "ReferenceNotFound", message)
        return found

    async def _check_cluster(self, cluster: HetznerCluster, groups: list[MachineGroup]) -> None:
        scope = Scope(self._rehearsal, cluster, await self._project(cluster))
        planned = PlannedCluster(scope, self._objects.ranges(cluster), groups)
        for check in _CLUSTER_CHECKS:
            with self._report.about(cluster):
                await self._run(check, planned)
        for group in groups:
            for group_check in _CLOUD_CHECKS if group.in_cloud else hosts.CHECKS:
                with self._report.about(group.source):
                    await self._run(group_check, planned, group, group.spec)

    async def _run(
        self, check: Callable[..., Awaitable[None]], planned: PlannedCluster, *more: object
    ) -> None:
        try:
            await check(planned, *more)
        except Waiting as obstacle:
            raise self._excused(planned.cluster, obstacle) from None

    async def _project(self, cluster: HetznerCluster) -> Project:
        if not self._has_secret(cluster):
            self._rehearsal.load([sources.secret_from_environment(cluster)])
        with self._report.about(cluster):
            try:
                project = await credentials.project(self._rehearsal, cluster)
            except Waiting as obstacle:
                raise self._excused(cluster, obstacle) from None
            await project.catalogue.locations()
            message = "Whether the token may write, and the project's quotas: Hetzner tells only on a write."
            self._report.add(Level.UNCHECKED, cluster, "NeedsWrite", message)
            return project
        return unreachable_project()

    def _has_secret(self, cluster: HetznerCluster) -> bool:
        key = cluster.namespace, cluster.spec.hetzner_secret_ref.name
        return any(key_of(secret) == key for secret in self._objects.of_kind("Secret"))

    def _excused(self, cluster: HetznerCluster, obstacle: Waiting) -> Waiting:
        """A Secret that we were not given is no error: it is often kept elsewhere."""
        give = f"Give the Secret {cluster.spec.hetzner_secret_ref.name} or"
        wanted = {
            "HCloudCredentialsMissing": f"Token, keys, images, types and locations. {give} HCLOUD_TOKEN.",
            "RobotCredentialsMissing": f"The servers in Robot. {give} ROBOT_USER and ROBOT_PASSWORD.",
        }
        if obstacle.reason in wanted and not self._has_secret(cluster):
            return Unchecked(obstacle.reason, wanted[obstacle.reason])
        if obstacle.reason == "SecretNotFound":
            return Unchecked(obstacle.reason, "SSH keys for hosts. Give the Secrets that hold them.")
        return obstacle
