"""What the rescue system tells us about a host's hardware and about what its disks hold."""

import json
from collections.abc import Iterator
from typing import Self

from pydantic import BaseModel, field_validator

from caph.api.host import CPU, NIC, HardwareDetails, Storage

# GPT types of the EFI system partition and of GRUB's BIOS boot partition, and the MBR type of the former.
BOOT_PARTITION_TYPES = {
    "c12a7328-f81f-11d2-ba4b-00a0c93ec93b",
    "21686148-6449-6e6f-744e-656564454649",
    "0xef",
}


def normal_wwn(wwn: str) -> str:
    return wwn.strip().lower()


class Device(BaseModel):
    """A block device as lsblk lists it. What is built on several disks appears under each of them."""

    name: str
    type: str
    size: int = 0
    wwn: str = ""
    model: str = ""
    vendor: str = ""
    serial: str = ""
    hctl: str = ""
    fstype: str = ""
    uuid: str = ""
    parttype: str = ""
    rota: bool = False
    children: list["Device"] = []

    @field_validator("wwn", "model", "vendor", "serial", "hctl", "fstype", "uuid", "parttype", mode="before")
    @classmethod
    def _text(cls, value: str | None) -> str:
        return (value or "").strip()

    @property
    def is_array(self) -> bool:
        return self.type.startswith("raid") or self.type in ("md", "linear")

    @property
    def is_mapped(self) -> bool:
        return self.type in ("lvm", "crypt", "dm", "mpath")

    @property
    def medium(self) -> str:
        return "NVMe" if self.name.startswith("/dev/nvme") else "HDD" if self.rota else "SSD"

    @property
    def size_gb(self) -> int:
        return self.size // 10**9

    @property
    def is_blank(self) -> bool:
        """It has no partition, and no signature that blkid knows."""
        return not (self.fstype or self.children)

    def signatures(self) -> set[str]:
        """The UUIDs of the file systems, arrays and volumes on it, or their type where they have none."""
        return {device.uuid or device.fstype for device in self.stack() if device.fstype}

    def stack(self) -> Iterator["Device"]:
        """This device and everything on it, each before what it rests on."""
        for child in self.children:
            yield from child.stack()
        yield self

    def __str__(self) -> str:
        about = f"{self.name}, {self.size_gb} GB {self.medium}, {self.model or 'unknown model'}"
        return f"{self.wwn or 'no WWN'} ({about})"


class PhysicalVolume(BaseModel):
    pv_name: str
    vg_name: str
    vg_uuid: str


class Address(BaseModel):
    local: str
    prefixlen: int
    scope: str = ""


class Link(BaseModel):
    ifname: str
    address: str = ""
    addr_info: list[Address] = []


class Facts(BaseModel):
    """One inspection. Device names hold only for the boot in which it was made."""

    disks: list[Device]
    volumes: list[PhysicalVolume] = []
    files: dict[str, list[str]] = {}  # the top folder of each file system; folders end in a slash
    loaders: list[str] = []  # the disks that have GRUB in their first sector
    uefi: bool = False
    arch: str = "x86_64"
    cpu: dict[str, str] = {}
    memory_kib: int = 0
    links: list[Link] = []
    has_image: bool = False
    images: list[str] = []

    @classmethod
    def parse(cls, found: dict[str, str]) -> Self:
        """Read the output of the inspection script."""
        devices = [Device.model_validate(device) for device in json.loads(found["devices"])["blockdevices"]]
        return cls.model_validate(
            {
                **found,
                "disks": [device for device in devices if device.type == "disk" and device.size],
                "volumes": [pv for report in json.loads(found["volumes"])["report"] for pv in report["pv"]],
                "files": {
                    name.removeprefix("files "): listing.lower().split()
                    for name, listing in found.items()
                    if name.startswith("files ")
                },
                "loaders": found.get("loaders", "").split(),
                "cpu": {
                    row["field"].rstrip(":"): row["data"] or "" for row in json.loads(found["cpu"])["lscpu"]
                },
                "memory_kib": found["memory"].split()[1],
                "links": json.loads(found["links"]),
                "images": found.get("images", "").split(),
            }
        )

    def inventory(self) -> str:
        return f"Disks found: {', '.join(map(str, self.disks)) or 'none'}"

    def details(self) -> HardwareDetails:
        """The part that a host's status shows."""
        nics = [
            NIC(name=link.ifname, mac=link.address, ip=f"{address.local}/{address.prefixlen}")
            for link in self.links
            for address in link.addr_info
            if address.scope == "global"
        ]
        storage = [
            Storage(
                **disk.model_dump(include={"name", "wwn", "vendor", "model", "hctl", "rota"}),
                size_bytes=disk.size,
                size_gb=disk.size_gb,
                serial_number=disk.serial,
            )
            for disk in self.disks
        ]
        cpu = CPU(arch=self.arch, model=self.cpu.get("Model name"), threads=int(self.cpu.get("CPU(s)", 0)))
        return HardwareDetails(ram_gb=round(self.memory_kib / 2**20), cpu=cpu, nics=nics, storage=storage)

    def is_bootable(self, disk: Device) -> bool:
        """Whether firmware could start a system from the disk. Logical volumes may hold guests' systems."""
        # We cannot look into a stopped array, and an MBR disk has no boot partition to give it away.
        if disk.name in self.loaders and any(map(_is_closed_member, disk.stack())):
            return True
        return any(
            device.parttype.lower() in BOOT_PARTITION_TYPES or _is_system(self.files.get(device.name, []))
            for device in disk.stack()
            if not device.is_mapped
        )


def _is_closed_member(device: Device) -> bool:
    return device.fstype == "linux_raid_member" and all(array.is_blank for array in device.children)


def _is_system(files: list[str]) -> bool:
    return {"boot/", "etc/"} <= set(files) or "efi/" in files or any(f.startswith("vmlinuz") for f in files)
