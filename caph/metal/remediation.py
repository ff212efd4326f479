"""Remediation of dedicated servers, through the host's reboot annotation."""

import json

from caph import clock
from caph.api.host import PERMANENT_ERROR, REBOOT, HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine
from caph.api.remediation import HetznerBareMetalRemediation
from caph.kube.remediation import Remediator
from caph.metal import pool
from caph.metal.record import Record


class HostRemediator(Remediator[HetznerBareMetalRemediation, HetznerBareMetalMachine]):
    kind = HetznerBareMetalRemediation
    machine_kind = HetznerBareMetalMachine

    def _host(self, infra: HetznerBareMetalMachine) -> HetznerBareMetalHost | None:
        return self.manager.cache(HetznerBareMetalHost).get((infra.namespace, infra.host_name or ""))

    async def hopeless(self, infra: HetznerBareMetalMachine) -> str | None:
        if (host := self._host(infra)) is None:
            return "it has no host"
        if state := pool.out_of_service(host):
            return f"its host is {state}"
        record = Record.of(infra)
        # The reboot annotation is served only for a host that is in service.
        return "its installation has not succeeded" if record and not record.provisioned else None

    async def reboot(self, infra: HetznerBareMetalMachine) -> None:
        request = json.dumps({"type": "hw", "at": clock.stamp("milliseconds")})
        await self._annotate_host(infra, {REBOOT: request})

    async def exhausted(
        self, remediation: HetznerBareMetalRemediation, infra: HetznerBareMetalMachine
    ) -> None:
        strategy = remediation.spec.strategy
        if strategy and strategy.on_exhaustion == "Retire" and self._was_rebooted(infra):
            error = f"{clock.stamp()} Reboots did not bring back the machine {infra.name}."
            await self._annotate_host(infra, {PERMANENT_ERROR: error})

    def _was_rebooted(self, infra: HetznerBareMetalMachine) -> bool:
        """Not if the last request still waits, on a pause or on Robot. That is no fault of the host's."""
        host, record = self._host(infra), Record.of(infra)
        request = host.metadata.annotations.get(REBOOT) if host else None
        return request is None or (record is not None and record.reboot_request == request)

    async def _annotate_host(self, infra: HetznerBareMetalMachine, annotations: dict[str, str]) -> None:
        if host := self._host(infra):
            await self.manager.cache(HetznerBareMetalHost).annotate(host, annotations)
