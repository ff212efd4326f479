"""The servers that all tests of a session share, and that are wiped between them."""

import json
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp

from caph.sandbox import controller, toolchain
from caph.sandbox.apiserver import ApiServer, run_etcd
from caph.sandbox.install import CRD, install_crds, install_provider
from caph.sandbox.kubelet import admit_kubelets
from caph.sandbox.objects import dig, encode

PRELOAD = ("pytest", "tests.harness.program", "caph.cli.main", "caph.cli.run", "caph.cli.ccm")
# For tests, but not for benchmarks, which must see what a start really costs.
WARM = (*PRELOAD, "tests.harness.warm")
# The user in a workload cluster's kubeconfig Secret, as kubeadm's control plane provider names it.
WORKLOAD_USER = "kubernetes-admin"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["admin", "system:apiserver", "system:anonymous"]},
        {"level": "Metadata"},
    ],
}


class Call(NamedTuple):
    """A request of a controller to an API server. `resource` is like `nodes` or `nodes/status`."""

    verb: str
    resource: str
    name: str
    status: int


class SharedApi(ApiServer):
    """An API server that records its controllers' requests and can return to a marked state."""

    def __init__(self, folder, etcd):
        policy = folder / "audit-policy.json"
        self._audit = folder / "audit.log"
        super().__init__(
            folder, etcd, flags=[f"--audit-policy-file={policy}", f"--audit-log-path={self._audit}"]
        )
        policy.write_text(json.dumps(AUDIT_POLICY))

    def calls(self):
        """Every request since the last wipe, other than the test's own."""
        complete_lines = self._audit.read_text().split("\n")[:-1]
        return [_call(entry) for entry in map(json.loads, complete_lines) if "objectRef" in entry]

    def writes(self):
        return [call for call in self.calls() if call.verb not in ("get", "list", "watch")]

    async def mark(self):
        self._marked = int((await self._etcd("range", key=encode("/")))["header"]["revision"])

    async def wipe(self):
        """Remove all that was created since the mark, in etcd, where no finalizer can object."""
        for service in await self.kube.within("").list("Service", fields="metadata.name!=kubernetes"):
            # These go through the API, which then frees their addresses and node ports.
            home, name = self.kube.within(service["metadata"]["namespace"]), service["metadata"]["name"]
            await home.patch("Service", name, {"metadata": {"finalizers": None}})
            await home.delete("Service", name)
        span = {"key": encode(f"{self.prefix}/"), "range_end": encode(f"{self.prefix}0")}
        newer = await self._etcd("range", **span, keys_only=True, min_create_revision=self._marked + 1)
        for entry in newer.get("kvs", []):
            await self._etcd("deleterange", key=entry["key"])
        self._audit.write_text("")

    async def _etcd(self, action, **request):
        async with aiohttp.request("POST", f"{self.etcd}/v3/kv/{action}", json=request) as reply:
            reply.raise_for_status()
            return await reply.json()


def _call(entry):
    target = entry["objectRef"]
    resource = "/".join(filter(None, [target.get("resource"), target.get("subresource")]))
    return Call(entry["verb"], resource, target.get("name", ""), dig(entry, "responseStatus.code", 0))


class Stage:
    """etcd, a management API without Cluster API's managers, and workload APIs as they are asked for."""

    def __init__(self, folder, preload=PRELOAD):
        self.folder = folder
        self._workloads = []
        self._exits = AsyncExitStack()
        controller.preload(preload)

    async def __aenter__(self):
        async with AsyncExitStack() as exits:
            self._etcd = await exits.enter_async_context(run_etcd(self.folder))
            self.management = await exits.enter_async_context(
                SharedApi(self.folder / "management", self._etcd)
            )
            await install_crds(self.management.kube, await _cluster_and_machine_crds())
            self.controller_kubeconfig = await install_provider(self.management)
            await self.management.mark()
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._exits.aclose()

    async def workload(self, index):
        while len(self._workloads) <= index:
            folder = self.folder / f"workload-{len(self._workloads)}"
            api = await self._exits.enter_async_context(SharedApi(folder, self._etcd))
            await admit_kubelets(api.kube)
            await api.mark()
            self._workloads.append(api)
        return self._workloads[index]


async def _cluster_and_machine_crds():
    """The two kinds that we need, in their stored version only, since no webhook converts here."""
    crds = [
        obj
        for obj in await toolchain.cluster_api_manifests("core")
        if obj["kind"] == CRD and obj["spec"]["names"]["kind"] in ("Cluster", "Machine")
    ]
    for crd in crds:
        del crd["spec"]["conversion"]
        crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["storage"]]
    return crds
