"""Remediation of both machine kinds."""

import pytest

from caph.sandbox.robot import Quirks
from tests.controllers.metal.support import (
    ONE_INSTALL,
    PAUSED,
    PERMANENT_ERROR,
    REMEDIATE,
    activity,
    annotations,
    blocked,
    mark_unhealthy,
    usual_speed,
)
from tests.harness import condition, consistently, eventually, manifest
from tests.harness.clusters import INFRASTRUCTURE
from tests.harness.hosts import add_host, add_machine

pytestmark = usual_speed


async def request(machine, retries=1, timeout="5s", **strategy):
    kind = machine.kind.replace("Machine", "Remediation")
    metadata = {"labels": machine.cluster.labels, "ownerReferences": [await machine.owner.reference()]}
    spec = {"strategy": {"retryLimit": retries, "timeout": timeout, **strategy}}
    return await machine.world.create(manifest(INFRASTRUCTURE, kind, machine.name, metadata, spec=spec))


async def handed_back(machine, says=""):
    await machine.owner.condition("OwnerRemediated", False, "WaitingForRemediation", says)


def reboots(world):
    return len(world.project.requests.matching("POST /servers/*/actions/reboot"))


async def test_a_cloud_server_is_rebooted_up_to_the_limit_and_then_handed_back(world, cluster):
    machine = await cluster.machine()
    await mark_unhealthy(machine, BootstrapConfigReady=True)
    remediation = await request(machine, retries=2)
    await remediation.wait_field("status.retryCount", 1, 2)
    await eventually(lambda: reboots(world))
    await remediation.patch_status(None)
    await handed_back(machine, "did not help")
    await remediation.wait_field("status.phase", "Deleting machine")
    assert reboots(world) == 2
    assert condition(await machine.owner.get(), "BootstrapConfigReady")


async def test_a_cured_machine_stays_and_a_relapse_within_the_cooldown_is_replaced(world, cluster):
    machine = await cluster.machine()
    await machine.owner.annotate({REMEDIATE: ""})
    await mark_unhealthy(machine, NodeHealthy=True, HealthCheckSucceeded=True)
    remediation = await request(machine, retries=3)
    await remediation.wait_field("status.phase", "Succeeded")
    assert REMEDIATE not in await annotations(machine.owner)
    await remediation.delete()

    await mark_unhealthy(machine)
    await request(machine, retries=3)
    await handed_back(machine, "within 30m")
    assert reboots(world) == 1


async def test_a_refused_reboot_uses_up_no_try(world, cluster):
    machine = await cluster.machine()
    world.project.faults.fail("POST /servers/*/actions/reboot", "locked")
    await request(machine)
    await handed_back(machine, "did not help")
    assert [r.status for r in world.project.requests.matching("POST /servers/*/actions/reboot")] == [423, 201]


@pytest.mark.world(speed=200)
async def test_a_reboot_that_is_refused_for_good_ends_in_a_replacement(world, cluster):
    machine = await cluster.machine()
    world.project.faults.fail("POST /servers/*/actions/reboot", "resource_locked", count=None)
    await request(machine)
    await handed_back(machine, "refuses its reboot (resource_locked)")


async def test_a_server_that_is_no_longer_ours_is_not_rebooted(world, cluster):
    machine = await cluster.machine()
    machine.server.labels = {"team": "forensics"}
    await world.controller.restart()
    await request(machine)
    await handed_back(machine, "labels")
    assert reboots(world) == 0


async def test_a_provider_id_that_was_reset_is_no_lost_server(world, cluster):
    machine = await cluster.machine()
    await machine.annotate({"cluster.x-k8s.io/paused": ""})
    await machine.patch_spec({"providerID": None})
    await request(machine)
    await handed_back(machine, "did not help")
    assert reboots(world) == 1


async def test_only_a_definite_answer_counts_as_a_lost_server(world, cluster):
    machine = await cluster.machine()
    outage = world.project.faults.reply("GET /servers*", count=None)
    world.project.delete_server(machine.server)
    remediation = await request(machine)
    await remediation.condition("Ready", False, "HetznerUnreachable")
    assert not condition(await machine.owner.get(), "OwnerRemediated")
    outage.clear()
    await handed_back(machine)


async def test_a_host_that_ignores_a_soft_reboot_is_reset_and_then_retired(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    host.server.quirks.ignores_soft_resets = True
    await request(machine, retries=2, timeout="40s", onExhaustion="Retire")
    await handed_back(machine)
    assert activity(host.server) == {"installs": 1, "reboots": 2, "resets": ["hw", "hw"]}
    assert machine.name in (await annotations(host))[PERMANENT_ERROR]


@pytest.mark.parametrize(
    ("maintenance", "retries", "says"), [(True, 2, "maintenance"), (False, 0, "retryLimit")]
)
async def test_a_host_is_handed_back_without_a_reboot(world, cluster, maintenance, retries, says):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await host.patch_spec({"maintenanceMode": maintenance})
    await host.condition("Ready", not maintenance)
    await request(machine, retries, onExhaustion="Retire")
    await handed_back(machine, says)
    await consistently(lambda: activity(host.server) == ONE_INSTALL, 0.5)
    assert PERMANENT_ERROR not in await annotations(host)


async def test_a_failed_machine_is_handed_back_at_once_and_its_host_is_not_retired(world, cluster):
    host = await add_host(world, quirks=Quirks(cloud_init_fails=True))
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "CloudInitFailed")
    await machine.owner.patch_spec({"providerID": await machine.field("spec.providerID")})
    await request(machine, retries=3, timeout="10h", onExhaustion="Retire")
    await handed_back(machine, "installation has not succeeded")
    assert PERMANENT_ERROR not in await annotations(host)


async def test_a_host_whose_reboot_never_took_place_is_not_retired(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await host.annotate({PAUSED: ""})
    await host.condition("Paused")
    await request(machine, onExhaustion="Retire")
    await handed_back(machine)
    assert activity(host.server) == ONE_INSTALL
    assert PERMANENT_ERROR not in await annotations(host)


async def test_a_machine_that_has_no_host_is_handed_back(cluster):
    machine = await add_machine(cluster, wait=False)
    await request(machine)
    await handed_back(machine, "never provisioned")


async def test_remediation_can_be_held_off(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await machine.owner.annotate({"cluster.x-k8s.io/skip-remediation": ""})
    remediation = await request(machine)
    await remediation.condition("Ready", False, "RemediationHeld")
    assert activity(host.server) == ONE_INSTALL
    await machine.owner.annotate({"cluster.x-k8s.io/skip-remediation": None})
    await eventually(lambda: host.server.reboots == 2)
