"""A management cluster: Cluster API's three managers and our controller, as plain processes."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from caph.sandbox import toolchain
from caph.sandbox.admission import adapt_clusters
from caph.sandbox.apiserver import THRIFTY_GO, ApiServer, answers
from caph.sandbox.controller import Controller, Entry
from caph.sandbox.install import CRD, NAMESPACE, SHIPPED, install_crds, install_provider
from caph.sandbox.kube import Object
from caph.sandbox.lifetime import Lifetime
from caph.sandbox.objects import dig
from caph.sandbox.processes import Daemon, free_port, output_of
from caph.sandbox.vpn import Vpn

FEATURE_GATES = {
    "core": "ClusterTopology=true",
    "control-plane": "ClusterTopology=true,KubeadmBootstrapFormatIgnition=true",
    "bootstrap": "KubeadmBootstrapFormatIgnition=true",
}


class Management(Lifetime):
    """Makes a running API server a management cluster. Once closed, only the API server stays.

    `controller` is `caph run`, not yet started. Every program reaches workload clusters through `vpn`.
    """

    controller: Controller

    def __init__(
        self, api: ApiServer, vpn: Vpn, entry: Entry, flags: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.api = api
        self.kube = api.kube
        self._vpn = vpn
        self._entry, self._flags, self._env = entry, flags, env
        self._daemons: list[Daemon] = []

    @property
    def tool_environment(self) -> dict[str, str]:
        """The variables that point kubectl and clusterctl here, and keep clusterctl off the network."""
        return {
            "KUBECONFIG": str(self.api.kubeconfig),
            "KUBECACHEDIR": str(self.api.folder / "kubectl-cache"),
            "CLUSTERCTL_DISABLE_VERSIONCHECK": "true",
        }

    async def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        program = await toolchain.kubernetes() / "kubectl"
        return await output_of(
            program, *arguments, env=self.tool_environment | self._vpn.environment, stdin=stdin
        )

    async def clusterctl(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> str:
        program = await toolchain.cluster_api() / "clusterctl"
        return await output_of(
            program, *arguments, env={**self.tool_environment, **self._vpn.environment, **(env or {})}
        )

    async def render(self, template: str, variables: Mapping[str, str]) -> str:
        """A file of `templates/`, filled in by clusterctl."""
        return await self.clusterctl(
            "generate", "yaml", "--from", SHIPPED / "templates" / template, env=variables
        )

    async def apply(self, manifests: str) -> None:
        await self.kubectl("apply", "--filename=-", stdin=manifests)

    def check(self) -> None:
        """Raise if a program has ended by itself."""
        self.controller.check()
        for daemon in self._daemons:
            daemon.check()

    async def _open(self) -> None:
        kubeconfig = await install_provider(self.api)
        arguments = ["run", f"--kubeconfig={kubeconfig}", "--leader-elect=false", *self._flags]
        env = {"POD_NAMESPACE": NAMESPACE, **self._vpn.environment, **self._env}
        self.controller = Controller(self._entry, arguments, env, self._log("caph"))
        await self._start_cluster_api()
        await self._exits.enter_async_context(adapt_clusters(self.api))
        await self._start_garbage_collector()
        self._exits.push_async_callback(self.controller.kill)

    async def _start_cluster_api(self) -> None:
        ports = {manager: free_port() for manager in toolchain.MANAGERS}
        objects = [
            self._on_loopback(obj, port)
            for manager, port in ports.items()
            for obj in await toolchain.cluster_api_manifests(manager)
        ]
        await install_crds(self.kube, [obj for obj in objects if obj["kind"] == CRD])
        async with asyncio.TaskGroup() as starts:
            for manager, port in ports.items():
                starts.create_task(self._start_manager(manager, port))
        for obj in objects:
            if "webhooks" in obj:
                await self.kube.create(obj)

    def _on_loopback(self, obj: Object, port: int) -> Object:
        """Point the object's webhooks, if it has any, at a local port and not at a Service."""
        for webhook in filter(None, [*obj.get("webhooks", []), dig(obj, "spec.conversion.webhook")]):
            webhook["clientConfig"] = self.api.webhook(port, webhook["clientConfig"]["service"]["path"])
        return obj

    async def _start_manager(self, manager: str, webhook_port: int) -> None:
        health = f"127.0.0.1:{free_port()}"
        daemon = await Daemon.start(
            self._log(f"capi-{manager}"),
            await toolchain.cluster_api() / manager,
            f"--kubeconfig={self.api.kubeconfig}",
            f"--webhook-port={webhook_port}",
            f"--webhook-cert-dir={self.api.folder}",
            f"--health-addr={health}",
            "--diagnostics-address=0",
            f"--feature-gates={FEATURE_GATES[manager]}",
            "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
            env=THRIFTY_GO | self._vpn.environment,
            ready=partial(answers, f"http://{health}/readyz"),
        )
        self._keep(daemon)

    async def _start_garbage_collector(self) -> None:
        daemon = await Daemon.start(
            self._log("controller-manager"),
            await toolchain.kubernetes() / "kube-controller-manager",
            f"--kubeconfig={self.api.kubeconfig}",
            "--controllers=garbagecollector,namespace",
            "--leader-elect=false",
            "--secure-port=0",
            ready=self.kube.ready,
        )
        self._keep(daemon)

    def _keep(self, daemon: Daemon) -> None:
        self._daemons.append(daemon)
        self._exits.push_async_callback(daemon.stop)

    def _log(self, name: str) -> Path:
        return self.api.folder.parent / f"{self.api.folder.name}-{name}.log"
