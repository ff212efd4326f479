"""The conditions that say how far a workload cluster has come, and what it lacks."""

from collections.abc import Callable, Sequence

from caph import clock, wake
from caph.api.base import Condition
from caph.api.cluster import HetznerCluster
from caph.api.names import BROUGHT_UP
from caph.kube.gate import CCM_READY, CNI_READY, EMBEDDED, NODES_READY, REACHABLE, has_opened
from caph.kube.manager import Manager
from caph.workload.addons import Addon
from caph.workload.context import Context, condition
from caph.workload.objects import Node

_STRAGGLERS = 600
_NO_NODE = "WaitingForNode", "No Node has registered yet."


def progress(
    manager: Manager, cluster: HetznerCluster, context: Context, external: Sequence[Addon]
) -> list[Condition]:
    """All conditions of a cluster whose API answers. `external` are its own cloud controller managers."""
    is_up = BROUGHT_UP in cluster.metadata.annotations or cluster.status.holds(NODES_READY)
    nodes, mode = _telling_nodes(context, is_up), embedded(cluster.ccm_mode, external)
    ccm, cni = _ccm(nodes, external, mode.status == "True", context.holdups.get), _cni(nodes)
    found = [condition(REACHABLE, True), mode, ccm, cni, *context.findings.all()]
    if is_up:
        return [*found, condition(NODES_READY, True)]
    # A cluster that we take over is past its bring-up, even if its own CCM is down just now.
    running = any(node.initialized for node in nodes) and has_opened(manager, cluster)
    first = _first_nodes(nodes, [c for c in ([cni] if running else [ccm, cni]) if c.status != "True"])
    return (
        [*found, first] if first and (first.status == "True" or cluster.spec.ccm.gate is not False) else found
    )


def _telling_nodes(context: Context, is_up: bool) -> list[Node]:
    """After the bring-up one working Node settles the report, so the others need not wake it."""
    with wake.untracked():
        working = next((node for node in context.nodes.all() if node.ready and node.initialized), None)
    return [context.nodes.get(working.key) or working] if is_up and working else context.nodes.all()


def embedded(mode: str | None, external: Sequence[Addon]) -> Condition:
    """Whether we serve the cluster."""
    if mode == "external":
        message = (
            "Nodes, routes and Services are left to an external CCM. To have caph serve them, remove it"
            " and set spec.cloudControllerManager.mode to embedded."
        )
        return condition(EMBEDDED, False, "ExternalMode", message)
    if external and mode is None:
        message = f"The cluster runs its own CCM. Delete the {external[0]}, and caph takes over."
        return condition(EMBEDDED, False, "ExternalCCMFound", message)
    return condition(EMBEDDED, True)


def _ccm(
    nodes: Sequence[Node], external: Sequence[Addon], serving: bool, holdup: Callable[[str], str | None]
) -> Condition:
    if external and not serving and not any(addon.ready_pods for addon in external):
        message = (
            f"The cloud controller manager, {external[0]}, has no ready pod. Repair it, or delete it and"
            " leave spec.cloudControllerManager.mode out, so that caph serves the cluster."
        )
        return condition(CCM_READY, False, "ExternalCCMNotReady", message)
    if any(node.initialized for node in nodes):
        return condition(CCM_READY, True)
    if not nodes:
        return condition(CCM_READY, False, *_NO_NODE)
    name = min(node.name for node in nodes)
    if serving and (why := holdup(name)):
        return condition(CCM_READY, False, "NodeNotInitialized", f"The Node {name} is not initialised. {why}")
    if serving or external:
        who = "caph" if serving else f"the {external[0]}"
        return condition(
            CCM_READY, False, "WaitingForCCM", f"Waiting for {who} to initialise the Node {name}."
        )
    message = (
        f"The Node {name} waits for a cloud controller manager. Install one, or leave"
        " spec.cloudControllerManager.mode out, so that caph serves the cluster."
    )
    return condition(CCM_READY, False, "CCMMissing", message)


def _cni(nodes: Sequence[Node]) -> Condition:
    if any(node.ready for node in nodes):
        return condition(CNI_READY, True)
    if not nodes:
        return condition(CNI_READY, False, *_NO_NODE)
    if all(node.readiness == "Unknown" for node in nodes):
        return condition(CNI_READY, False, "NodesSilent", "No kubelet reports. Check that the servers run.")
    message = (
        "No Node is Ready, which means that no CNI runs. Install one in the workload cluster, such as Cilium."
    )
    return condition(CNI_READY, False, "CNIMissing", message)


def _first_nodes(nodes: Sequence[Node], lacks: Sequence[Condition]) -> Condition | None:
    """False while health checks would replace nodes that only wait for what the cluster `lacks`."""
    if not nodes:
        return None
    if lacks:
        message = " ".join(c.message for c in lacks)
        return condition(NODES_READY, False, lacks[0].reason, f"{message} Health checks wait until then.")
    waiting = sorted(node.name for node in nodes if not node.ready)
    first = min(_ready_since(node) for node in nodes if node.ready)
    if waiting and (left := first + _STRAGGLERS - clock.now()) > 0:
        wake.after(left)
        message = (
            f"The CNI is starting, and Nodes such as {waiting[0]} are not Ready yet. Health checks wait for"
            " them, for ten minutes at most."
        )
        return condition(NODES_READY, False, "WaitingForNodes", message)
    return condition(NODES_READY, True)


def _ready_since(node: Node) -> float:
    ready = node.status.condition("Ready")
    return clock.parse(
        (ready and ready.last_transition_time) or node.metadata.creation_timestamp or clock.stamp()
    )
