"""`caph run` and a workload cluster: the connection, who serves it, certificates and the Secret's copy."""

import asyncio

import aiohttp
import pytest
import yaml

from tests.controllers.sites import install, serve
from tests.harness import Handle, consistently, decode, dig, eventually, secret

pytestmark = pytest.mark.world(start=False, speed=10)


async def runs(world, controller):
    async with aiohttp.request("GET", f"http://{world.controller.metrics_address}/metrics") as reply:
        lines = (await reply.text()).splitlines()
    series = f'caph_reconcile_total{{controller="{controller}"'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


async def stays_untouched(node):
    async def check():
        return not await node.field("spec.providerID")

    await consistently(check, 0.7)


async def test_we_stand_down_while_the_cluster_runs_its_own_ccm(world):
    site = await serve(world, "run")
    cluster = site.cluster
    hccm = await install(site.workload, "ccm")
    await cluster.condition("EmbeddedCCMActive", False, "ExternalCCMFound", says="Deployment kube-system/ccm")
    machine = await cluster.machine()
    node = await machine.register_node()
    await cluster.condition("CCMReady", False, "ExternalCCMNotReady", says="Deployment kube-system/ccm")
    await cluster.condition("Ready", False, "ExternalCCMNotReady")
    await hccm.patch_status({"replicas": 1, "readyReplicas": 1})
    await cluster.condition("CCMReady", False, "WaitingForCCM")
    await (await node.request_certificate("worker", machine.server.ipv4)).condition("Approved")

    await cluster.patch_spec({"cloudControllerManager": {"mode": "external"}})
    await cluster.condition("EmbeddedCCMActive", False, "ExternalMode")
    await hccm.delete()
    await cluster.condition("CCMReady", False, "CCMMissing")
    await stays_untouched(node)
    await cluster.patch_spec({"cloudControllerManager": {"mode": None}})
    await node.initialized()
    await cluster.condition("CCMReady")

    fork = "ghcr.io/syself/hetzner-cloud-controller-manager:v2.0.6"
    await install(site.workload, "fork", fork, "DaemonSet")
    await cluster.condition("EmbeddedCCMActive", False, says="DaemonSet kube-system/fork")
    await cluster.patch_spec({"cloudControllerManager": {"mode": "embedded"}})
    await cluster.condition("EmbeddedCCMActive")


async def test_a_paused_or_departing_cluster_is_not_served(world):
    site = await serve(world, "run")
    await site.cluster.pause()
    await site.cluster.condition("Paused")
    world.project.add_server("waits", network=site.network)
    node = await site.register("waits")
    await stays_untouched(node)
    await site.cluster.pause(False)
    await node.initialized()

    await site.cluster.owner.patch({"metadata": {"finalizers": ["cluster.x-k8s.io/owner"]}})
    await site.cluster.owner.delete(wait=False)

    async def a_new_node_is_left_alone():
        server = world.project.add_server(f"late-{len(world.project.servers)}", network=site.network)
        await stays_untouched(await site.register(server.name))
        return True

    await eventually(a_new_node_is_left_alone)


async def test_an_unreachable_cluster_says_so_delays_no_other_and_is_caught_up_with(world):
    site = await serve(world, "run")
    control_plane = await site.cluster.machine("first", control_plane=True)
    await control_plane.join()
    gone = await site.join("gone", pod_cidr="10.244.9.0/24")
    await site.cluster.condition("CNIReady")
    await eventually(lambda: len(site.routes) == 2)
    await site.workload.link.stop()
    world.project.power_off(control_plane.server)
    await site.cluster.condition("WorkloadAPIReachable", False, "WorkloadAPIUnreachable")
    await control_plane.condition("Ready", False, "ServerNotRunning")
    await site.cluster.condition("Ready")

    other = await world.cluster("other", workload=True)
    await (await other.machine()).join()
    await gone.delete()
    await site.workload.link.start()
    await site.cluster.condition("WorkloadAPIReachable")
    await eventually(lambda: len(site.routes) == 1)


@pytest.mark.world(speed=1)
async def test_a_flood_of_made_up_nodes_drains_no_budget_and_delays_no_real_node(world):
    site = await serve(world, "run")
    other, real = await world.cluster("other", workload=True), await site.join("real")
    world.project.requests.clear()
    claims = {"ready": False, "labels": {"instance.hetzner.cloud/provided-by": "cloud"}}
    flood = [
        await site.register(f"made-up-{n}", provider_id=f"hcloud://{n + 1}", **claims) for n in range(150)
    ]
    await flood[-1].event("LookupsRationed")
    world.project.add_server("by-hand")
    await (await other.register_node("by-hand")).initialized()
    world.project.delete_server(real.server)
    await real.set_ready("Unknown")
    await real.gone()
    assert len(world.project.requests) < len(flood)


