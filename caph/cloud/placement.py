"""The cluster's placement groups."""

import itertools
import math
import re

from caph import wake
from caph.api.base import Key
from caph.api.cluster import PlacementGroupSpec
from caph.api.cluster_status import PlacementGroupStatus
from caph.api.machine import HCloudMachine
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner.resources import PlacementGroup, Server
from caph.kube.cache import by_cluster
from caph.kube.manager import cluster_key

SEATS = 10
_OVERFLOW = "-overflow-"


async def ensure(scope: Scope) -> None:
    groups = await _by_name(scope)
    wanted = [
        name
        for spec in scope.cluster.spec.hcloud_placement_groups or []
        for name in _needed(scope, spec, groups)
    ]
    for name in wanted:
        if name not in groups:
            body = {
                "name": await scope.free_name(PlacementGroup, f"{scope.cluster.name}-{name}"),
                "type": "spread",
                "labels": scope.owner.infrastructure_labels,
            }
            groups[name] = await scope.project.create(PlacementGroup, body)
    statuses = []
    for name, group in sorted(groups.items()):
        members = sorted(server.id for server in _members(scope, group))
        if name in wanted or members or not await _delete_if_empty(scope, group):
            statuses.append(
                PlacementGroupStatus(id=group.id, name=name, type=group.type, servers=members or None)
            )
    scope.cluster.status.hcloud_placement_groups = statuses or None


def spec_named(scope: Scope, name: str) -> PlacementGroupSpec:
    listed = {spec.name: spec for spec in scope.cluster.spec.hcloud_placement_groups or []}
    if name in listed:
        return listed[name]
    raise Waiting(
        "PlacementGroupNotFound",
        f"placementGroupName {name!r} is not among the hcloudPlacementGroups of the HetznerCluster"
        f" {scope.cluster.name}, which are: {', '.join(listed) or 'none'}. Add it there.",
    )


async def group_for(scope: Scope, machine: HCloudMachine) -> PlacementGroup:
    spec, groups = spec_named(scope, machine.spec.placement_group_name or ""), await _by_name(scope)
    if found := _seat(scope, spec, groups, machine) if spec.overflow else groups.get(spec.name):
        return found
    message = f"The placement group {spec.name!r} has no seat yet: see the HetznerCluster."
    raise Waiting("WaitingForPlacementGroup", message, 5 if spec.overflow else None, passing=True)


def _seat(
    scope: Scope, spec: PlacementGroupSpec, groups: dict[str, PlacementGroup], machine: HCloudMachine
) -> PlacementGroup | None:
    """Machines without a server take the free seats in order of age, so that no two take the same."""
    with wake.untracked():
        family = [groups[name] for name in _family(spec, groups)]
        seated = {server.name for group in family for server in _members(scope, group)}
        seats = [group for group in family for _ in range(SEATS - len(_members(scope, group)))]
        waiting = sorted(
            (m.metadata.creation_timestamp, m.name) for m in _machines(scope, spec) if m.name not in seated
        )
    return next((seat for seat, (_, name) in zip(seats, waiting, strict=False) if name == machine.name), None)


def _needed(scope: Scope, spec: PlacementGroupSpec, groups: dict[str, PlacementGroup]) -> list[str]:
    """The group itself, and as many more as its machines need. Those with servers are kept first."""
    if not spec.overflow:
        return [spec.name]
    present = [name for name in _family(spec, groups) if name != spec.name]
    present.sort(key=lambda name: not _members(scope, groups[name]))
    unused = (name for n in itertools.count(1) if (name := f"{spec.name}{_OVERFLOW}{n}") not in groups)
    more = max(math.ceil(len(_machines(scope, spec)) / SEATS) - 1, 0)
    return [spec.name, *itertools.islice(itertools.chain(present, unused), more)]


def _family(spec: PlacementGroupSpec, groups: dict[str, PlacementGroup]) -> list[str]:
    return [name for name in groups if re.fullmatch(f"{re.escape(spec.name)}({_OVERFLOW}[0-9]+)?", name)]


def _machines(scope: Scope, spec: PlacementGroupSpec) -> list[HCloudMachine]:
    return scope.manager.cache(HCloudMachine).select(_by_group_name, (cluster_key(scope.cluster), spec.name))


def _by_group_name(machine: HCloudMachine) -> tuple[Key, str | None]:
    return by_cluster(machine), machine.spec.placement_group_name


def _members(scope: Scope, group: PlacementGroup) -> list[Server]:
    """From the servers, which we keep current; the group's own list is as old as the last audit."""
    return scope.project.servers.store.select(_by_group, group.id)


def _by_group(server: Server) -> int | None:
    return server.placement_group.id if server.placement_group else None


async def _by_name(scope: Scope) -> dict[str, PlacementGroup]:
    """By the name in the spec, oldest first."""
    prefix, suffix = f"{scope.cluster.name}-", f"-{scope.suffix}"
    return {g.name.removeprefix(prefix).removesuffix(suffix): g for g in await scope.owned(PlacementGroup)}


async def _delete_if_empty(scope: Scope, group: PlacementGroup) -> bool:
    current = await scope.project.placement_groups.fresh(group.id, max_age=55)
    if current and current.servers:
        wake.after(60)
        return False
    return current is None or await scope.project.delete(current)
