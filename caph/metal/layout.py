"""Judge a machine's `installImage` by installimage's rules, so that it is refused before a disk is erased."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from caph.api.metal import ARCHIVE_SUFFIX, Image, InstallImage

FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "reiserfs", "swap", "none"}
SMALLEST_MIB = {"/": 1500, "/boot": 200, "/boot/efi": 256}
FEWEST_DISKS = {0: 2, 1: 2, 5: 3, 6: 4, 10: 2}
ARCHITECTURES = {"amd64": "x86_64", "64": "x86_64", "arm64": "aarch64"}
# installimage looks for these in the image's name, in this order, and otherwise takes it for Debian.
DISTRIBUTIONS = ("suse", "centos", "ubuntu", "arch", "rocky", "alma", "rhel")
RED_HAT = ("centos", "rocky", "alma", "rhel")
# installimage keeps this much for the partition whose size is "all".
REST_MIB = 1024


def image_path(image: Image) -> str:
    """Where the rescue system has the image. installimage reads the distribution from the file's name."""
    if not (image.url and image.name):
        return image.path or ""
    suffix = re.search(ARCHIVE_SUFFIX, urlsplit(image.url).path)
    return f"/root/caph/images/{image.name}{suffix[0] if suffix else '.tar.gz'}"


def mebibytes(size: str) -> int:
    """A size as autosetup spells it; 0 for "all"."""
    match = re.fullmatch(r"(\d+)(?:([MGT])(?:iB)?)?", size)
    return int(match[1]) * 1024 ** "MGT".index(match[2] or "M") if match else 0


def volume_groups(spec: InstallImage) -> list[str]:
    return [part.file_system for part in spec.partitions if part.mount == "lvm"]


def problems(spec: InstallImage) -> list[str]:
    """What is wrong with the image and layout on any host."""
    if spec.image_url_command:
        return []
    checks = (_image, _file_systems, _partitions, _volumes, _subvolumes, _mounts, _prompts)
    return [problem for check in checks for problem in check(spec)]


