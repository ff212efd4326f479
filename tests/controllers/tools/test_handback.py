"""The way back to Syself's provider."""

import pytest

from caph.api.host import ALLOW_INSTALL, INSPECTION, PERMANENT_ERROR
from caph.sandbox.install import CRD
from caph.sandbox.objects import GROUP, dig
from caph.tools import handback
from tests.controllers.metal.support import RECORD, activity
from tests.harness import eventually
from tests.harness.hosts import ROBOT_CLUSTER, add_host, add_machine

pytestmark = pytest.mark.usefixtures("reinstalled")


@pytest.mark.parametrize(
    ("kind", "spec", "levels"),
    [
        ("HetznerCluster", {"controlPlaneLoadBalancer": {"public": False}}, ["error"]),
        ("HetznerCluster", {"controlPlaneLoadBalancer": {"public": True}}, []),
        ("HetznerCluster", {"hcloudNetwork": {"existing": {"id": 1}, "natGateway": "a"}}, ["error"] * 2),
        ("HetznerCluster", {"hcloudPlacementGroups": [{"name": "a"}, {"overflow": True}]}, ["error"]),
        ("HetznerCluster", {"hcloudPlacementGroups": [{"overflow": False}]}, []),
        ("HetznerCluster", {"cloudControllerManager": {"routes": False}}, ["warning"]),
        ("HetznerCluster", {"vSwitch": {"id": 1}}, ["error"]),
        ("HetznerBareMetalHost", {"rootDeviceHints": {"rule": {}}}, ["error"]),
        ("HCloudMachine", {"firewall": {"rules": []}}, ["error"]),
        ("HCloudMachine", {"fallbackTypes": ["cx23"], "labels": {"a": "b"}}, ["warning"] * 2),
    ],
)
def test_the_way_back_names_the_fields_that_would_be_dropped(kind, spec, levels):
    template = {"kind": f"{kind}Template", "spec": {"template": {"spec": spec}}}
    for body in ({"kind": kind, "spec": spec}, template):
        assert [level for _, level in handback.our_fields(body)] == levels


@pytest.mark.world(speed=10)
async def test_the_way_back_tells_syselfs_provider_what_is_installed(world, caph):
    cluster = await world.cluster(spec=ROBOT_CLUSTER)
    cloud, host = await cluster.machine(), await add_host(world)
    metal = await add_machine(cluster)
    await host.wait_field("status.provisioningState", "provisioned")
    stale = await add_host(
        world, spec={"status": {"provisioningState": "provisioned"}, "maintenanceMode": True}
    )

    unknown = await add_host(world, spec={"serverID": 1})
    busy = await add_machine(cluster, "busy", wait=False)
    await busy.condition("Ready", False, "ServerNotFound")
    outcome = await caph("handback", "--dry-run")
    assert (outcome.status, f"{unknown.name} is not at rest" in outcome.text) == (1, True)
    await busy.delete()
    await unknown.delete()

    await world.controller.kill()
    retired = await add_host(world)
    await retired.patch({"metadata": {"annotations": {PERMANENT_ERROR: "a failing disk"}}})
    await cluster.patch_spec({"firewall": {"existing": ["mine"]}})
    assert "Syself's provider has no spec.firewall" in (await caph("handback")).text
    await cluster.patch_spec({"firewall": None})
    for _ in range(2):
        outcome = await caph("handback")
        assert (outcome.status, len(outcome.lines("warning"))) == (0, 1), outcome.text
    stored, spec = await host.field("spec.status"), await metal.field("spec")
    assert (stored["provisioningState"], stored["hetznerClusterRef"]) == ("provisioned", "demo")
    assert (stored["ipv4"], stored["userData"]["name"]) == (host.server.ip, "metal-bootstrap")
    assert stored["installImage"].items() >= spec["installImage"].items()
    assert (stored["sshSpec"], stored["errorCount"]) == (spec["sshSpec"], 0)
    assert await stale.field("spec.status") is None
    assert await retired.field("spec.status.errorType") == "permanent error"
    assert PERMANENT_ERROR in await retired.field("spec.status.errorMessage")
    assert RECORD not in await metal.field("metadata.annotations")
    status = await cluster.field("status")
    assert (status["failureDomains"], status["ready"]) == ({"fsn1": {"controlPlane": True}}, True)
    assert status["controlPlaneLoadBalancer"]["id"] in world.project.load_balancers
    assert await cloud.field("status.bootState") == "OperatingSystemRunning"
    labels = dig(await world.kube.within("").get(CRD, f"hcloudmachines.{GROUP}"), "metadata.labels")
    assert [label for label in labels if "/v1" in label] == ["cluster.x-k8s.io/v1beta1"]

    done = activity(host.server), list(world.project.requests.writes)
    assert (await caph("takeover")).status == 0
    await world.controller.start()
    await eventually(lambda: metal.field("status.initialization.provisioned"))
    assert (activity(host.server), world.project.requests.writes) == done


@pytest.mark.world(start=False)
async def test_the_way_back_keeps_a_host_that_waits_for_consent_from_being_installed(world, caph):
    await world.cluster(spec=ROBOT_CLUSTER, wait=False)
    blank, unreleased, given_up = [await add_host(world) for _ in range(3)]
    unreleased.server.name = given_up.server.name = "bm-of-a-lost-cluster"
    await given_up.annotate({ALLOW_INSTALL: "true"})

    await blank.annotate({INSPECTION: "{}"})
    assert "It is being inspected" in (await caph("handback")).lines("error")[0]
    await blank.annotate({INSPECTION: None})
    outage = world.account.faults.reply("GET /server", 503, count=None)
    assert (await caph("handback")).status == 2
    outage.clear()

    assert (await caph("handback")).status == 0
    errors = [await host.field("spec.status.errorType") for host in (blank, unreleased, given_up)]
    assert errors == [None, "permanent error", None]
    assert "never released" in (await unreleased.field("metadata.annotations"))[PERMANENT_ERROR]
