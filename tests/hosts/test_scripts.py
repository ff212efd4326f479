"""Every script that the product sends runs against real programs and passes shellcheck."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import caph
from caph.api.metal import Image
from caph.metal import operations
from caph.metal.record import Membership
from caph.rescue import commands, shell, system
from caph.sandbox import toolchain
from caph.sandbox.processes import output_of
from caph.sandbox.robot.internet import Internet
from tests.hosts.steps import BOOTSTRAP, PLAIN, archive, finish, install, read_installed, try_install

SEED = "var/lib/cloud/seed/nocloud-net/user-data"
IMAGE_COMMAND = (
    b'#!/bin/bash\necho "$1 $3 $4" | cat - "$2" | dd of="/dev/$4" conv=fsync\necho IMAGE_URL_DONE\n'
)
VSWITCH = Membership(id=1, address="10.99.1.7", subnet="10.99.1.0/24", vlan=4007, network="10.99.0.0/16")
DOWNLOADS = {
    "https": "https://me:secret@images.example/root.tar.gz?signature=a&b",
    "oci": "oci://registry.example/team/root:v1",
    "missing": "https://images.example/missing.tar.gz",
    "cut-off": "https://images.example/cut-off.tar.gz",
    "untrusted": "https://untrusted.example/root.tar.gz",
}
# The guest has no systemd and no Kubernetes, so these only note how they were called.
NODE_PROGRAMS = """
for name in systemctl kubeadm crictl; do
  printf '#!/bin/sh\\necho %s "$@" >>/root/calls\\n' $name | install /dev/stdin /usr/local/sbin/$name
done
printf '#!/bin/sh\\necho status: error; exit 1\\n' | install /dev/stdin /usr/local/sbin/cloud-init
mkdir -p /etc/kubernetes
"""


async def download_all(guest, rescue):
    """The guest's port 443 leads, through SSH, to the simulator's web server."""
    internet = Internet()
    internet.publish(DOWNLOADS["https"], archive())
    internet.publish_oci(DOWNLOADS["oci"], archive())
    internet.publish(DOWNLOADS["cut-off"], archive()[:-2000])
    internet.publish(DOWNLOADS["untrusted"], archive())
    internet.untrusted.add("untrusted.example")
    folder = internet.open()
    await guest.run("cat >/etc/ssl/certs/ca-certificates.crt", (folder / "ca.pem").read_bytes())
    await guest.run("echo 127.0.0.1 {images,registry,untrusted}.example >>/etc/hosts")
    try:
        async with guest.connection.forward_remote_port_to_path("127.0.0.1", 443, str(folder / "socket")):
            images = {name: Image(url=url, name=f"Ubuntu-amd64-{name}") for name, url in DOWNLOADS.items()}
            return {
                name: await finish(rescue, operations.download_job(name, images[name])) for name in images
            }
    finally:
        await internet.close()


async def start_vswitch(guest, seen):
    """Do what systemd would with the installed unit, twice. The guest's kernel makes the interface."""
    unit = "etc/systemd/system/multi-user.target.wants/caph-vswitch.service"
    # The program is in the guest's own /usr, which the new system borrowed for its post-install script.
    find = f"program=$(sed -n s/^ExecStart=//p {unit}); test -x $program; cat $program"
    script = (await read_installed(guest, "/dev/sda3", find)).encode() + b"\n"
    await guest.run("ip route replace default dev eth0")
    async with guest.rescue() as rescue:
        seen.started = [(await rescue.session.run("bash -s", script)).status for _ in range(2)]
    (seen.vlan,) = json.loads(await guest.run("ip -json -details address show vlan4007"))
    (seen.route,) = json.loads(await guest.run("ip -json route get 10.99.0.2"))


