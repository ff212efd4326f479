"""Kills, pauses, moves, restores, GitOps and takeover: none of them repeats a reset or an install."""

import json

import aiohttp
import pytest

from caph.sandbox.objects import merged
from caph.sandbox.robot import Quirks, root_archive
from tests.controllers.metal.support import (
    ALLOW_INSTALL,
    ONE_INSTALL,
    PAUSED,
    REBOOT,
    RECORD,
    UNTOUCHED,
    WIPE_DISK,
    activity,
    annotations,
    backdate,
    blocked,
    killer,
    recreate,
    revive,
    running_disk,
    usual_speed,
)
from tests.harness import consistently, eventually
from tests.harness.clusters import INFRASTRUCTURE, PROVISIONED
from tests.harness.hosts import add_host, add_machine

pytestmark = usual_speed

HOST = "infrastructure.cluster.x-k8s.io/HetznerBareMetalHost"
URL = "https://images.example/a.tar.gz"
DOWNLOADED = {"installImage": {"image": {"path": None, "name": "Ubuntu-2404-noble-amd64-a", "url": URL}}}
# The requests and commands of an installation, in order.
ROBOT_STEPS = ["GET /server/*", "POST /server/*", "POST /key", "POST /boot/*/rescue", "POST /reset/*"]
SSH_STEPS = [
    "*fact is_rescue*",
    "*download-1*setsid*",
    "*fact devices lsblk*",
    "*install-1/post-install*",
    "*install-1*setsid*",
    "*fact reboot*",
    "*cloud-init status*",
]


@pytest.mark.world(speed=3)
async def test_a_kill_in_each_state_gives_one_install_and_no_extra_reset(world, cluster):
    world.hetzner.robot.internet.publish(URL, root_archive())
    server = (await add_host(world)).server
    kill, kills = killer(world)
    for step in ROBOT_STEPS:
        world.account.faults.after(step, kill)
    for step in SSH_STEPS:
        server.commands.after(step, kill)
    machine = await add_machine(cluster, spec=DOWNLOADED, wait=False)
    await revive(world, kills, len(ROBOT_STEPS + SSH_STEPS))
    await machine.provisioned()
    assert activity(server) == ONE_INSTALL


async def test_a_kill_around_the_pre_provision_command_a_reboot_or_the_release_repeats_nothing(
    world, cluster, tmp_path
):
    (program := tmp_path / "check").write_text("#!/bin/bash\n")
    flag = f"--pre-provision-command={program}"
    await world.controller.restart(flag)
    host = await add_host(world)
    kill, kills = killer(world)

    async def killed_after(step, action):
        done = len(kills)
        host.server.commands.after(step, kill)
        result = await action
        await eventually(lambda: len(kills) > done)
        await world.controller.exited()
        await world.controller.start(flag)
        return result

    machine = await killed_after("*pre-provision*setsid*", add_machine(cluster, wait=False))
    await machine.provisioned()
    await killed_after("*fact reboot*", host.annotate({REBOOT: ""}))
    await host.wait(lambda obj: REBOOT not in obj["metadata"].get("annotations", {}))
    await killed_after("*kubeadm reset*", machine.delete(wait=False))
    await machine.gone()
    assert activity(host.server) == ONE_INSTALL | {"reboots": 2}
    assert not host.server.kubelet_running


async def test_a_kill_between_the_record_and_the_reset_costs_only_time(world, cluster):
    kill, _ = killer(world)
    host = await add_host(world)
    fault = world.account.faults.before("POST /reset/*", kill, drop=True)
    machine = await add_machine(cluster, wait=False)
    await fault.struck.wait()
    await world.controller.exited()
    await backdate(machine)
    await world.controller.start()
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


@pytest.mark.parametrize("command", ["*fact is_rescue*", "*install-1*setsid*", "*cloud-init status*"])
async def test_a_paused_cluster_is_left_alone_and_resumes(world, cluster, command):
    host = await add_host(world)
    # The pause begins inside a step, since a state can pass between two looks at the status.
    trap = host.server.commands.before(command, lambda _: cluster.pause())
    machine = await add_machine(cluster, wait=False)
    await eventually(trap.struck.is_set)
    await machine.condition("Paused")
    await host.condition("Paused")

    def traffic():
        return len(world.account.requests), len(host.server.commands)

    before = traffic()
    await consistently(lambda: traffic() == before, 1)
    await cluster.pause(False)
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


