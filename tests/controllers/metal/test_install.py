"""From a free host to a provisioned machine: layouts, disks, images and the user's commands."""

import pytest

from caph.sandbox.robot import STOCK_IMAGE, Disk, Quirks, mirror, root_archive
from tests.controllers.metal.support import (
    IMAGE_COMMAND,
    ONE_INSTALL,
    PERMANENT_ERROR,
    REMEDIATE,
    WIPE_DISK,
    activity,
    annotated,
    annotations,
    blocked,
    running_disk,
    usual_speed,
)
from tests.harness import consistently, eventually
from tests.harness.clusters import USER_DATA
from tests.harness.hosts import RAID, ROBOT_CLUSTER, add_host, add_machine

pytestmark = usual_speed

NAME = "Ubuntu-2404-noble-amd64-custom"
LVM = {
    "partitions": [
        {"mount": "/boot", "fileSystem": "ext4", "size": "1G"},
        {"mount": "btrfs.1", "fileSystem": "btrfs", "size": "10G"},
        {"mount": "lvm", "fileSystem": "vg0", "size": "all"},
    ],
    "logicalVolumeDefinitions": [
        {"vg": "vg0", "name": "root", "mount": "/", "filesystem": "ext4", "size": "20G"}
    ],
    "btrfsDefinitions": [{"volume": "btrfs.1", "subvolume": "@srv", "mount": "/srv"}],
}


def from_url(url):
    return {"installImage": {"image": {"path": None, "name": NAME, "url": url}}}


async def test_a_blank_host_becomes_a_node_and_then_rests(world, cluster):
    host = await add_host(world, raid=True, uefi=True)
    machine = await add_machine(cluster, "one", RAID)
    server = host.server

    assert activity(server) == ONE_INSTALL
    assert (server.hostname, server.name, server.user_data) == ("bm-one", "bm-one", USER_DATA)
    assert "SWRAID 1\nSWRAIDLEVEL 1\n" in server.autosetup
    assert server.files.containing("base64 -d") == []
    assert await machine.field("spec.providerID") == f"hcloud://bm-{server.number}"
    assert {(a["type"], a["address"]) for a in await machine.field("status.addresses")} == {
        ("ExternalIP", server.ip),
        ("ExternalIP", f"{server.ipv6_net}1"),
        ("Hostname", "bm-one"),
        ("InternalDNS", "bm-one"),
    }
    await host.wait_field("status.provisioningState", "provisioned")
    await host.condition("Ready")
    assert await host.consumer() == "one"
    assert [d["wwn"] for d in await host.field("status.hardwareDetails.storage")] == [
        d.wwn for d in server.disks
    ]
    assert len(world.account.requests) <= 12

    def traffic():
        return len(world.account.requests), server.connections

    before = traffic()
    await consistently(lambda: traffic() == before, 1)


async def test_constant_hostname_hrobot_id_and_another_ssh_port(world):
    hrobot = {"annotations": {"capi.syself.com/use-hrobot-provider-id-for-baremetal": "True"}}
    cluster = await world.cluster(spec=ROBOT_CLUSTER, metadata=hrobot)
    await cluster.owner.annotate({"capi.syself.com/constant-bare-metal-hostname": "true"})
    server = (await add_host(world)).server
    script = "apt-get install cloud-init\r\nmkdir -p /etc/ssh/sshd_config.d\r\n"
    script += "echo Port 20222 >/etc/ssh/sshd_config.d/port.conf\r\nexit 0\r\n"
    spec = {"installImage": {"postInstallScript": script}, "sshSpec": {"portAfterInstallImage": 20222}}
    machine = await add_machine(cluster, spec=spec)
    assert server.hostname == f"bm-demo-{server.number}"
    assert await machine.field("spec.providerID") == f"hrobot://{server.number}"


async def test_data_disks_survive_an_lvm_install_and_reinstall_under_swapped_names(world, cluster):
    data = [Disk().with_group("ceph-1", "ceph_bluestore"), Disk().with_data()]
    host = await add_host(world, disks=[Disk(), *data], quirks=Quirks(swaps_names=True))
    before = [disk.fingerprint() for disk in data]
    drives = set()
    for name in ("first", "second"):
        machine = await add_machine(cluster, name, {"installImage": LVM})
        drives.add(host.server.autosetup.splitlines()[0])
        assert host.server.hostname == f"bm-{name}"
        assert [disk.fingerprint() for disk in data] == before
        await machine.delete()
    assert len(drives) == 2


