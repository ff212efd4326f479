"""Orders a machine's server, or says what Hetzner would refuse."""

import asyncio
import zlib

from caph import clock
from caph.api.base import Json
from caph.api.machine import HCloudMachine, HCloudMachineSpec, PublicNetwork
from caph.cloud import endpoint, firewalls, image_url, network, placement
from caph.cloud.scope import Scope
from caph.errors import Waiting
from caph.hetzner import ownership
from caph.hetzner.errors import CloudError
from caph.hetzner.resources import Server, ServerType
from caph.kube import credentials, machines
from caph.kube.machines import Owners
from caph.kube.manager import is_control_plane

USER_DATA_LIMIT = 32768


async def place(scope: Scope, machine: HCloudMachine, owners: Owners) -> Server:
    """Orders the server: of the machine's type, or else of the first fallback that can be had."""
    body = await build(scope, machine, owners)
    obstacles = []
    types = await server_types(scope, machine.spec)
    if unknown := unlisted(machine.spec, types):
        scope.manager.events.warning(machine, unknown.reason, unknown.message)
    for server_type in types:
        try:
            check_offered(server_type, body["location"])
            return await _create(scope, body | {"server_type": server_type.name})
        except Waiting as obstacle:
            if obstacle.reason not in ("OutOfStock", "ServerTypeRetired", "ServerTypeNotOffered"):
                raise
            obstacles.append(obstacle)
    soonest = min(obstacles, key=lambda obstacle: obstacle.retry_after or 0)
    soonest.message = " ".join(obstacle.message for obstacle in obstacles)
    raise soonest


async def _create(scope: Scope, body: Json) -> Server:
    what = f"create a {body['server_type']} server in {body['location']}"
    try:
        return await scope.project.create(Server, body, what, stock=(body["server_type"], body["location"]))
    except CloudError as error:
        if error.code in ("invalid_input", "not_found"):
            scope.project.catalogue.forget()
        raise


async def build(scope: Scope, machine: HCloudMachine, owners: Owners) -> Json:
    """The request, but for the type."""
    spec, catalogue = machine.spec, scope.project.catalogue
    body: Json = {
        "name": machine.name,
        "labels": labels(scope, machine),
        "location": location(machine, owners),
        "public_net": public_net(scope, spec, is_control_plane(machine)),
    }
    if spec.image_url:
        body |= await image_url.order(scope.manager, machine, owners, scope.project)
        body["labels"] |= image_url.PENDING_LABEL
    else:
        body["user_data"] = user_data(await machines.bootstrap_data(scope.manager, owners.machine))
    types, body["ssh_keys"] = await asyncio.gather(server_types(scope, spec), ssh_keys(scope, spec))
    body["image"] = (await catalogue.image(spec.image_name or image_url.BASE_IMAGE, types[0].architecture)).id
    if walls := await firewalls.for_machine(scope, machine):
        body["firewalls"] = [{"firewall": wall.id} for wall in walls]
    if spec.placement_group_name:
        body["placement_group"] = (await placement.group_for(scope, machine)).id
    if private := scope.cluster.spec.network:
        joined = await network.require(scope)
        # Only an attachment can choose the subnet, so in a shared network the server starts after that.
        body |= {"start_after_create": False} if private.existing else {"networks": [joined.id]}
    return body


def labels(scope: Scope, machine: HCloudMachine) -> dict[str, str]:
    role = "control_plane" if is_control_plane(machine) else "worker"
    ours = scope.owner.infrastructure_labels | {ownership.MACHINE: machine.name, ownership.MACHINE_TYPE: role}
    return (machine.spec.labels or {}) | ours


async def server_types(scope: Scope, spec: HCloudMachineSpec) -> list[ServerType]:
    """The type and its fallbacks, but for any that Hetzner no longer lists."""
    types, unknown = [], []
    for name in (spec.type, *(spec.fallback_types or ())):
        try:
            types.append(await scope.project.catalogue.server_type(name))
        except Waiting as obstacle:
            if obstacle.reason != "ServerTypeNotFound":
                raise
            unknown.append(obstacle)
    if not types:
        raise unknown[0]
    if others := [t.name for t in types if t.architecture != types[0].architecture]:
        raise Waiting(
            "FallbackTypeUnfit",
            f"{types[0].name} is {types[0].architecture}, and so are its image and what runs on it."
            f" Take {', '.join(others)} out of fallbackTypes.",
        )
    return types


