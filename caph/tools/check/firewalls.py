"""Checks that a cluster's firewalls exist and keep within Hetzner's limits."""

from caph.api.firewall import FirewallRule, FirewallSpec
from caph.api.machine import HCloudMachineSpec
from caph.cloud import firewall_rules, firewalls
from caph.errors import Waiting
from caph.tools.check.planned import MachineGroup, PlannedCluster

FIREWALLS_PER_SERVER = 5


async def of_cluster(planned: PlannedCluster) -> None:
    await _check(planned, planned.cluster.spec.firewall)


async def of_machines(planned: PlannedCluster, group: MachineGroup, spec: HCloudMachineSpec) -> None:
    specs = firewalls.specs_for(planned.cluster, spec)
    borrowed = {name for each in specs for name in each.existing or []}
    count = len(borrowed) + sum(each.rules is not None for each in specs) + bool(specs and spec.image_url)
    if count > FIREWALLS_PER_SERVER:
        included = "the cluster's and one for imageURL" if spec.image_url else "the cluster's"
        message = f"A server takes {FIREWALLS_PER_SERVER} firewalls, not {count}, {included} included."
        raise Waiting("LimitExceeded", f"{message} Take some out of firewall.existing.")
    await _check(planned, spec.firewall)
    if group.control_plane and not borrowed and any(each.rules is not None for each in specs):
        _check_api_admitted(planned, [rule for each in specs for rule in each.rules or []])


def _check_api_admitted(planned: PlannedCluster, rules: list[FirewallRule]) -> None:
    """Without a private network, the load balancer's traffic passes the firewall."""
    balancer = planned.cluster.spec.load_balancer
    if balancer is None or planned.cluster.spec.network:
        return
    for port in [balancer.port, *(service.destination_port for service in balancer.extra_services or [])]:
        if not any(_may_admit_balancer(rule, port) for rule in rules):
            rule = f'{{port: "{port}", peers: [loadBalancers]}}'
            raise Waiting("PortClosed", f"The firewall shuts out the API load balancer. Add the rule {rule}.")


def _may_admit_balancer(rule: FirewallRule, port: int) -> bool:
    if (rule.direction, rule.protocol) != ("in", "tcp") or not rule.port:
        return False
    ends = [1, 65535] if rule.port == "any" else [int(end) for end in rule.port.split("-")]
    return ends[0] <= port <= ends[-1] and bool(rule.cidrs or "loadBalancers" in (rule.peers or []))


async def _check(planned: PlannedCluster, spec: FirewallSpec | None) -> None:
    if spec:
        firewall_rules.plan(spec.rules or [], _peers(planned))
        await firewalls.existing(planned.scope, [spec])


def _peers(planned: PlannedCluster) -> dict[str, list[str]]:
    """Stand-ins for the addresses to come."""
    publics = [group.public_network for group in planned.groups if group.replicas]
    ipv6 = firewalls.lists_ipv6(planned.cluster, any(p.enable_ipv6 and not p.enable_ipv4 for p in publics))

    def addresses(groups: list[MachineGroup]) -> list[str]:
        count = sum(
            group.replicas * (group.public_network.enable_ipv4 + (ipv6 and group.public_network.enable_ipv6))
            for group in groups
        )
        return firewall_rules.stand_ins(count)

    balancer = planned.cluster.spec.load_balancer
    return {
        "nodes": addresses(planned.groups),
        "controlPlanes": addresses([group for group in planned.groups if group.control_plane]),
        "loadBalancers": ["192.0.0.0"] if balancer and balancer.public is not False else [],
    }
