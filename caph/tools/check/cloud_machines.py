"""Checks that Hetzner would sell a group's cloud servers, and that they could join."""

from caph.api.machine import HCloudMachineSpec
from caph.cloud import image_url, order, placement
from caph.cloud import network as networks
from caph.errors import Waiting
from caph.hetzner.resources import ServerType
from caph.rescue import keys
from caph.tools.check.planned import MachineGroup, PlannedCluster
from caph.tools.report import Caution


async def server_type(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    types = await order.server_types(planned.scope, spec)
    if unknown := order.unlisted(spec, types):
        raise unknown
    places = [group.failure_domain] if group.failure_domain else planned.cluster.spec.control_plane_regions
    found: list[Waiting] = []
    for place in places:
        name = (await planned.scope.project.catalogue.location(place)).name
        obstacles = [obstacle for type in types if (obstacle := _obstacle(type, name))]
        if sum(not isinstance(obstacle, Caution) for obstacle in obstacles) == len(types):
            raise Waiting(obstacles[0].reason, " ".join(obstacle.message for obstacle in obstacles))
        found += obstacles
    if found:
        raise Caution(found[0].reason, " ".join(obstacle.message for obstacle in found))


def _obstacle(type: ServerType, location: str) -> Waiting | None:
    """A Caution if the type can still be ordered there, now or once it is in stock."""
    try:
        order.check_offered(type, location)
    except Waiting as refusal:
        return refusal
    offer = type.offer(location)
    if offer and offer.deprecation:
        day = offer.deprecation.unavailable_after[:10]
        return Caution("ServerTypeDeprecated", f"Hetzner sells no {type.name} in {location} after {day}.")
    if offer and not offer.available:
        return Caution("OutOfStock", f"{type.name} is sold out in {location} right now.")
    return None


async def image(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    catalogue = planned.scope.project.catalogue
    type = await catalogue.server_type(spec.type)
    await catalogue.image(spec.image_name or image_url.BASE_IMAGE, type.architecture)
    if spec.image_url:
        rescue = await keys.rescue_key(planned.scope.manager, planned.cluster)
        await image_url.cloud_key_id(planned.scope.project, rescue.key)


async def ssh_keys(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    await order.ssh_keys(planned.scope, spec)


async def interfaces(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    order.public_net(planned.scope, spec, group.control_plane)


async def way_out(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    private = planned.cluster.spec.network
    if group.public_network.enable_ipv4 or not private or private.nat_gateway:
        return
    routes = (await networks.borrow(planned.scope, private)).routes if private.existing else []
    if not any(route.destination == networks.DEFAULT_ROUTE for route in routes):
        raise Caution(
            "NoDefaultRoute",
            "Its servers have no public IPv4 address and the network no default route, so they reach no"
            " public IPv4 address, such as a public endpoint or a registry. Set hcloudNetwork.natGateway.",
        )


async def placement_group(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    if spec.placement_group_name:
        placement.spec_named(planned.scope, spec.placement_group_name)


async def user_data(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    if not spec.image_url:
        order.user_data(bytes(group.bootstrap_size))


CHECKS = (server_type, image, ssh_keys, interfaces, way_out, placement_group, user_data)
