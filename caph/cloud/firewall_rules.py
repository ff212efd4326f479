"""Turns a firewall's spec and the cluster's addresses into Hetzner's rules. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Address, ip_network

from caph.api.base import Json
from caph.api.firewall import FirewallRule
from caph.errors import Waiting

_RANGES_PER_RULE = 100
_MOST_RULES = 50
_MOST_RANGES = 500


def plan(rules: Sequence[FirewallRule], peers: Mapping[str, Iterable[str]]) -> list[Json]:
    """A rule whose peers do not exist yet admits nobody, and is left out."""
    planned, count = [], 0
    for rule in rules:
        named = [*(rule.cidrs or []), *(address for peer in rule.peers or [] for address in peers[peer])]
        ranges = sorted({str(ip_network(text)) for text in named})
        count += len(ranges)
        common = rule.model_dump(include={"description", "direction", "protocol", "port"}, exclude_none=True)
        side = "source_ips" if rule.direction == "in" else "destination_ips"
        for start in range(0, len(ranges), _RANGES_PER_RULE):
            planned.append(common | {side: ranges[start : start + _RANGES_PER_RULE]})
    if count > _MOST_RANGES or len(planned) > _MOST_RULES:
        raise Waiting(
            "FirewallFull",
            f"The firewall would need {count} address ranges in {len(planned)} rules, and Hetzner takes"
            f" {_MOST_RANGES} in {_MOST_RULES}. It stays as it is, and no server is added. Join rules"
            " that name the same peers into port ranges, or into port: any.",
            passing=True,
        )
    return planned


def stand_ins(count: int) -> list[str]:
    """Addresses that no machine has, for those to come. No more than it takes to fill any firewall."""
    return [str(IPv4Address(n)) for n in range(min(count, 2 * _MOST_RANGES))]


def same(present: Sequence[Json], planned: Sequence[Json]) -> bool:
    return sorted(map(_essence, present)) == sorted(map(_essence, planned))


def _essence(rule: Json) -> tuple[str, ...]:
    ranges = sorted([*(rule.get("source_ips") or []), *(rule.get("destination_ips") or [])])
    return (*(rule.get(field) or "" for field in ("direction", "protocol", "port", "description")), *ranges)
