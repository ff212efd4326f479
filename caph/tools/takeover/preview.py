"""What a takeover would write, found by running our reconcilers on a copy of the objects."""

from collections.abc import Iterator
from typing import Any

from caph.api.base import Json
from caph.api.cluster import HetznerCluster
from caph.api.core import Namespace, Secret
from caph.api.kinds import KINDS
from caph.api.names import EXTERNAL_CCM
from caph.cloud.cluster import ClusterReconciler
from caph.cloud.machine import MachineReconciler
from caph.errors import Waiting
from caph.kube import credentials
from caph.kube.client import Kube, path
from caph.kube.manager import cluster_key
from caph.kube.reconciler import Reconciler
from caph.metal import reconcilers as metal
from caph.tools import installation, inventory
from caph.tools.inventory import dig, key_of, secrets_named
from caph.tools.rehearsal import Rehearsal
from caph.tools.report import Caution, Level, Report, title
from caph.tools.takeover import blockers
from caph.workload import secret_copy

KEEPS_ITS_CCM = {"metadata": {"annotations": {EXTERNAL_CCM: "true"}}}
_ROUNDS = 4


async def preview(kube: Kube) -> Report:
    """Writes nothing, so it can run beside Go CAPH."""
    report = Report()
    await blockers.check_platform(kube, report)
    if report.exit_status:
        return report
    bodies = await inventory.read(kube, None, [*inventory.READ, Namespace])
    for body in bodies:
        for reason, message in blockers.of_object(body):
            report.add(Level.ERROR, body, reason, message)
    for url in await leftovers(kube):
        report.add(Level.WRITE, url, "Delete", "Deleted.")
    await installation.warn_of_settings(kube, report)
    report.add(Level.WRITE, "CustomResourceDefinitions", "Replace", f"All {len(KINDS)} are replaced by ours.")
    secrets = await inventory.secrets(kube, secrets_named(bodies))
    async with Rehearsal([*bodies, *_without_ssh_keys(secrets, bodies)]) as rehearsal:
        for body in filter(is_inherited, bodies):
            await rehearsal.kube.merge(path(HetznerCluster, *key_of(body)), KEEPS_ITS_CCM)
            report.add(Level.NOTE, body, "ExternalCCM", "It keeps its own cloud controller manager.")
        await _rehearse(rehearsal, report, {title(body) for body in bodies if _was_ready(body)})
        for cluster in rehearsal.every(HetznerCluster):
            with report.about(cluster):
                await _preview_secret_copy(kube, rehearsal, cluster, report)
    return report


async def leftovers(kube: Kube) -> list[str]:
    """The paths of what the switch deletes."""
    return [*await installation.deployments(kube), *await installation.webhooks(kube)]


def is_inherited(body: Json) -> bool:
    """Only Go CAPH writes status.ready."""
    return body["kind"] == "HetznerCluster" and dig(body, "status.ready") is not None


def _without_ssh_keys(secrets: list[Json], bodies: list[Json]) -> Iterator[Json]:
    """Only the Hetzner credentials are left, so that no reconciler can log in to a host."""
    references = [dig(b, "spec.hetznerSecretRef.key") for b in bodies if b["kind"] == "HetznerCluster"]
    kept = {entry for reference in references for entry in (reference or {}).values()}
    for secret in secrets:
        yield secret | {"data": {name: v for name, v in secret.get("data", {}).items() if name in kept}}


def _was_ready(body: Json) -> bool:
    """A bare-metal machine is called ready long before it has a provider ID."""
    return bool(
        dig(body, "spec.providerID") or (body["kind"] == "HetznerCluster" and dig(body, "status.ready"))
    )


async def _rehearse(rehearsal: Rehearsal, report: Report, were_ready: set[str]) -> None:
    reconcilers: list[Reconciler[Any]] = [
        ClusterReconciler(rehearsal),
        MachineReconciler(rehearsal),
        *(r for r in metal.reconcilers(rehearsal, None) if r.has_finalizer),
    ]
    obstacles: dict[str, Waiting] = {}
    for _ in range(_ROUNDS):  # Each round stands for the wake-ups that the last one would have caused.
        obstacles = {}
        for reconciler in reconcilers:
            for resource in rehearsal.every(reconciler.kind):
                try:
                    await reconciler.run(resource.key)
                except Waiting as obstacle:
                    if obstacle.reason != "SSHKeyInvalid":  # We have withheld the keys.
                        obstacles[title(resource)] = obstacle
    for secret in rehearsal.every(Secret):
        await rehearsal.secrets.guard(secret.key)
    for subject, last in obstacles.items():
        with report.about(subject):
            raise last if subject in were_ready else Caution(last.reason, last.message)
    _report_writes(rehearsal, report)


def _report_writes(rehearsal: Rehearsal, report: Report) -> None:
    for what, body in rehearsal.accounts.writes:
        if list(body) == ["labels"]:
            report.add(Level.WRITE, "Hetzner", "Label", f"caph will {what}, with its labels added.")
        else:
            report.add(Level.WARNING, "Hetzner", "Change", f"caph will {what}, which is more than a label.")
    for subject, fields in sorted(rehearsal.kube.writes.items()):
        report.add(Level.WRITE, subject, "Patch", f"caph will write {', '.join(sorted(fields))}.")
    for cluster in rehearsal.every(HetznerCluster):
        if cluster.status.holds("Paused"):
            report.add(
                Level.UNCHECKED, cluster, "Paused", f"What caph will do once {cluster.name} is unpaused."
            )


async def _preview_secret_copy(
    kube: Kube, rehearsal: Rehearsal, cluster: HetznerCluster, report: Report
) -> None:
    if cluster.spec.skip_creating_hetzner_secret_in_workload_cluster:
        return
    wanted = secret_copy.contents(cluster, await credentials.secret(rehearsal, cluster), with_robot=True)
    async with inventory.workload(kube, cluster_key(cluster)) as workload:
        for name, entries in wanted.items():
            present = Secret.model_validate(await workload.get(path(Secret, "kube-system", name)) or {})
            if differing := [key for key, text in entries.items() if present.text(key) != text]:
                message = f"caph will write {', '.join(differing)} in its Secret kube-system/{name}."
                report.add(Level.WRITE, cluster, "SecretCopy", message)
