"""Everything together: management clusters, a simulated Hetzner, and the clusters that its machines make."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caph.sandbox import toolchain
from caph.sandbox.apiserver import ApiServer, run_etcd
from caph.sandbox.cloud import Server
from caph.sandbox.controller import Controller, Entry
from caph.sandbox.errors import SandboxError
from caph.sandbox.guests import Guests
from caph.sandbox.hetzner import SSH_KEY_NAME, Hetzner
from caph.sandbox.lifetime import Lifetime
from caph.sandbox.management import Management
from caph.sandbox.processes import output_of
from caph.sandbox.robot import box
from caph.sandbox.robot.machine import Machine
from caph.sandbox.vpn import Vpn
from caph.sandbox.workload import Workload


async def prepare(hosts: bool) -> None:
    """Install all that a sandbox needs, so that no later step stalls, and see that `hosts` can run here."""
    await toolchain.cluster_api_manifests("core")
    await toolchain.cluster_api()
    if hosts:
        bubblewrap = await toolchain.conda(*box.PACKAGES) / "bwrap"
        try:
            await output_of(bubblewrap, "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "true")
        except SandboxError as error:
            raise SandboxError(
                f"{error}Simulated hosts need unprivileged user namespaces. "
                "Without them, use `caph demo --cloud-only` or `caph sandbox --hosts 0`."
            ) from None


class Sandbox(Lifetime):
    """Keeps its files and logs in `folder`.

    `entry` is the provider's command line, to which `flags` and `env` go.
    """

    management: Management

    def __init__(
        self,
        folder: Path,
        entry: Entry,
        hetzner: Hetzner,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self.hetzner = hetzner
        self.project, self.account = hetzner.project, hetzner.account
        self.vpn = Vpn(self.project.traffic.private_route)
        self._managements: list[Management] = []
        self._entry, self._flags, self._env = entry, flags, env or {}

    @property
    def controllers(self) -> list[Controller]:
        return [management.controller for management in self._managements]

    async def _open(self) -> None:
        self._etcd = await self._exits.enter_async_context(run_etcd(self.folder))
        await self.vpn.start()
        self._exits.push_async_callback(self.vpn.stop)
        self.guests = Guests(self.folder, self._etcd, self.vpn)
        self._exits.push_async_callback(self.guests.close)
        await self._exits.enter_async_context(self.hetzner)
        self.hetzner.robot.attach(self.project)
        self._boot_guests()
        self.management = await self.add_management()
        for secret in self.hetzner.secrets():
            await self.management.kube.create(secret)

    async def add_management(self, api: ApiServer | None = None) -> Management:
        """A management cluster with no Secrets yet: a new one, or one on a workload cluster's `api`."""
        if api is None:
            folder = self.folder / f"management-{len(self._managements) + 1}"
            api = await self._exits.enter_async_context(ApiServer(folder, self._etcd))
        env = {**self.hetzner.environment, **self._env}
        management = await self._exits.enter_async_context(
            Management(api, self.vpn, self._entry, self._flags, env)
        )
        self._managements.append(management)
        await management.controller.start()
        return management

    async def render(
        self, name: str, flavor: str = "", control_planes: int = 1, workers: int = 1, **variables: str
    ) -> str:
        """The manifests of a cluster, from a shipped flavor."""
        standard = {
            "CLUSTER_NAME": name,
            "CONTROL_PLANE_MACHINE_COUNT": str(control_planes),
            "WORKER_MACHINE_COUNT": str(workers),
            "SSH_KEY_NAME": SSH_KEY_NAME,
        }
        template = f"cluster-template-{flavor}.yaml" if flavor else "cluster-template.yaml"
        return await self.management.render(template, standard | variables)

    def check(self) -> None:
        """Raise if a program has ended by itself."""
        for management in self._managements:
            management.check()

    def workload(self, cluster: str) -> Workload:
        """The newest workload cluster of that name."""
        for workload in reversed(self.guests.workloads):
            if workload.name == cluster:
                return workload
        raise SandboxError(f"No control plane of {cluster} has started yet.")

    def _boot_guests(self) -> None:
        async def boot_server(server: Server) -> None:
            if not server.in_rescue:
                await self.guests.boot(server.user_data, server.name, server.address, server.private_ips)

        async def boot_host(host: Machine) -> None:
            private_ips = self.hetzner.connect_to_vswitch(host)
            await self.guests.boot(host.user_data, host.hostname, host.address, private_ips)

        async def halt(machine: Server | Machine) -> None:
            await self.guests.halt(machine.address)

        self.project.on_boot.append(boot_server)
        self.project.on_halt.append(halt)
        self.account.on_boot.append(boot_host)
        self.account.on_halt.append(halt)
