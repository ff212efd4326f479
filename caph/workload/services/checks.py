"""What a Service asks for that cannot be done. Its load balancer is then neither created nor changed."""

from collections.abc import Iterator
from ipaddress import IPv4Network, collapse_addresses, ip_network
from itertools import islice

from caph import wake
from caph.api import annotations
from caph.api.annotations import Parsed, Settings, annotation
from caph.api.service import Service
from caph.balancer import lending
from caph.errors import Waiting
from caph.hetzner.resources import LoadBalancer, LoadBalancerType, Network
from caph.workload.services import handover, targets
from caph.workload.services.scope import Scope

_INVALID = "InvalidAnnotation"
_LOOK_AGAIN = 120.0


async def check(scope: Scope, balancer: LoadBalancer | None) -> None:
    """Tells of every obstacle, and raises the first."""
    service, parsed = scope.service, scope.parsed
    with wake.untracked():  # Each new route changes the network.
        network = await scope.context.network()
        if network and any(_subnets(scope.settings, network)):  # The subnet may be new.
            network = await scope.context.network(max_age=1)
    found = list(islice(obstacles(service, parsed, network, balancer), annotations.MOST_PROBLEMS))
    if balancer and not found:
        found += handover.lost_defaults(
            service, parsed, balancer, targets.are_private(scope.backends, balancer)
        )
    for obstacle in found:
        scope.warn(obstacle.reason, obstacle.message)
    if found:
        raise found[0]
    if network and scope.settings.private_ipv4:
        await _check_free(scope, str(scope.settings.private_ipv4), network, balancer)


def obstacles(
    service: Service, parsed: Parsed, network: Network | None, balancer: LoadBalancer | None
) -> Iterator[Waiting]:
    if parsed.problems:  # The other checks would only trip over what is missing because of these.
        yield from (Waiting(_INVALID, problem) for problem in parsed.problems.values())
        return
    yield from _ports(service, parsed)
    yield from _network(parsed.settings, network)
    yield from _source_ranges(service, parsed.settings, network, balancer)
    if balancer:
        yield from _taken_ports(service, balancer)
        yield from _lenders_interface(service, parsed.settings, balancer)


def check_fits(service: Service, type: LoadBalancerType, balancer: LoadBalancer | None) -> None:
    ports = {port.port for port in service.tcp_ports}
    in_use = 0
    if balancer:
        present = (listener["listen_port"] for listener in balancer.services)
        ports.update(port for port in present if not lending.owns_listener(balancer, port))
        in_use = len(balancer.targets)
    if len(ports) > type.max_services or in_use > type.max_targets:
        raise Waiting(
            "LoadBalancerTooSmall",
            f"An {type.name} holds {type.max_services} listeners and {type.max_targets} targets, not"
            f" {len(ports)} and {in_use}. Set {annotation('type')} to a larger type.",
        )


def _ports(service: Service, parsed: Parsed) -> Iterator[Waiting]:
    if not service.tcp_ports:
        yield Waiting(
            "NoTCPPort", "The Service has no TCP port, and Hetzner's load balancers carry only TCP."
        )
    for number in parsed.ports.keys() - {port.port for port in service.tcp_ports}:
        message = (
            f"{annotations.port_prefix(number)}* is for port {number}, which is no TCP port of the Service."
        )
        yield Waiting(_INVALID, message)
    for port in service.tcp_ports:
        settings = parsed.for_port(port.port)
        if not port.node_port:
            message = (
                f"Port {port.port} has no node port to forward to. Remove allocateLoadBalancerNodePorts."
            )
            yield Waiting("NoNodePort", message)
        if settings.protocol != "https":
            continue
        if settings.certificate_type == "uploaded" and not settings.http_certificates:
            yield Waiting(
                _INVALID, f"Port {port.port} is https, so it needs {annotation('http_certificates')}."
            )
        if settings.certificate_type == "managed" and not parsed.settings.http_managed_certificate_domains:
            yield Waiting(
                _INVALID, f"A managed certificate needs {annotation('http_managed_certificate_domains')}."
            )


