"""The bare-metal reconcilers, wired together."""

from typing import Any

from caph.kube.manager import Manager
from caph.kube.reconciler import Reconciler
from caph.metal.claim import Workshop
from caph.metal.host import HostReconciler
from caph.metal.machine import MachineReconciler
from caph.metal.remediation import HostRemediator


def reconcilers(manager: Manager, pre_provision_command: bytes | None = None) -> list[Reconciler[Any]]:
    shop = Workshop(manager, pre_provision_command)
    return [MachineReconciler(shop), HostReconciler(manager), HostRemediator(manager)]