async def test_a_system_on_another_disk_blocks_the_install_until_it_is_given_up(world, cluster):
    disks = [Disk().with_data(), running_disk(world)]
    before = [disk.fingerprint() for disk in disks]
    host = await add_host(world, disks=disks)
    machine = await add_machine(cluster, wait=False)

    await blocked(host, "SystemOnOtherDisk", says=f'{WIPE_DISK}="{disks[1].wwn}"')
    assert [disk.fingerprint() for disk in disks] == before

    await host.annotate({WIPE_DISK: disks[1].wwn.upper()})
    await machine.provisioned()
    assert disks[1].partitions == []
    assert WIPE_DISK not in await annotations(host)
    assert activity(host.server) == {"installs": 1, "reboots": 2, "resets": []}


async def test_an_array_blocks_the_install_only_while_it_reaches_outside_the_hints(world, cluster):
    disks = [Disk(), Disk(), Disk()]
    mirror(disks[0], disks[2])
    before = [disk.fingerprint() for disk in disks]
    host = await add_host(world, raid=True, disks=disks)
    machine = await add_machine(cluster, spec=RAID, wait=False)

    await blocked(machine, "StorageReachesOtherDisks", says=disks[2].wwn)
    assert [disk.fingerprint() for disk in disks] == before

    await host.patch_spec({"rootDeviceHints": {"raid": {"wwn": [disks[0].wwn, disks[2].wwn]}}})
    await machine.provisioned()
    assert host.server.calls.matching("mdadm --stop *")
    assert activity(host.server) == ONE_INSTALL


async def test_a_data_disk_with_a_huge_top_folder_does_not_hinder_the_install(world, cluster):
    data = Disk().with_data({f"/{number:0250}": "" for number in range(4300)})
    host = await add_host(world, disks=[Disk(), data])
    await add_machine(cluster)
    assert activity(host.server) == ONE_INSTALL


async def test_wwns_that_appear_late_are_waited_for(world, cluster):
    disks = [Disk().with_data(), Disk()]
    before = disks[0].fingerprint()
    hints = {"rootDeviceHints": {"wwn": disks[1].wwn}}
    await add_host(world, spec=hints, disks=disks, quirks=Quirks(listings_without_wwn=4))
    machine = await add_machine(cluster)
    assert "no WWN" in (await machine.event("DiskNotFound"))["message"]
    assert disks[0].fingerprint() == before


async def test_a_host_without_hints_lists_its_disks(world, cluster):
    host = await add_host(world, spec={"rootDeviceHints": None})
    machine = await add_machine(cluster, wait=False)
    message = await blocked(host, "RootDeviceHintsInvalid")
    for disk in host.server.disks:
        assert f"{disk.wwn} (/dev/nvme" in message
        assert f"512 GB NVMe, {disk.model}" in message
    await host.patch_spec({"rootDeviceHints": {"wwn": host.server.disks[1].wwn}})
    await machine.provisioned()
    assert activity(host.server) == ONE_INSTALL


async def test_a_failing_disk_retires_its_host_unless_the_check_is_waived(world, cluster):
    host = await add_host(world, disks=[Disk(healthy=False)])
    first = await add_machine(cluster, "first", wait=False)
    await blocked(first, "DiskUnhealthy", says="SMART")
    await annotated(first.owner, REMEDIATE)
    await blocked(host, "PermanentError", says=host.server.disks[0].wwn)
    await first.delete()
    assert host.server.installs == 0

    await host.annotate({PERMANENT_ERROR: None, "capi.syself.com/ignore-check-disk": ""})
    second = await add_machine(cluster, "second")
    assert "although" in (await second.event("DiskUnhealthy"))["message"]


async def test_a_missing_image_is_named_before_any_disk_is_written(world, cluster):
    disk = Disk().with_data()
    before = disk.fingerprint()
    await add_host(world, disks=[disk])
    path = STOCK_IMAGE.replace(".zst", ".gz")
    machine = await add_machine(cluster, spec={"installImage": {"image": {"path": path}}}, wait=False)
    assert "Ubuntu-2404-noble-amd64-base.tar.zst" in await blocked(machine, "ImageNotFound", says=path)
    assert disk.fingerprint() == before


