"""What a cluster has added to a borrowed network.

Subnets and routes have no labels, so each is noted in a label of the network. Its value is the cluster's
suffix.
"""

from collections.abc import Collection

from caph.hetzner.resources import Network, Subnet

_SUBNET = "caph-subnet-"
_VSWITCH = "caph-vswitch-"
_NAT = "caph-nat-"


def added(ip_range: str) -> str:
    """The note of a subnet that goes with the cluster."""
    return _SUBNET + ip_range.replace("/", "-")


def reserving(subnet: Subnet) -> list[str]:
    """All notes of a subnet. Hetzner does not know hosts' addresses, so clusters cannot share a vSwitch."""
    return [added(subnet.ip_range), *([f"{_VSWITCH}{subnet.vswitch_id}"] if subnet.vswitch_id else [])]


def nat(suffix: str) -> str:
    """The note of a cluster that uses a default route which we added."""
    return _NAT + suffix


def nat_users(network: Network) -> set[str]:
    return {key.removeprefix(_NAT) for key in network.labels if key.startswith(_NAT)}


def of_cluster(labels: dict[str, str], suffix: str) -> set[str]:
    return {
        key for key, value in labels.items() if key.startswith((_SUBNET, _VSWITCH, _NAT)) and value == suffix
    }


def without(labels: dict[str, str], suffix: str, but: Collection[str] = ()) -> dict[str, str]:
    dropped = of_cluster(labels, suffix).difference(but)
    return {key: value for key, value in labels.items() if key not in dropped}
