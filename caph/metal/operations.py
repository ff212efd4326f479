"""What we do on a host, as plain functions of an SSH session: inspect, download, install and release."""

import base64
import json
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from caph.api.metal import Image, InstallImage
from caph.hetzner.ssh import Session
from caph.metal import layout
from caph.metal.disks import DiskPlan, Refusal, erase_order
from caph.metal.facts import Device, Facts
from caph.metal.record import Membership
from caph.rescue import commands, shell
from caph.rescue.jobs import Job
from caph.rescue.system import Rescue

RELEASE_TIMEOUT = 180


@dataclass(frozen=True)
class Order:
    """What to install. `program` is the content of the image command, where the spec names one."""

    spec: InstallImage
    hostname: str
    public_key: str
    bootstrap: bytes = field(repr=False)
    program: bytes = field(default=b"", repr=False)
    claim: str = ""
    vswitch: Membership | None = None


async def inspect(rescue: Rescue, spec: InstallImage | None = None) -> Facts:
    """Read the hardware and the disks, and look for the spec's image. Writes nothing."""
    image = layout.image_path(spec.image) if spec else ""
    return Facts.parse(await rescue.run("metal/inspect.sh", image=image))


async def disk_faults(rescue: Rescue, disks: list[Device]) -> list[str]:
    """What is wrong with the disks. One that has no SMART data is judged by reading it alone."""
    found = await rescue.run("metal/health.sh", timeout=30 * len(disks), disks=disks)
    faults = []
    for disk in disks:
        if json.loads(found[f"smart {disk.name}"] or "{}").get("smart_status", {}).get("passed") is False:
            faults.append(f"{disk} fails its SMART check")
        elif f"readable {disk.name}" not in found:
            faults.append(f"{disk} cannot be read, or only very slowly")
    return faults


def require_image(spec: InstallImage, facts: Facts) -> None:
    if spec.image_url_command or facts.has_image:
        return
    path = PurePosixPath(layout.image_path(spec.image))
    similar = [
        name for name in facts.images if name.startswith(path.name.split("-")[0]) and ".sig" not in name
    ]
    raise Refusal(
        "ImageNotFound",
        f"The rescue system has no image {path}. Name another in installImage.image.path. "
        f"Similar images: {', '.join(similar[:12]) or 'none'}",
    )


def download_job(name: str, image: Image) -> Job:
    """Fetch the image over verified TLS and check it. installimage would fetch it only after its wipe."""
    url = image.url or ""
    script = shell.render(
        "metal/download.sh",
        image=layout.image_path(image),
        url=url,
        oci=_registry(url) if url.startswith("oci://") else None,
        redirects="=http,https" if url.startswith("http://") else "=https",
    )
    return Job(name, script)


def _registry(url: str) -> dict[str, object]:
    """Where an `oci://registry/repository[:tag][@digest]` is, and how to log in there."""
    registry, _, rest = url.removeprefix("oci://").partition("/")
    tagged, _, digest = rest.partition("@")
    repository, _, tag = tagged.partition(":")
    base = f"https://{registry}/v2/{repository}"
    token = commands.registry_token()
    return {
        "repository": repository,
        "manifest": f"{base}/manifests/{digest or tag or 'latest'}",
        "blobs": f"{base}/blobs/",
        "user": token if ":" in token else "",
        # GitHub's registry takes a bare access token, in base64, as the bearer token.
        "bearer": "" if ":" in token else base64.b64encode(token.encode()).decode(),
    }


def autosetup(spec: InstallImage, plan: DiskPlan, hostname: str) -> str:
    image = layout.image_path(spec.image)
    return shell.render("metal/autosetup", spec=spec, plan=plan, hostname=hostname, image=image)


def install_job(name: str, order: Order, plan: DiskPlan) -> Job:
    """Erase the plan's disks and install. installimage's result lists the new system's host keys."""
    spec = order.spec
    if spec.image_url_command:
        by_wwn = spec.device_string_type == "wwn"
        return commands.image_job(
            name,
            order.program,
            url=spec.image.url or "",
            bootstrap=order.bootstrap,
            hostname=order.hostname,
            devices=[disk.wwn if by_wwn else disk.name.removeprefix("/dev/") for disk in plan.disks],
            # The command has yet to download its image, so its own disks stay as they are until then.
            before=shell.render("metal/erase.sh", plan=plan, devices=erase_order(plan.wiped)),
            environment=_vswitch_variables(order.vswitch) if order.vswitch else None,
        )
    erase = shell.render("metal/erase.sh", plan=plan, devices=erase_order(plan.disks + plan.wiped))
    post_install = shell.render(
        "metal/post-install.sh",
        user_script=(spec.post_install_script or "").replace("\r\n", "\n").encode(),
        bootstrap=order.bootstrap,
        hostname=order.hostname,
        claim=order.claim,
        vswitch_script=shell.render("metal/vswitch.sh", vswitch=order.vswitch) if order.vswitch else "",
    )
    files = {
        "autosetup": autosetup(spec, plan, order.hostname),
        "post-install": post_install,
        "authorized_keys": order.public_key + "\n",
    }
    script = shell.render("metal/install.sh", image=layout.image_path(spec.image), erase=erase)
    return Job(name, script, {file: text.encode() for file, text in files.items()})


def _vswitch_variables(vswitch: Membership) -> dict[str, object]:
    return {
        "CAPH_VSWITCH_VLAN": vswitch.vlan,
        "CAPH_VSWITCH_MTU": vswitch.mtu,
        "CAPH_VSWITCH_ADDRESS": vswitch.interface,
        "CAPH_VSWITCH_GATEWAY": vswitch.gateway,
        "CAPH_VSWITCH_NETWORK": vswitch.network,
    }


async def cloud_init_status(session: Session) -> str:
    """One of cloud-init's words, such as running, done, error or disabled, or else missing."""
    found = await shell.run(session, "metal/cloud-init.sh")
    match = re.search(r"^status: (?:degraded )?(done|error|disabled|missing)", found["status"], re.MULTILINE)
    return match[1] if match else "running"


async def release(session: Session, boot_id: str, vswitch: Membership | None = None) -> bool:
    """Take the installed system out of its cluster, and say whether all its containers have stopped."""
    found = await shell.run(
        session, "metal/release.sh", timeout=RELEASE_TIMEOUT, boot_id=boot_id, vswitch=vswitch
    )
    return not found["containers"]
