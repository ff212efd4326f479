"""Lets go of every object, so that the provider can be deleted from under running clusters."""

from caph.api.base import GROUP, Json, Resource
from caph.api.cluster import HetznerCluster
from caph.api.core import Cluster, Secret
from caph.api.kinds import KINDS
from caph.api.service import Service
from caph.kube.cache import parse
from caph.kube.client import Kube, path
from caph.kube.secrets import WATCHED
from caph.tools import installation, inventory
from caph.tools.inventory import dig, key_of
from caph.tools.report import Level, Report
from caph.workload.addons import CCM, DaemonSet, Deployment, role_of
from caph.workload.services.controller import FINALIZER as SERVICE_FINALIZER


async def let_go(kube: Kube) -> Report:
    """It can be repeated, also after the CRDs' deletion has begun."""
    await installation.check_stopped(kube)
    report = Report()
    for cluster in await inventory.listed(kube, Cluster, None):
        if dig(cluster, "spec.infrastructureRef.kind") == "HetznerCluster":
            # Or Cluster API would take the loss of our objects for the loss of the machines.
            await kube.merge(path(Cluster, *key_of(cluster)), {"spec": {"paused": True}})
            report.add(Level.WRITE, cluster, "Pause", "It is paused.")
            with report.about(cluster):
                await _free_services(kube, cluster, report)
    for kind in KINDS:
        if await installation.crd(kube, kind):
            for body in await inventory.listed(kube, kind, None):
                await _free(kube, kind, body, GROUP, report)
    for secret in await inventory.listed(kube, Secret, None, labelSelector="=".join(WATCHED)):
        await _free(kube, Secret, secret, GROUP, report)
    return report


async def _free_services(kube: Kube, cluster: Json, report: Report) -> None:
    """Hetzner's CCM has the same finalizer. Where one runs, it is that one's to remove."""
    ours = await kube.get(
        path(HetznerCluster, key_of(cluster)[0], cluster["spec"]["infrastructureRef"]["name"])
    )
    if ours and parse(HetznerCluster, ours).ccm_mode == "external":
        return
    async with inventory.workload(kube, key_of(cluster)) as workload:
        for kind in (Deployment, DaemonSet):
            if any(
                role_of(kind.model_validate(b)) == CCM for b in await inventory.listed(workload, kind, None)
            ):
                return
        message = "Nothing serves its nodes, routes, CSRs and Services now. Install `caph ccm` or Hetzner's."
        report.add(Level.WARNING, cluster, "NeedsCCM", message)
        for service in await inventory.listed(workload, Service, None):
            await _free(workload, Service, service, SERVICE_FINALIZER, report)


async def _free(kube: Kube, kind: type[Resource], body: Json, mark: str, report: Report) -> None:
    """Removes the finalizers that contain `mark`."""
    finalizers = dig(body, "metadata.finalizers") or []
    if (kept := [name for name in finalizers if mark not in name]) != finalizers:
        await inventory.set_metadata(kube, kind, body, finalizers=kept)
        report.add(Level.WRITE, body, "Finalizer", "Our finalizer is removed.")
