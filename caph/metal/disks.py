"""Decide which disks an installation may write, or refuse. Pure: it sees only hints and facts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from caph.api.host import WIPE_DISK, DiskRule, RootDeviceHints
from caph.api.metal import InstallImage
from caph.errors import Waiting
from caph.metal import layout
from caph.metal.facts import Device, Facts, normal_wwn

# By WWN, the signatures that we left on a disk. None for one that we are still installing.
Written = Mapping[str, list[str] | None]


class Refusal(Waiting):
    """The installation must not start. The message says why and what would allow it."""

    def __init__(self, reason: str, message: str) -> None:
        # Disks can appear late or be swapped, which no watch would tell us.
        super().__init__(reason, message, retry_after=30)


@dataclass(frozen=True)
class DiskPlan:
    """`disks` get the new system, in the order of the hints. `wiped` are named by the wipe annotation."""

    disks: list[Device]
    wiped: list[Device]


def plan_disks(
    spec: InstallImage,
    hints: RootDeviceHints | None,
    facts: Facts,
    wipe: str = "",
    ours: Written | None = None,
) -> DiskPlan:
    """`wipe` is the value of the host's wipe annotation."""
    if problem := hints_problem(spec, hints):
        raise Refusal("RootDeviceHintsInvalid", f"{problem}. {facts.inventory()}")
    rule = hints.rule if hints else None
    disks = _select(rule, facts) if rule else [_find(wwn, "rootDeviceHints", facts) for wwn in _wwns(hints)]
    plan = DiskPlan(disks, _wiped(wipe, facts))
    if rule:
        _guard_foreign(plan, ours or {}, facts)
    sizes = [disk.size for disk in disks]
    found = layout.problems(spec) or list(
        layout.problems_on_host(spec, sizes, uefi=facts.uefi, arch=facts.arch)
    )
    if found:
        raise Refusal("LayoutInvalid", f"installImage does not fit: {'; '.join(found)}")
    written = {disk.name for disk in plan.disks + plan.wiped}
    kept = [disk for disk in facts.disks if disk.name not in written]
    _guard_shared(facts, written)
    _guard_data(plan)
    _guard_kept(spec, facts, kept)
    return plan


def hinted_count(hints: RootDeviceHints | None) -> int:
    return hints.rule.count if hints and hints.rule else len(_wwns(hints))


def _wwns(hints: RootDeviceHints | None) -> list[str]:
    if hints is None:
        return []
    raid = hints.raid.wwn if hints.raid else []
    return [normal_wwn(wwn) for wwn in ([hints.wwn] if hints.wwn else raid)]


def hints_problem(spec: InstallImage, hints: RootDeviceHints | None) -> str | None:
    """Why a host's hints cannot serve this machine, whatever disks the host has."""
    wwns = _wwns(hints)
    if hints and hints.rule:
        return _count_problem(spec, hints.rule.count)
    if hints is None or not wwns:
        return f"the host needs spec.rootDeviceHints.{'raid.wwn' if spec.swraid else 'wwn'} or .rule"
    if hints.wwn and hints.raid and hints.raid.wwn:
        return "rootDeviceHints has both wwn and raid.wwn; keep one"
    if len(set(wwns)) < len(wwns):
        return "rootDeviceHints.raid.wwn names a disk twice"
    if not spec.swraid and not hints.wwn:
        return (
            "rootDeviceHints has raid.wwn but installImage.swraid is 0; "
            "set swraid to 1 in the machine template, or name one disk in rootDeviceHints.wwn"
        )
    if spec.swraid and len(wwns) < (fewest := layout.FEWEST_DISKS[spec.swraid_level]):
        return f"RAID {spec.swraid_level} needs at least {fewest} disks in rootDeviceHints.raid.wwn"
    return None


def _count_problem(spec: InstallImage, count: int) -> str | None:
    if not spec.swraid and count > 1:
        return f"rootDeviceHints.rule.count is {count} but installImage.swraid is 0; set swraid to 1"
    if spec.swraid and count < (fewest := layout.FEWEST_DISKS[spec.swraid_level]):
        return f"RAID {spec.swraid_level} needs a rootDeviceHints.rule.count of at least {fewest}"
    return None


def erase_order(disks: Iterable[Device]) -> list[Device]:
    """Every device on the disks, once, and each before any that it rests on."""
    order: dict[str, Device] = {}
    for disk in disks:
        for device in disk.stack():
            order.setdefault(device.name, device)
    return list(order.values())


def _find(wwn: str, source: str, facts: Facts) -> Device:
    matches = [disk for disk in facts.disks if disk.wwn and normal_wwn(disk.wwn) == wwn]
    if len(matches) != 1:
        which = "several disks have" if matches else "no disk has"
        raise Refusal("DiskNotFound", f"{source} names the WWN {wwn!r}, which {which}. {facts.inventory()}")
    return matches[0]


