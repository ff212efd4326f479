"""`caph ccm`: the cloud controller manager alone, with HCCM's flags and environment variables."""

import argparse
import logging
import os
from ipaddress import ip_network

from caph.cli import daemon, options
from caph.hetzner.accounts import Accounts
from caph.kube.client import Kube
from caph.kube.process import Process, set_up_logging
from caph.workload.environment import Environment
from caph.workload.standalone import Standalone

log = logging.getLogger(__name__)

# HCCM's, so that the two never run at once.
LEASE = "cloud-controller-manager"
_ROUTES, _SERVICES = "node-route-controller", "service-lb-controller"
_NODES = ("cloud-node-controller", "cloud-node-lifecycle-controller")
_OLD_NAMES = {
    "route": _ROUTES,
    "service": _SERVICES,
    "cloud-node": _NODES[0],
    "cloud-node-lifecycle": _NODES[1],
}
# Manifests written for HCCM pass these. We serve no port but health and metrics, and act on events.
_UNUSED = (
    "--allocate-node-cidrs",
    "--allow-untagged-cloud",
    "--cloud-provider",
    "--cluster-name",
    "--feature-gates",
    "--route-reconciliation-period",
    "--secure-port",
    "--webhook-secure-port",
    "--v",
    "-v",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    metrics = os.environ.get("HCLOUD_METRICS_ADDRESS", "").strip() or ":8233"
    options.add_process_flags(parser, metrics=metrics, lease_namespace="kube-system")
    parser.add_argument(
        "--cluster-cidr",
        type=_ranges,
        action="append",
        default=[],
        help="the pod range; routes in it that an earlier CCM left behind are removed",
    )
    parser.add_argument(
        "--controllers",
        type=_controllers,
        default="*",
        help=f"-{_ROUTES} or -{_SERVICES} turns that one off, and -cloud-node,-cloud-node-lifecycle leaves"
        " Nodes to something else (default: *)",
    )
    options.add_switch(parser, "--configure-cloud-routes", True, "false turns routes off")
    options.add_switch(parser, "--disable-csr-approval", False, "approve no kubelet serving certificates")
    for flag in _UNUSED:
        parser.add_argument(flag, nargs="?", help=argparse.SUPPRESS)


def main(arguments: argparse.Namespace) -> int:
    set_up_logging(arguments.log_level)
    try:
        environment = _environment(arguments)
    except ValueError as error:
        log.error(f"Cannot start. {error}")
        return 2
    if not environment.hcloud_metrics_enabled:
        arguments.metrics_bind_address = None
    if environment.hcloud_debug:
        logging.getLogger("caph.hetzner").setLevel(logging.DEBUG)
    if len(set(arguments.cluster_cidr)) > 1:
        given = " and ".join(",".join(ranges) for ranges in arguments.cluster_cidr)
        log.warning(f"--cluster-cidr is given as {given}. Only the last counts.")

    async def work(kube: Kube, accounts: Accounts, process: Process) -> None:
        standalone = Standalone(kube, accounts, lambda: _environment(arguments))
        await standalone.serve(process.working, not arguments.disable_csr_approval)

    return daemon.run(arguments, LEASE, work)


def _environment(arguments: argparse.Namespace) -> Environment:
    """What a flag turns off stays off."""
    off = {}
    if _ROUTES not in arguments.controllers or not arguments.configure_cloud_routes:
        off["HCLOUD_NETWORK_ROUTES_ENABLED"] = "false"
    if _SERVICES not in arguments.controllers:
        off["HCLOUD_LOAD_BALANCERS_ENABLED"] = "false"
    pod_ranges = arguments.cluster_cidr[-1] if arguments.cluster_cidr else ()
    return Environment.read(os.environ | off, pod_ranges, arguments.controllers.issuperset(_NODES))


def _ranges(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(ip_network(part.strip(), strict=False)) for part in text.split(",") if part.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 10.244.0.0/16") from None


def _controllers(text: str) -> set[str]:
    """Those that are on. A list that only turns some off starts from all."""
    known = set(_OLD_NAMES.values())
    on: set[str] = set()
    off: set[str] = set()
    for word in map(str.strip, text.split(",")):
        name = _OLD_NAMES.get(word.lstrip("-"), word.lstrip("-"))
        if name not in (*known, "*"):
            raise argparse.ArgumentTypeError(f"{name!r} is none of *, {', '.join(sorted(known))}")
        (off if word.startswith("-") else on).update(known if name == "*" else [name])
    chosen = (on or known) - off
    if len(chosen.intersection(_NODES)) == 1:
        raise argparse.ArgumentTypeError(f"{' and '.join(_NODES)} can be turned off only together")
    return chosen