async def test_a_kubeconfig_runs_no_plugin_and_a_corrected_one_is_followed(world, tmp_path):
    site = await serve(world, "run")
    stored = Handle(world.kube, "Secret", "demo-kubeconfig")
    kubeconfig = yaml.safe_load(site.workload.kubeconfig())
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [f"{tmp_path}/ran"],
    }
    kubeconfig["users"][0]["user"] = {"exec": plugin}
    await stored.patch({"data": secret("", {"value": yaml.safe_dump(kubeconfig)})["data"]})
    await site.cluster.condition("WorkloadAPIReachable", False, "KubeconfigInvalid", says="exec")
    assert not (tmp_path / "ran").exists()
    await stored.patch({"data": secret("", {"value": site.workload.kubeconfig()})["data"]})
    await site.join("node")


async def test_a_certificate_is_approved_only_for_the_nodes_own_name_and_addresses(world):
    site = await serve(world, "run")
    machine, other = await site.cluster.machine(), await site.cluster.machine("other")
    node = await machine.join()
    own = ["worker", machine.server.ipv4, *machine.server.private_ips]
    await node.delete()
    early = await node.request_certificate(*own)
    other_signer = await node.request_certificate(
        *own, changes={"spec": {"signerName": "example.com/signer"}}
    )
    await asyncio.sleep(0.5)
    assert not await early.field("status.conditions")
    await machine.join()
    await early.condition("Approved")
    for hosts in (["other"], ["worker", other.server.private_ips[0]], ["worker", "kubernetes.default"]):
        request = await node.request_certificate(*hosts)
        assert hosts[-1] in (await request.event("CSRNotApproved"))["message"]
        assert not await request.field("status.conditions")
    assert not await other_signer.field("status.conditions")

    await world.controller.restart("--disable-csr-approval")
    unwanted = await node.request_certificate(*own)
    await other.join()
    assert not await unwanted.field("status.conditions")


async def test_credentials_are_copied_only_when_something_needs_them(world):
    site = await serve(world, "run")
    copy = Handle(site.workload.kube.within("kube-system"), "Secret", "hcloud")

    async def has(key, value):
        await copy.wait(lambda obj: decode(dig(obj, "data", {}).get(key, "")) == value)

    await site.join("node")
    assert not await copy.exists()
    csi = await install(site.workload, "csi", "docker.io/hetznercloud/hcloud-csi-driver:v2.18.0")
    await has("token", world.project.token)
    assert set(await copy.field("data")) == {"hcloud", "token", "network", "apiserver-host", "apiserver-port"}

    hccm = await install(site.workload, "ccm")
    await has("robot-password", world.account.password)
    await copy.patch({"data": secret("", {"theirs": "kept"})["data"]})
    await hccm.delete()
    await has("robot-password", "")
    await csi.delete()
    rotated = world.project.add_token()
    await world.secret.patch({"data": secret("", {"hcloud": rotated + "\n"})["data"]})
    await has("token", rotated)
    await has("theirs", "kept")

    await site.cluster.patch_spec({"skipCreatingHetznerSecretInWorkloadCluster": True})
    await site.cluster.wait(lambda obj: "WorkloadSecretCopied" not in str(obj["status"]))
    await copy.delete()
    await install(site.workload, "ccm")
    await site.cluster.condition("EmbeddedCCMActive", False)
    assert not await copy.exists()
    await site.cluster.patch_spec({"skipCreatingHetznerSecretInWorkloadCluster": False})
    await has("token", rotated)


async def test_empty_names_for_the_robot_keys_leave_the_copys_robot_login_alone(world):
    site = await serve(world, "run")
    keys = {"hetznerRobotUser": "", "hetznerRobotPassword": ""}
    await site.cluster.patch_spec({"hetznerSecretRef": {"key": keys}})
    await site.cluster.wait(
        lambda obj: obj["status"]["conditions"][0]["observedGeneration"] == obj["metadata"]["generation"]
    )
    kube = site.workload.kube.within("kube-system")
    copy = Handle.of(kube, await kube.create(secret("hcloud", {"robot-user": "theirs"})))
    await install(site.workload, "ccm")
    await copy.wait(lambda obj: "token" in obj["data"])
    assert decode(await copy.field("data.robot-user")) == "theirs"


@pytest.mark.world(speed=200)
async def test_a_missing_kubeconfig_is_asked_for_ever_less_often_and_still_found(world):
    await world.controller.start()
    cluster = await world.cluster()
    await world.hetzner.clock.sleep(1800)
    assert await runs(world, "WorkloadCluster") < 100
    workload = await world.workload()
    await world.create(secret("demo-kubeconfig", {"value": workload.kubeconfig()}))
    await cluster.condition("WorkloadAPIReachable")


async def test_a_cluster_without_load_balancers_is_spared_their_work(world):
    site = await serve(world, "run")
    await site.join("node")
    assert await runs(world, "Node") and not await runs(world, "ServiceBackends")
