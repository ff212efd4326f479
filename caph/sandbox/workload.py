"""A workload cluster: a real kube-apiserver, with its kubelets and node controllers simulated."""

import asyncio
import ipaddress
import logging
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from caph.sandbox.apiserver import ApiServer
from caph.sandbox.bootstrap import Bootstrap, Founding
from caph.sandbox.kube import ApiError, Object
from caph.sandbox.kubelet import Kubelet, admit_kubelets
from caph.sandbox.objects import condition, dig, is_true, manifest
from caph.sandbox.userdata import KNOWN_CNIS

STATIC_PODS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
PASSING_TROUBLE = (ApiError, aiohttp.ClientError, TimeoutError)

log = logging.getLogger(__name__)


@dataclass
class Member:
    """A machine that has joined. `has_cni`, if set, decides for this node whatever the cluster runs."""

    bootstrap: Bootstrap
    up: bool = True
    has_cni: bool | None = None
    kubelet_started: bool = False
    certified_for: set[str] = field(default_factory=set)


class Workload:
    """`kube` is its administrator, and `members` are its machines by node name."""

    def __init__(self, api: ApiServer, endpoint: str, founding: Founding) -> None:
        self.api = api
        self.kube = api.kube
        self.name = founding.name
        self.endpoint = endpoint
        self.founding = founding
        self.members: dict[str, Member] = {}
        self._system = api.kube.within("kube-system")
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self.api.start()
        if not self._tasks:
            loops = [self._keep_up(), *map(self._wake_on, ("Node", "DaemonSet", "Pod"))]
            self._tasks = [asyncio.create_task(loop) for loop in loops]

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.api.stop()

    async def initialize(self) -> None:
        """Leave behind what the founder does, and Cluster API and other machines look for."""
        await admit_kubelets(self.kube)
        for obj in self.founding.objects:
            await self._system.apply(obj)
        if self.founding.cni:
            await self.install_cni(self.founding.cni)

    async def install_cni(self, name: str = "cilium") -> None:
        """Create a CNI's DaemonSet, which turns every node Ready."""
        labels = {"k8s-app": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": name}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        await self._system.apply(manifest("apps/v1", "DaemonSet", name, spec=spec))

    def set_cni(self, node: str, working: bool | None = True) -> None:
        """Make the CNI work or fail on one node; with None it follows the cluster again."""
        self.members[node].has_cni = working
        self._changed.set()

    def set_running(self, bootstrap: Bootstrap, up: bool) -> None:
        """A machine's kubelet starts or stops."""
        member = self.members.get(bootstrap.name)
        if member is None or member.bootstrap is not bootstrap:
            member = self.members[bootstrap.name] = Member(bootstrap)
        member.up, member.kubelet_started = up, False
        self._changed.set()

    async def _wake_on(self, kind: str) -> None:
        while True:
            with suppress(*PASSING_TROUBLE):
                async for _ in self.kube.within("").watch(kind):
                    self._changed.set()
            await asyncio.sleep(1)

    async def _keep_up(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._reconcile()
            except Exception:
                log.exception("The simulated nodes of %s will try again", self.name)
                self._changed.set()
                await asyncio.sleep(1)
            await asyncio.sleep(0.1)

    async def _reconcile(self) -> None:
        nodes = {node["metadata"]["name"]: node for node in await self.kube.list("Node")}
        daemon_sets = await self.kube.within("").list("DaemonSet")
        cluster_has_cni = any(KNOWN_CNIS.search(obj["metadata"]["name"]) for obj in daemon_sets)
        for name, member in list(self.members.items()):
            kubelet = Kubelet(self.kube, name)
            # Like a real kubelet, it registers when it starts, and not again if its Node is deleted.
            if member.up and not member.kubelet_started:
                nodes[name] = await self._start_kubelet(kubelet, member.bootstrap, nodes)
                member.kubelet_started = True
            if name in nodes:
                await _serve(kubelet, member, nodes[name], cluster_has_cni)
        for pod in await self.kube.within("").list("Pod", fields="spec.nodeName!="):
            await self._run(pod, nodes)

    async def _start_kubelet(
        self, kubelet: Kubelet, bootstrap: Bootstrap, nodes: dict[str, Object]
    ) -> Object:
        if kubelet.name not in nodes:
            flags = bootstrap.kubelet_flags
            await kubelet.register(
                control_plane=bootstrap.control_plane,
                external_cloud_provider=flags.get("cloud-provider") == "external",
                provider_id=flags.get("provider-id", ""),
                node_ip=flags.get("node-ip", ""),
                pod_cidr=self._free_pod_cidr(nodes),
                labels=bootstrap.labels,
                taints=bootstrap.taints,
            )
        if bootstrap.control_plane:
            for component in STATIC_PODS:
                await self._system.apply(_static_pod(component, kubelet.name))
        version = bootstrap.version or self.founding.version
        facts = {"kubeletVersion": version, "bootID": str(uuid.uuid4())}
        return await self.kube.patch_status("Node", kubelet.name, {"nodeInfo": facts})

    def _free_pod_cidr(self, nodes: dict[str, Object]) -> str:
        if not self.founding.pod_subnet:
            return ""
        network = ipaddress.ip_network(self.founding.pod_subnet)
        taken = {dig(node, "spec.podCIDR") for node in nodes.values()}
        ranges = map(str, network.subnets(new_prefix=24 if network.version == 4 else 64))
        return next((cidr for cidr in ranges if cidr not in taken), "")

    async def _run(self, pod: Object, nodes: dict[str, Object]) -> None:
        """Start or end a Pod that is bound to a node. There is no scheduler."""
        home, name = self.kube.within(pod["metadata"]["namespace"]), pod["metadata"]["name"]
        member = self.members.get(pod["spec"]["nodeName"])
        attended = member is not None and member.up
        if pod["spec"]["nodeName"] not in nodes or (attended and "deletionTimestamp" in pod["metadata"]):
            await home.delete("Pod", name, gracePeriodSeconds=0)
        elif member and attended != is_true(pod, "Ready"):
            ready = [{"type": "Ready", "status": str(attended)}]
            await home.patch_status("Pod", name, {"phase": "Running", "conditions": ready})


async def _serve(kubelet: Kubelet, member: Member, node: Object, cluster_has_cni: bool) -> None:
    has_cni = cluster_has_cni if member.has_cni is None else member.has_cni
    ready = str(has_cni) if member.up else "Unknown"
    if condition(node, "Ready").get("status") != ready:
        await kubelet.report(ready)
    # A kubelet asks for a certificate once its Node has an IP address, and again when the addresses change.
    addresses = dig(node, "status.addresses", [])
    hosts = {entry["address"] for entry in addresses}
    has_ip = any(entry["type"].endswith("IP") for entry in addresses)
    if member.up and member.bootstrap.wants_serving_certificate and has_ip and hosts != member.certified_for:
        await kubelet.request_serving_certificate(sorted(hosts))
        member.certified_for = hosts


def _static_pod(component: str, node: str) -> Object:
    metadata = {
        "labels": {"tier": "control-plane", "component": component},
        "annotations": {"kubernetes.io/config.mirror": component},
    }
    spec = {"nodeName": node, "hostNetwork": True, "containers": [{"name": component, "image": component}]}
    return manifest("v1", "Pod", f"{component}-{node}", metadata, spec=spec)
