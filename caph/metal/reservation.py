"""A claim as the host object shows it: the consumerRef, and the count of machines that failed there."""

from caph.api import names
from caph.api.base import API_VERSION, Json
from caph.api.host import FAILED_MACHINES, PERMANENT_ERROR, REBOOT, HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine
from caph.kube.cache import Cache
from caph.metal import pool
from caph.metal.record import now

MOST_FAILURES = 3
_KIND = HetznerBareMetalMachine.__name__

Hosts = Cache[HetznerBareMetalHost]


async def reserve(hosts: Hosts, host: HetznerBareMetalHost, machine: HetznerBareMetalMachine) -> None:
    """Go CAPH's owner reference goes, since it would delete the host with the machine."""
    cluster = machine.metadata.labels.get(names.CLUSTER_NAME)
    shown = pool.is_reserved_for(host, machine) and host.metadata.labels.get(names.CLUSTER_NAME) == cluster
    if not shown or host.owner(_KIND):
        reference = {"apiVersion": API_VERSION, "kind": _KIND}
        reference |= {"name": machine.name, "namespace": machine.namespace}
        await hosts.patch(host, _consumer_patch(host, reference, cluster), exclusive=True)


async def free(
    hosts: Hosts, host: HetznerBareMetalHost, machine: HetznerBareMetalMachine, outcome: str | None
) -> None:
    reference = host.spec.consumer_ref
    if reference and reference.name and not pool.is_reserved_for(host, machine):
        return
    patch = _consumer_patch(host, None, None)
    patch["spec"]["status"] = None  # Go CAPH's record of the installation that has just ended
    patch["metadata"]["annotations"] = {REBOOT: None} | _history(host, machine.name, outcome)
    await hosts.patch(host, patch, exclusive=True)


def _consumer_patch(host: HetznerBareMetalHost, reference: Json | None, cluster: str | None) -> Json:
    owners = [ref.to_json() for ref in host.metadata.owner_references if ref.kind != _KIND]
    metadata = {"labels": {names.CLUSTER_NAME: cluster}, "ownerReferences": owners or None}
    return {"metadata": metadata, "spec": {"consumerRef": reference}}


def _history(host: HetznerBareMetalHost, machine: str, outcome: str | None) -> dict[str, str | None]:
    """The annotations that count the machines that failed on the host in a row."""
    if outcome is None or PERMANENT_ERROR in host.metadata.annotations:
        return {}
    failed = list(dict.fromkeys([*pool.failed_machines(host), machine])) if outcome == "failed" else []
    if len(failed) < MOST_FAILURES:
        return {FAILED_MACHINES: " ".join(failed) or None}
    return {FAILED_MACHINES: None, PERMANENT_ERROR: f"{now()} Machines failed in a row: {', '.join(failed)}."}
