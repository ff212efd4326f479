"""A machine together with the host that it has claimed."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from caph.api.base import Json
from caph.api.cluster import HetznerCluster
from caph.api.core import Cluster
from caph.api.host import HetznerBareMetalHost
from caph.api.metal import CONSTANT_HOSTNAME, HOST, HROBOT_PROVIDER_ID, PROGRESS, HetznerBareMetalMachine
from caph.errors import Waiting
from caph.hetzner import ssh
from caph.kube import machines
from caph.kube.manager import Manager
from caph.metal.boot import IN_USE
from caph.metal.record import Record, State, now
from caph.metal.visit import Login, Visit
from caph.rescue import keys
from caph.rescue.shell import WrongSystem
from caph.rescue.system import System


@dataclass(frozen=True)
class Workshop:
    """What all claims share. Hosts and addresses are chosen one at a time."""

    manager: Manager
    pre_provision_command: bytes | None = None
    choosing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def new_record(
        self, machine: HetznerBareMetalMachine, host: HetznerBareMetalHost, state: State
    ) -> Record:
        cluster, server, name = self.manager.cluster_of(machine), host.spec.server_id, machine.name
        if cluster and (cluster.flag(CONSTANT_HOSTNAME) or machine.flag(CONSTANT_HOSTNAME)):
            name = f"{cluster.name}-{server}"
        return Record(
            server=server, hostname=IN_USE + name, state=state, since=now(), claim=secrets.token_hex(8)
        )


class Claim(Visit):
    purpose = State.PRE_PROVISIONING

    def __init__(self, shop: Workshop, machine: HetznerBareMetalMachine, host: str, record: Record) -> None:
        super().__init__(shop.manager, machine, (machine.namespace, host), record)
        self.shop = shop
        self.machine = machine

    @property
    def has_ssh(self) -> bool:
        spec = self.machine.spec.ssh_spec
        return not (spec and spec.no_ssh_after_install_image)

    def hetzner_cluster(self) -> HetznerCluster:
        return machines.hetzner_cluster(self.manager, self.machine)

    def cluster(self) -> Cluster | None:
        return self.manager.cluster_of(self.machine)

    def needs_vswitch(self) -> bool:
        return self.hetzner_cluster().spec.v_switch is not None

    async def save(self, exclusive: bool = False, **changes: Any) -> None:
        """Store the record, and the provider ID with it once the host is installed."""
        record = self.record.model_copy(update=changes)
        annotations = {HOST: "/".join(self.host_key), PROGRESS: record.dump()}
        patch: Json = {"metadata": {"annotations": annotations}}
        if record.installed and not self.machine.spec.provider_id and not self.machine.deleting:
            patch["spec"] = {"providerID": self._provider_id()}
        elif annotations.items() <= self.machine.metadata.annotations.items():
            return
        cache = self.manager.cache(HetznerBareMetalMachine)
        self.machine.spec = (await cache.patch(self.machine, patch, exclusive=exclusive)).spec
        self.record = record

    async def give_up(self, reason: str, message: str, blame: bool) -> NoReturn:
        message += " Delete the Machine, unless a MachineHealthCheck replaces it."
        await self.hold(Waiting(reason, message), outcome="failed" if blame else None)

    def _provider_id(self) -> str:
        owner = self.manager.machine_of(self.machine)
        if owner and owner.spec.provider_id:
            return owner.spec.provider_id
        new_form = self.hetzner_cluster().flag(HROBOT_PROVIDER_ID)
        return f"{'hrobot://' if new_form else 'hcloud://bm-'}{self.record.server}"

    async def system_key(self) -> keys.NamedKey:
        spec = self.machine.spec.ssh_spec
        if spec and spec.secret_ref.name:
            return await keys.load(self.manager, self.machine.namespace, spec.secret_ref)
        return await self.rescue_key()

    async def logins(self) -> list[Login]:
        return [*await super().logins(), *await self._system_logins()]

    @asynccontextmanager
    async def in_system(self) -> AsyncIterator[tuple[ssh.Session, System]]:
        """The system that was installed for this machine."""
        async with self._login(await self._system_logins(), self.record.host_keys) as (session, found):
            named = found.hostname.partition(".")[0] == self.record.hostname.partition(".")[0]
            if found.is_rescue or not (named or self.record.host_keys):
                raise WrongSystem(f"another system than {self.record.hostname} answers")
            yield session, found

    async def _system_logins(self) -> list[Login]:
        key, spec = (await self.system_key()).key, self.machine.spec.ssh_spec
        ports = [spec.port_after_install_image or 22, spec.port_after_cloud_init] if spec else [22]
        return [(key, port) for port in ports if port]
