"""The process: Lease, shards, probes, metrics, logs and shutdown."""

import json

import aiohttp
import pytest

from caph.sandbox.processes import free_port
from tests.harness import consistently, eventually

pytestmark = pytest.mark.world(speed=10)


async def fetch(address, path):
    async with aiohttp.request("GET", f"http://{address}{path}") as response:
        return response.status, await response.text()


async def leads(replica):
    return "caph_leader 1.0" in (await fetch(replica.metrics_address, "/metrics"))[1]


@pytest.mark.world(start=False, flags=["--leader-elect", "--namespace="])
async def test_one_replica_works_and_hands_go_caphs_lease_over_on_shutdown(world):
    leader, standby = world.controller, world.replica()
    await leader.start()
    await eventually(lambda: leads(leader))
    await standby.start()
    cluster = await world.cluster()
    assert await world.kube.within("caph-system").get("Lease", "hetzner.cluster.x-k8s.io")
    assert not await leads(standby)
    assert "Cloud API request" not in standby.log

    assert await leader.terminate() == 0
    await cluster.machine()
    assert await leads(standby)


@pytest.mark.world(start=False, flags=["--leader-elect", "--namespace="])
async def test_a_replica_that_loses_its_lease_exits(world):
    await world.controller.start()
    await eventually(lambda: leads(world.controller))
    rival = {"spec": {"holderIdentity": "go-caph", "leaseDurationSeconds": 600}}
    await world.kube.within("caph-system").patch("Lease", "hetzner.cluster.x-k8s.io", rival)
    assert await world.controller.exited() == 1
    assert "Lost the Lease" in world.controller.log


@pytest.mark.world(flags=["--watch-filter=blue"])
async def test_a_shard_serves_only_its_own_objects(world):
    other = await world.cluster("other", wait=False)
    await world.cluster("blue", metadata={"labels": {"cluster.x-k8s.io/watch-filter": "blue"}})
    assert await other.field("status") is None


async def test_a_namespace_can_be_skipped(world):
    namespace = world.handle("Namespace", world.namespace)
    await namespace.annotate({"capi.syself.com/skip-namespace": "true"})
    await world.controller.restart()
    cluster = await world.cluster(wait=False)
    await consistently(lambda: world.project.requests == [])
    await namespace.annotate({"capi.syself.com/skip-namespace": None})
    await cluster.provisioned()


async def test_probes_metrics_and_logs_tell_of_the_work_but_not_of_the_token(world):
    await (await world.cluster()).machine()
    assert await fetch(world.controller.health_address, "/healthz") == (200, "ok")
    _, metrics = await fetch(world.controller.metrics_address, "/metrics")
    assert 'caph_hetzner_requests_total{api="cloud",method="POST",result="ok"} 3.0' in metrics
    assert "caph_hcloud_budget_remaining{project=" in metrics

    assert await world.controller.terminate() == 0
    lines = [json.loads(line) for line in world.controller.log.splitlines()]
    assert {"timestamp", "level", "message"} <= set(lines[0])
    assert [line for line in lines if line["level"] == "ERROR"] == []
    assert world.project.token not in metrics + world.controller.log


async def test_a_failed_server_that_cannot_be_deleted_keeps_nothing_spinning(world):
    async def runs():
        _, metrics = await fetch(world.controller.metrics_address, "/metrics")
        lines = [line for line in metrics.splitlines() if line.startswith("caph_reconcile_total{")]
        return sum(float(line.split()[-1]) for line in lines)

    cluster = await world.cluster()
    world.project.fail_action("start_server", count=None)
    machine = await cluster.machine(wait=False)
    created = await machine.condition("ServerCreated")
    await world.controller.kill()
    await eventually(lambda: not machine.server.running_actions)
    machine.server.status, machine.server.protected = "unknown", True
    await machine.patch_status({"conditions": [created | {"lastTransitionTime": "2020-01-01T00:00:00Z"}]})
    await world.controller.start()
    await machine.condition("Ready", False, "ResourceProtected")
    before = await runs()
    await world.hetzner.clock.sleep(30)
    assert await runs() - before < 40


async def test_an_object_that_is_being_moved_away_keeps_its_server(world):
    machine = await (await world.cluster()).machine()
    await machine.annotate({"clusterctl.cluster.x-k8s.io/delete-for-move": ""})
    world.project.requests.clear()
    await machine.delete(wait=False)
    await consistently(lambda: world.project.requests.writes == [])


@pytest.mark.world(start=False)
async def test_a_netrc_file_and_a_range_in_no_proxy_divert_nothing(world, tmp_path):
    netrc = tmp_path / "netrc"
    netrc.write_text("default login anonymous password guest\n")
    closed = f"http://127.0.0.1:{free_port()}"
    await world.controller.start(env={"NETRC": str(netrc), "https_proxy": closed, "no_proxy": "127.0.0.0/8"})
    await world.cluster()
    assert world.project.networks


async def test_a_project_that_hangs_delays_no_other(world):
    stuck = world.hetzner.cloud.add_project()
    hang = stuck.faults.hang("*", count=None)
    await world.create(
        {**world.hetzner.secrets()[0], "metadata": {"name": "stuck"}, "stringData": {"hcloud": stuck.token}}
    )
    await world.cluster("stuck", {"hetznerSecretRef": {"name": "stuck"}}, wait=False)
    await hang.struck.wait()
    await (await world.cluster()).machine()
    assert not stuck.networks
