"""Removes what is left of a stopped Go CAPH, and puts our CRDs in the place of its own."""

from caph.api import crd
from caph.api.base import Json
from caph.api.cluster import HetznerCluster
from caph.api.core import Secret
from caph.api.kinds import KINDS
from caph.kube.client import Kube, path
from caph.tools import installation, inventory
from caph.tools.inventory import dig, key_of, secrets_named
from caph.tools.report import Report
from caph.tools.takeover.preview import KEEPS_ITS_CCM, is_inherited, leftovers, preview


async def switch(kube: Kube) -> Report:
    """Leaves a cluster into which our provider can be installed in any way. It can be repeated."""
    await installation.check_stopped(kube)
    report = await preview(kube)
    if not report.exit_status:
        for url in await leftovers(kube):
            await kube.request("DELETE", url)
        clusters = await inventory.listed(kube, HetznerCluster, None)
        for body in filter(is_inherited, clusters):
            await kube.merge(path(HetznerCluster, *key_of(body)), KEEPS_ITS_CCM)
        await _disown_secrets(kube, clusters)
        for kind in KINDS:
            await installation.replace_crd(kube, crd.definition(kind))
    return report


async def _disown_secrets(kube: Kube, clusters: list[Json]) -> None:
    """Go CAPH's owner references let the garbage collector delete the user's Secrets with a cluster.

    Some API servers let only those remove them who may delete Secrets, which the controller may not.
    """
    for body in await inventory.secrets(kube, secrets_named(clusters)):
        owners = dig(body, "metadata.ownerReferences") or []
        kept = [reference for reference in owners if reference["kind"] != "HetznerCluster"]
        if kept != owners:
            await inventory.set_metadata(kube, Secret, body, ownerReferences=kept)
