"""The load balancer planner, against a model of what Hetzner accepts."""

import random

import pytest

from caph.balancer.plan import Desired, Target, creation, health_check, plan, satisfies, targets_of
from tests.plans.balancers import NETWORK, balancer, entry, listener

A, B = Target(1), Target(2)
PRIVATE_A, PRIVATE_B = Target(1, private=True), Target(2, private=True)
HOST = Target(ip="203.0.113.7")
WEB = listener(80)


def steps(desired, present):
    return [
        " ".join(map(str, filter(None, [c.verb, c.target or (c.body or {}).get("listen_port")])))
        for c in plan(desired, present)
    ]


@pytest.mark.parametrize(
    ("desired", "present", "expected"),
    [
        (Desired([WEB], [A, HOST]), balancer([WEB], [HOST, A]), []),
        (Desired([WEB], [A, B, B]), balancer([WEB], [A]), ["add_target server 2"]),
        (Desired([], [B]), balancer([], [A]), ["add_target server 2", "remove_target server 1"]),
        (Desired([], [B]), balancer([], [A], most=1), ["remove_target server 1", "add_target server 2"]),
        (
            Desired([], [PRIVATE_A, PRIVATE_B]),
            balancer([], [A, B]),
            [
                "remove_target server 1",
                "add_target server 1",
                "remove_target server 2",
                "add_target server 2",
            ],
        ),
        (Desired([], [], owns_target=lambda t: t == A), balancer([], [A, HOST]), ["remove_target server 1"]),
        (
            Desired([], [], owns_listener=lambda p: p == 80),
            balancer([WEB, listener(6443)]),
            ["delete_service 80"],
        ),
        (Desired([listener(80, 30001)], []), balancer([WEB]), ["update_service 80"]),
        (
            Desired([listener(443)], [], type="lb21", algorithm="least_connections"),
            balancer([WEB]),
            ["delete_service 80", "change_type", "change_algorithm", "add_service 443"],
        ),
        (
            Desired([WEB], [PRIVATE_A], public=False, network=NETWORK),
            balancer([], [A]),
            [
                "attach_to_network",
                "remove_target server 1",
                "add_target server 1",
                "disable_public_interface",
                "add_service 80",
            ],
        ),
        (
            Desired([], [PRIVATE_A], network=NETWORK, private_ip="10.0.0.9"),
            balancer([], [PRIVATE_A], private_ip="10.0.0.2"),
            ["remove_target server 1", "detach_from_network", "attach_to_network", "add_target server 1"],
        ),
        (Desired([], [], network=NETWORK, private_range="10.0.1.0/24"), balancer(private_ip="10.0.0.2"), []),
        (Desired([], []), balancer(private_ip="10.0.0.2", public=False), []),
        (Desired([], [], ipv4_rdns="static.example", ipv6_rdns="a.example"), balancer(), ["change_dns_ptr"]),
    ],
)
def test_plan(desired, present, expected):
    assert steps(desired, present) == expected


def test_a_label_selector_stays_and_takes_a_place():
    present = balancer([], [A], most=2)
    present.targets.append(present.targets[0].model_copy(update={"type": "label_selector", "server": None}))
    assert steps(Desired([], [B]), present) == ["remove_target server 1", "add_target server 2"]


def test_one_request_creates_it_whole():
    body = creation(Desired([WEB], [PRIVATE_A], public=False, network=NETWORK))
    assert body == {
        "load_balancer_type": "lb11",
        "network": NETWORK,
        "public_interface": False,
        "services": [WEB],
        "targets": [{"type": "server", "server": {"id": 1}, "use_private_ip": True}],
    }


def test_a_private_load_balancer_that_must_start_public_starts_without_listeners():
    desired = Desired([WEB], [PRIVATE_A], public=False, network=NETWORK, private_ip="10.0.0.9")
    assert creation(desired) == {"load_balancer_type": "lb11"}


