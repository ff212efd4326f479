"""Writes what Go CAPH needs to carry on with running machines, in the places where it looks."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator

from caph.api import crd, policy
from caph.api.base import API_VERSION, Json, Resource
from caph.api.cluster import HetznerCluster
from caph.api.host import ALLOW_INSTALL, INSPECTION, PERMANENT_ERROR, HetznerBareMetalHost
from caph.api.kinds import KINDS
from caph.api.machine import HCloudMachine, InfraMachine
from caph.api.metal import PROGRESS, HetznerBareMetalMachine
from caph.cloud.machine import CREATED
from caph.errors import Waiting
from caph.hetzner.robot import RobotServer
from caph.kube import credentials
from caph.kube.client import JSON_PATCH, Kube, KubeError, path_of
from caph.metal import boot, pool
from caph.metal.record import Record, State
from caph.tools import installation, inventory
from caph.tools.inventory import dig
from caph.tools.rehearsal import Rehearsal
from caph.tools.report import Level, Report, title

# The spec fields that Go CAPH does not know and drops. An error where running machines depend on one.
OUR_FIELDS = {
    "HetznerCluster": {
        "controlPlaneLoadBalancer.public": Level.ERROR,
        "hcloudNetwork.existing": Level.ERROR,
        "hcloudNetwork.natGateway": Level.ERROR,
        "vSwitch": Level.ERROR,
        "hcloudPlacementGroups.overflow": Level.ERROR,
        "firewall": Level.ERROR,
        "cloudControllerManager": Level.WARNING,
    },
    "HetznerBareMetalHost": {"rootDeviceHints.rule": Level.ERROR},
    "HCloudMachine": {"firewall": Level.ERROR, "fallbackTypes": Level.WARNING, "labels": Level.WARNING},
}
# These ask for what Go CAPH does anyway.
_AS_IN_GO = {"controlPlaneLoadBalancer.public": True, "hcloudPlacementGroups.overflow": False}

# Go CAPH claims a host whatever its annotations, unless its state has an error message.
_OUT_OF_SERVICE = {
    "hetznerClusterRef": "",
    "errorType": "permanent error",
    "errorMessage": f"Remove the annotation {PERMANENT_ERROR} to use this host again.",
    "errorCount": 1,
}

_UNRELEASED = "By its name in Robot, a cluster uses this server or never released it."

_FINISH = "Let caph finish that, or delete its Machine, first."
Statuses = list[tuple[Resource, Json]]


async def prepare(kube: Kube, dry_run: bool) -> Report:
    """Changes nothing unless every object can be handed back. It can be repeated."""
    if not dry_run:
        await installation.check_stopped(kube)
    report, bodies = Report(), await inventory.read(kube, None)
    named = inventory.secrets_named(body for body in bodies if body["kind"] == "HetznerCluster")
    async with Rehearsal([*bodies, *await inventory.secrets(kube, named)]) as objects:
        unreleased = await _unreleased_hosts(objects, report)
    for body in bodies:
        for field, level in our_fields(body):
            report.add(level, body, "FieldUnknown", f"Syself's provider has no {field}, and would drop it.")
    hosts, statuses = _host_states(objects, unreleased, report), _statuses(objects, report)
    _warn_of_clusters(objects, report)
    await installation.warn_of_settings(kube, report)
    for resource, _ in [*hosts, *statuses]:
        field = "spec.status" if isinstance(resource, HetznerBareMetalHost) else "status"
        report.add(Level.WRITE, resource, "Patch", f"Its {field} gets the form of Syself's provider.")
    if not dry_run and not report.exit_status:
        for host in unreleased:
            await kube.merge(path_of(host), {"metadata": {"annotations": {PERMANENT_ERROR: _UNRELEASED}}})
        await _write(kube, objects, hosts, statuses)
    return report


def our_fields(body: Json) -> Iterator[tuple[str, Level]]:
    """Those that the object uses, also as a template."""
    kind = body["kind"].removesuffix("Template")
    spec = "spec" if kind == body["kind"] else "spec.template.spec"
    for field, level in OUR_FIELDS.get(kind, {}).items():
        place, _, name = f"{spec}.{field}".rpartition(".")
        parent = dig(body, place)
        values = [dig(entry, name) for entry in (parent if isinstance(parent, list) else [parent])]
        if any(value not in (None, _AS_IN_GO.get(field)) for value in values):
            yield f"{place}.{name}", level


async def _write(kube: Kube, objects: Rehearsal, hosts: Statuses, statuses: Statuses) -> None:
    for host, spec in hosts:
        await _put(kube, path_of(host), {f"/spec/{name}": value for name, value in spec.items()})
    # Only now: until the host has its state, the record is all that says it is installed.
    for machine in objects.every(HetznerBareMetalMachine):
        await kube.merge(path_of(machine), {"metadata": {"annotations": {PROGRESS: None}}})
    for kind in KINDS:
        await installation.replace_crd(kube, _lenient(kind))
    for resource, status in statuses:
        await _put_status(kube, resource, status)
    policies = [f"validatingadmission{kind}/{policy.NAME}" for kind in ("policybindings", "policies")]
    for url in [*await installation.deployments(kube), *(f"{installation.ADMISSION}/{p}" for p in policies)]:
        if await kube.get(url):
            await kube.request("DELETE", url)


async def _put(kube: Kube, url: str, fields: Json) -> Json:
    """Replaces each field whole."""
    operations = [{"op": "add", "path": place, "value": value} for place, value in fields.items()]
    return await kube.request("PATCH", url, operations, content_type=JSON_PATCH)


async def _put_status(kube: Kube, resource: Resource, status: Json) -> None:
    """An API server refuses or prunes by the old schema for a moment after a CRD has changed."""
    for _ in range(30):
        with contextlib.suppress(KubeError):
            if (await _put(kube, f"{path_of(resource)}/status", {"/status": status})).get("status") == status:
                return
        await asyncio.sleep(0.5)
    raise Waiting("StatusNotWritten", f"The status of {title(resource)} was not accepted. Run this again.")


def _lenient(kind: type[Resource]) -> Json:
    """Our CRD under Go CAPH's contract, with room for any status, until its own CRD replaces it."""
    definition = crd.definition(kind)
    labels = definition["metadata"]["labels"]
    labels["cluster.x-k8s.io/v1beta1"] = labels.pop("cluster.x-k8s.io/v1beta2")
    schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    if "status" in schema["properties"]:
        schema["properties"]["status"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema.pop("x-kubernetes-validations", None)  # A rule cannot read a status that has no schema.
    return definition


async def _unreleased_hosts(objects: Rehearsal, report: Report) -> list[HetznerBareMetalHost]:
    """The free hosts that we would not install without consent. Go CAPH asks for none."""
    held = {Record.server_of(machine) for machine in objects.every(HetznerBareMetalMachine)}
    free = [
        host
        for host in objects.every(HetznerBareMetalHost)
        if host.spec.server_id not in held and not pool.out_of_service(host) and not host.flag(ALLOW_INSTALL)
    ]
    servers: dict[int, RobotServer] = {}
    for cluster in objects.every(HetznerCluster):
        if any(host.namespace == cluster.namespace for host in free):
            with report.about(cluster), contextlib.suppress(credentials.CredentialsError):
                robot = await credentials.robot(objects, cluster)
                servers |= {server.server_number: server for server in await robot.servers()}
    unreleased = []
    for host in free:
        if (server := servers.get(host.spec.server_id)) is None:
            message = "Robot did not tell whether a cluster uses it. If one does, set maintenanceMode."
            report.add(Level.WARNING, host, "HostNotReleased", message)
        elif boot.is_in_use(server):
            message = f"{_UNRELEASED} It gets the annotation {PERMANENT_ERROR}, and so is not installed."
            report.add(Level.WRITE, host, "HostNotReleased", message)
            unreleased.append(host)
    return unreleased


def _host_states(objects: Rehearsal, unreleased: list[HetznerBareMetalHost], report: Report) -> Statuses:
    """Go CAPH installs a claimed host whose spec.status is empty, and never claims one with a stale one."""
    states: Statuses = []
    held = set()
    for machine in objects.every(HetznerBareMetalMachine):
        if machine.host_name or machine.spec.provider_id:
            held.add((machine.namespace, machine.host_name))
            with report.about(machine):
                states += _running_host(objects, machine)
    for host in objects.every(HetznerBareMetalHost):
        if host.key in held:
            continue
        if INSPECTION in host.metadata.annotations:
            report.add(Level.ERROR, host, "HostBusy", "It is being inspected. Let caph finish that first.")
        elif host.spec.consumer_ref and host.spec.consumer_ref.name:
            message = (
                "It has a consumerRef, but no machine holds it. Restore that machine or remove the field."
            )
            report.add(Level.ERROR, host, "ConsumerMissing", message)
        elif PERMANENT_ERROR in host.metadata.annotations or host in unreleased:
            states.append((host, {"status": _OUT_OF_SERVICE}))
        elif dig(host.spec.status, "provisioningState"):
            states.append((host, {"status": None}))
    return states


def _running_host(objects: Rehearsal, machine: HetznerBareMetalMachine) -> Statuses:
    host = objects.cache(HetznerBareMetalHost).get((machine.namespace, machine.host_name or ""))
    record, owner = Record.of(machine), objects.machine_of(machine)
    cluster = objects.hetzner_cluster_of(machine)
    if not (host and owner and cluster):
        raise Waiting("ObjectMissing", "Its host, Machine or HetznerCluster is missing. Restore it first.")
    state = record.state if record else dig(host.spec.status, "provisioningState")
    if state != State.PROVISIONED or machine.deleting or not (record or pool.is_reserved_for(host, machine)):
        raise Waiting("HostBusy", f"Its host {host.name} is not at rest (state: {state}). {_FINISH}")
    if record is None:
        return []  # The host's state is still, or again, Go CAPH's.
    if machine.spec.ssh_spec is None:
        raise Waiting(
            "SSHSpecMissing", "Syself's provider needs spec.sshSpec. Replace it by one that has it."
        )
    hardware = host.status.hardware_details.to_json() if host.status.hardware_details else {}
    stored = {
        "provisioningState": "provisioned",
        "hetznerClusterRef": cluster.name,
        "installImage": machine.spec.install_image.to_json(),
        "sshSpec": machine.spec.ssh_spec.to_json(),
        "userData": {"name": owner.spec.bootstrap.data_secret_name, "namespace": machine.namespace},
        "ipv4": record.ipv4,
        "ipv6": record.ipv6,
        # Go CAPH takes the machine's addresses from the interfaces.
        "hardwareDetails": {"nics": [{"ip": record.ipv4}]} | hardware,
        "errorCount": 0,
        "errorMessage": "",
    }
    consumer = {"apiVersion": API_VERSION, "kind": type(machine).__name__}
    consumer |= {"name": machine.name, "namespace": machine.namespace}
    return [(host, {"status": stored, "consumerRef": consumer})]


def _statuses(objects: Rehearsal, report: Report) -> Statuses:
    statuses: Statuses = [(cluster, _cluster_status(cluster)) for cluster in objects.every(HetznerCluster)]
    machines: list[InfraMachine] = [*objects.every(HCloudMachine), *objects.every(HetznerBareMetalMachine)]
    for machine in machines:
        if not machine.spec.provider_id:
            if machine.status.addresses or machine.status.holds(CREATED):
                report.add(Level.ERROR, machine, "ServerBusy", f"Its server is still starting. {_FINISH}")
            statuses.append((machine, {"ready": False}))
            continue
        status = {
            "ready": True,
            "addresses": [address.to_json() for address in machine.status.addresses or []],
        }
        if isinstance(machine, HCloudMachine):
            # Without it, a machine with an imageURL would be sent through the rescue system again.
            status["bootState"] = "OperatingSystemRunning"
        statuses.append((machine, status))
    return statuses


def _cluster_status(cluster: HetznerCluster) -> Json:
    """Go CAPH cannot read any HetznerCluster while one has its failure domains as a list."""
    ours = cluster.status.to_json()
    kept = {
        n: ours[n]
        for n in ("networkStatus", "controlPlaneLoadBalancer", "hcloudPlacementGroups")
        if n in ours
    }
    domains = {region: {"controlPlane": True} for region in cluster.spec.control_plane_regions}
    endpoint = cluster.spec.control_plane_endpoint
    return kept | {"ready": bool(endpoint and endpoint.host), "failureDomains": domains}


def _warn_of_clusters(objects: Rehearsal, report: Report) -> None:
    clusters = objects.every(HetznerCluster)
    names = Counter(cluster.name for cluster in clusters)
    for cluster in clusters:
        if cluster.ccm_mode != "external":
            message = "Unless it runs a cloud controller manager of its own, install one: ours goes with us."
            report.add(Level.WARNING, cluster, "NeedsCCM", message)
        if names[cluster.name] > 1:
            message = "Another has the same name. If they share a project, Syself's provider mixes them up."
            report.add(Level.WARNING, cluster, "NameShared", message)