def problems_on_host(spec: InstallImage, disk_sizes: list[int], *, uefi: bool, arch: str) -> Iterator[str]:
    """What else is wrong on a host with this firmware and these disks, whose sizes are in bytes."""
    if spec.image_url_command:
        return
    if uefi and not any(part.file_system == "esp" for part in spec.partitions):
        yield "the host boots by UEFI and needs the partition {mount: /boot/efi, fileSystem: esp, size: 512M}"
    distribution, version = _distribution(spec.image)
    if uefi and distribution in RED_HAT and (80 <= version < 90 or 810 <= version < 900):
        yield f"the host boots by UEFI, for which installimage does not support {distribution} 8"
    if _architecture(spec.image) != arch:
        yield f"the image is for {_architecture(spec.image)} but the host is {arch}"
    count = len(disk_sizes)
    data_disks = (
        {0: count, 1: 1, 5: count - 1, 6: count - 2, 10: count // 2}[spec.swraid_level] if spec.swraid else 1
    )
    room = min(disk_sizes) * data_disks // 2**20
    fixed = sum(mebibytes(part.size) for part in spec.partitions)
    rest = room - fixed - (REST_MIB if any(part.size == "all" for part in spec.partitions) else 0)
    if rest < 0:
        yield f"the partitions need {room - rest} MiB but the disks offer {room} MiB"
        return
    for group in set(volume_groups(spec)):
        size = sum(
            mebibytes(p.size) or rest for p in spec.partitions if (p.mount, p.file_system) == ("lvm", group)
        )
        needed = sum(
            mebibytes(volume.size) for volume in spec.logical_volume_definitions if volume.vg == group
        )
        if needed > size:
            yield f"the logical volumes of {group} need {needed} MiB but the group has {size} MiB"


def _architecture(image: Image) -> str | None:
    fields = PurePosixPath(image_path(image)).name.split("-")[1:-1]
    return next((ARCHITECTURES[field] for field in reversed(fields) if field in ARCHITECTURES), None)


def _distribution(image: Image) -> tuple[str, int]:
    """Its name and version, such as 2404. The version is 0 where the image's name has none."""
    name = PurePosixPath(image_path(image)).name.lower()
    version = re.match(r"[^-]*-([0-9]+)-", name)
    return next((known for known in DISTRIBUTIONS if known in name), "debian"), int(
        version[1]
    ) if version else 0


def _file_systems(spec: InstallImage) -> Iterator[str]:
    distribution, version = _distribution(spec.image)
    of_partitions = {part.file_system for part in spec.partitions if part.mount != "lvm"}
    of_volumes = {volume.filesystem for volume in spec.logical_volume_definitions}
    refused = set()
    if distribution in ("rocky", "alma") or (distribution == "centos" and version >= 80):
        refused |= {"btrfs", "reiserfs"} & of_partitions
    # Their kernels cannot read what the rescue system's mkfs.xfs writes.
    if 0 < version <= {"ubuntu": 2004, "debian": 1099}.get(distribution, 0):
        refused |= {"xfs"} & (of_partitions | of_volumes)
    for file_system in sorted(refused):
        yield f"installimage does not support {file_system} for this release of {distribution}"


def _prompts(spec: InstallImage) -> Iterator[str]:
    layout = spec.model_dump_json(include={"partitions", "logical_volume_definitions", "btrfs_definitions"})
    if "PASSWD" in layout + image_path(spec.image):
        yield "installimage would replace PASSWD, in a name or a path, by a password"


def _image(spec: InstallImage) -> Iterator[str]:
    path = image_path(spec.image)
    name = PurePosixPath(path).name
    if not re.fullmatch(r"/[\w./+-]+", path, re.ASCII) or not re.search(ARCHIVE_SUFFIX, path):
        yield f"the image {path!r} must be the absolute path of a tar archive, in letters, digits and ./+-_"
    elif _architecture(spec.image) is None:
        yield f"the image {name} needs amd64 or arm64 between dashes, as in Ubuntu-2404-noble-amd64-base"


def _partitions(spec: InstallImage) -> Iterator[str]:
    mounts = [part.mount for part in spec.partitions]
    for part in spec.partitions:
        if part.file_system == "esp":
            if part.mount != "/boot/efi" or part.size == "all":
                yield "an esp partition needs the mount /boot/efi and a fixed size"
        elif part.mount != "lvm" and part.file_system not in FILE_SYSTEMS:
            yield f"the partition {part.mount} has the unknown file system {part.file_system}"
        elif part.file_system == "none" and part.mount not in ("none", "lvm"):
            yield f"the partition {part.mount} needs a file system"
    if any(part.size == "all" for part in spec.partitions[:-1]):
        yield 'only the last partition may have the size "all"'
    boot = "/boot" if "/boot" in mounts else "/"
    if boot in mounts[3:] or (boot not in mounts and volume_groups(spec)):
        yield "/boot, or / where there is no /boot, must be one of the first three partitions"
    if spec.swraid and spec.swraid_level != 1 and "/boot" not in mounts:
        yield f"RAID {spec.swraid_level} needs a /boot partition"


def _volumes(spec: InstallImage) -> Iterator[str]:
    volumes = spec.logical_volume_definitions
    for group in sorted(set(volume_groups(spec)) ^ {volume.vg for volume in volumes}):
        yield f"the volume group {group} needs both a partition with the mount lvm and a logical volume"
    for index, volume in enumerate(volumes):
        if volume.filesystem not in FILE_SYSTEMS:
            yield f"the logical volume {volume.name} has the unknown file system {volume.filesystem}"
        if not re.fullmatch(r"/.*|swap|none", volume.mount):
            yield f"the logical volume {volume.name} must be mounted at a path, swap or none"
        if volume.size == "all" and any(later.vg == volume.vg for later in volumes[index + 1 :]):
            yield f'only the last logical volume of {volume.vg} may have the size "all"'


def _subvolumes(spec: InstallImage) -> Iterator[str]:
    declared = {part.mount for part in spec.partitions if part.mount.startswith("btrfs.")}
    for volume in sorted(declared ^ {subvolume.volume for subvolume in spec.btrfs_definitions}):
        yield f"the btrfs volume {volume} needs both a partition with that mount and a subvolume"
    for subvolume in spec.btrfs_definitions:
        if not subvolume.mount.startswith("/"):
            yield f"the subvolume {subvolume.subvolume} must be mounted at a path"


def _mounts(spec: InstallImage) -> Iterator[str]:
    sized = [(part.mount, part.size) for part in spec.partitions]
    sized += [(volume.mount, volume.size) for volume in spec.logical_volume_definitions]
    mounts = Counter(
        [mount for mount, _ in sized] + [subvolume.mount for subvolume in spec.btrfs_definitions]
    )
    if "/" not in mounts:
        yield "nothing is mounted at /"
    for mount, count in mounts.items():
        if not re.fullmatch(r"/.*|swap|none|lvm|btrfs\.\w+", mount):
            yield f"the mount {mount} must be a path, swap, none, lvm or btrfs.NAME"
        elif count > 1 and mount not in ("swap", "none", "lvm"):
            yield f"{mount} is mounted twice"
    for mount, size in sized:
        if size != "all" and mebibytes(size) < (least := SMALLEST_MIB.get(mount, 1)):
            yield f'the size {size} of {mount} must be "all" or at least {least}M, in whole M, G or T'
