"""`caph run`: the provider, in a management cluster."""

import argparse
import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from prometheus_client import REGISTRY

from caph.api.base import Key
from caph.api.cluster import HetznerCluster
from caph.api.core import Secret
from caph.api.kinds import MACHINE_KINDS
from caph.api.names import LEASE
from caph.cli import daemon, options
from caph.cloud.cluster import ClusterReconciler
from caph.cloud.machine import MachineReconciler
from caph.cloud.remediation import ServerRemediator
from caph.cloud.template import TemplateReconciler
from caph.hetzner.accounts import Accounts
from caph.kube.cache import Cache
from caph.kube.client import Kube
from caph.kube.feed import Feed
from caph.kube.manager import Manager
from caph.kube.process import Process, set_up_logging
from caph.kube.queue import Queue
from caph.kube.readiness import Readiness
from caph.kube.reconciler import Reconciler
from caph.metal import reconcilers as metal
from caph.workload import embedded

log = logging.getLogger(__name__)

Controller = tuple[str, Cache[Any], Callable[[Key], Awaitable[None]]]

_GRACE_SECONDS = 5
_GO_KINDS = ("hetznercluster", "hcloudmachine", "hetznerbaremetalmachine", "hetznerbaremetalhost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_process_flags(parser, metrics="localhost:8080", lease_namespace="caph-system")
    parser.add_argument("--namespace", help="serve only this namespace")
    parser.add_argument(
        "--watch-filter", help="serve only objects with this cluster.x-k8s.io/watch-filter label"
    )
    parser.add_argument(
        "--pre-provision-command",
        type=options.file_content,
        metavar="FILE",
        help="a program that must succeed in a host's rescue system before the host is installed",
    )
    options.add_switch(parser, "--disable-csr-approval", False, "approve no kubelet serving certificates")
    options.add_switch(parser, "--debug-hcloud-api-calls", False, "log each request to Hetzner")
    # Deployments patched for Go CAPH pass these. There is no webhook, and every object has its own worker.
    options.add_switch(parser, "--skip-webhooks", False, argparse.SUPPRESS)
    for flag in ("--skip-crd-migration-phases", *(f"--{kind}-concurrency" for kind in _GO_KINDS)):
        parser.add_argument(flag, help=argparse.SUPPRESS)


def main(arguments: argparse.Namespace) -> int:
    set_up_logging(arguments.log_level)
    if arguments.debug_hcloud_api_calls:
        logging.getLogger("caph.hetzner").setLevel(logging.DEBUG)
    return daemon.run(arguments, _lease_name(arguments), partial(_work, arguments))


def controllers(manager: Manager, arguments: argparse.Namespace) -> list[Controller]:
    """Each is a name, the cache whose objects it runs for, and its work."""
    reconcilers: list[Reconciler[Any]] = [
        ClusterReconciler(manager),
        MachineReconciler(manager),
        TemplateReconciler(manager),
        ServerRemediator(manager),
        *metal.reconcilers(manager, arguments.pre_provision_command),
    ]
    return [
        *((r.kind.__name__, r.cache, r.run) for r in reconcilers),
        ("Secret", manager.cache(Secret), manager.secrets.guard),
    ]


async def _work(arguments: argparse.Namespace, kube: Kube, accounts: Accounts, process: Process) -> None:
    manager = Manager(kube, accounts, arguments.watch_filter)
    feed = Feed(manager.caches.values(), arguments.kubeconfig, arguments.namespace)
    REGISTRY.register(Readiness([manager.cache(HetznerCluster), *map(manager.cache, MACHINE_KINDS)]))
    queues: list[Queue[Key]] = []
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(feed.run())
            await feed.filled.wait()
            for name, cache, work in controllers(manager, arguments):
                queues.append(Queue(name, work).follow(cache))
            tasks.create_task(embedded.serve(manager, not arguments.disable_csr_approval))
            process.working.set()
            log.info("Started")
    finally:
        await asyncio.gather(*(queue.stop(_GRACE_SECONDS) for queue in queues))
        await manager.events.flush()


def _lease_name(arguments: argparse.Namespace) -> str:
    """Each shard has a Lease of its own."""
    if not arguments.namespace and not arguments.watch_filter:
        return LEASE
    shard = f"{arguments.namespace or ''}/{arguments.watch_filter or ''}"
    return f"{hashlib.sha256(shard.encode()).hexdigest()[:10]}.{LEASE}"
