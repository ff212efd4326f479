"""The disk planner and the autosetup file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caph.api.host import RootDeviceHints
from caph.api.metal import InstallImage
from caph.metal import layout
from caph.metal.disks import Refusal, erase_order, plan_disks
from caph.metal.facts import Device, Facts
from caph.metal.operations import autosetup, require_image

IMAGE = "/root/.oldroot/nfs/images/Ubuntu-2404-noble-amd64-base.tar.zst"
PLAIN = ["/boot/efi esp 512M", "/boot ext4 1G", "/ ext4 all"]
LVM = {"parts": ["/boot ext4 1G", "lvm vg0 all"], "volumes": ["vg0 root / ext4 20G"]}


def spec(parts=PLAIN, volumes=(), subvolumes=(), raid=None, path=IMAGE):
    def rows(lines, *names):
        return [dict(zip(names, line.split(), strict=True)) for line in lines]

    return InstallImage(
        image={"path": path},
        partitions=rows(parts, "mount", "fileSystem", "size"),
        logical_volume_definitions=rows(volumes, "vg", "name", "mount", "filesystem", "size"),
        btrfs_definitions=rows(subvolumes, "volume", "subvolume", "mount"),
        swraid=int(raid is not None),
        swraid_level=1 if raid is None else raid,
    )


def disk(letter, *children, **fields):
    fields = {"wwn": f"0x5{letter}", "size": 500 * 10**9, "model": "Acme SSD", **fields}
    return Device(name=f"/dev/sd{letter}", type="disk", children=children, **fields)


def part(name, *children, **fields):
    return Device(name=f"/dev/{name}", type="part", children=children, **fields)


def member(name, *children, uuid="array-1"):
    return part(name, *children, fstype="linux_raid_member", uuid=uuid)


def pv(name, group):
    return {"pv_name": f"/dev/{name}", "vg_name": group, "vg_uuid": f"uuid-{group}"}


def hints(*wwns):
    return RootDeviceHints(wwn=wwns[0]) if len(wwns) == 1 else RootDeviceHints(raid={"wwn": wwns})


def refusal(*arguments):
    with pytest.raises(Refusal) as raised:
        plan_disks(*arguments)
    return raised.value


def test_disks_are_found_by_wwn_in_the_order_of_the_hints_however_it_is_typed():
    plan = plan_disks(spec(raid=1), hints(" 0X5C\n", "0x5A"), Facts(disks=[disk("a"), disk("b"), disk("c")]))
    assert [d.name for d in plan.disks] == ["/dev/sdc", "/dev/sda"]
    assert plan.wiped == []


@pytest.mark.parametrize(
    ("raid", "given_hints", "says"),
    [
        (None, None, "needs spec.rootDeviceHints.wwn"),
        (1, RootDeviceHints(wwn=""), "needs spec.rootDeviceHints.raid.wwn"),
        (None, hints("0x5a", "0x5b"), "set swraid to 1"),
        (1, hints("0x5a"), "RAID 1 needs at least 2"),
        (5, hints("0x5a", "0x5b"), "RAID 5 needs at least 3"),
        (1, hints("0x5a", "0X5A"), "names a disk twice"),
        (1, RootDeviceHints(wwn="0x5a", raid={"wwn": ["0x5a", "0x5b"]}), "keep one"),
        (None, hints("0x99"), "no disk has"),
    ],
)
def test_bad_hints_are_explained_with_the_disks_found(raid, given_hints, says):
    message = refusal(spec(raid=raid), given_hints, Facts(disks=[disk("a"), disk("b")])).message
    assert says in message
    assert "0x5a (/dev/sda, 500 GB SSD, Acme SSD), 0x5b (/dev/sdb, 500 GB SSD, Acme SSD)" in message


def test_an_empty_wwn_matches_nothing():
    facts = Facts(disks=[disk("a", wwn=None), disk("b")])
    assert refusal(spec(raid=1), hints(" ", "0x5b"), facts).reason == "DiskNotFound"


def test_a_wwn_that_two_disks_have_is_refused():
    assert (
        "several disks"
        in refusal(spec(), hints("0x5a"), Facts(disks=[disk("a"), disk("b", wwn="0x5a")])).message
    )


MD = Device(name="/dev/md0", type="raid1")
GUARDED = {
    "running array": (
        "StorageReachesOtherDisks",
        Facts(disks=[disk("a", part("sda1", MD)), disk("b", part("sdb1", MD))]),
    ),
    "stopped array": (
        "StorageReachesOtherDisks",
        Facts(disks=[disk("a", member("sda1")), disk("b", member("sdb1"))]),
    ),
    "volume group": (
        "StorageReachesOtherDisks",
        Facts(disks=[disk("a", part("sda1")), disk("b")], volumes=[pv("sda1", "data"), pv("sdb", "data")]),
    ),
    "btrfs": (
        "StorageReachesOtherDisks",
        Facts(disks=[disk("a", fstype="btrfs", uuid="u"), disk("b", fstype="btrfs", uuid="u")]),
    ),
    "root": (
        "SystemOnOtherDisk",
        Facts(disks=[disk("a"), disk("b", part("sdb1"))], files={"/dev/sdb1": ["boot/", "etc/"]}),
    ),
    "kernel": (
        "SystemOnOtherDisk",
        Facts(disks=[disk("a"), disk("b", part("sdb1"))], files={"/dev/sdb1": ["vmlinuz-6"]}),
    ),
    "esp": ("SystemOnOtherDisk", Facts(disks=[disk("a"), disk("b", part("sdb1", parttype="0xEF"))])),
    "group name": (
        "VolumeGroupNameTaken",
        Facts(disks=[disk("a"), disk("b")], volumes=[pv("sdb", "old-vg0")]),
    ),
}


@pytest.mark.parametrize(("reason", "facts"), GUARDED.values(), ids=GUARDED)
def test_what_another_disk_holds_blocks_the_install_until_it_is_named_for_wiping(reason, facts):
    found = refusal(spec(**LVM), hints("0x5a"), facts)
    assert found.reason == reason
    assert 'capi.syself.com/wipe-disk="0x5b"' in found.message
    assert [d.name for d in plan_disks(spec(**LVM), hints("0x5a"), facts, "0X5B").wiped] == ["/dev/sdb"]


def test_a_hint_that_names_a_whole_disk_of_data_needs_consent():
    facts = Facts(disks=[disk("a", fstype="LVM2_member")], volumes=[pv("sda", "ceph-1")])
    assert refusal(spec(), hints("0x5a"), facts).reason == "DataOnRootDisk"
    assert plan_disks(spec(), hints("0x5a"), facts, "all").wiped == facts.disks


def test_wiping_one_member_of_a_data_array_or_an_unknown_disk_is_refused():
    facts = Facts(disks=[disk("a"), disk("b", member("sdb1")), disk("c", member("sdc1"))])
    assert refusal(spec(), hints("0x5a"), facts, "0x5b").reason == "StorageReachesOtherDisks"
    assert refusal(spec(), hints("0x5a"), facts, "0x5b 0x5c 0x5d").reason == "DiskNotFound"


def test_a_guest_system_in_a_logical_volume_is_no_obstacle():
    guest = Device(name="/dev/mapper/data-vm", type="lvm")
    facts = Facts(
        disks=[disk("a"), disk("b", guest)],
        volumes=[pv("sdb", "data")],
        files={guest.name: ["boot/", "etc/"]},
    )
    assert plan_disks(spec(**LVM), hints("0x5a"), facts).disks == facts.disks[:1]


def test_a_stack_is_erased_from_the_top_and_each_device_once():
    array = Device(name="/dev/md0", type="raid1", children=[Device(name="/dev/mapper/vg0-root", type="lvm")])
    order = erase_order([disk("a", member("sda1", array)), disk("b", member("sdb1", array))])
    assert [d.name.removeprefix("/dev/") for d in order] == [
        "mapper/vg0-root",
        "md0",
        "sda1",
        "sda",
        "sdb1",
        "sdb",
    ]


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (spec(["/boot ext4 1G"]), "nothing is mounted at /"),
        (spec(["/ btrfs all"], path="/Rocky-94-amd64-base.tar.gz"), "btrfs for this release of rocky"),
        (spec(["/ xfs all"], path="/Ubuntu-2004-focal-64-minimal.tar.gz"), "xfs for this release of ubuntu"),
        (spec(["/ ext4 2G", "/PASSWD ext4 all"]), "would replace PASSWD"),
        (spec(["swap none 1G", "/ ext4 all"]), "swap needs a file system"),
        (spec(LVM["parts"], ["vg0 root / ext4 2G", "vg0 b lvm ext4 2G"]), "b must be mounted at a path"),
        (spec(["btrfs.1 btrfs all"], subvolumes=["btrfs.1 a /", "btrfs.1 b swap"]), "b must be mounted at"),
        (spec(["/ ext4 all", "/var ext4 1G"]), "only the last partition"),
        (spec(["/ ext4 1G"]), "at least 1500M"),
        (spec(["/ ext4 1.5T"]), "in whole M, G or T"),
        (spec(["/ zfs all"]), "unknown file system zfs"),
        (spec(["/ none all"]), "needs a file system"),
        (spec(["/efi esp 512M", "/ ext4 all"]), "needs the mount /boot/efi"),
        (spec(["/ ext4 2G", "/ ext4 all"]), "mounted twice"),
        (spec(["/ ext4 2G", "var ext4 all"]), "must be a path"),
        (spec(["/a ext4 1G", "/b ext4 1G", "/c ext4 1G", "/ ext4 all"]), "first three"),
        (spec(["/ ext4 all"], raid=0), "RAID 0 needs a /boot"),
        (spec(["lvm vg0 all"], ["vg0 root / ext4 all"]), "first three"),
        (spec(["/ ext4 9G", "lvm vg0 all"]), "vg0 needs both"),
        (spec(LVM["parts"], ["vg0 root / ext4 all", "vg0 var /var ext4 1G"]), "only the last logical volume"),
        (spec(["/ ext4 9G", "btrfs.1 btrfs all"]), "btrfs.1 needs both"),
        (spec(path="/images/Ubuntu-2404.tar.gz"), "between dashes"),
        (spec(path="/images/a\nDRIVE2 /dev/sdb-amd64-x.tar"), "absolute path"),
        (spec(path="Ubuntu-2404-amd64-base.tar"), "absolute path"),
    ],
)
def test_layouts_that_installimage_would_reject(wrong, says):
    assert says in "; ".join(layout.problems(wrong))


@pytest.mark.parametrize(
    ("wrong", "facts", "says"),
    [
        (spec(["/ ext4 all"]), {"uefi": True}, "boots by UEFI"),
        (spec(path="/Alma-810-amd64-base.tar.gz"), {"uefi": True}, "does not support alma 8"),
        (spec(), {"arch": "aarch64"}, "image is for x86_64"),
        (spec(["/ ext4 1T"]), {}, "need 1048576 MiB but the disks offer 476837 MiB"),
        (spec(LVM["parts"], ["vg0 root / ext4 1T"]), {}, "volumes of vg0 need"),
    ],
)
def test_layouts_that_do_not_fit_the_host(wrong, facts, says):
    assert says in refusal(wrong, hints("0x5a"), Facts(disks=[disk("a")], **facts)).message


@pytest.mark.parametrize(("level", "gigabytes"), [(0, 400), (1, 100), (5, 300), (6, 200), (10, 200)])
def test_the_room_of_each_raid_level_follows_the_smallest_disk(level, gigabytes):
    def problems(root):
        wanted = spec(["/boot ext4 1G", f"/ ext4 {root}G"], raid=level)
        return list(layout.problems_on_host(wanted, [100 << 30, *[200 << 30] * 3], uefi=False, arch="x86_64"))

    assert not problems(gigabytes - 1)
    assert problems(gigabytes)


@pytest.mark.parametrize("name", ["Ubuntu-2204-jammy", "Debian-1206-bookworm", "Ubuntu-latest", "Rocky-94"])
def test_xfs_on_uefi_suits_present_releases(name):
    fine = spec(["/boot/efi esp 512M", "/ xfs all"], path=f"/{name}-amd64-base.tar.gz")
    assert plan_disks(fine, hints("0x5a"), Facts(disks=[disk("a")], uefi=True)).disks == [disk("a")]


def test_a_missing_image_is_named_with_its_likely_successor():
    facts = Facts(disks=[], images=["Debian-13-amd64-base.tar.zst", "Ubuntu-2404-noble-amd64-base.tar.zst"])
    with pytest.raises(
        Refusal, match=r"no image .*base\.tar\.gz.*Similar images: Ubuntu-2404-noble-amd64-base\.tar\.zst$"
    ):
        require_image(spec(path=IMAGE.replace(".zst", ".gz")), facts)


def test_autosetup():
    wanted = spec(
        ["/boot ext4 1G", "btrfs.1 btrfs 9G", "lvm vg0 all"],
        ["vg0 root / xfs 20G"],
        ["btrfs.1 @var /var"],
        raid=10,
    )
    plan = plan_disks(wanted, hints("0x5b", "0x5a"), Facts(disks=[disk("a"), disk("b")]))
    assert autosetup(wanted, plan, "bm-one").splitlines() == [
        "DRIVE1 /dev/sdb",
        "DRIVE2 /dev/sda",
        "SWRAID 1",
        "SWRAIDLEVEL 10",
        "HOSTNAME bm-one",
        "PART /boot ext4 1G",
        "PART btrfs.1 btrfs 9G",
        "PART lvm vg0 all",
        "LV vg0 root / xfs 20G",
        "SUBVOL btrfs.1 @var /var",
        "PRESERVE_VG .*",
        f"IMAGE {IMAGE}",
    ]
    with pytest.raises(ValueError, match="single word"):
        autosetup(wanted, plan, "x\nDRIVE3")


@st.composite
def hosts(draw):
    """Disks under shuffled names, each blank or part of one of a few arrays and volume groups."""
    letters = draw(st.permutations("abcde"))
    holds = {f"0x{n}": draw(st.sampled_from([None, "md1", "md2", "vg1", "vg2"])) for n in range(5)}
    disks, volumes = [], []
    for letter, (wwn, held) in zip(letters, holds.items(), strict=True):
        name = f"sd{letter}1"
        disks.append(disk(letter, member(name, uuid=held) if held in ("md1", "md2") else part(name), wwn=wwn))
        if held in ("vg1", "vg2"):
            volumes.append(pv(name, held))
    return Facts(disks=disks, volumes=volumes), holds


WWNS = st.sampled_from([f"0x{n}" for n in range(5)])


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(hosts(), st.lists(WWNS, min_size=1, max_size=3, unique=True), st.sets(WWNS))
def test_exactly_the_named_disks_are_erased_and_nothing_is_torn_apart(host, chosen, wiped):
    facts, holds = host
    named = {*chosen, *wiped}
    arguments = spec(raid=1 if len(chosen) > 1 else None), hints(*chosen), facts, " ".join(wiped)
    torn = {holds[w] for w in named} & {held for w, held in holds.items() if held and w not in named}
    if torn:
        assert refusal(*arguments).reason == "StorageReachesOtherDisks"
        return
    plan = plan_disks(*arguments)
    assert [d.wwn for d in plan.disks] == chosen
    erased = {d.name for d in erase_order(plan.disks + plan.wiped)}
    assert erased == {name for d in facts.disks if d.wwn in named for name in (d.name, d.name + "1")}


def test_the_advice_to_wipe_all_disks_says_what_else_is_lost():
    facts = Facts(disks=[disk("a"), disk("b", part("sdb1", parttype="0xef"), wwn=""), disk("c")])
    assert '="all", which erases every other disk' in refusal(spec(), hints("0x5a"), facts).message


def test_boot_code_in_front_of_a_stopped_array_counts_as_a_system():
    stopped = disk("b", member("sdb1"))
    running = disk("b", member("sdb1", Device(name="/dev/md0", type="raid1", fstype="xfs")))
    booting = Facts(disks=[disk("a"), stopped], loaders=["/dev/sdb"])
    assert refusal(spec(), hints("0x5a"), booting).reason == "SystemOnOtherDisk"
    assert not Facts(disks=[stopped]).is_bootable(stopped)
    assert not Facts(disks=[running], loaders=["/dev/sdb"]).is_bootable(running)


def rule(**conditions):
    return RootDeviceHints(rule=conditions)


MIXED = Facts(
    disks=[
        Device(name="/dev/nvme0n1", type="disk", wwn="eui.2", size=512_110_190_592, model="SAMSUNG MZVL2"),
        Device(name="/dev/nvme1n1", type="disk", wwn="eui.1", size=512_110_190_592, model="SAMSUNG MZVL2"),
        disk("a", size=960 * 10**9),
        disk("b", size=16 * 10**12, rota=True, model="TOSHIBA MG08"),
    ]
)


@pytest.mark.parametrize(
    ("conditions", "wwns"),
    [
        ({"type": "NVMe", "count": 2}, ["eui.1", "eui.2"]),
        ({"maxSizeGB": 512, "count": 2}, ["eui.1", "eui.2"]),
        ({"type": "SSD"}, ["0x5a"]),
        ({"type": "HDD"}, ["0x5b"]),
        ({"model": " toshiba\n"}, ["0x5b"]),
        ({"minSizeGB": 960, "maxSizeGB": 960}, ["0x5a"]),
    ],
)
def test_a_rule_selects_by_type_size_and_model(conditions, wwns):
    plan = plan_disks(spec(raid=1 if len(wwns) > 1 else None), rule(**conditions), MIXED)
    assert [d.wwn for d in plan.disks] == wwns


@pytest.mark.parametrize(
    ("raid", "conditions", "reason", "says"),
    [
        (None, {"type": "NVMe"}, "DiskRuleAmbiguous", "matches 2 (eui.1, eui.2)"),
        (1, {"type": "HDD", "count": 2}, "DiskNotFound", "matches 1 (0x5b)"),
        (None, {"type": "HDD", "model": "acme"}, "DiskNotFound", "matches 0 (none)"),
        (None, {"count": 2}, "RootDeviceHintsInvalid", "set swraid to 1"),
        (5, {"count": 2}, "RootDeviceHintsInvalid", "at least 3"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused_with_all_disks(raid, conditions, reason, says):
    refused = refusal(spec(raid=raid), rule(**conditions), MIXED)
    assert (refused.reason, says in refused.message) == (reason, True)
    assert all(str(d) in refused.message for d in MIXED.disks)


def test_a_rule_takes_no_disk_without_a_wwn():
    assert "/dev/sda" in refusal(spec(), rule(), Facts(disks=[disk("a", wwn=None)])).message


USED = disk("a", part("sda1", fstype="ext4", uuid="one"), part("sda2", fstype="xfs", uuid="two"))


@pytest.mark.parametrize(
    ("used", "ours"),
    [
        (USED, {}),
        (USED, {"0x5a": ["replaced since"], "0x5b": ["one"]}),
        (USED, {"0x5a": ["one"]}),
        (USED, {"0x5a": []}),
        (disk("a", USED.children[0], part("sda2", fstype="ceph_bluestore")), {"0x5a": ["one"]}),
        (disk("a", part("sda1")), {"0x5a": []}),
        (disk("a", fstype="crypto_LUKS"), {}),
    ],
)
def test_a_rule_erases_the_data_of_others_only_with_consent(used, ours):
    facts = Facts(disks=[used])
    assert refusal(spec(), rule(), facts, "", ours).reason == "ForeignDataOnDisk"
    assert plan_disks(spec(), rule(), facts, "0x5A", ours).disks == [used]


@pytest.mark.parametrize("signatures", [["one", "two", "out of sight"], None], ids=["finished", "unfinished"])
def test_a_rule_erases_what_we_wrote(signatures):
    assert plan_disks(spec(), rule(), Facts(disks=[USED]), "", {"0x5a": signatures}).disks == [USED]
