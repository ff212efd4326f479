"""Checks that a cluster's firewalls exist and keep within Hetzner's limits."""

from ipaddress import IPv4Address

from caph.api.firewall import FirewallSpec
from caph.api.machine import HCloudMachineSpec
from caph.cloud import firewall_rules, firewalls
from caph.errors import Waiting
from caph.tools.check.planned import MachineGroup, PlannedCluster

FIREWALLS_PER_SERVER = 5
_MOST_PEERS = 1000  # More than any firewall takes.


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
        return [str(IPv4Address(n)) for n in range(min(count, _MOST_PEERS))]

    balancer = planned.cluster.spec.load_balancer
    return {
        "nodes": addresses(planned.groups),
        "controlPlanes": addresses([group for group in planned.groups if group.control_plane]),
        "loadBalancers": [str(IPv4Address(_MOST_PEERS))] if balancer and balancer.public is not False else [],
    }
