"""The reconciler of HCloudMachines."""

import contextlib

from caph import clock, wake
from caph.api import names
from caph.api.base import Initialization
from caph.api.machine import Address, HCloudMachine
from caph.cloud import firewalls, image_url, network, order
from caph.cloud import server as servers
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.backoff import Backoff
from caph.hetzner.errors import HetznerError
from caph.hetzner.resources import Server
from caph.kube import conditions, credentials, gate, machines
from caph.kube.machines import Owners
from caph.kube.manager import Manager
from caph.kube.reconciler import Reconciler

CREATED = "ServerCreated"
RETIRING = "ServerTypeRetiring"


class MachineReconciler(Reconciler[HCloudMachine]):
    """The provider ID is written only once the server runs: until then a failed one can be replaced."""

    kind = HCloudMachine
    owner_kind = "Machine"
    condition_types = (CREATED, RETIRING, servers.SHUTDOWN)

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self._created: Backoff[str] = Backoff(probe=0)

    def spoils_ready(self, obstacle: Waiting) -> bool:
        """Not being able to look says nothing about the server."""
        blind = isinstance(obstacle, HetznerError | credentials.CredentialsError)
        return not blind and super().spoils_ready(obstacle)

    async def reconcile(self, machine: HCloudMachine) -> None:
        owners = machines.owners(self.manager, machine)
        if not (machine.spec.provider_id or owners.machine.spec.provider_id or machine.status.holds(CREATED)):
            # After a restore, the control plane that exists may be this machine's own server.
            with contextlib.suppress(gate.ControlPlaneExists):
                machines.check_may_start(self.manager, machine, owners)
        scope = await Scope.open(self.manager, owners.hetzner_cluster)
        with conditions.step(machine, CREATED):
            server = await self._obtain(scope, machine, owners)
        _publish(machine, server)
        self._announce_retirement(machine, server)
        if machine.provisioned or owners.machine.spec.provider_id:
            await self._announce(machine, server)
            await _keep_running(scope, owners, server)
            await firewalls.attach(scope, machine, server)
            await scope.project.add_labels(server, machine.spec.labels or {})
        else:
            await self._first_boot(scope, machine, owners, server)
            await self._announce(machine, server)

    async def delete(self, machine: HCloudMachine) -> None:
        cluster = self.manager.hetzner_cluster_of(machine)
        built = cluster is not None and credentials.may_have_built(self.manager, cluster)
        if not built and not machine.spec.provider_id and not machine.status.holds(CREATED):
            return
        scope = await Scope.open(self.manager, machines.hetzner_cluster(self.manager, machine))
        server = await servers.find(scope, machine, max_age=0)
        if server and not machine.status.condition(servers.SHUTDOWN):
            # Its labels and its protection may have changed since the last audit.
            server = await scope.project.servers.fresh(server.id, max_age=5)
        if server is None:
            return
        if not servers.belongs_to(scope, machine, server) and not _is_inherited(scope, machine, server):
            if servers.known_id(scope, machine):
                self.events.warning(
                    machine, "ServerKept", f"The {server} stays, as it lacks this machine's labels."
                )
            return
        if not scope.project.servers.is_deleting(server.id):
            await _check_unprotected(scope, server)
            machines.check_left_load_balancer(machine, scope.cluster)
            await servers.shut_down(scope, machine, server)
        if not await scope.project.delete(server):
            raise Waiting("Deleting", f"Hetzner is deleting {server}.")

    async def _obtain(self, scope: Scope, machine: HCloudMachine, owners: Owners) -> Server:
        server, id = await servers.find(scope, machine), servers.known_id(scope, machine)
        if server is None and (id or machine.spec.provider_id):
            raise await self._lost(machine, owners, id)
        if server is None:
            return await self._create(scope, machine, owners)
        if _is_inherited(scope, machine, server):
            # Not at once: until the cluster has adopted its own resources, this server vouches for them.
            raise Waiting(
                "WaitingForAdoption", "The HetznerCluster has yet to adopt this server.", passing=True
            )
        if servers.belongs_to(scope, machine, server):
            return server
        holder = ownership.claimed_by(server)
        await scope.project.servers.fresh(server.id, max_age=55)
        raise Waiting(
            "ServerNotOwned" if id else "NameTaken",
            f"The {server} (ID {server.id}) lacks this machine's labels and is left alone"
            + (f": it belongs to the cluster {holder}." if holder else ".")
            + (
                " Restore its labels if it is this machine's."
                if id
                else " Rename that server or this machine."
            ),
            60,
        )

    async def _lost(self, machine: HCloudMachine, owners: Owners, id: int | None) -> Waiting:
        if id is None:
            return Waiting("ProviderIDInvalid", "spec.providerID is not hcloud://<server ID>. Leave it out.")
        await machines.ask_for_replacement(self.manager, owners.machine)
        machine.status.instance_state = None
        message = (
            f"The server {id} no longer exists. A MachineHealthCheck replaces the Machine; else delete it."
        )
        self.events.warning(machine, "ServerNotFound", message)
        return Waiting("ServerNotFound", message)

    async def _create(self, scope: Scope, machine: HCloudMachine, owners: Owners) -> Server:
        if machine.status.holds(CREATED):  # The next server's boot is timed from its own creation.
            conditions.remove(machine, CREATED)
        machine.status.addresses = None
        machines.check_may_start(self.manager, machine, owners)
        if held := self._created.held(machine.metadata.uid):
            raise Waiting("ServerFailed", "The last server failed before it ran. Another is tried.", held[1])
        server = await order.place(scope, machine, owners)
        self._created.fail(machine.metadata.uid, "", 15, 600)
        message = f"Created {server} with ID {server.id} and type {server.server_type.name}."
        self.events.normal(machine, "ServerCreated", message)
        return server

    def _announce_retirement(self, machine: HCloudMachine, server: Server) -> None:
        name, location = server.server_type.name, server.location.name
        if day := server.server_type.retirements.get(location):
            message = (
                f"Hetzner sells no {name} in {location} after {day}. This server stays; change the template."
            )
            conditions.put(machine, RETIRING, True, "ServerTypeDeprecated", message)
            self.events.warning(machine, "ServerTypeDeprecated", message)
        else:
            conditions.remove(machine, RETIRING)

    async def _first_boot(self, scope: Scope, machine: HCloudMachine, owners: Owners, server: Server) -> None:
        created = machine.status.condition(CREATED)
        private = await network.require(scope) if scope.cluster.spec.network else None
        server = await servers.join_borrowed_network(scope, server, private)
        written = await image_url.install(self.manager, machine, owners, scope.project, server)
        waited = clock.since(written or created.last_transition_time or "") if created else 0
        if waited >= servers.BOOT_DEADLINE:  # It may have started while we could not look.
            server = await scope.project.servers.fresh(server.id, max_age=10) or server
        try:
            await servers.boot(scope, server, private, waited)
        except Waiting:
            if waited < servers.BOOT_DEADLINE:
                raise
            message = f"The {server} did not start in its network within {servers.BOOT_DEADLINE} s."
            self.events.warning(machine, "ServerFailed", message)
            if machine.spec.provider_id:
                await machines.ask_for_replacement(self.manager, owners.machine)
                raise Waiting("ServerFailed", f"{message} Delete the Machine.") from None
            await scope.project.delete(server)
            raise Waiting("ServerFailed", f"{message} It is deleted and replaced.") from None

    async def _announce(self, machine: HCloudMachine, server: Server) -> None:
        if not machine.spec.provider_id:
            await self.cache.patch(machine, {"spec": {"providerID": f"hcloud://{server.id}"}})
        machine.status.initialization = Initialization(provisioned=True)
        self._created.clear(machine.metadata.uid)


