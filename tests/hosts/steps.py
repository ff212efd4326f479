"""The product's own steps, put together for a QEMU guest."""

import functools
import itertools

from caph.api.host import RootDeviceHints
from caph.api.metal import InstallImage
from caph.metal import operations
from caph.metal.disks import plan_disks
from caph.rescue import jobs
from caph.sandbox.robot import root_archive

IMAGE = "/root/.oldroot/nfs/images/Ubuntu-2404-noble-amd64-base.tar.gz"
BOOTSTRAP = b"#cloud-config\ntoken: 'it''s $(secret)'\n"


def parts(*lines):
    return [dict(zip(("mount", "fileSystem", "size"), line.split(), strict=True)) for line in lines]


PLAIN = {"partitions": parts("/boot ext4 256M", "/ ext4 all")}
LVM = {
    "partitions": parts("/boot ext4 256M", "lvm vg0 all"),
    "logicalVolumeDefinitions": [
        {"vg": "vg0", "name": "root", "mount": "/", "filesystem": "ext4", "size": "2G"}
    ],
}
BTRFS = {
    "partitions": parts("/boot ext4 256M", "btrfs.1 btrfs all"),
    "btrfsDefinitions": [{"volume": "btrfs.1", "subvolume": "@", "mount": "/"}],
}
RAID = {"swraid": 1}

archive = functools.cache(root_archive)
_numbers = itertools.count(1)


def spec_of(layout):
    return InstallImage.model_validate({"image": {"path": IMAGE}} | layout)


async def finish(rescue, job):
    """Start the job and wait on its lock, since polling would slow the emulated machine down."""
    await jobs.ensure(rescue, job)
    await rescue.session.run(f"flock {jobs.HOME / job.name}/lock true")
    return await jobs.progress(rescue, job.name)


async def plan(rescue, spec, disks, wipe=""):
    wwns = [disk.wwn for disk in disks]
    hints = RootDeviceHints.model_validate({"raid": {"wwn": wwns}} if spec.swraid else {"wwn": wwns[0]})
    return plan_disks(spec, hints, await operations.inspect(rescue, spec), wipe)


async def try_install(guest, layout, *disks, wipe="", program=b"", vswitch=None):
    """Inspect, plan and install with these disks as the hints. Returns the plan and the job's progress."""
    await guest.run(f"install -D /dev/stdin {IMAGE}", archive())
    spec = spec_of(layout)
    async with guest.rescue() as rescue:
        chosen = await plan(rescue, spec, disks, wipe)
        order = operations.Order(spec, "bm-node", guest.key.public, BOOTSTRAP, program, vswitch=vswitch)
        return chosen, await finish(
            rescue, operations.install_job(f"install-{next(_numbers)}", order, chosen)
        )


async def install(guest, layout, *disks, **options):
    """Returns the names that the disks had."""
    chosen, progress = await try_install(guest, layout, *disks, **options)
    assert progress.state == "succeeded", await guest.run(f"cat {progress.log} /root/debug.txt || true")
    return [disk.name for disk in chosen.disks]


async def read_installed(guest, device, command):
    """Run a command in the root folder of the system that is installed on `device`."""
    return await guest.run(
        f"mount --mkdir -o ro {device} /target; trap 'cd /; umount /target' EXIT; cd /target; {command}"
    )