def _network(settings: Settings, network: Network | None) -> Iterator[Waiting]:
    if settings.disable_public_network and not settings.private:
        yield Waiting(
            _INVALID, f"{annotation('disable_public_network')} needs {annotation('use_private_ip')}."
        )
    if network is None:
        for field in ("use_private_ip", "disable_public_network", "private_ipv4"):
            if getattr(settings, field):
                yield Waiting(
                    "NoNetwork", f"{annotation(field)} needs a private network, and the cluster has none."
                )
    else:
        yield from _subnets(settings, network)


def _subnets(settings: Settings, network: Network) -> Iterator[Waiting]:
    subnets = [IPv4Network(subnet.ip_range) for subnet in network.subnets if subnet.type != "vswitch"]
    known = f"the cloud subnets of {network}: {', '.join(map(str, subnets))}"
    if (ip := settings.private_ipv4) and not any(s[0] + 1 < ip < s[-1] for s in subnets):
        message = f"{annotation('private_ipv4')} is {ip}, which is no free address in {known}."
        yield Waiting(_INVALID, message, _LOOK_AGAIN)
    if (subnet := settings.private_subnet_ip_range) and subnet not in subnets:
        message = f"{annotation('private_subnet_ip_range')} is {subnet}, which is none of {known}."
        yield Waiting(_INVALID, message, _LOOK_AGAIN)


async def _check_free(scope: Scope, address: str, network: Network, balancer: LoadBalancer | None) -> None:
    """Hetzner would refuse a taken address only after the load balancer has left the network."""
    if balancer and balancer.private_ip(network.id) == address:
        return
    for member in (*await scope.project.servers.all(300), *await scope.project.load_balancers.all(300)):
        if any(n.network == network.id and address in (n.ip, *n.alias_ips) for n in member.private_net):
            message = (
                f"{annotation('private_ipv4')} is {address}, which {member} has. Choose another address."
            )
            raise Waiting("AddressInUse", message)


def _source_ranges(
    service: Service, settings: Settings, network: Network | None, balancer: LoadBalancer | None
) -> Iterator[Waiting]:
    """Hetzner cannot filter by source, so the ranges must allow all who can reach the load balancer."""
    if not service.source_ranges or settings.ignore_source_ranges:
        return
    private = settings.disable_public_network
    if private is None and balancer:
        private = not balancer.public_net.enabled
    reach = IPv4Network(network.ip_range if private and network else "0.0.0.0/0")
    ranges = [ip_network(each, strict=False) for each in service.source_ranges]
    if not any(map(reach.subnet_of, collapse_addresses(r for r in ranges if isinstance(r, IPv4Network)))):
        allowed = ", ".join(service.source_ranges[:10])
        state = (
            f"The {balancer} is left as it is, and does not enforce them" if balancer else "None is created"
        )
        yield Waiting(
            "SourceRangesNotEnforced",
            f"loadBalancerSourceRanges allows only {allowed}, but Hetzner cannot"
            f" filter by source, and the load balancer is reachable from {reach}. {state}. Remove the"
            f" ranges, or set {annotations.IGNORE_SOURCE_RANGES}=true to accept that.",
        )


def _taken_ports(service: Service, balancer: LoadBalancer) -> Iterator[Waiting]:
    for port in service.tcp_ports:
        present = balancer.service(port.port)
        leads_elsewhere = present and present["destination_port"] != port.node_port
        if leads_elsewhere and not lending.owns_listener(balancer, port.port):
            yield Waiting(
                "PortInUse",
                f"The {balancer} has somebody else's listener on port {port.port}. Delete that listener,"
                " or give the Service another port.",
                300,
            )


def _lenders_interface(service: Service, settings: Settings, balancer: LoadBalancer) -> Iterator[Waiting]:
    """To obey the default would cut off the lender, and to ignore it would expose the Service."""
    name = annotation("disable_public_network")
    by_default = settings.disable_public_network and name not in service.metadata.annotations
    shared = not all(lending.owns_listener(balancer, each["listen_port"]) for each in balancer.services)
    if by_default and shared and balancer.public_net.enabled:
        yield Waiting(
            "PublicInterfaceInUse",
            f"The cluster's defaults turn the public interface off, but {balancer} is lent and has somebody"
            f" else's listeners there. Set {name} on the Service, true or false.",
            300,
        )