@pytest.mark.parametrize("paused", ["cluster", "host"])
async def test_a_pause_does_not_count_against_a_deadline(world, cluster, paused):
    async def pause(on):
        await (cluster.pause(on) if paused == "cluster" else host.annotate({PAUSED: "" if on else None}))

    host = await add_host(world, quirks=Quirks(ssh_down=True))
    machine = await add_machine(cluster, wait=False)
    await blocked(machine, "BootingRescue", says="SSH connection")
    await pause(True)
    await (machine.condition("Paused") if paused == "cluster" else blocked(machine, "HostPaused"))
    await backdate(machine)
    await world.controller.restart()
    tries = host.server.connections
    await pause(False)
    await eventually(lambda: host.server.connections > tries + 2)
    host.server.quirks.ssh_down = False
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


async def test_a_job_that_starts_late_has_all_its_time(world, cluster, tmp_path):
    (program := tmp_path / "check").write_text("#!/bin/bash\nsleep 20\n")
    await world.controller.restart(flag := f"--pre-provision-command={program}")
    host = await add_host(world)
    kill, kills = killer(world)
    host.server.commands.after("*folder=/root/caph/pre-provision*", kill)
    machine = await add_machine(cluster, wait=False)
    await eventually(lambda: kills)
    await world.controller.exited()
    await backdate(machine)
    await world.controller.start(flag)
    await machine.provisioned()


async def stays_untouched(world, server):
    writes = len(world.account.requests.writes)
    await consistently(
        lambda: activity(server) == ONE_INSTALL and len(world.account.requests.writes) == writes, 0.7
    )
    assert server.kubelet_running


