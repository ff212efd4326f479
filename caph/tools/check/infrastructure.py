"""Checks of a cluster's locations, placement groups and API load balancer."""

from collections import Counter

from caph.api.machine import HCloudMachineSpec
from caph.cloud import adoption, endpoint, listeners, placement
from caph.cloud.cluster import check_locations
from caph.errors import Waiting
from caph.tools.check.planned import PlannedCluster, check_fits


async def locations(planned: PlannedCluster) -> None:
    spec = planned.cluster.spec
    named = [group.failure_domain for group in planned.groups if spec.network]
    named += [*spec.control_plane_regions, spec.load_balancer.region if spec.load_balancer else None]
    await check_locations(planned.scope, [name for name in named if name])


async def placement_groups_have_room(planned: PlannedCluster) -> None:
    members: Counter[str] = Counter()
    for group in planned.groups:
        if isinstance(group.spec, HCloudMachineSpec) and group.spec.placement_group_name:
            members[group.spec.placement_group_name] += group.replicas
    for listed in planned.cluster.spec.hcloud_placement_groups or []:
        if listed.overflow:
            del members[listed.name]
    for name, count in members.most_common():
        check_fits(count, placement.SEATS, "servers", f"the placement group {name}")


async def load_balancer(planned: PlannedCluster) -> None:
    if spec := planned.cluster.spec.load_balancer:
        wanted, _ = listeners.plan(spec, endpoint.known(planned.scope).port or spec.port, None, [])
        type = await planned.scope.project.catalogue.load_balancer_type(spec.type)
        if len(wanted) > type.max_services:
            message = f"An {type.name} has {type.max_services} ports, not {len(wanted)}. Use a larger type."
            raise Waiting("LimitExceeded", message)
        per_host = 1 if planned.cluster.spec.v_switch or spec.target_address_family in ("ipv4", "ipv6") else 2
        targets = sum(
            group.replicas * (1 if group.in_cloud else per_host)
            for group in planned.groups
            if group.control_plane
        )
        check_fits(targets, type.max_targets, "targets", f"an {type.name}")


async def lent_load_balancer(planned: PlannedCluster) -> None:
    if (spec := planned.cluster.spec.load_balancer) and spec.name:
        await adoption.adopt(planned.scope)
        await endpoint.ensure(planned.scope, spec, None)


CHECKS = (locations, placement_groups_have_room, load_balancer, lent_load_balancer)
