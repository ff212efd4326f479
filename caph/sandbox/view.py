"""A cluster's progress: a live tree on a terminal, a line for each change anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from caph.sandbox.kube import Kube, Object
from caph.sandbox.objects import CLUSTER_NAME_LABEL, condition, dig, is_true

# A Machine's steps, in order, and what to say while each is the first that is not done.
MACHINE_STEPS = {
    "BootstrapConfigReady": "waiting for bootstrap data",
    "InfrastructureReady": "provisioning",
    "NodeReady": "waiting for its node",
    "Ready": "waiting for health checks",
}
GROUP_LABELS = {
    "KubeadmControlPlane": "cluster.x-k8s.io/control-plane-name",
    "MachineDeployment": "cluster.x-k8s.io/deployment-name",
}


@dataclass
class Row:
    name: str
    state: str
    done: bool
    children: list["Row"] = field(default_factory=list)

    def walk(self) -> Iterator["Row"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def label(self) -> Text:
        mark, colour = ("✓", "green") if self.done else ("•", "yellow")
        return Text.assemble(
            (f"{mark} ", colour), self.name, "  ", (self.state, colour), no_wrap=True, overflow="ellipsis"
        )

    def tree(self) -> Tree:
        tree = Tree(self.label(), guide_style="dim")
        tree.children = [child.tree() for child in self.children]
        return tree


async def observe(kube: Kube, name: str) -> Row | None:
    """The tree of a cluster, or None if there is no such cluster."""
    cluster = await kube.find("Cluster", name)
    if cluster is None:
        return None
    selector = f"{CLUSTER_NAME_LABEL}={name}"
    machines = await kube.list("Machine", selector)
    parts = [_infrastructure(obj) for obj in await kube.list("HetznerCluster", selector)]
    for kind in GROUP_LABELS:
        parts += [_group(obj, machines) for obj in await kube.list(kind, selector)]
    if _is_going(cluster):
        return Row(f"Cluster/{name}", "deleting", False, parts)
    done = is_true(cluster, "Available") and all(part.done for part in parts)
    return Row(f"Cluster/{name}", "Available" if done else "under way", done, parts)


def _is_going(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _title(obj: Object) -> str:
    return f"{obj['kind']}/{obj['metadata']['name']}"


def _infrastructure(obj: Object) -> Row:
    if is_true(obj, "Ready"):
        return Row(_title(obj), f"Ready at {dig(obj, 'spec.controlPlaneEndpoint.host')}", True)
    return Row(_title(obj), condition(obj, "Ready").get("message") or "provisioning", False)


def _group(obj: Object, machines: list[Object]) -> Row:
    label, name = GROUP_LABELS[obj["kind"]], obj["metadata"]["name"]
    members = [machine for machine in machines if machine["metadata"]["labels"].get(label) == name]
    rows = [
        _machine(machine) for machine in sorted(members, key=lambda m: m["metadata"]["creationTimestamp"])
    ]
    ready, wanted = sum(row.done for row in rows), obj["spec"]["replicas"]
    return Row(_title(obj), f"{ready} of {wanted} ready", ready == wanted == len(rows), rows)


def _machine(obj: Object) -> Row:
    name = obj["metadata"]["name"]
    if _is_going(obj):
        return Row(name, "deleting", False)
    for step, state in MACHINE_STEPS.items():
        if not is_true(obj, step):
            # Only our own messages are short enough for one line.
            ours = step == "InfrastructureReady" and condition(obj, step).get("reason") != "NotReady"
            return Row(name, (ours and condition(obj, step).get("message")) or state, False)
    # Cluster API writes a Machine's conditions a moment before its spec.
    return Row(name, f"Ready, {dig(obj, 'spec.providerID', '')}".rstrip(", "), True)


class View:
    """`screen` is what a terminal is left with: all that was said, and the last tree of each step."""

    def __init__(self, console: Console) -> None:
        self.screen: list[RenderableType] = []
        self._console = console
        self._shown: dict[str, str] = {}

    def say(self, text: str, style: str = "") -> None:
        self.screen.append(line := Text(text, style))
        self._console.print(line)

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """One step of work, within which to `show`. Its last tree stays on the screen."""
        self.say(f"\n{title}", "bold")
        self.screen.append(Text())
        self._started = time.monotonic()
        self._live = Live(console=self._console, auto_refresh=False)
        with self._live if self._console.is_terminal else nullcontext():
            yield

    def show(self, root: Row | None) -> None:
        elapsed = f"{time.monotonic() - self._started:3.0f} s"
        tree = self.screen[-1] = Tree(Text(elapsed.strip(), "dim"), guide_style="dim")
        tree.children = [root.tree() if root else Tree(Text("✓ gone", "green"))]
        if self._console.is_terminal:
            self._live.update(tree, refresh=True)
            return
        states = {row.name: row.state for row in root.walk()} if root else {}
        for name, state in (dict.fromkeys(self._shown, "gone") | states).items():
            if self._shown.get(name) != state:
                self._console.out(f"{elapsed}  {name}: {state}")
        self._shown = states