@pytest.mark.parametrize(
    ("present", "wanted", "expected"),
    [
        ({"a": 1, "added": 2}, {"a": 1}, True),
        ({"domain": ""}, {"domain": None}, True),
        ({"codes": ["3??", "2??"]}, {"codes": ["2??", "3??"]}, True),
        ({}, {"http": {"path": "/"}}, False),
        ({"proxyprotocol": True}, {"proxyprotocol": False}, False),
        (health_check(1), health_check(1, retries=0), False),
    ],
)
def test_satisfies(present, wanted, expected):
    assert satisfies(present, wanted) == expected


def carry_out(change, state):
    """Applies a change, and fails where Hetzner would refuse it."""
    present, body = targets_of(state), change.body
    match change.verb:
        case "add_target":
            assert change.target.place not in {target.place for target in present}
            assert len(present) < state.load_balancer_type.max_targets
            assert state.private_net if change.target.private else state.public_net.enabled
            state.targets.append(entry(change.target))
        case "remove_target":
            del state.targets[present.index(change.target)]
        case "add_service":
            assert not state.service(body["listen_port"])
            assert len(state.services) < state.load_balancer_type.max_services
            state.services.append(body)
        case "update_service":
            state.service(body["listen_port"]).update(body)
        case "delete_service":
            state.services.remove(state.service(body["listen_port"]))
        case "attach_to_network":
            assert not state.private_net
            state.private_net = balancer(private_ip=body.get("ip", "10.0.0.2")).private_net
        case "detach_from_network":
            assert state.private_net and not any(target.private for target in present)
            state.private_net = []
        case "disable_public_interface":
            assert state.private_net and all(target.private for target in present)
            state.public_net.enabled = False
        case "enable_public_interface":
            state.public_net.enabled = True
        case verb:
            pytest.fail(f"{verb} was not asked for")


def some_desired(rng, foreign):
    private = rng.random() < 0.5
    servers = rng.sample(range(1, 9), rng.randint(0, 5 - len(foreign)))
    return Desired(
        [listener(port, rng.choice([30000, 30001])) for port in rng.sample(range(80, 88), rng.randint(0, 4))],
        [Target(id, private=private) for id in servers],
        public=not private or rng.random() < 0.5,
        network=NETWORK,
        private_ip=rng.choice([None, "10.0.0.2", "10.0.0.3"]),
        owns_listener=lambda port: port != 6443,
        owns_target=lambda target: target not in foreign,
    )


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_wishes_converges_and_spares_what_is_foreign(seed):
    rng = random.Random(seed)
    foreign = [Target(99, private=True)] * (seed % 2)
    state = balancer([listener(6443)], foreign, most=5, private_ip="10.0.0.2")
    for _ in range(30):
        desired = some_desired(rng, foreign)
        changes = plan(desired, state)
        # As if killed at some point. Only a new private address lifts a foreign target, for a moment.
        moves = any(change.verb == "detach_from_network" for change in changes)
        for change in changes[: 0 if moves and foreign else rng.randint(0, len(changes))]:
            carry_out(change, state)
        for change in plan(desired, state):
            carry_out(change, state)
        assert plan(desired, state) == []
        assert set(targets_of(state)) == {*desired.targets, *foreign}
        assert satisfies(
            {each["listen_port"]: each for each in state.services},
            {each["listen_port"]: each for each in [listener(6443), *desired.listeners]},
        )
        assert len(state.services) == len(desired.listeners) + 1
        assert state.public_net.enabled == desired.public


@pytest.mark.parametrize("seed", range(20))
def test_a_change_of_nodes_touches_only_those_nodes_and_never_leaves_none(seed):
    rng = random.Random(seed)
    old, new = ({Target(id) for id in rng.sample(range(1, 9), rng.randint(1, 4))} for _ in range(2))
    state = balancer([WEB], old, most=4)
    changes = plan(Desired([WEB], list(new)), state)
    assert len(changes) == len(old ^ new)
    for change in changes:
        carry_out(change, state)
        assert state.targets
    assert set(targets_of(state)) == new
