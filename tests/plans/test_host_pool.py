"""Which host a machine may claim."""

import pytest

from caph.api.host import FAILED_MACHINES, INSPECT, INSPECTION, HetznerBareMetalHost
from caph.api.metal import HOST, PROGRESS, HetznerBareMetalMachine, HostSelector
from caph.errors import Waiting
from caph.metal.pool import Pool, matches
from caph.metal.record import Record, State


def host(number, annotations=None, **spec):
    metadata = {"namespace": "a", "name": f"h{number}", "annotations": annotations or {}}
    return HetznerBareMetalHost(
        metadata=metadata, spec={"serverID": number, "rootDeviceHints": {"wwn": "0x5"}} | spec
    )


def machine(name="new", namespace="a", annotations=None, **spec):
    metadata = {"namespace": namespace, "name": name, "annotations": annotations or {}}
    return HetznerBareMetalMachine(metadata=metadata, spec={"installImage": {"image": {"path": "/x"}}} | spec)


@pytest.mark.parametrize(
    ("operator", "values", "matching"),
    [
        ("In", ["4", "x"], ["4", "x"]),
        ("==", ["4"], ["4"]),
        ("notin", ["4"], ["16", "x", None]),
        ("!=", ["x"], ["4", "16", None]),
        ("Exists", [], ["4", "16", "x"]),
        ("DoesNotExist", [], [None]),
        ("!", [], [None]),
        ("Gt", ["8"], ["16"]),
        ("lt", ["8"], ["4"]),
        ("gt", [], []),
    ],
)
def test_selector_operators(operator, values, matching):
    selector = HostSelector(match_expressions=[{"key": "cores", "operator": operator, "values": values}])
    assert [v for v in ("4", "16", "x", None) if matches(selector, {"cores": v} if v else {})] == matching


RECORD = Record(server=1, hostname="bm-old", state=State.REGISTERING, since="2027-01-01T00:00:00Z").dump()


@pytest.mark.parametrize(
    "holder",
    [
        machine("old", annotations={HOST: "elsewhere/h1"}),
        machine("old", annotations={HOST: "a/renamed", PROGRESS: RECORD}),
        machine("old", "b", providerID="hrobot://1"),
        machine("old", providerID="hcloud://bm-1", annotations={PROGRESS: "{damaged"}),
    ],
)
def test_a_host_that_any_machine_names_is_taken_whatever_the_host_says(holder):
    with pytest.raises(Waiting, match="h1: claimed"):
        Pool([host(1)], [holder]).choose(machine())


@pytest.mark.parametrize("annotation", [INSPECT, INSPECTION])
def test_a_host_is_not_claimed_from_the_request_of_an_inspection_to_its_end(annotation):
    with pytest.raises(Waiting, match="h1: being inspected"):
        Pool([host(1, {annotation: "demo"})], []).choose(machine())


def test_order_of_preference():
    hosts = [
        host(1, {FAILED_MACHINES: "x y"}, consumerRef={"name": "new"}),
        host(2),
        host(3, {FAILED_MACHINES: "x"}),
        host(4, rootDeviceHints=None),
        host(5),
    ]
    for best in range(len(hosts)):
        assert Pool(hosts[best:][::-1], []).choose(machine(), unreleased={5}) is hosts[best]
