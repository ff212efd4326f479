"""Which addresses are a server's own, and which of them its Node reports."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from caph import clock
from caph.hetzner.resources import Server
from caph.hetzner.robot import RobotServer
from caph.kube.jobs import slot_age
from caph.workload.context import AnyServer, Context
from caph.workload.nodes.finder import Found, NotServed, stronger_claim
from caph.workload.objects import PROVIDED_IP, Node, NodeAddress

IP = IPv4Address | IPv6Address
INTERNAL, EXTERNAL = "InternalIP", "ExternalIP"
PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")
_UNROUTED = (*PRIVATE, "100.64.0.0/10", "fc00::/7")


@dataclass(frozen=True)
class VSwitch:
    """Where a Robot server's private address may lie. No API reports that address."""

    declared: Sequence[str] = ()
    # Ranges in which Hetzner hands out addresses to others.
    reserved: Sequence[str] = ()

    def admits(self, ip: IP) -> bool:
        return within(ip, self.declared or _UNROUTED) and not within(ip, self.reserved)


def within(ip: IP, ranges: Sequence[str]) -> bool:
    return any(ip in ip_network(cidr, strict=False) for cidr in ranges)


def type_of(ip: IP, server: AnyServer) -> str | None:
    """The address type, if Hetzner says that the address is this server's."""
    if isinstance(server, Server):
        if any(str(ip) in (net.ip, *net.alias_ips) for net in server.private_net):
            return INTERNAL
        public = [server.ipv4]
    else:
        public = [server.server_ip, *(server.ip or [])]
    return EXTERNAL if str(ip) in public or (server.ipv6_net and ip in server.ipv6_net) else None


def plan(
    node: Node, server: AnyServer, family: str, internal: Sequence[str], vswitch: VSwitch | None = None
) -> list[NodeAddress]:
    """In HCCM's order. What the kubelet announces comes first, and displaces the rest of its type."""
    announced = [
        NodeAddress(type=_checked_type(ip, server, vswitch), address=str(ip)) for ip in announced_by(node)
    ]
    usual = [
        NodeAddress(type="Hostname", address=node.name),
        *(NodeAddress(type=EXTERNAL, address=ip) for ip in _public(server, family)),
        *(NodeAddress(type=INTERNAL, address=ip) for ip in internal),
    ]
    return [*announced, *(entry for entry in usual if entry.type not in {a.type for a in announced})]


async def of_node(context: Context, node: Node, found: Found, since: float) -> list[NodeAddress]:
    setup, server = context.setup, found.server
    family = setup.settings.address_family or "ipv4"
    if isinstance(server, Server):
        private = server.private_ip(setup.network_id)
        return plan(node, server, family, [private] if private else [])
    forwarded = sorted(_internal(node), key=lambda ip: ip.version) if setup.forward_internal_ips else []
    claimed = [ip for ip in (*announced_by(node), *forwarded) if not type_of(ip, server)]
    vswitch = await vswitch_of(context, node, found, claimed)
    if not all(map(vswitch.admits, claimed)):
        await await_subnet(context, since)
        vswitch = await vswitch_of(context, node, found, claimed)
    internal = found.assigned or [str(ip) for ip in dict.fromkeys(claimed) if vswitch.admits(ip)]
    return plan(node, server, family, internal, vswitch)


async def vswitch_of(context: Context, node: Node, found: Found, claimed: Sequence[IP]) -> VSwitch:
    """What decides on the `claimed` addresses of a Robot server."""
    if found.assigned:
        return VSwitch(found.assigned)
    network = await context.network() if claimed else None
    subnets = network.subnets if network else []
    declared = [s.ip_range for s in subnets if s.type == "vswitch"]
    reserved = [s.ip_range for s in subnets if s.type != "vswitch"]
    for ip in claimed:
        holders = context.nodes.select(_internal, ip)
        # A Node that does not have the address yet comes after any that does, however old it is.
        newcomer = node if str(ip) in node.addresses(INTERNAL) else Node()
        if stronger_claim(newcomer, holders):
            reserved.append(str(ip))
    return VSwitch([*declared, *(context.setup.settings.robot_internal_ranges or [])], reserved)


async def await_subnet(context: Context, since: float) -> None:
    """A vSwitch may have joined the network since we read it: looks at once, and then now and again."""
    await context.network(min(slot_age(since, 32, 2048), clock.now() - since))


def _checked_type(ip: IP, server: AnyServer, vswitch: VSwitch | None) -> str:
    if type := type_of(ip, server) or (INTERNAL if vswitch and vswitch.admits(ip) else None):
        return type
    ranges = f" or a free one in {', '.join(vswitch.declared)}" if vswitch and vswitch.declared else ""
    message = f"The kubelet announces {ip}, which is not an address of its server{ranges}. Correct --node-ip."
    raise NotServed("AddressNotOwned", message)


def _public(server: AnyServer, family: str) -> list[str]:
    if isinstance(server, RobotServer):
        present = {"ipv6": server.ipv6, "ipv4": server.server_ip}
    else:
        present = {"ipv4": server.ipv4, "ipv6": server.ipv6}
    wanted = [ip for version, ip in present.items() if ip and family in (version, "dualstack")]
    return wanted or [ip for ip in present.values() if ip]


def announced_by(node: Node) -> list[IP]:
    text = node.metadata.annotations.get(PROVIDED_IP, "")
    try:
        ips = [ip_address(part.strip()) for part in text.split(",")] if text.strip() else []
    except ValueError:
        ips = None
    if ips is None or len({ip.version for ip in ips}) < len(ips):
        message = (
            f"The kubelet announces {text[:100]!r}. Set --node-ip to one address, or one of each family."
        )
        raise NotServed("AddressInvalid", message)
    return [ip for ip in ips if not ip.is_unspecified]


def _internal(node: Node) -> frozenset[IP]:
    """Its first InternalIP of each family. It also serves as an index."""
    first: dict[int, IP] = {}
    for address in node.addresses(INTERNAL):
        with contextlib.suppress(ValueError):
            ip = ip_address(address)
            first.setdefault(ip.version, ip)
    return frozenset(first.values())
