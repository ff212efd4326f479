"""The route planner."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caph.hetzner.resources import Network, Route, Subnet
from caph.workload.routes.plan import Situation, plan

PODS = ["10.244.0.0/16"]


def route(text):
    destination, gateway = text.split(" via ")
    return Route(destination=destination, gateway=gateway)


def network(*routes):
    subnet = Subnet(type="cloud", ip_range="10.0.0.0/24", network_zone="eu-central")
    return Network(id=1, name="demo", ip_range="10.0.0.0/16", subnets=[subnet], routes=routes, servers=[])


@pytest.mark.parametrize(
    ("text", "facts", "goes"),
    [
        ("10.244.1.0/24 via 10.0.0.9", {}, True),
        ("10.42.1.0/24 via 10.0.0.9", {}, False),
        ("10.42.1.0/24 via 10.0.0.9", {"recorded": True}, True),
        ("10.42.1.0/24 via 10.0.0.9", {"recorded": True, "bystanders": ["10.0.0.9"]}, True),
        ("10.42.1.0/24 via 10.0.0.9", {"recorded": True, "foreign": ["10.0.0.9"]}, False),
        ("10.244.1.0/24 via 10.0.0.9", {"recorded": True, "undecided": ["10.244.1.0/24"]}, False),
        ("10.244.1.0/24 via 10.0.0.9", {"bystanders": ["10.0.0.9"]}, False),
        ("10.244.0.0/15 via 10.0.0.9", {}, False),
        ("0.0.0.0/0 via 10.0.0.9", {"recorded": True}, False),
    ],
)
def test_whose_route_it_is(text, facts, goes):
    facts = facts | {"recorded": [route(text)] if facts.get("recorded") else []}
    changes = plan(Situation(network(route(text)), {}, pod_ranges=PODS, **facts))
    assert changes.delete == [route(text)] * goes


@pytest.mark.parametrize(
    ("destination", "reason", "says"),
    [
        ("100.64.0.0/24", "PodRangeNotRoutable", "RFC 1918"),
        ("10.0.0.0/22", "PodRangeNotRoutable", "10.0.0.0/24"),
        ("172.31.1.0/24", "PodRangeNotRoutable", "172.31.1.1"),
        ("192.168.4.0/24", "RouteConflict", "192.168.0.0/16 via 10.0.0.5"),
    ],
)
def test_what_hetzner_would_refuse_is_not_sent(destination, reason, says):
    present = network(route("192.168.0.0/16 via 10.0.0.5"), route("0.0.0.0/0 via 10.0.0.5"))
    wanted = {"bad": route(f"{destination} via 10.0.0.2"), "good": route("10.244.0.0/24 via 10.0.0.3")}
    changes = plan(Situation(present, wanted))
    assert (changes.delete, list(changes.add)) == ([], ["good"])
    assert changes.refused["bad"][0] == reason
    assert says in changes.refused["bad"][1]


def test_a_node_does_not_take_the_range_of_one_that_has_its_route():
    first, second = route("10.244.0.0/24 via 10.0.0.2"), route("10.244.0.0/24 via 10.0.0.3")
    changes = plan(Situation(network(second), {"first": first, "second": second}, [second], PODS))
    assert (changes.delete, changes.add, list(changes.refused)) == ([], {}, ["first"])


def test_thirty_stale_routes_make_room_in_a_full_network():
    stale = [route(f"10.42.{n}.0/24 via 10.0.0.7") for n in range(30)]
    live = {f"node-{n}": route(f"10.42.{30 + n}.0/24 via 10.0.0.{10 + n}") for n in range(70)}
    new = {"new": route("10.42.200.0/24 via 10.0.0.7")}
    changes = plan(Situation(network(*stale, *live.values()), live | new, stale, PODS))
    assert (changes.delete, changes.add, changes.refused) == (stale, new, {})


RANGES = [f"10.{second}.{third}.0/24" for second in (42, 244) for third in range(4)]
NODES = st.dictionaries(st.sampled_from(RANGES), st.sampled_from([f"10.0.0.{n}" for n in range(2, 8)]))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(NODES, st.integers(0, 8)), min_size=1, max_size=8))
def test_routes_converge_wherever_each_run_is_killed(history):
    users = [route("0.0.0.0/0 via 10.0.0.2"), route("10.50.0.0/24 via 10.0.0.3")]
    routes, recorded = list(users), set()
    for nodes, killed_after in [*history, (history[-1][0], None)]:
        wanted = {cidr: route(f"{cidr} via {ip}") for cidr, ip in nodes.items()}
        changes = plan(Situation(network(*routes), wanted, recorded, PODS))
        recorded |= set(changes.add.values())
        steps = [(routes.remove, r) for r in changes.delete] + [
            (routes.append, r) for r in changes.add.values()
        ]
        for change, subject in steps[:killed_after]:
            change(subject)
            assert len({r.destination for r in routes}) == len(routes)
    assert set(routes) == {*users, *wanted.values()}
