"""The addresses of hosts in a vSwitch's subnet."""

import pytest

from caph.errors import Waiting
from caph.metal.vswitch import choose_address


@pytest.mark.parametrize(("subnet", "last"), [("10.0.1.0/30", 2), ("10.0.1.0/28", 14)])
def test_every_address_but_the_gateway_is_given_out_once(subnet, last):
    taken = []
    for _ in range(2, last + 1):
        taken.append(choose_address(subnet, 1234567, taken))
    assert set(taken) == {f"10.0.1.{n}" for n in range(2, last + 1)}
    with pytest.raises(Waiting, match=f"{subnet} is taken"):
        choose_address(subnet, 1, taken)


def test_a_host_keeps_its_address_whichever_others_come_and_go():
    own = choose_address("10.0.0.0/9", 1234567, [])
    others = [choose_address("10.0.0.0/9", number, []) for number in range(1234560, 1234567)]
    assert choose_address("10.0.0.0/9", 1234567, others) == own
