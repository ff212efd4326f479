"""Our CRDs' rules, as the tools judge them without an API server."""

import pytest

from caph.api.machine import HCloudMachine
from caph.tools import schema


@pytest.mark.parametrize(
    ("cidr", "accepted"),
    [
        ("203.0.113.0/24", True),
        ("2001:DB8:0:0::/64", True),
        ("203.0.113.7/24", False),
        ("2001:db8::1/64", False),
        ("203.0.113.7", False),
    ],
)
def test_a_range_has_no_host_bits_however_it_is_spelled(cidr, accepted):
    firewall = {"rules": [{"port": "22", "cidrs": [cidr]}]}
    body = {"kind": "HCloudMachine", "spec": {"type": "cpx22", "imageName": "a", "firewall": firewall}}
    problems = schema.problems(HCloudMachine, body)
    assert ["no host bits" in problem for problem in problems] == ([] if accepted else [True])