@pytest.fixture(scope="module")
async def seen(machine):
    """Take one host through every operation, and keep what came of each."""
    guest, seen = machine, SimpleNamespace()
    await guest.start_afresh()
    root, raw, *_ = guest.disks
    async with guest.rescue() as rescue:
        seen.facts = await operations.inspect(rescue)
        seen.listing = json.loads((await rescue.run("rescue/disks.sh"))["devices"])["blockdevices"]
        seen.faults = await operations.disk_faults(rescue, seen.facts.disks[:1])
        seen.downloads = await download_all(guest, rescue)
        seen.check = await finish(rescue, commands.pre_provision_job(b"#!/bin/bash\nexit 7\n"))

    by_command = {"image": {"url": "oci://registry.example/a;b"}, "imageURLCommand": "write"}
    await install(guest, by_command, raw, program=IMAGE_COMMAND)
    seen.raw = raw.file.open("rb").read(512).rstrip(b"\0")

    _, seen.failed = await try_install(guest, PLAIN | {"postInstallScript": "exit 3"}, root)
    _, seen.installed = await try_install(
        guest, PLAIN | {"postInstallScript": "touch /mine\r\n"}, root, vswitch=VSWITCH
    )
    seen.seed = await read_installed(guest, "/dev/sda3", f"test -e mine; stat -c %a {SEED}; cat {SEED}")
    seen.keys = await read_installed(
        guest, "/dev/sda3", "cat etc/ssh/*.pub | ssh-keygen -lf - | cut -d' ' -f2"
    )
    seen.left = await read_installed(guest, "/dev/sda3", "ls; find /root/caph -type f -printf '%f\\n'")

    await start_vswitch(guest, seen)
    async with guest.rescue() as rescue:
        seen.cloud_init = [await operations.cloud_init_status(rescue.session)]
        await guest.run(NODE_PROGRAMS)
        seen.cloud_init.append(await operations.cloud_init_status(rescue.session))
        seen.released = await operations.release(rescue.session, rescue.boot_id, VSWITCH)
        seen.links = await guest.run("ls /sys/class/net")
        seen.calls = await guest.run("test ! -e /etc/kubernetes; cat /root/calls")
        seen.old_boot = rescue.boot_id
    await guest.reboot()
    return seen


def test_inspection_finds_the_disks_by_wwn(machine, seen):
    assert [(disk.name, disk.wwn) for disk in seen.facts.disks] == [
        (f"/dev/sd{letter}", disk.wwn) for letter, disk in zip("abcd", machine.disks, strict=True)
    ]
    assert (seen.facts.arch, seen.facts.uefi, seen.faults) == ("x86_64", False, [])
    assert [it["name"] for it in seen.listing if it["type"] == "disk"] == ["sda", "sdb", "sdc", "sdd"]


def test_only_complete_downloads_over_verified_tls_succeed(seen):
    causes = {name: progress.cause for name, progress in seen.downloads.items() if progress.state == "failed"}
    assert causes.keys() == {"missing", "cut-off", "untrusted"}
    assert "HTTP status 404" in causes["missing"]
    assert "not a complete tar archive" in causes["cut-off"]
    assert "curl status 60" in causes["untrusted"]


def test_the_users_programs_run_with_their_arguments(seen):
    assert seen.raw == b"oci://registry.example/a;b bm-node sdb\n" + BOOTSTRAP
    assert (seen.check.state, seen.check.cause) == ("failed", "the pre-provision command ended with status 7")


def test_a_failed_post_install_script_fails_the_install(seen):
    assert seen.failed.state == "failed"
    assert "status 3" in seen.failed.cause


def test_the_new_system_has_its_seed_and_the_host_keys_that_were_reported(seen):
    assert seen.seed == f"600\n{BOOTSTRAP.decode().strip()}"
    assert seen.installed.result.split() == seen.keys.split()
    assert not {"post-install", "script", "bootstrap.data"} & set(seen.left.split())


def test_the_vswitch_interface_has_its_address_mtu_and_route_until_the_release(seen):
    vlan, address = seen.vlan, seen.vlan["addr_info"][0]
    assert seen.started == [0, 0]
    assert (vlan["link"], vlan["linkinfo"]["info_data"]["id"], vlan["mtu"]) == ("eth0", 4007, 1400)
    assert (address["local"], address["prefixlen"]) == ("10.99.1.7", 24)
    assert (seen.route["gateway"], seen.route["dev"]) == ("10.99.1.1", "vlan4007")
    assert "vlan4007" not in seen.links


def test_release_disables_the_kubelet(seen):
    assert seen.cloud_init == ["missing", "error"]
    assert seen.released
    assert "systemctl disable --now kubelet.service" in seen.calls


async def test_scripts_for_an_earlier_boot_do_nothing(machine, seen):
    async with machine.rescue() as rescue:
        with pytest.raises(shell.WrongSystem):
            await operations.inspect(system.Rescue(rescue.session, seen.old_boot))


@pytest.mark.parametrize(
    "template", sorted(Path(caph.__file__).parent.glob("*/scripts/*.sh.j2")), ids=lambda t: t.stem
)
def test_no_script_was_left_out(machine, seen, template):
    literal_pieces = re.split(r"\{[{%#].*?[}%#]\}|\n", template.read_text(), flags=re.S)
    assert max(literal_pieces, key=len).encode() in b"".join(machine.sent)


async def test_every_script_passes_shellcheck(machine, seen, tmp_path):
    scripts = {text for text in machine.sent if text.startswith(b"#!")}
    scripts |= {file.read_bytes() for file in Path(caph.__file__).parent.glob("sandbox/robot/scripts/*")}
    for number, script in enumerate(scripts):
        (tmp_path / f"{number}.sh").write_bytes(script)
    shellcheck = await toolchain.conda(toolchain.SHELLCHECK) / "shellcheck"
    assert await output_of(shellcheck, *tmp_path.iterdir()) == ""
