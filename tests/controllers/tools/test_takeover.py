"""From Syself's provider to ours, and back."""

import asyncio

import pytest

from caph.errors import Waiting
from caph.sandbox.install import CRD
from caph.sandbox.objects import GROUP, INFRASTRUCTURE, manifest, timestamp
from caph.tools.takeover import blockers
from tests.controllers.metal.support import UNTOUCHED, activity
from tests.controllers.tools import syself
from tests.harness import Handle, consistently
from tests.harness.services import add_service

pytestmark = pytest.mark.usefixtures("reinstalled")


def deployment(world):
    return Handle(world.kube.within("caph-system"), "Deployment", "caph-controller-manager")


async def versions(*handles):
    return [await handle.field("metadata.resourceVersion") for handle in handles]


@pytest.mark.world(start=False)
async def test_a_takeover_writes_only_the_labels_that_it_previewed(world, caph):
    built = await syself.build(world)
    cluster, workload = built.cluster, built.cluster.workload
    everything = [cluster, *built.machines, built.host, built.spare, world.secret, world.ssh_secret]
    await add_service(world, workload)
    await syself.install_controller(world.kube)
    before, stored = await versions(*everything), await built.host.field("spec.status")

    preview = await caph("check", "--takeover")
    assert (preview.status, preview.lines("warning")) == (0, []), preview.text
    assert (await versions(*everything), world.project.requests.writes) == (before, [])
    assert "--replicas=0" in (await caph("takeover")).text
    await deployment(world).patch_spec({"replicas": 0})
    assert (await caph("takeover")).status == 0
    assert not await deployment(world).exists()
    crd = await world.kube.within("").get(CRD, f"hetznerclusters.{GROUP}")
    assert crd["spec"]["conversion"] == {"strategy": "None"}
    assert [label for label in crd["metadata"]["labels"] if "/v1" in label] == ["cluster.x-k8s.io/v1beta2"]
    assert await built.host.field("spec.status") == stored

    await world.controller.start()
    await asyncio.gather(*(each.provisioned() for each in (cluster, *built.machines)))
    await built.host.wait_field("status.provisioningState", "provisioned")
    await cluster.condition("EmbeddedCCMActive", False, "ExternalMode")
    await cluster.condition("WorkloadSecretCopied")
    for each in (world.secret, world.ssh_secret, built.host):
        await each.wait(lambda obj: "ownerReferences" not in obj["metadata"])

    labelled = [built.balancer, built.network, built.group, built.first, built.worker]
    await consistently(lambda: len(world.project.requests.writes) == len(labelled))
    assert sorted(
        (r.method, int(r.path.split("/")[2]), *r.body) for r in world.project.requests.writes
    ) == sorted(("PUT", resource.id, "labels") for resource in labelled)
    previewed = [line for line in preview.lines("write") if line.startswith("write: Hetzner: ")]
    assert sorted(line.split(",")[0].split()[-1] for line in previewed) == sorted(r.name for r in labelled)
    assert {f"{each.kind} {world.namespace}/{each.name}" for each in everything} <= {
        line.split(": ")[1] for line in preview.lines("write")
    }
    assert (activity(built.dedicated), built.dedicated.connections) == (UNTOUCHED, 0)
    assert (world.account.requests.writes, workload.writes()) == ([], [])

    status = await cluster.field("status")
    assert status["failureDomains"] == [{"name": "fsn1", "controlPlane": True}]
    assert not {"v1beta2", "ready"} & status.keys()
    await world.kube.apply(
        manifest(INFRASTRUCTURE, cluster.kind, cluster.name, spec=await cluster.field("spec"))
    )

    await cluster.patch_spec({"cloudControllerManager": {"mode": "embedded"}})
    await cluster.condition("EmbeddedCCMActive", True)
    await built.machines[1].delete()
    assert built.worker.id not in world.project.servers


@pytest.mark.world(start=False)
async def test_work_in_progress_blocks_the_switch_and_drift_is_announced(world, caph):
    built = await syself.build(world)
    await built.host.patch_spec({"status": {"provisioningState": "image-installing"}})
    await built.machines[1].patch_status({"bootState": "RunningImageCommand"})
    built.balancer.algorithm = "least_connections"
    await syself.install_controller(world.kube)
    (container,) = await deployment(world).field("spec.template.spec.containers")
    container["args"] = ["--leader-elect=true", "--pre-provision-command=/shared/check"]
    container["env"] = [{"name": "OCI_REGISTRY_AUTH_TOKEN", "value": "token-marker"}]
    await deployment(world).patch_spec({"replicas": 0, "template": {"spec": {"containers": [container]}}})

    outcome = await caph("takeover")
    assert (outcome.status, outcome.text.splitlines()[-1]) == (1, "Nothing was changed.")
    assert [line.split(": ")[1].split("/")[1] for line in outcome.lines("error")] == ["worker", "dedicated"]
    settings, warning = outcome.lines("warning")
    assert "It has --pre-provision-command, OCI_REGISTRY_AUTH_TOKEN. Give" in settings
    assert "token-marker" not in outcome.text
    assert "change algorithm on load balancer" in warning
    assert await deployment(world).exists()
    assert (world.project.requests.writes, world.account.requests.writes, built.dedicated.connections) == (
        [],
        [],
        0,
    )

    lease = {
        "holderIdentity": "elsewhere",
        "leaseDurationSeconds": 900,
        "renewTime": timestamp()[:-1] + ".000000Z",
    }
    await world.create(manifest("coordination.k8s.io/v1", "Lease", "hetzner.cluster.x-k8s.io", spec=lease))
    for command in ("takeover", "handback", "uninstall"):
        assert "elsewhere still holds its Lease" in (await caph(command)).text


@pytest.mark.parametrize(
    ("check", "fine", "blocking"),
    [
        (blockers.check_kubernetes, "v1.31.0+k3s1", "v1.30.14"),
        (
            blockers.check_storage,
            *({"status": {"storedVersions": v}} for v in (["v1beta1"], ["v1beta1", "v1beta2"])),
        ),
        (
            blockers.check_cluster_api,
            *({"spec": {"versions": [{"name": name, "served": True}]}} for name in ("v1beta2", "v1beta1")),
        ),
    ],
)
def test_an_old_platform_or_a_newer_stored_version_blocks_the_switch(check, fine, blocking):
    check(fine)
    with pytest.raises(Waiting, match=r"Upgrade|Migrate"):
        check(blocking)
