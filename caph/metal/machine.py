"""The reconciler of HetznerBareMetalMachines: it claims a host, drives the state table and lets go."""

from caph import wake
from caph.api import names
from caph.api.base import Initialization, Key
from caph.api.cluster import HetznerCluster
from caph.api.host import HetznerBareMetalHost
from caph.api.machine import Address
from caph.api.metal import HetznerBareMetalMachine
from caph.errors import Waiting
from caph.kube import conditions, credentials, machines
from caph.kube.cache import by_namespace
from caph.kube.reconciler import Reconciler
from caph.metal import adoption, boot, layout, pool, reservation, steps
from caph.metal.claim import Claim, Workshop
from caph.metal.record import Record, State
from caph.metal.visit import was_paused

LONGEST_HOSTNAME = 63


class MachineReconciler(Reconciler[HetznerBareMetalMachine]):
    kind = HetznerBareMetalMachine
    owner_kind = "Machine"

    def __init__(self, shop: Workshop) -> None:
        super().__init__(shop.manager)
        self._shop = shop
        self._hosts = shop.manager.cache(HetznerBareMetalHost)
        # The machines whose host was paused at the last look.
        self._held_up: set[Key] = set()

    async def reconcile(self, resource: HetznerBareMetalMachine) -> None:
        owners = machines.owners(self.manager, resource)
        claim = await adoption.existing_claim(self._shop, resource) or await self._new_claim(resource, owners)
        try:
            await self._check_host(claim, owners)
            await steps.advance(claim)
        finally:
            _mirror(claim)

    async def delete(self, resource: HetznerBareMetalMachine) -> None:
        claim = await adoption.existing_claim(self._shop, resource)
        if claim and claim.record.state not in (State.PREPARING, State.RELEASED):
            try:
                await self._release(claim)
            finally:
                _mirror(claim)
        with wake.untracked():
            hosts = self._hosts.select(by_namespace, resource.namespace)
        for host in hosts:
            claimed = claim is not None and host.key == claim.host_key
            if claimed or pool.is_reserved_for(host, resource):
                outcome = claim.record.outcome if claim and claimed else None
                await reservation.free(self._hosts, host, resource, outcome)

    async def _new_claim(self, machine: HetznerBareMetalMachine, owners: machines.Owners) -> Claim:
        if problems := layout.problems(machine.spec.install_image):
            message = f"installImage cannot be installed: {'; '.join(problems)}. Use a corrected template."
            raise Waiting("LayoutInvalid", message)
        machines.check_may_start(self.manager, machine, owners)
        _check_firewall(owners.hetzner_cluster)
        robot = await credentials.robot(self.manager, owners.hetzner_cluster)
        servers = await robot.servers(boot.RECHECK_ROBOT)
        unreleased = {server.server_number for server in servers if boot.is_in_use(server)}
        async with self._shop.choosing:
            host = pool.Pool(self._hosts.all(), self.cache.all()).choose(machine, unreleased)
            record = self._shop.new_record(machine, host, State.PREPARING)
            if len(record.hostname) > LONGEST_HOSTNAME:
                message = f"The hostname {record.hostname} is too long. Use shorter names."
                raise Waiting("HostnameTooLong", message)
            # The host first, and only if it is unchanged: another shard may be after it too.
            await reservation.reserve(self._hosts, host, machine)
            claim = Claim(self._shop, machine, host.name, record)
            await claim.save()
        self.events.normal(machine, "HostClaimed", f"{claim} is claimed.")
        return claim

    async def _check_host(self, claim: Claim, owners: machines.Owners) -> None:
        """Raises what keeps us from touching the host."""
        host, record = claim.host, claim.record
        await self._check_unpaused(claim)
        self._check_sole_holder(claim)
        await reservation.reserve(self._hosts, host, claim.machine)
        if record.failed or pool.out_of_service(host):
            await machines.ask_for_replacement(self.manager, owners.machine)
        if not record.failed and (state := pool.out_of_service(host)):
            raise Waiting(
                "HostOutOfService", f"{claim} is {state}, so its Machine is marked for replacement."
            )
        if owners.machine.deleting and not record.installed:
            raise Waiting("Deleting", "The Machine is being deleted, so its host is not installed.")

    async def _check_unpaused(self, claim: Claim) -> None:
        """A pause, of the host or the machine, does not count against the host's deadline."""
        host, key = claim.find_host(), claim.machine.key
        if host and pool.is_paused(host):
            self._held_up.add(key)
            raise Waiting("HostPaused", f"The host {host.name} is paused. Unpause it to go on.", passing=True)
        if key in self._held_up or was_paused(self.cache.peek(key)):
            await claim.restart_deadline()
            self._held_up.discard(key)

    def _check_sole_holder(self, claim: Claim) -> None:
        """Two machines can name one server after a restore. Then neither may write to it."""
        rivals = [
            m for m in self.cache.select(Record.server_of, claim.record.server) if m.key != claim.machine.key
        ]
        if rivals:
            message = f"{claim} is also claimed by {'/'.join(rivals[0].key)}. Delete one of the two Machines."
            raise Waiting("HostClaimedTwice", message)

    async def _release(self, claim: Claim) -> None:
        await self._check_unpaused(claim)
        if len(self.cache.select(Record.server_of, claim.record.server)) > 1:
            return await claim.enter(State.RELEASED, outcome=None)  # The server is the other machine's now.
        if claim.record.state == State.ATTACHING:  # The host itself is untouched.
            await claim.enter(State.TIDYING)
        if claim.record.state not in steps.ENDING:
            if hetzner_cluster := self.manager.hetzner_cluster_of(claim.machine):
                _mirror(claim)
                machines.check_left_load_balancer(claim.machine, hetzner_cluster)
            await boot.refresh_address(claim)
            await claim.enter(State.DEPROVISIONING, outcome=self._outcome(claim))
        return await steps.advance(claim)

    def _outcome(self, claim: Claim) -> str | None:
        host, owner = claim.find_host(), self.manager.machine_of(claim.machine)
        if not claim.record.provisioned or (host and pool.out_of_service(host)):
            return claim.record.outcome
        verdicts = ("HealthCheckSucceeded", "OwnerRemediated")
        unhealthy = owner and any(c.type in verdicts and c.status == "False" for c in owner.status.conditions)
        return "failed" if unhealthy else "served"


def _check_firewall(hetzner_cluster: HetznerCluster) -> None:
    synced = hetzner_cluster.status.condition(conditions.FIREWALLS_SYNCED)
    if synced and synced.reason == "FirewallFull":
        message = f"No host is claimed, since no cloud node would hear it. {synced.message}"
        raise Waiting(synced.reason, message)


def _mirror(claim: Claim) -> None:
    """Rebuild the machine's status from the record."""
    machine, record = claim.machine, claim.record
    status = machine.status
    status.host, status.phase = claim.host_key[1], record.state
    status.last_remediated_at = machine.metadata.annotations.get(
        names.LAST_REMEDIATED, status.last_remediated_at
    )
    if record.provisioned:
        status.initialization = Initialization(provisioned=True)
    if record.installed:
        addresses = [Address(type="ExternalIP", address=ip) for ip in (record.ipv4, record.ipv6) if ip]
        if record.vswitch and record.vswitch.configured:
            addresses.append(Address(type="InternalIP", address=record.vswitch.address))
        status.addresses = [
            *addresses,
            Address(type="Hostname", address=record.hostname),
            Address(type="InternalDNS", address=record.hostname),
        ]
