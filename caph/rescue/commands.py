"""The user's own programs that run in the rescue system: the image command and the pre-provision command."""

import os
from collections.abc import Mapping
from pathlib import Path

from caph.errors import Waiting
from caph.rescue import shell
from caph.rescue.jobs import Job, Progress

# An image command prints this once it has set up the vSwitch interface. The job's result repeats it.
VSWITCH_DONE = "VSWITCH_DONE"


def registry_token() -> str:
    return os.environ.get("OCI_REGISTRY_AUTH_TOKEN", "").strip()


def image_command(name: str) -> bytes:
    """The program that an `imageURLCommand` names, from the controller's own file system."""
    path = Path(os.environ.get("CAPH_IMAGE_COMMAND_DIR", "/shared"), name)
    try:
        return path.read_bytes()
    except OSError as error:
        message = (
            f"Cannot read the image command {path}: {error.strerror}. Mount it into the controller's pod."
        )
        raise Waiting("ImageCommandMissing", message, 60) from None


def failure(progress: Progress, url: str | None, bootstrap: bytes) -> str:
    """Why an installation failed, without the secrets that it was given."""
    return progress.failure(url or "", bootstrap.decode(errors="replace"), registry_token())


def image_job(
    name: str,
    program: bytes,
    *,
    url: str,
    bootstrap: bytes,
    hostname: str,
    devices: list[str],
    before: str = "",
    environment: Mapping[str, object] | None = None,
) -> Job:
    """Write an image to `devices` with the user's program, after the shell commands in `before`."""
    script = shell.render(
        "rescue/image-command.sh",
        url=url,
        hostname=hostname,
        devices=devices,
        environment={"OCI_REGISTRY_AUTH_TOKEN": registry_token(), **(environment or {})},
        vswitch_done=VSWITCH_DONE,
        before=before,
    )
    return Job(name, script, {"image-url-command": program, "bootstrap.data": bootstrap})


def pre_provision_job(program: bytes) -> Job:
    return Job("pre-provision", shell.render("rescue/pre-provision.sh"), {"command": program})
