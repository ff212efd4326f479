"""Fallback types, placement groups beyond ten servers, labels and foreign bootstrap formats."""

import asyncio
from collections import Counter

import pytest

from tests.harness import eventually

pytestmark = pytest.mark.world(speed=20)


async def test_fallback_types_are_tried_in_turn_and_status_shows_which_was_used(world):
    catalogue = world.project.catalogue
    catalogue.sell_out("cpx22")
    catalogue.deprecate("cpx31", days_left=-1)
    cluster, spec = await world.cluster(), {"type": "cpx22", "fallbackTypes": ["cpx31", "cx33", "cx43"]}
    machine = await cluster.machine("first", spec)
    assert await machine.field("status.serverType") == machine.server.server_type.name == "cx33"

    catalogue.sell_out("cx33")
    catalogue.sell_out("cx43")
    waiting = await cluster.machine("second", spec, wait=False)
    message = (await waiting.condition("Ready", False, "OutOfStock"))["message"]
    assert all(name in message for name in ("cpx22", "cpx31", "cx33", "cx43"))
    catalogue.restock("cpx22")
    await waiting.provisioned()
    assert waiting.server.server_type.name == "cpx22"


async def test_a_type_that_hetzner_no_longer_lists_is_passed_over_with_a_warning(world):
    machine = await (await world.cluster()).machine("worker", {"type": "cx00", "fallbackTypes": ["cx33"]})
    assert machine.server.server_type.name == "cx33"
    assert "cx00" in (await machine.event("ServerTypeNotFound"))["message"]


async def test_a_fallback_of_another_architecture_is_refused_before_it_is_needed(world):
    machine = await (await world.cluster()).machine("worker", {"fallbackTypes": ["cax11"]}, wait=False)
    await machine.condition("Ready", False, "FallbackTypeUnfit", says="cax11")
    assert not world.project.servers


@pytest.mark.world(flags=["--sync-period=30s"])
async def test_a_running_machine_announces_its_types_retirement(world):
    machine = await (await world.cluster()).machine()
    world.project.catalogue.deprecate("cpx22", days_left=60)
    await machine.condition("ServerTypeRetiring", says="cpx22 in fsn1")
    await machine.condition("Ready", timeout=0)


async def test_overflow_groups_open_and_close_as_machines_come_and_go(world):
    cluster = await world.cluster(spec={"hcloudPlacementGroups": [{"name": "pool", "overflow": True}]})
    machines = [
        await cluster.machine(f"w{n:02}", {"placementGroupName": "pool"}, wait=False) for n in range(22)
    ]
    await world.controller.restart()
    await asyncio.gather(*(machine.provisioned() for machine in machines))
    sizes = Counter(machine.server.placement_group.name for machine in machines)
    assert sizes == {"demo-pool": 10, "demo-pool-overflow-1": 10, "demo-pool-overflow-2": 2}

    leaving = [m for m in machines if m.server.placement_group.name != "demo-pool-overflow-2"]
    await asyncio.gather(*(machine.delete() for machine in leaving))
    groups = world.project.placement_groups
    await eventually(
        lambda: {group.name for group in groups.values()} == {"demo-pool", "demo-pool-overflow-2"}
    )


async def test_without_overflow_the_eleventh_machine_says_what_to_do(world):
    world.project.quotas.servers_per_placement_group = 1
    cluster = await world.cluster(spec={"hcloudPlacementGroups": [{"name": "pool"}]})
    await cluster.machine("first", {"placementGroupName": "pool"})
    machine = await cluster.machine("second", {"placementGroupName": "pool"}, wait=False)
    await machine.condition("Ready", False, "PlacementGroupFull", says="overflow")


@pytest.mark.world(flags=["--sync-period=30s"])
async def test_custom_labels_are_set_at_creation_and_restored_beside_other_peoples(world):
    labels = {"team": "search", "example.com/tier": ""}
    machine = await (await world.cluster()).machine("worker", {"labels": labels})
    assert world.project.requests.matching("POST /servers")[0].body["labels"].items() >= labels.items()
    machine.server.labels["backup"] = machine.server.labels.pop("team")
    await eventually(lambda: machine.server.labels.get("team") == "search")
    assert machine.server.labels["backup"] == "search"


@pytest.mark.parametrize(
    "data",
    [
        pytest.param('version: v1alpha1\r\nmachine:\r\n  token: "{{ a }}"\n---\nkind: Extra', id="Talos"),
        pytest.param('{"ignition":{"version":"3.4.0"},"passwd":{"users":[{"name":"cöre"}]}}', id="Ignition"),
        pytest.param("\n#!/bin/sh\nINSTALL_K3S_EXEC='server' sh - <<< \"${x}\"\n\n", id="k3s"),
    ],
)
async def test_bootstrap_data_of_any_format_arrives_untouched(world, data):
    machine = await (await world.cluster()).machine("first", user_data=data, control_plane=True)
    assert machine.server.user_data == data
