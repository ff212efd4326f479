"""Which host a machine may claim. Pure: it sees only the hosts and machines that exist."""

import operator
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from caph.api import names
from caph.api.base import Key
from caph.api.host import FAILED_MACHINES, INSPECT, INSPECTION, PERMANENT_ERROR, HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine, HostSelector, Requirement
from caph.errors import Waiting
from caph.metal.disks import hinted_count, hints_problem
from caph.metal.record import Record

NAMES_SHOWN = 5


def failed_machines(host: HetznerBareMetalHost) -> list[str]:
    return host.metadata.annotations.get(FAILED_MACHINES, "").split()


def is_reserved_for(host: HetznerBareMetalHost, machine: HetznerBareMetalMachine) -> bool:
    reference = host.spec.consumer_ref
    return reference is not None and (host.namespace, reference.name) == machine.key


def out_of_service(host: HetznerBareMetalHost) -> str | None:
    if host.spec.maintenance_mode:
        return "in maintenance mode"
    if PERMANENT_ERROR in host.metadata.annotations:
        return f"marked with the annotation {PERMANENT_ERROR}"
    return None


def is_paused(host: HetznerBareMetalHost) -> bool:
    return bool({names.PAUSED, names.DELETE_FOR_MOVE} & host.metadata.annotations.keys())


@dataclass(frozen=True)
class Pool:
    """All hosts and bare-metal machines, of every namespace."""

    hosts: Collection[HetznerBareMetalHost]
    machines: Collection[HetznerBareMetalMachine]

    @cached_property
    def _holders(self) -> dict[object, set[Key]]:
        """The machines that name each host and, under whatever name or namespace, each server."""
        holders: dict[object, set[Key]] = defaultdict(set)
        for machine in self.machines:
            holders[machine.namespace, machine.host_name].add(machine.key)
            holders[Record.server_of(machine)].add(machine.key)
        return holders

    def twin(self, host: HetznerBareMetalHost) -> HetznerBareMetalHost | None:
        """Another object for the same server. We cannot tell whose hints are meant."""
        return next(
            (h for h in self.hosts if h.spec.server_id == host.spec.server_id and h.key != host.key), None
        )

    def choose(
        self, machine: HetznerBareMetalMachine, unreleased: Collection[int] = ()
    ) -> HetznerBareMetalHost:
        """The best free host. Servers in `unreleased` come last, since they will need a person's consent."""
        selected = [
            host
            for host in self.hosts
            if host.namespace == machine.namespace
            and matches(machine.spec.host_selector, host.metadata.labels)
        ]
        obstacles = {host.name: self._obstacle(host, machine) for host in selected}
        if not (free := [host for host in selected if obstacles[host.name] is None]):
            raise Waiting("NoFreeHost", _no_host(machine, obstacles))
        return min(
            free,
            key=lambda host: (
                not is_reserved_for(host, machine),
                host.spec.server_id in unreleased,
                not hinted_count(host.spec.root_device_hints),
                len(failed_machines(host)),
                # Varies with the machine, so that a replacement does not always meet the same obstacle.
                zlib.crc32(f"{machine.name}/{host.name}".encode()),
            ),
        )

    def _obstacle(self, host: HetznerBareMetalHost, machine: HetznerBareMetalMachine) -> str | None:
        if (self._holders[host.key] | self._holders[host.spec.server_id]) - {machine.key}:
            return "claimed"
        if host.spec.consumer_ref and host.spec.consumer_ref.name and not is_reserved_for(host, machine):
            return "reserved by spec.consumerRef"
        if host.deleting or is_paused(host):
            return "being deleted" if host.deleting else "paused"
        if {INSPECT, INSPECTION} & host.metadata.annotations.keys():
            return "being inspected"
        if self.twin(host):
            return "sharing its serverID with another host"
        # A host without hints is taken, so that its disks get listed.
        hints = host.spec.root_device_hints
        return out_of_service(host) or (
            hints_problem(machine.spec.install_image, hints) if hinted_count(hints) else None
        )


def _no_host(machine: HetznerBareMetalMachine, obstacles: dict[str, str | None]) -> str:
    if not obstacles:
        return f"No HetznerBareMetalHost in {machine.namespace} matches hostSelector. Add one"
    groups = []
    for obstacle, group in groupby(
        sorted(obstacles, key=lambda name: (obstacles[name], name)), obstacles.get
    ):
        shown = list(group)
        more = " and others" if len(shown) > NAMES_SHOWN else ""
        groups.append(f"{', '.join(shown[:NAMES_SHOWN])}{more}: {obstacle}")
    return f"No host that matches hostSelector is free ({'. '.join(groups)}). Add or free one"


def matches(selector: HostSelector | None, labels: dict[str, str]) -> bool:
    if selector is None:
        return True
    return (selector.match_labels or {}).items() <= labels.items() and all(
        _meets(requirement, labels.get(requirement.key)) for requirement in selector.match_expressions or []
    )


def _meets(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator.lower():
        case "in" | "=" | "==":
            return value in requirement.values
        case "notin" | "!=":
            return value not in requirement.values
        case "exists":
            return value is not None
        case "gt" | "lt" as comparison:
            try:
                (bound,) = requirement.values
                return getattr(operator, comparison)(int(value or ""), int(bound))
            except ValueError:
                return False
        case _:
            return value is None
