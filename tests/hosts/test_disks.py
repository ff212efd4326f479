"""What an installation does to real disks, arrays and volume groups."""

import pytest

from caph.metal import operations
from caph.metal.disks import Refusal
from tests.hosts.steps import BTRFS, IMAGE, LVM, PLAIN, RAID, archive, install, plan, read_installed, spec_of

HOSTNAME = "cat etc/hostname"


async def put_volume_group(guest, disk, name):
    await guest.run(
        f"vgcreate {name} {disk.path}; lvcreate --yes -n data -L 64M {name}\n"
        f"dd if=/dev/urandom of=/dev/{name}/data bs=1M count=4 conv=fsync"
    )


async def put_ceph(guest, disk):
    """A BlueStore label and data, straight on the disk."""
    label = r"printf 'bluestore block device\n8e3c1c5e-0000-4000-8000-000000000001\n'"
    await guest.run(f"({label}; head -c 4M /dev/urandom) | dd of={disk.path} bs=1M conv=fsync")


async def put_mirror(guest, first, second):
    await guest.run(
        f"mdadm --create /dev/md9 --run --assume-clean -l 1 -n 2 {first.path} {second.path}\n"
        "mkfs.ext4 -q /dev/md9 64M; udevadm settle; mdadm --stop /dev/md9"
    )


async def refusal(guest, layout, *disks):
    """The refusal of an installation on these disks, which must leave every disk as it was."""
    before = [disk.digest() for disk in guest.disks]
    with pytest.raises(Refusal) as refused:
        await install(guest, layout, *disks)
    assert [disk.digest() for disk in guest.disks] == before
    return refused.value


async def test_lvm_and_ceph_data_is_byte_identical_after_reinstalls_with_swapped_names(guest):
    root, volumes, ceph, _ = guest.disks
    await put_volume_group(guest, volumes, "ceph-0a1b")
    await put_ceph(guest, ceph)
    before = volumes.digest(), ceph.digest()

    assert await install(guest, LVM, root) == ["/dev/sda"]
    await guest.reboot()
    await guest.plug(volumes, ceph, root)
    assert await install(guest, LVM, root) == ["/dev/sdc"]

    assert await read_installed(guest, "/dev/vg0/root", HOSTNAME) == "bm-node"
    assert (volumes.digest(), ceph.digest()) == before


async def test_without_our_preserve_line_installimage_destroys_that_data(guest):
    root, volumes, *_ = guest.disks
    await put_volume_group(guest, volumes, "ceph-0a1b")
    await guest.run(f"install -D /dev/stdin {IMAGE}; cp /root/.ssh/{{authorized,robot_user}}_keys", archive())
    before = volumes.digest()
    async with guest.rescue() as rescue:
        config = operations.autosetup(spec_of(LVM), await plan(rescue, spec_of(LVM), [root]), "bm-node")
    careless = "grep -v PRESERVE_VG >/root/config; /root/.oldroot/nfs/install/installimage -a -c /root/config"
    await guest.run(careless, config.encode())
    assert await guest.run("vgs --noheadings -o vg_name") == "vg0"
    assert volumes.digest() != before


async def test_our_old_array_is_replaced_and_an_array_on_other_disks_is_kept(guest):
    first, second, *others = guest.disks
    await put_mirror(guest, *others)
    before = [disk.digest() for disk in others]
    await install(guest, LVM | RAID, first, second)
    await guest.plug(*others, second, first)

    assert await install(guest, PLAIN | RAID, first, second) == ["/dev/sdd", "/dev/sdc"]
    assert await read_installed(guest, "/dev/md1", HOSTNAME) == "bm-node"
    assert [disk.digest() for disk in others] == before


@pytest.mark.parametrize("running", [True, False])
async def test_an_array_that_reaches_beyond_the_hints_blocks_the_install(guest, running):
    root, other, *_ = guest.disks
    await put_mirror(guest, root, other)
    await guest.plug(*guest.disks)
    if not running:
        await guest.run("mdadm --stop --scan")
    refused = await refusal(guest, PLAIN, root)
    assert refused.reason == "StorageReachesOtherDisks"
    assert other.wwn in str(refused)


async def test_an_install_succeeds_over_a_degraded_array(guest):
    survivor, failed, replacement, _ = guest.disks
    await install(guest, LVM | RAID, survivor, failed)
    await guest.plug(replacement, survivor)
    assert "[2/1]" in await guest.run("cat /proc/mdstat")

    await install(guest, LVM | RAID, survivor, replacement)
    assert (await guest.run("cat /proc/mdstat")).count("[2/2] [UU]") == 2
    assert await read_installed(guest, "/dev/vg0/root", HOSTNAME) == "bm-node"


async def test_an_install_succeeds_over_an_array_that_cannot_start(guest):
    survivor, failed, *_ = guest.disks
    await guest.run(f"mdadm --create /dev/md9 --run -l 0 -n 2 {survivor.path} {failed.path}")
    await guest.plug(survivor)
    assert "inactive" in await guest.run("cat /proc/mdstat")

    await install(guest, BTRFS, survivor)
    assert await read_installed(guest, "-o subvol=@ /dev/sda3", HOSTNAME) == "bm-node"


async def test_a_system_on_another_disk_is_erased_only_with_consent(guest):
    root, old, *_ = guest.disks
    await guest.run(
        f"mkdir -p /tmp/old/{{boot,etc}}; mkfs.ext4 -q -d /tmp/old {old.path} 64M; udevadm settle"
    )
    refused = await refusal(guest, PLAIN, root)
    assert refused.reason == "SystemOnOtherDisk"
    assert old.wwn in str(refused)

    await install(guest, PLAIN, root, wipe=old.wwn.upper())
    assert await guest.run(f"wipefs {old.path}") == ""


async def test_a_system_in_a_stopped_array_on_mbr_disks_blocks_the_install(guest):
    root, first, *_ = guest.disks
    await guest.run(
        "for disk in /dev/sd[bc]; do echo 'size=100M, type=fd' | flock $disk sfdisk -q $disk; done\n"
        "udevadm settle; mdadm --create /dev/md9 --run --assume-clean -l 1 -n 2 /dev/sdb1 /dev/sdc1\n"
        "mkfs.ext4 -q /dev/md9; udevadm settle; mdadm --stop /dev/md9"
    )
    async with guest.rescue() as rescue:
        await plan(rescue, spec_of(PLAIN), [root])  # Without boot code it is a data array.
    await guest.run(f"printf 'GRUB ' | flock {first.path} dd of={first.path} bs=1 seek=384 conv=fsync")
    await guest.run("udevadm settle; mdadm --stop --scan")
    assert (await refusal(guest, PLAIN, root)).reason == "SystemOnOtherDisk"
