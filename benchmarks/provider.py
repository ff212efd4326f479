"""The provider under test as a process of its own, so that its memory and CPU are its alone."""

import asyncio
import os
import re
import shlex
import sys
from pathlib import Path

import psutil

from caph.sandbox.install import CRD, documents, install_crds, shipped
from caph.sandbox.processes import die_with_parent, log_ending
from tests.harness import eventually
from tests.harness.waiting import watchdogs

CAPH = (
    f"{shlex.quote(sys.executable)} -m caph run"
    " --leader-elect=false --metrics-bind-address=0 --health-probe-bind-address=0"
)


class Provider:
    """`command` finds the cluster and the simulator by KUBECONFIG, HCLOUD_ENDPOINT and ROBOT_ENDPOINT."""

    def __init__(self, world, command: str | None) -> None:
        stage = world.stage
        self._command = shlex.split(command or CAPH)
        # Another provider needs other rights than our shipped roles give.
        kubeconfig = stage.management.kubeconfig if command else stage.controller_kubeconfig
        self._env = {**os.environ, **world.hetzner.environment, "KUBECONFIG": str(kubeconfig)}
        self._log = stage.folder / f"{world.namespace}-provider.log"

    async def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self._command, env=self._env, stdout=log, stderr=log, preexec_fn=die_with_parent
            )
        watchdogs.append(self._check)

    async def stop(self) -> None:
        if self._check in watchdogs:
            watchdogs.remove(self._check)
        if self._process.returncode is None:
            self._process.kill()
        await self._process.wait()

    @property
    def cpu_seconds(self) -> float:
        times = psutil.Process(self._process.pid).cpu_times()
        return times.user + times.system

    @property
    def peak_mebibytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def _check(self) -> None:
        if self._process.returncode is not None:
            raise RuntimeError(log_ending(self._log, f"ended with status {self._process.returncode}"))


async def use_crds(stage, components: Path) -> None:
    """Replaces our CRDs and admission policy with the CRDs in another provider's manifest."""
    kube = stage.management.kube
    for ours in [*shipped("config/policy/*.yaml"), *shipped("crds/*.yaml")]:
        await kube.delete(ours["kind"], ours["metadata"]["name"])

    async def only_cluster_api_is_left():
        return all(crd["spec"]["group"] == "cluster.x-k8s.io" for crd in await kube.list(CRD))

    await eventually(only_cluster_api_is_left)
    theirs = [obj for obj in documents(components.read_text()) if obj["kind"] == CRD]
    for crd in theirs:
        crd["spec"].pop("conversion", None)  # No webhook runs here.
    await install_crds(kube, theirs)
    await stage.management.mark()