def _is_inherited(scope: Scope, machine: HCloudMachine, server: Server) -> bool:
    return server.id == machine.server_id and scope.owner.may_inherit(server)


async def _keep_running(scope: Scope, owners: Owners, server: Server) -> None:
    if server.status in ("running", "migrating"):
        await servers.attach(scope, server, await network.find(scope))
        return
    if server.status != "off":
        scope.project.servers.poll_until(
            server.id, lambda current: current.status in ("running", "off"), "change"
        )
    elif owners.machine.status.holds("NodeReady"):
        await scope.project.servers.fresh(server.id, max_age=30)
        wake.after(30)
    raise Waiting("ServerNotRunning", f"The {server} is {server.status}. Power it on, or delete the Machine.")


async def _check_unprotected(scope: Scope, server: Server) -> None:
    if server.protection.delete:
        await scope.project.servers.fresh(server.id, max_age=55)
        message = f"The {server} is protected against deletion. Lift that in the Hetzner Console."
        raise Waiting("ResourceProtected", message, 60)


def _publish(machine: HCloudMachine, server: Server) -> None:
    status = machine.status
    status.addresses = [
        *(Address(type="ExternalIP", address=ip) for ip in (server.ipv4, server.ipv6) if ip),
        *(Address(type="InternalIP", address=net.ip) for net in server.private_net),
    ] or None
    status.failure_domain = server.location.name
    status.instance_state = server.status
    status.server_type = server.server_type.name
    status.last_remediated_at = machine.metadata.annotations.get(
        names.LAST_REMEDIATED, status.last_remediated_at
    )