async def test_a_move_touches_no_host(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    await world.controller.kill()
    requests, connections = len(world.account.requests), host.server.connections
    for handle in (host, machine, world.ssh_secret):
        await recreate(handle)
    await world.controller.start()
    await machine.wait_field(PROVISIONED, True)
    await host.wait_field("status.provisioningState", "provisioned")
    await host.condition("Ready")
    await stays_untouched(world, host.server)
    assert (len(world.account.requests), host.server.connections) == (requests, connections)


async def test_replaced_manifests_keep_the_claim(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster)
    provider_id = await machine.field("spec.providerID")
    rival = await add_machine(cluster, "rival", wait=False)

    await world.kube.apply(host.manifest)
    await host.patch({"metadata": {"labels": None}, "spec": {"consumerRef": None}})
    await host.wait_field("spec.consumerRef.name", machine.name)
    await recreate(host, {"spec": {"consumerRef": None}})
    await host.wait_field("spec.consumerRef.name", machine.name)
    await machine.patch({"metadata": {"annotations": None}, "spec": {"providerID": None}})
    await machine.wait_field("spec.providerID", provider_id)

    await blocked(rival, "NoFreeHost")
    await stays_untouched(world, host.server)
    assert host.manifest["spec"].items() <= (await host.field("spec")).items()


async def test_a_backup_from_before_the_install_finds_the_running_node(world, cluster):
    async def back_up(_):
        backups.append(await annotations(machine))

    backups = []
    machine = await add_machine(cluster, wait=False)
    world.account.faults.before("POST /reset/*", back_up)
    server = world.account.add_host()
    server.commands.before("*install-1*setsid*", back_up)
    await add_host(world, server=server)
    await machine.wait_field(PROVISIONED, True)
    assert [json.loads(backup[RECORD])["state"] for backup in backups] == ["registering", "image-installing"]
    for backup in backups:
        await world.controller.kill()
        await recreate(machine, {"metadata": {"annotations": backup}, "spec": {"providerID": None}})
        await backdate(machine)
        await world.controller.start()
        await machine.wait_field(PROVISIONED, True)
        await stays_untouched(world, server)


async def test_an_install_that_ends_and_boots_unseen_uses_up_the_consent_to_wipe(world, cluster):
    kill, _ = killer(world)
    host = await add_host(world)
    server = host.server
    await host.annotate({WIPE_DISK: server.disks[1].wwn})
    server.commands.after("*install-1*setsid*", kill)
    machine = await add_machine(cluster, wait=False)
    await eventually(lambda: server.files.glob("/root/caph/install-1/status"))
    await world.controller.exited()
    server.restart()
    await eventually(lambda: server.running == "installed")
    await world.controller.start()
    await machine.provisioned()
    assert server.installs == 1
    assert WIPE_DISK not in await annotations(host)


async def test_after_a_restore_from_git_a_host_in_use_waits_for_consent(world, cluster):
    server = world.account.add_host("bm-lost-machine", disks=[running_disk(world)])
    host = await add_host(world, server=server)
    first = await add_machine(cluster, "first", wait=False)
    await blocked(host, "HostNotReleased", says=f"{ALLOW_INSTALL}=true")
    await first.delete()
    assert (world.account.requests.writes, server.connections) == ([], 0)

    spare = await add_host(world)
    await add_machine(cluster, "second")
    assert await spare.consumer() == "second"

    third = await add_machine(cluster, "third", wait=False)
    await blocked(third, "HostNotReleased")
    assert activity(server) == UNTOUCHED
    await host.annotate({ALLOW_INSTALL: "true"})
    await third.provisioned()
    assert ALLOW_INSTALL not in await annotations(host)


@pytest.mark.parametrize("has_provider_id", [True, False])
async def test_what_the_go_provider_installed_is_adopted_and_later_released(world, cluster, has_provider_id):
    host = await add_host(world)
    machine = await add_machine(cluster)
    server = host.server
    await world.controller.kill()
    await machine.owner.patch_spec({"providerID": None})
    stored = {
        "provisioningState": "provisioned" if has_provider_id else "ensure-provisioned",
        "hetznerClusterRef": "demo",
        "errorCount": 0,
        "ipv4": server.ip,
        "installImage": await machine.field("spec.installImage"),
        "hardwareDetails": {"ramGB": 64, "cpu": {"clockGigahertz": "3.6", "threads": 12}},
    }
    old_finalizer = ["hetznerbaremetalmachine.infrastructure.cluster.x-k8s.io"]
    metadata = {
        "annotations": {RECORD: None, HOST: f"{world.namespace}/{host.name}"},
        "finalizers": old_finalizer,
    }
    await recreate(machine, {"metadata": metadata, "spec": {} if has_provider_id else {"providerID": None}})
    reference = {"apiVersion": INFRASTRUCTURE, "kind": machine.kind, "name": machine.name}
    metadata = {"ownerReferences": [await machine.reference()], "annotations": None}
    await recreate(host, {"metadata": metadata, "spec": {"status": stored, "consumerRef": reference}})
    await world.controller.start()

    await machine.provisioned()
    await host.wait(lambda obj: "ownerReferences" not in obj["metadata"])
    await host.wait_field("status.hardwareDetails.ramGB", 64)
    assert await host.field("spec.status") == stored
    await stays_untouched(world, server)

    await machine.delete()
    assert not server.kubelet_running
    assert activity(server) == ONE_INSTALL


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, "Ready"),
        ("failing_installs", "InstallFailed"),
        ("post_install_fails", "InstallFailed"),
        ("cloud_init_fails", "CloudInitFailed"),
    ],
)
async def test_no_secret_shows_though_the_host_repeats_them(world, cluster, fault, reason):
    secrets = [world.project.token, world.account.password, "url-marker", "bootstrap-marker"]
    url = "https://me:url-marker@images.example/a.tar.gz"
    world.hetzner.robot.internet.publish(url, root_archive())
    host = await add_host(world, quirks=Quirks(echoes=" ".join(secrets), **{fault: 3} if fault else {}))
    spec = merged(DOWNLOADED, {"installImage": {"image": {"url": url}}})
    machine = await add_machine(
        cluster, spec=spec, user_data="#cloud-config\n# bootstrap-marker\n", wait=False
    )
    await machine.condition("Ready", not fault, reason)

    async with aiohttp.request("GET", f"http://{world.controller.metrics_address}/metrics") as reply:
        metrics = await reply.text()
    objects = [await host.get(), await machine.field("status"), await annotations(machine)]
    command_lines = [command.line for command in host.server.commands + host.server.calls]
    shown = (
        json.dumps([objects, await world.kube.list("Event"), command_lines]) + metrics + world.controller.log
    )
    assert [secret for secret in [*secrets, host.server.last_rescue.password] if secret in shown] == []
    if fault == "post_install_fails":
        assert not host.server.files.glob("/root/caph/*/post-install") + host.server.files.glob(
            "/root/caph/*/script"
        )
