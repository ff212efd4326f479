"""Every script that we send to a host passes shellcheck, whatever text the user put into it."""

import subprocess
from pathlib import Path

import pytest

import caph
from caph.api.metal import Image, InstallImage
from caph.metal import operations
from caph.metal.disks import DiskPlan
from caph.metal.facts import Device
from caph.metal.record import Membership
from caph.rescue import commands, shell
from caph.rescue.jobs import Progress
from caph.sandbox import toolchain

# Unquoted, this is a syntax error or a warning wherever it stands.
TEXT = "it's\"(a;b"
ARRAY = Device(name="/dev/md0", type="raid1", children=[Device(name="/dev/mapper/a-b", type="lvm")])
DISK = Device(name="/dev/sda", type="disk", wwn=TEXT, children=[ARRAY])
PLAN = DiskPlan([DISK], [DISK])
VSWITCH = Membership(id=1, address="10.0.1.2", subnet="10.0.1.0/24", vlan=4000, network=TEXT)
STEPS = {
    "rescue/identify.sh": {},
    "rescue/reboot.sh": {},
    "rescue/disks.sh": {},
    "rescue/job-progress.sh": {"folder": TEXT},
    "rescue/job-start.sh": {"folder": TEXT, "files": [TEXT]},
    "metal/inspect.sh": {"image": TEXT},
    "metal/health.sh": {"disks": [DISK]},
    "metal/cloud-init.sh": {},
    "metal/release.sh": {"vswitch": VSWITCH},
    "metal/vswitch.sh": {"vswitch": VSWITCH},
}


def install(**fields):
    order = operations.Order(
        InstallImage(**fields), "bm-a", "ssh-ed25519 AAAA", b"TOPSECRET", vswitch=VSWITCH
    )
    return operations.install_job("install", order, PLAN)


def scripts():
    stock = install(image={"path": "/a-amd64-b.tar"}, post_install_script=TEXT)
    return {
        **{name: shell.render(name, boot_id=TEXT, **values) for name, values in STEPS.items()},
        "metal/install.sh": stock.script,
        "metal/post-install.sh": stock.files["post-install"].decode(),
        "metal/download.sh": operations.download_job("a", Image(name="a", url=f"https://{TEXT}.tar")).script,
        "oci": operations.download_job("a", Image(name="a", url=f"oci://{TEXT}/{TEXT}:{TEXT}")).script,
        "rescue/image-command.sh": install(image={"url": TEXT}, image_url_command="write").script,
        "rescue/pre-provision.sh": commands.pre_provision_job(b"").script,
    }


@pytest.mark.parametrize("token", ["", "bare", f"user:{TEXT}"])
async def test_scripts_pass_shellcheck(token, monkeypatch, tmp_path):
    monkeypatch.setenv("OCI_REGISTRY_AUTH_TOKEN", token)
    for name, script in scripts().items():
        (tmp_path / name.replace("/", "-")).write_text(script)
    shellcheck = await toolchain.conda(toolchain.SHELLCHECK) / "shellcheck"
    checked = subprocess.run([shellcheck, *tmp_path.iterdir()], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_no_script_is_left_out():
    files = Path(caph.__file__).parent.glob("*/scripts/*.sh.j2")
    parts = {"rescue/base.sh", "rescue/in-rescue.sh", "rescue/job.sh", "metal/erase.sh"}
    assert {f"{file.parts[-3]}/{file.stem}" for file in files} == scripts().keys() - {"oci"} | parts


def test_only_plain_words_of_another_program_are_shown():
    quote = "ERROR: /dev/sda refused\nabc123.def456 Xk3pQz https://a/?sig=b and 'letmein'"
    failed = Progress(log="/log", state="failed", cause="it failed", quote=quote)
    message = "it failed: ERROR: /dev/sda refused *** *** *** and *** (see /log in the rescue system)"
    assert failed.failure("password: letmein") == message