def unlisted(spec: HCloudMachineSpec, types: list[ServerType]) -> Waiting | None:
    """Names the types that are passed over, since one may be misspelt."""
    listed = {server_type.name for server_type in types}
    names = [name for name in (spec.type, *(spec.fallback_types or ())) if name.lower() not in listed]
    message = f"Hetzner lists no server type {', '.join(names)}, so it is passed over. Correct or remove it."
    return Waiting("ServerTypeNotFound", message) if names else None


def location(machine: HCloudMachine, owners: Owners) -> str:
    """The Machine's failure domain, or else one that its name picks, as in Go CAPH."""
    if owners.machine.spec.failure_domain:
        return owners.machine.spec.failure_domain
    regions = sorted(set(owners.hetzner_cluster.spec.control_plane_regions))
    if not regions:
        message = "The Machine has no failureDomain and the HetznerCluster no controlPlaneRegions. Set one."
        raise Waiting("LocationNotSet", message)
    return regions[zlib.crc32(machine.name.encode()) % len(regions)]


def public_net(scope: Scope, spec: HCloudMachineSpec, control_plane: bool) -> Json:
    public, cluster = spec.public_network or PublicNetwork(), scope.cluster.spec
    if not public.enable_ipv4 and not public.enable_ipv6 and not cluster.network:
        raise Waiting(
            "NoNetworkInterface",
            "publicNetwork turns off IPv4 and IPv6, and the cluster has no private network, so the server"
            " would have no interface. Turn one of them on.",
        )
    # A load balancer reaches its targets over IPv4. A worker can reach it by a name with an AAAA record.
    host = endpoint.known(scope).host
    needs_ipv4 = control_plane or not host or endpoint.ip_version(host) == 4
    if not public.enable_ipv4 and cluster.load_balancer and not cluster.network and needs_ipv4:
        raise Waiting(
            "NoRouteToControlPlane",
            "publicNetwork turns off IPv4, but without a private network the API load balancer and its"
            " targets need it. Turn on enableIPv4, or use a cluster with hcloudNetwork.",
        )
    return {"enable_ipv4": public.enable_ipv4, "enable_ipv6": public.enable_ipv6}


def user_data(data: bytes) -> str:
    """Passed on untouched: only the guest knows its format, and so which shorter form it would take."""
    if len(data) > USER_DATA_LIMIT:
        raise Waiting(
            "UserDataTooLarge",
            f"The bootstrap data has {len(data)} bytes, and Hetzner takes at most {USER_DATA_LIMIT}."
            " Move large files into the image, or have the machine download them.",
            60,
        )
    try:
        return data.decode()
    except UnicodeDecodeError:
        message = "The bootstrap data is not UTF-8 text, which is all that Hetzner takes. Encode it as text."
        raise Waiting("BootstrapDataInvalid", message, 60) from None


def check_offered(server_type: ServerType, location: str) -> None:
    offer = server_type.offer(location)
    if offer is None:
        offered = ", ".join(offer.name for offer in server_type.locations) or "nowhere"
        message = (
            f"Hetzner has no {server_type.name} in {location}, only in: {offered}. Change one of the two."
        )
        raise Waiting("ServerTypeNotOffered", message, 600)
    if offer.deprecation and clock.since(offer.deprecation.unavailable_after) > 0:
        day = offer.deprecation.unavailable_after[:10]
        message = f"Hetzner retired {server_type.name} in {location} on {day}. Use another type."
        raise Waiting("ServerTypeRetired", message, 600)


async def ssh_keys(scope: Scope, spec: HCloudMachineSpec) -> list[int]:
    """The machine's keys or else the cluster's, and the one that the Secret names."""
    wanted = {key.name: key.fingerprint for key in spec.ssh_keys or scope.cluster.spec.ssh_keys.hcloud or []}
    secret = await credentials.secret(scope.manager, scope.cluster)
    if name := secret.text(scope.cluster.spec.hetzner_secret_ref.key.ssh_key):
        wanted.setdefault(name, None)
    ids = []
    for name, fingerprint in wanted.items():
        key = await scope.project.catalogue.ssh_key(name)
        if fingerprint and fingerprint.strip().lower().removeprefix("md5:") != key.fingerprint:
            message = (
                f"The SSH key {name!r} has the fingerprint {key.fingerprint}, not {fingerprint}. Correct one."
            )
            raise Waiting("SSHKeyMismatch", message, 600)
        ids.append(key.id)
    return ids