def _select(rule: DiskRule, facts: Facts) -> list[Device]:
    """In the order of their WWNs, which unlike their names is the same in every boot."""
    disks = sorted((disk for disk in facts.disks if _meets(rule, disk)), key=lambda disk: disk.wwn)
    if len(disks) != rule.count:
        reason = "DiskRuleAmbiguous" if len(disks) > rule.count else "DiskNotFound"
        matched = ", ".join(disk.wwn or disk.name for disk in disks) or "none"
        raise Refusal(
            reason,
            f"rootDeviceHints.rule must match exactly {rule.count} of the disks, but matches {len(disks)} "
            f"({matched}). Correct it, or name the disks by WWN. {facts.inventory()}",
        )
    # By its WWN a disk is known again, just before it is erased.
    return [_find(normal_wwn(disk.wwn), f"rootDeviceHints.rule, for {disk.name},", facts) for disk in disks]


def _meets(rule: DiskRule, disk: Device) -> bool:
    return (
        rule.type in (None, disk.medium)
        and (rule.model or "").strip().lower() in disk.model.lower()
        and (rule.min_size_gb or 0) <= disk.size_gb <= (rule.max_size_gb or disk.size_gb)
    )


def _wiped(annotation: str, facts: Facts) -> list[Device]:
    wwns = dict.fromkeys(normal_wwn(annotation).replace(",", " ").split())
    if "all" in wwns:
        return list(facts.disks)
    return [_find(wwn, f"The annotation {WIPE_DISK}", facts) for wwn in wwns]


def _to_erase(disks: list[Device]) -> str:
    if not all(disk.wwn for disk in disks):
        return f'annotate the host with {WIPE_DISK}="all", which erases every other disk of the host too'
    wwns = " ".join(disk.wwn for disk in disks)
    return f'annotate the host with {WIPE_DISK}="{wwns}"'


def _groups(disk: Device, facts: Facts) -> dict[str, str]:
    """The names of the volume groups that have a part on the disk, by UUID."""
    names = {device.name for device in disk.stack()}
    return {pv.vg_uuid: pv.vg_name for pv in facts.volumes if pv.vg_name and pv.pv_name in names}


def _spans(disk: Device, facts: Facts) -> Iterable[tuple[str, str]]:
    """What on the disk can reach over other disks as well: an identity and a name for each."""
    for device in disk.stack():
        if device.is_array or device.is_mapped:
            yield device.name, f"The {'RAID array' if device.is_array else 'volume'} {device.name}"
        # Members carry their array's UUID also while it is stopped.
        if device.uuid and device.fstype in ("linux_raid_member", "btrfs", "zfs_member"):
            kind = "RAID array" if device.fstype == "linux_raid_member" else "file system"
            yield device.uuid, f"The {kind} {device.uuid}"
    for uuid, name in _groups(disk, facts).items():
        yield uuid, f"The volume group {name}"


def _guard_shared(facts: Facts, written: set[str]) -> None:
    members: dict[tuple[str, str], list[Device]] = defaultdict(list)
    for disk in facts.disks:
        for span in dict.fromkeys(_spans(disk, facts)):
            members[span].append(disk)
    for (_, name), disks in members.items():
        outside = [disk for disk in disks if disk.name not in written]
        if outside and len(outside) < len(disks):
            raise Refusal(
                "StorageReachesOtherDisks",
                f"{name} lies on a disk that would be erased and also on {', '.join(map(str, outside))}. "
                f"Correct rootDeviceHints or, to destroy it, {_to_erase(outside)}",
            )


def _guard_data(plan: DiskPlan) -> None:
    """No installer puts LVM or Ceph on a whole disk, so a hint that names such a disk is likely a slip."""
    for disk in plan.disks:
        if disk.fstype in ("LVM2_member", "ceph_bluestore") and disk not in plan.wiped:
            raise Refusal(
                "DataOnRootDisk",
                f"The disk {disk} is a data disk ({disk.fstype}). "
                f"Correct rootDeviceHints or, to destroy the data, {_to_erase([disk])}",
            )


def _guard_foreign(plan: DiskPlan, ours: Written, facts: Facts) -> None:
    """A rule is a guess at which disks are meant, so it is no consent to destroy what somebody else wrote."""
    foreign = [d for d in plan.disks if not (d.is_blank or d in plan.wiped or _is_ours(d, ours))]
    if foreign:
        raise Refusal(
            "ForeignDataOnDisk",
            f"rootDeviceHints.rule selects {', '.join(map(str, foreign))}, with data that is not caph's. "
            f"Correct the rule or, to destroy the data, {_to_erase(foreign)}. {facts.inventory()}",
        )


def _is_ours(disk: Device, ours: Written) -> bool:
    """Some signatures may be out of sight, in a stopped array, but none may have been added."""
    known, found = ours.get(disk.wwn, []), disk.signatures()
    return known is None or (bool(found) and found.issubset(known))


def _guard_kept(spec: InstallImage, facts: Facts, kept: list[Device]) -> None:
    if bootable := [disk for disk in kept if facts.is_bootable(disk)]:
        raise Refusal(
            "SystemOnOtherDisk",
            f"Another system is on {', '.join(map(str, bootable))} and could boot in place of the new one. "
            f"Correct rootDeviceHints or, to erase it, {_to_erase(bootable)}",
        )
    for disk in kept:
        for name in _groups(disk, facts).values():
            # installimage extends any group whose name contains the new one's.
            if clash := next((new for new in layout.volume_groups(spec) if new in name), None):
                raise Refusal(
                    "VolumeGroupNameTaken",
                    f"The volume group {name} on {disk} would be mistaken for the new group {clash}. "
                    f"Give the new group another name or, to erase the old one, {_to_erase([disk])}",
                )
