"""External remediation for both machine kinds: reboot a few times, then hand back to Cluster API."""

from abc import abstractmethod
from typing import Generic, TypeVar

import durationpy

from caph import clock
from caph.api import names
from caph.api.base import Model
from caph.api.core import Machine
from caph.api.machine import InfraMachine
from caph.api.remediation import Remediation, Strategy
from caph.errors import Waiting
from caph.hetzner.errors import HetznerError
from caph.kube.client import path_of
from caph.kube.reconciler import Reconciler

R = TypeVar("R", bound=Remediation)
M = TypeVar("M", bound=InfraMachine)

_REBOOTS = names.PREFIX + "reboots"
_HANDED_BACK = "OwnerRemediated"
_AFTER_REFUSAL = 30
# How long a refused reboot is asked for. A request that never ends holds up the health check's others.
_PATIENCE = 300
_PATIENCE_IN_OUTAGE = 7200


class Reboots(Model):
    """Kept in an annotation and written before each reboot, so that neither a kill nor a move repeats one."""

    count: int = 0
    at: str | None = None
    refused_at: str | None = None
    refused_since: str | None = None


def _seconds(duration: str) -> float:
    return durationpy.from_str(duration).total_seconds()


def _is_false(machine: Machine, type: str) -> bool:
    condition = machine.status.condition(type)
    return condition is not None and condition.status == "False"


class Remediator(Reconciler[R], Generic[R, M]):
    has_finalizer = False
    owner_kind = "Machine"
    machine_kind: type[M]

    @abstractmethod
    async def hopeless(self, infra: M) -> str | None:
        """Why a reboot cannot help the machine, if that is certain."""

    @abstractmethod
    async def reboot(self, infra: M) -> None:
        """Raises only if the reboot certainly did not happen."""

    async def exhausted(self, remediation: R, infra: M) -> None:
        """Called when all reboots have failed."""

    async def reconcile(self, resource: R) -> None:
        machine = self.manager.machine_of(resource)
        if machine is None:
            raise Waiting("WaitingForOwner", "The Machine of this request does not exist.", passing=True)
        reboots, status = self._reboots(resource), resource.status
        status.retry_count, status.last_remediated = reboots.count, reboots.at
        if machine.deleting or _is_false(machine, _HANDED_BACK):
            status.phase = "Deleting machine"
            return
        if hold := {names.SKIP_REMEDIATION, names.PAUSED} & machine.metadata.annotations.keys():
            raise Waiting(
                "RemediationHeld", f"Nothing is done while the Machine has the annotation {min(hold)}."
            )
        await self._remediate(resource, machine, resource.spec.strategy or Strategy(timeout="0s"), reboots)

    def _reboots(self, resource: R) -> Reboots:
        if text := resource.metadata.annotations.get(_REBOOTS):
            return Reboots.model_validate_json(text)
        # Go CAPH counts in the status.
        return Reboots(count=resource.status.retry_count or 0, at=resource.status.last_remediated)

    async def _remediate(self, resource: R, machine: Machine, strategy: Strategy, reboots: Reboots) -> None:
        limit, timeout = strategy.retry_limit or 0, _seconds(strategy.timeout)
        if reboots.at:
            waited = clock.since(reboots.at)
            resource.status.phase = "Running" if reboots.count < limit else "Waiting"
            if waited < timeout:
                message = (
                    f"After reboot {reboots.count} of {limit}, the Node has {strategy.timeout} to recover."
                )
                raise Waiting("WaitingForRecovery", message, timeout - waited, passing=True)
            if await self._has_recovered(machine, 2 * timeout - waited):
                resource.status.phase = "Succeeded"
                return None
        infra = self.manager.cache(self.machine_kind).get(
            (machine.namespace, machine.spec.infrastructure_ref.name)
        )
        if infra is None or not (machine.spec.provider_id or infra.provisioned):
            return await self._hand_back(resource, machine, "it was never provisioned")
        if why := _needs_no_reboot(infra, strategy, reboots) or await self.hopeless(infra):
            return await self._hand_back(resource, machine, why)
        if reboots.count >= limit:
            await self.exhausted(resource, infra)
            return await self._hand_back(resource, machine, "rebooting did not help")
        try:
            return await self._reboot(resource, infra, reboots)
        except HetznerError as refusal:
            outage = refusal.passing or "Credentials" in refusal.reason
            patience = _PATIENCE_IN_OUTAGE if outage else _PATIENCE
            if clock.since(reboots.refused_since or clock.stamp()) < patience:
                raise
            return await self._hand_back(resource, machine, f"Hetzner refuses its reboot ({refusal.code})")

    async def _has_recovered(self, machine: Machine, grace: float) -> bool:
        """A health check may look at more than NodeHealthy. It wins if it still objects after `grace`."""
        if not machine.status.holds("NodeHealthy"):
            return False
        await self.manager.cache(Machine).annotate(machine, {names.REMEDIATE_MACHINE: None})
        if not _is_false(machine, "HealthCheckSucceeded"):
            return True
        if grace > 0:
            raise Waiting("WaitingForHealthCheck", "The Node is healthy again.", grace, passing=True)
        return False

    async def _reboot(self, resource: R, infra: M, before: Reboots) -> None:
        if before.refused_at and (left := _AFTER_REFUSAL - clock.since(before.refused_at)) > 0:
            raise Waiting(
                "RebootRefused", "The reboot was refused, and is asked for again.", left, passing=True
            )
        reboots = Reboots(count=before.count + 1, at=clock.stamp("milliseconds"))
        await self.cache.annotate(resource, {_REBOOTS: reboots.model_dump_json()}, exclusive=True)
        try:
            await self.reboot(infra)
        except Waiting:
            since = before.refused_since or reboots.at
            refused = before.model_copy(update={"refused_at": reboots.at, "refused_since": since})
            await self.cache.annotate(resource, {_REBOOTS: refused.model_dump_json()})
            raise
        await self.manager.cache(self.machine_kind).annotate(infra, {names.LAST_REMEDIATED: reboots.at})
        self.events.normal(resource, "Rebooting", f"Reboot {reboots.count} of the machine {infra.name}.")
        raise Waiting("WaitingForRecovery", "A reboot was asked for.", 0, passing=True)

    async def _hand_back(self, resource: R, machine: Machine, why: str) -> None:
        """Its MachineSet or control plane replaces a Machine that has this condition."""
        message = f"The Machine {machine.name} is handed back for replacement: {why}."
        condition = {"type": _HANDED_BACK, "status": "False", "reason": "WaitingForRemediation"}
        condition |= {"message": message, "lastTransitionTime": clock.stamp()}
        # The cache holds only some of the conditions, and a patch replaces them all.
        live = await self.manager.kube.request("GET", path_of(machine))
        others = [c for c in live.get("status", {}).get("conditions", []) if c["type"] != _HANDED_BACK]
        guard = {"resourceVersion": live["metadata"]["resourceVersion"]}
        patch = {"metadata": guard, "status": {"conditions": [*others, condition]}}
        await self.manager.kube.merge(f"{path_of(machine)}/status", patch)
        self.events.warning(resource, "HandedBack", message)
        resource.status.phase = "Deleting machine"


def _needs_no_reboot(infra: InfraMachine, strategy: Strategy, reboots: Reboots) -> str | None:
    if not strategy.retry_limit:
        return "retryLimit allows no reboot"
    last = infra.metadata.annotations.get(names.LAST_REMEDIATED) or infra.status.last_remediated_at
    if not reboots.count and last and clock.since(last) < _seconds(strategy.cooldown):
        return f"it is unhealthy again within {strategy.cooldown} of a reboot"
    return None
