"""Checks of hosts, and that a group of bare-metal machines could be installed on them."""

from caph.api.cluster import HetznerCluster
from caph.api.host import ALLOW_INSTALL, INSPECT, HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine, HetznerBareMetalMachineSpec
from caph.errors import Waiting
from caph.kube import credentials
from caph.metal import boot, disks, inspection, pool
from caph.metal.record import Record
from caph.rescue import commands, keys
from caph.tools.check.planned import MachineGroup, PlannedCluster
from caph.tools.rehearsal import Rehearsal
from caph.tools.report import Caution, Unchecked, title


def check_host(rehearsal: Rehearsal, host: HetznerBareMetalHost) -> None:
    """What is wrong whichever machine gets it."""
    if twin := pool.Pool(rehearsal.every(HetznerBareMetalHost), ()).twin(host):
        raise Waiting("DuplicateServerID", f"{title(twin)} has the same serverID. Keep one.")
    if INSPECT in host.metadata.annotations:
        _check_inspection(rehearsal, host)
    raise Unchecked("Disks", "Whether the hosts have the hinted disks: only the rescue system can tell.")


def _check_inspection(rehearsal: Rehearsal, host: HetznerBareMetalHost) -> None:
    lender, wanted = inspection.lender(rehearsal, host), host.metadata.annotations[INSPECT]
    if lender is None:
        known = [c.name for c in rehearsal.every(HetznerCluster) if c.namespace == host.namespace]
        message = f"{INSPECT} must name a HetznerCluster of the namespace, not {wanted!r}."
        # With none at all, it may be in files that we were not given.
        raise (Waiting if known else Caution)(
            "InspectionClusterNotFound", f"{message} Known: {', '.join(known) or 'none'}."
        )
    if lender.spec.ssh_keys.robot_rescue_secret_ref is None:
        message = f"An inspection needs sshKeys.robotRescueSecretRef, which {title(lender)} lacks."
        raise Waiting("RescueKeyMissing", message)
    message = f"{INSPECT} reboots the server into rescue each time it is applied. Keep it out of Git."
    raise Caution("InspectionRequested", message)


async def rescue_key(planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec) -> None:
    await keys.rescue_key(planned.scope.manager, planned.cluster)


async def system_key(planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec) -> None:
    if spec.ssh_spec and spec.ssh_spec.secret_ref.name:
        await keys.load(planned.scope.manager, planned.cluster.namespace, spec.ssh_spec.secret_ref)


async def way_to_endpoint(
    planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec
) -> None:
    balancer = planned.cluster.spec.load_balancer
    if balancer and balancer.public is False and not planned.cluster.spec.v_switch:
        message = "Hosts cannot reach a load balancer with public: false. Give the HetznerCluster a vSwitch."
        raise Waiting("NoRouteToControlPlane", message)


async def bootstrap_format(
    planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec
) -> None:
    if group.foreign_bootstrap and not spec.install_image.image_url_command:
        message = (
            "installimage hands the bootstrap data to cloud-init, which reads neither Talos's nor Ignition."
        )
        raise Waiting("BootstrapDataInvalid", f"{message} Write the image with installImage.imageURLCommand.")


async def vlan_setup(planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec) -> None:
    if planned.cluster.spec.v_switch and (command := spec.install_image.image_url_command):
        message = f"Its hosts get a private address only if {command} sets up the VLAN and prints"
        raise Caution("VSwitchNotConfigured", f"{message} {commands.VSWITCH_DONE}.")


async def enough_hosts(
    planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec
) -> None:
    hosts = _selected(planned, spec)
    problems = {h.name: disks.hints_problem(spec.install_image, h.spec.root_device_hints) for h in hosts}
    unfit = "".join(f" {name}: {problem}." for name, problem in problems.items() if problem)
    usable = sum(not problems[host.name] and not pool.out_of_service(host) for host in hosts)
    if unfit or usable < group.replicas:
        message = f"Hosts that match hostSelector and can be used: {usable}, for {group.replicas} machines."
        # With no host at all, they may be in files that we were not given.
        fails = hosts and usable < group.replicas
        raise (Waiting if fails else Caution)("NoFreeHost", message + unfit)


async def robot_servers(
    planned: PlannedCluster, group: MachineGroup, spec: HetznerBareMetalMachineSpec
) -> None:
    manager = planned.scope.manager
    robot = await credentials.robot(manager, planned.cluster)
    servers = {server.server_number: server for server in await robot.servers()}
    held = {Record.server_of(machine) for machine in manager.cache(HetznerBareMetalMachine).all()}
    unreleased = []
    for host in _selected(planned, spec):
        name = f"Host {host.name} (server {host.spec.server_id})"
        server = boot.check_reachable(name, servers.get(host.spec.server_id))
        if boot.is_in_use(server) and server.server_number not in held and not host.flag(ALLOW_INSTALL):
            unreleased.append(host.name)
    if unreleased:
        raise Caution(
            "HostNotReleased",
            f"By their names in Robot, a cluster uses or never released {', '.join(unreleased)}."
            f" No new machine installs such a host without the annotation {ALLOW_INSTALL}=true.",
        )


def _selected(planned: PlannedCluster, spec: HetznerBareMetalMachineSpec) -> list[HetznerBareMetalHost]:
    hosts = planned.scope.manager.cache(HetznerBareMetalHost).all()
    return [
        host
        for host in hosts
        if host.namespace == planned.cluster.namespace
        and pool.matches(spec.host_selector, host.metadata.labels)
    ]


CHECKS = (rescue_key, system_key, way_to_endpoint, bootstrap_format, vlan_setup, enough_hosts, robot_servers)
