"""The life of one cluster: built from a shipped template, scaled up, and deleted."""

import asyncio
import time
from collections.abc import Callable

import yaml

from caph.sandbox.errors import SandboxError
from caph.sandbox.hetzner import HOST_POOL
from caph.sandbox.install import documents
from caph.sandbox.objects import dig, is_true
from caph.sandbox.sandbox import Sandbox
from caph.sandbox.view import Row, View, observe

NAME = "demo"
CLOUD_WORKERS, METAL_WORKERS = f"{NAME}-md-0", f"{NAME}-md-1"
CONTROL_PLANES, WORKERS, MORE_WORKERS = 3, 3, 5
MIXED_FLAVOR = "hetzner-hcloud-control-planes"


class Demo:
    def __init__(self, sandbox: Sandbox, view: View, metal: bool, patience: float) -> None:
        self.sandbox = sandbox
        self.kube = sandbox.management.kube
        self.view = view
        self.hosts = 1 if metal else 0
        self.patience = patience

    async def run(self) -> list[str]:
        """Go through every step, and return what is left at Hetzner."""
        started = time.monotonic()
        await self.sandbox.management.apply(await self._manifests())
        wish = f"{CONTROL_PLANES} control planes and {WORKERS} workers"
        metal = ", and a bare-metal worker on RAID 1" if self.hosts else ""
        await self._grow(f"Building {wish}{metal}", WORKERS)
        await self.kube.patch("MachineDeployment", CLOUD_WORKERS, {"spec": {"replicas": MORE_WORKERS}})
        await self._grow(f"Scaling to {MORE_WORKERS} cloud workers", MORE_WORKERS)
        await self.kube.delete("Cluster", NAME)
        await self._follow("Deleting the cluster", lambda root: root is None)
        leftovers = await self._leftovers()
        self._sum_up(time.monotonic() - started, leftovers)
        return leftovers

    def _sum_up(self, seconds: float, leftovers: list[str]) -> None:
        cloud, robot = self.sandbox.project.requests, self.sandbox.account.requests
        self.view.say(f"\nFinished in {seconds:.0f} s, against a simulated Hetzner.", "bold")
        self.view.say(f"Cloud API requests: {len(cloud)}, of which {len(cloud.writes)} were writes")
        self.view.say(f"Robot requests: {len(robot)}")
        self.view.say(f"Left behind: {', '.join(leftovers) or 'nothing'}", "red" if leftovers else "green")

    async def _manifests(self) -> str:
        if not self.hosts:
            return await self.sandbox.render(NAME, "", CONTROL_PLANES, WORKERS)
        pool = {"BAREMETAL_POOL": HOST_POOL, "BAREMETAL_SWRAID": "1"}
        objects = documents(await self.sandbox.render(NAME, MIXED_FLAVOR, CONTROL_PLANES, WORKERS, **pool))
        for obj in objects:
            # The flavor has one count for both kinds of worker.
            if (obj["kind"], obj["metadata"]["name"]) == ("MachineDeployment", METAL_WORKERS):
                obj["spec"]["replicas"] = self.hosts
        return yaml.safe_dump_all([self.sandbox.hetzner.add_host(), *objects])

    async def _grow(self, title: str, workers: int) -> None:
        wanted = CONTROL_PLANES + workers + self.hosts

        def is_complete(root: Row | None) -> bool:
            return bool(root and root.done and sum(len(group.children) for group in root.children) == wanted)

        await self._follow(title, is_complete)
        nodes = await self.sandbox.workload(NAME).kube.list("Node")
        ready = sum(is_true(node, "Ready") for node in nodes)
        if ready != wanted:
            raise SandboxError(f"Cluster API reports {wanted} ready machines, but {ready} nodes are Ready.")
        self.view.say(f"{ready} of {wanted} nodes are Ready in the workload cluster.")

    async def _follow(self, title: str, is_over: Callable[[Row | None], bool]) -> None:
        deadline = time.monotonic() + self.patience
        with self.view.step(title):
            while True:
                self.sandbox.check()
                root = await observe(self.kube, NAME)
                self.view.show(root)
                if is_over(root):
                    return
                if time.monotonic() > deadline:
                    rows = root.walk() if root else ()
                    stuck = [f"  {row.name}: {row.state}" for row in rows if not row.done]
                    raise SandboxError("\n".join([f"Stuck after {self.patience:g} s:", *stuck]))
                await asyncio.sleep(1)

    async def _leftovers(self) -> list[str]:
        claimed = [
            f"the claim on {host['metadata']['name']}"
            for host in await self.kube.list("HetznerBareMetalHost")
            if dig(host, "spec.consumerRef")
        ]
        hosts = self.sandbox.account.hosts.values()
        kubelets = [f"a kubelet on host {host.number}" for host in hosts if host.kubelet_running]
        return [*self.sandbox.project.leftovers(), *claimed, *kubelets]
