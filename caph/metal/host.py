"""The reconciler of HetznerBareMetalHosts. It reports and inspects: a claiming machine does the rest."""

from caph.api.base import Key
from caph.api.core import Cluster
from caph.api.host import INSPECT, INSPECTION, PERMANENT_ERROR, HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine
from caph.errors import Waiting
from caph.kube.conditions import READY
from caph.kube.manager import Manager
from caph.kube.reconciler import Reconciler
from caph.metal import inspection, pool, steps
from caph.metal.inspection import Inspection
from caph.metal.record import Record, State, now
from caph.metal.visit import was_paused


def _by_host(machine: HetznerBareMetalMachine) -> Key:
    return machine.namespace, machine.host_name or ""


def _by_server(host: HetznerBareMetalHost) -> int:
    return host.spec.server_id


class HostReconciler(Reconciler[HetznerBareMetalHost]):
    kind = HetznerBareMetalHost

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        self._machines = manager.cache(HetznerBareMetalMachine)

    def cluster_of(self, resource: HetznerBareMetalHost) -> Cluster | None:
        lender = inspection.lender(self.manager, resource)
        return self.manager.cluster_of(resource) or (self.manager.cluster_of(lender) if lender else None)

    async def reconcile(self, resource: HetznerBareMetalHost) -> None:
        machine = self._machine_of(resource)
        await self._inspect(resource)
        if (error := resource.metadata.annotations.get(PERMANENT_ERROR)) is not None:
            message = f"{error} Remove the annotation {PERMANENT_ERROR} to use the host again."
            raise Waiting("PermanentError", message.strip())
        if resource.spec.maintenance_mode:
            raise Waiting("Maintenance", "The host is not used while spec.maintenanceMode is true.")
        if machine is None:
            self._check_free(resource)
        elif (ready := machine.status.condition(READY)) is None:
            raise Waiting("Claimed", f"The machine {machine.name} has claimed the host.")
        elif ready.status != "True":
            raise Waiting(ready.reason or "Claimed", ready.message)

    async def delete(self, resource: HetznerBareMetalHost) -> None:
        await self._inspect(resource)
        if machine := self._machine_of(resource):
            message = f"The host goes once the machine {machine.name} has released it. Delete its Machine."
            raise Waiting("WaitingForRelease", message)

    def _machine_of(self, host: HetznerBareMetalHost) -> HetznerBareMetalMachine | None:
        return next(iter(self._machines.select(_by_host, host.key)), None)

    async def _inspect(self, host: HetznerBareMetalHost) -> None:
        """Take the next step of an inspection, if there is one. Rebuilds the status either way."""
        try:
            if visit := await self._inspection(host):
                await steps.advance(visit)
        finally:
            self._mirror(host)

    async def _inspection(self, host: HetznerBareMetalHost) -> Inspection | None:
        wanted, record = await self._wants_inspection(host), Record.of(host, INSPECTION)
        if record is None:
            if not wanted:
                return None
            self._check_free(host)
            record = Record(server=host.spec.server_id, state=State.PREPARING, since=now())
        visit = Inspection(self.manager, host, record)
        if was_paused(self.cache.peek(host.key)):
            await visit.restart_deadline()
        if not wanted and record.state != State.TIDYING:
            await visit.finish()
        return None if visit.record.at_rest else visit

    async def _wants_inspection(self, host: HetznerBareMetalHost) -> bool:
        """A request that cannot be served is dropped. Kept, it would reboot the host at some later time."""
        if INSPECT not in host.metadata.annotations or host.deleting:
            return False
        reference = host.spec.consumer_ref
        held = self._machine_of(host) or self._machines.select(Record.server_of, host.spec.server_id)
        if held or (reference and reference.name):
            state = "claimed"
        elif host.spec.maintenance_mode:
            state = "in maintenance mode"
        else:
            return True
        await self.cache.annotate(host, {INSPECT: None}, exclusive=True)
        self.events.warning(host, "InspectionRefused", f"The host is {state}, so it is not inspected.")
        return False

    def _check_free(self, host: HetznerBareMetalHost) -> None:
        if twin := pool.Pool(self.cache.select(_by_server, host.spec.server_id), ()).twin(host):
            message = f"The host {'/'.join(twin.key)} has the same serverID. Delete one of the two."
            raise Waiting("DuplicateServerID", message)
        name = host.spec.consumer_ref.name if host.spec.consumer_ref else None
        if name and not self._machines.get((host.namespace, name)):
            message = f"The machine {name} does not exist. Restore it, or remove spec.consumerRef."
            raise Waiting("ConsumerMissing", message)

    def _mirror(self, host: HetznerBareMetalHost) -> None:
        machine, status = self._machine_of(host), host.status
        record = Record.of(machine) if machine else Record.of(host, INSPECTION)
        status.provisioning_state, status.since = (record.state, record.since) if record else (None, None)
        if record and record.ipv4:
            status.ipv4, status.ipv6 = record.ipv4, record.ipv6 or None
        status.hardware_details = inspection.hardware(host)
