"""What rules out a takeover: the platform, and objects that are invalid or in mid-change."""

import re
from collections.abc import Iterator

from caph.api.base import Json
from caph.api.core import Cluster
from caph.api.host import REBOOT
from caph.api.kinds import BY_NAME, KINDS
from caph.errors import Waiting
from caph.kube.client import Kube
from caph.tools import installation, schema
from caph.tools.inventory import dig
from caph.tools.report import Report

OLDEST_KUBERNETES = (1, 31)
_WAIT = "Let Syself's provider finish that first."


async def check_platform(kube: Kube, report: Report) -> None:
    with report.about("Kubernetes"):
        check_kubernetes((await kube.request("GET", "/version"))["gitVersion"])
    with report.about("Cluster API"):
        check_cluster_api(await installation.crd(kube, Cluster))
    for kind in KINDS:
        with report.about(kind.__name__):
            check_storage(await installation.crd(kube, kind))


def check_kubernetes(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        raise Waiting(
            "KubernetesTooOld", f"Our CRDs' rules need {oldest} or later, not {version}. Upgrade it."
        )


def check_cluster_api(cluster_crd: Json) -> None:
    if not any(v["name"] == "v1beta2" and v["served"] for v in dig(cluster_crd, "spec.versions") or []):
        raise Waiting("ClusterAPITooOld", "It does not serve v1beta2. Upgrade it to 1.11 or later first.")


def check_storage(our_crd: Json) -> None:
    if others := set(dig(our_crd, "status.storedVersions") or []) - {"v1beta1"}:
        raise Waiting(
            "StoredVersionUnknown",
            f"Objects may be stored as {', '.join(sorted(others))}, which only Syself's webhook can convert."
            " Migrate them to v1beta1, and remove the other version from the CRD's status.storedVersions.",
        )


def of_object(body: Json) -> Iterator[tuple[str, str]]:
    """Each is a reason and a message."""
    kind = body["kind"]
    if kind in BY_NAME:
        yield from (("Invalid", problem) for problem in schema.problems(BY_NAME[kind], body))
    if kind == "HetznerBareMetalHost":
        state = dig(body, "spec.status.provisioningState")
        if state not in (None, "", "provisioned") or (dig(body, "spec.status.installImage") and not state):
            yield "HostBusy", f"It is in the state {state or 'preparing'}. {_WAIT}"
        elif state and not dig(body, "spec.status.installImage"):
            yield "HostBusy", f"It is about to be released. {_WAIT}"
        if REBOOT in (dig(body, "metadata.annotations") or {}):
            yield "HostBusy", f"It has the annotation {REBOOT}. {_WAIT}"
    if kind == "HCloudMachine" and dig(body, "spec.imageURL") and dig(body, "spec.providerID"):
        state = dig(body, "status.bootState")
        if state not in (None, "OperatingSystemRunning"):
            yield "ServerBusy", f"Its image is not running yet: it is in the state {state}. {_WAIT}"