@pytest.mark.world(speed=40)
async def test_a_download_is_checked_before_the_wipe_and_retried(world, cluster):
    internet, url = world.hetzner.robot.internet, "https://me:pw@images.example/a.tar.gz?sig=1"
    disk = Disk().with_data()
    before = disk.fingerprint()
    host = await add_host(world, disks=[disk])
    internet.untrusted.add("images.example")
    machine = await add_machine(cluster, spec=from_url(url), wait=False)

    await blocked(machine, "ImageDownloadFailed", says="curl status 60")
    internet.publish(url, root_archive()[:-200])
    internet.untrusted.clear()
    await blocked(machine, "ImageDownloadFailed", says="not a complete tar archive")
    assert disk.fingerprint() == before

    internet.publish(url, root_archive({"/etc/custom": "yes"}))
    await machine.provisioned()
    assert host.server.files.read("/etc/custom") == "yes"


@pytest.mark.world(env={"OCI_REGISTRY_AUTH_TOKEN": 'me:p"w\n'})
async def test_an_image_from_a_private_registry(world, cluster):
    url = "oci://registry.example/team/node:v1"
    world.hetzner.robot.internet.publish_oci(url, root_archive({"/etc/custom": "oci"}), login='me:p"w')
    host = await add_host(world)
    await add_machine(cluster, spec=from_url(url))
    assert host.server.files.read("/etc/custom") == "oci"


async def test_an_install_that_fails_once_is_repeated_without_a_reboot(world, cluster):
    host = await add_host(world, quirks=Quirks(failing_installs=1))
    await add_machine(cluster)
    assert activity(host.server) == ONE_INSTALL | {"installs": 2}


async def test_a_failing_post_install_script_ends_the_tries_though_installimage_succeeds(world, cluster):
    host = await add_host(world)
    machine = await add_machine(cluster, spec={"installImage": {"postInstallScript": "exit 7"}}, wait=False)
    await blocked(machine, "InstallFailed", says="post-install script failed with status 7")
    await annotated(machine.owner, REMEDIATE)
    assert activity(host.server) == {"installs": 3, "reboots": 0, "resets": ["hw"]}
    assert not await machine.field("spec.providerID")


async def test_an_image_without_cloud_init_is_explained(world, cluster):
    await add_host(world)
    machine = await add_machine(cluster, spec={"installImage": {"postInstallScript": None}}, wait=False)
    await blocked(machine, "CloudInitFailed", says="Install it in postInstallScript")


@pytest.mark.parametrize("has_ssh", [True, False])
async def test_the_image_command_installs_and_the_release_needs_no_ssh(world, cluster, tmp_path, has_ssh):
    url = "https://images.example/disk.raw"
    world.hetzner.robot.internet.publish(url, root_archive({"/usr/bin/cloud-init": ""}, compression=""))
    await world.controller.restart(env={"CAPH_IMAGE_COMMAND_DIR": str(tmp_path)})
    server = (await add_host(world)).server
    spec = {
        "installImage": {"image": {"path": None, "url": url}, "imageURLCommand": "write", "partitions": []},
        "sshSpec": {"noSSHAfterInstallImage": not has_ssh},
    }
    machine = await add_machine(cluster, spec=spec, wait=False)
    await blocked(machine, "ImageCommandMissing", says=f"{tmp_path}/write")

    (tmp_path / "write").write_text(IMAGE_COMMAND)
    await machine.annotate({"example.com/look": "again"})
    await machine.provisioned()
    await eventually(lambda: server.kubelet_running)
    assert (server.hostname, server.user_data) == ("bm-metal", USER_DATA)

    await machine.delete()
    await eventually(lambda: not server.kubelet_running)
    assert server.resets == (["hw"] if has_ssh else ["hw", "hw"])
    assert any(command.system == "installed" for command in server.commands) == has_ssh


async def test_the_pre_provision_command_decides_whether_a_host_is_installed(world, cluster, tmp_path):
    (program := tmp_path / "check").write_text("#!/bin/bash\n[ -d /sys/firmware/efi ] || exit 4\n")
    await world.controller.restart(f"--pre-provision-command={program}")
    rejected = await add_host(world)
    first = await add_machine(cluster, "first", wait=False)
    await blocked(first, "PreProvisionFailed", says="status 4")
    await annotated(rejected, PERMANENT_ERROR)

    accepted = await add_host(world, uefi=True)
    await add_machine(cluster, "second")
    assert (rejected.server.installs, accepted.server.installs) == (0, 1)
