"""The reconciler of HetznerBareMetalMachines: it claims a host, drives the state table and lets go."""

import secrets

from caph import wake
from caph.api import names
from caph.api.base import API_VERSION, Initialization, Json, Key
from caph.api.host import FAILED_MACHINES, PERMANENT_ERROR, REBOOT, HetznerBareMetalHost
from caph.api.machine import Address
from caph.api.metal import CONSTANT_HOSTNAME, HetznerBareMetalMachine, server_number
from caph.errors import Waiting
from caph.kube import credentials, machines
from caph.kube.cache import by_namespace
from caph.kube.reconciler import Reconciler
from caph.metal import boot, layout, pool, steps, vswitch
from caph.metal.claim import Claim, Workshop
from caph.metal.record import Record, State, now
from caph.metal.visit import was_paused

MOST_FAILURES = 3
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
        claim = await self._existing_claim(resource) or await self._new_claim(resource, owners)
        try:
            await self._check_host(claim, owners)
            await steps.advance(claim)
        finally:
            _mirror(claim)

    async def delete(self, resource: HetznerBareMetalMachine) -> None:
        claim = await self._existing_claim(resource)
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
                await self._free(host, resource, claim.record.outcome if claim and claimed else None)

    async def _existing_claim(self, machine: HetznerBareMetalMachine) -> Claim | None:
        record = Record.of(machine)
        if record and machine.host_name:
            if machine.spec.provider_id and not record.installed and record.state != State.RELEASED:
                return await self._adopt(machine)
            claim = Claim(self._shop, machine, machine.host_name, record)
            await claim.save()  # Brings back a provider ID that was reset.
            return claim
        return await self._adopt(machine)

    async def _adopt(self, machine: HetznerBareMetalMachine) -> Claim | None:
        """Take over a host that is installed already: by Go CAPH, or by us before the record was lost."""
        owner = self.manager.machine_of(machine)
        provider_id = machine.spec.provider_id or (owner.spec.provider_id if owner else None)
        number = server_number(provider_id)
        host = self._installed_host(machine, number)
        if host is None and provider_id and not machine.deleting:
            message = (
                f"No HetznerBareMetalHost in this namespace has the server of {provider_id}. Apply it again."
            )
            raise Waiting("HostNotFound", message, passing=True)
        if host is None:
            return None
        stored = host.spec.status or {}
        record = self._record(machine, host, State.PROVISIONED if provider_id else State.BOOTING)
        claim = Claim(self._shop, machine, host.name, record)
        record.installed, record.vswitch = True, vswitch.recover(claim)
        if stored.get("ipv4") and pool.is_reserved_for(host, machine):
            record.ipv4, record.ipv6 = stored["ipv4"], stored.get("ipv6", "")
        elif server := await (await claim.robot()).server(record.server):
            record.ipv4, record.ipv6 = server.server_ip or "", server.ipv6 or ""
        if record.state == State.BOOTING and not claim.has_ssh:
            record.state = State.PROVISIONED
        await claim.save()
        self.events.normal(machine, "Adopted", f"{claim} is installed already, and is left running.")
        return claim

    def _installed_host(
        self, machine: HetznerBareMetalMachine, number: int | None
    ) -> HetznerBareMetalHost | None:
        named = self._hosts.get((machine.namespace, machine.host_name or ""))
        if number is None:
            # Go CAPH sets the provider ID only after cloud-init.
            state = (named.spec.status or {}).get("provisioningState") if named else None
            is_ours = named and pool.is_reserved_for(named, machine)
            return named if is_ours and state in (State.ENSURE_PROVISIONED, State.PROVISIONED) else None
        hosts = [*([named] if named else []), *self._hosts.select(by_namespace, machine.namespace)]
        return next((host for host in hosts if host.spec.server_id == number), None)

    def _record(self, machine: HetznerBareMetalMachine, host: HetznerBareMetalHost, state: State) -> Record:
        cluster = self.manager.cluster_of(machine)
        name = machine.name
        if cluster and (cluster.flag(CONSTANT_HOSTNAME) or machine.flag(CONSTANT_HOSTNAME)):
            name = f"{cluster.name}-{host.spec.server_id}"
        return Record(
            server=host.spec.server_id,
            hostname=boot.IN_USE + name,
            state=state,
            since=now(),
            claim=secrets.token_hex(8),
        )

    async def _new_claim(self, machine: HetznerBareMetalMachine, owners: machines.Owners) -> Claim:
        if problems := layout.problems(machine.spec.install_image):
            message = f"installImage cannot be installed: {'; '.join(problems)}. Use a corrected template."
            raise Waiting("LayoutInvalid", message)
        machines.check_may_start(self.manager, machine, owners)
        robot = await credentials.robot(self.manager, owners.hetzner_cluster)
        servers = await robot.servers(boot.RECHECK_ROBOT)
        unreleased = {server.server_number for server in servers if boot.is_in_use(server)}
        async with self._shop.choosing:
            host = pool.Pool(self._hosts.all(), self.cache.all()).choose(machine, unreleased)
            record = self._record(machine, host, State.PREPARING)
            if len(record.hostname) > LONGEST_HOSTNAME:
                message = f"The hostname {record.hostname} is too long. Use shorter names."
                raise Waiting("HostnameTooLong", message)
            # The host first, and only if it is unchanged: another shard may be after it too.
            await self._reserve(host, machine)
            claim = Claim(self._shop, machine, host.name, record)
            await claim.save()
        self.events.normal(machine, "HostClaimed", f"{claim} is claimed.")
        return claim

    async def _reserve(self, host: HetznerBareMetalHost, machine: HetznerBareMetalMachine) -> None:
        """Show the claim on the host. Go CAPH's owner reference would delete the host with the machine."""
        cluster = machine.metadata.labels.get(names.CLUSTER_NAME)
        shown = (
            pool.is_reserved_for(host, machine) and host.metadata.labels.get(names.CLUSTER_NAME) == cluster
        )
        if not shown or host.owner(self.kind.__name__):
            reference = {"apiVersion": API_VERSION, "kind": self.kind.__name__}
            reference |= {"name": machine.name, "namespace": machine.namespace}
            await self._hosts.patch(host, _consumer_patch(host, reference, cluster), exclusive=True)

    async def _check_host(self, claim: Claim, owners: machines.Owners) -> None:
        """Raises what keeps us from touching the host."""
        host, record = claim.host, claim.record
        await self._check_unpaused(claim)
        self._check_sole_holder(claim)
        await self._reserve(host, claim.machine)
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

    async def _free(
        self, host: HetznerBareMetalHost, machine: HetznerBareMetalMachine, outcome: str | None
    ) -> None:
        reference = host.spec.consumer_ref
        if reference and reference.name and not pool.is_reserved_for(host, machine):
            return
        patch = _consumer_patch(host, None, None)
        patch["spec"]["status"] = None  # Go CAPH's record of the installation that has just ended
        patch["metadata"]["annotations"] = {REBOOT: None} | _history(host, machine.name, outcome)
        await self._hosts.patch(host, patch, exclusive=True)


def _consumer_patch(host: HetznerBareMetalHost, reference: Json | None, cluster: str | None) -> Json:
    owners = [
        ref.to_json() for ref in host.metadata.owner_references if ref.kind != "HetznerBareMetalMachine"
    ]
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
