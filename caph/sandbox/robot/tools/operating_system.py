"""Tools that tell about the machine, and those that manage its services, packages and power."""

import asyncio

import asyncssh

from caph.sandbox.robot import keys
from caph.sandbox.robot.box import Result
from caph.sandbox.robot.node import KUBELET_CONFIG, KUBELET_ENABLED
from caph.sandbox.robot.tools.registry import Call, Failure, as_json, tool

INACTIVE = 3


@tool("udevadm", "partprobe", "sync", "swapoff", "update-grub", "update-initramfs")
async def succeed(call: Call) -> None:
    """Tools whose effect the simulation does not model."""


@tool("sleep")
async def sleep(call: Call) -> None:
    try:
        await call.system.clock.sleep(sum(map(float, call.arguments)))
    except ValueError:
        raise call.unknown() from None


@tool("hostname")
async def hostname(call: Call) -> str:
    if any(call.parse()):
        raise call.unknown()
    return f"{call.system.hostname}\n"


@tool("uname")
async def uname(call: Call) -> str:
    options, _ = call.parse("machine/m", "kernel-release/r", "kernel-name/s")
    facts = {"kernel-name": "Linux", "kernel-release": "6.12.0", "machine": call.system.machine.architecture}
    return " ".join(facts[name] for name in options or ["kernel-name"]) + "\n"


@tool("lscpu")
async def lscpu(call: Call) -> str:
    options, _ = call.parse("json/J")
    facts = {
        "Architecture:": call.system.machine.architecture,
        "CPU(s):": "12",
        "Model name:": "AMD Ryzen 5 3600 6-Core Processor",
        "CPU max MHz:": "3600.0000",
        "Flags:": "fpu sse2 aes avx2",
    }
    if "json" in options:
        return as_json({"lscpu": [{"field": name, "data": value} for name, value in facts.items()]})
    return "".join(f"{name} {value}\n" for name, value in facts.items())


@tool("ip")
async def ip(call: Call) -> str:
    if call.arguments[:4] == ["-oneline", "address", "show", "to"]:
        return ""  # No unit is run at boot, so no host has a further address.
    if call.arguments[:1] not in (["-json"], ["-j"]) or call.arguments[1:] not in (["address"], ["addr"]):
        raise call.unknown()
    machine = call.system.machine
    public = [{"family": "inet", "local": machine.ip, "prefixlen": 26, "scope": "global"}]
    if machine.ipv6_net:
        public.append(
            {"family": "inet6", "local": f"{machine.ipv6_net}2", "prefixlen": 64, "scope": "global"}
        )
    local = [{"family": "inet", "local": "127.0.0.1", "prefixlen": 8, "scope": "host"}]
    return as_json(
        [
            {"ifname": "lo", "link_type": "loopback", "address": "00:00:00:00:00:00", "addr_info": local},
            {"ifname": "eth0", "link_type": "ether", "address": machine.mac, "addr_info": public},
        ]
    )


@tool("ssh-keygen")
async def ssh_keygen(call: Call) -> str | None:
    options, _ = call.parse("all/A", "list/l", "hash/E=", "file/f=")
    files = call.system.files
    if "all" in options:
        missing = keys.HOST_KEY_TYPES.keys() - keys.host_key_types(files)
        await asyncio.to_thread(keys.make_host_keys, files, missing)
        return None
    if not {"list", "file"} <= options.keys():
        raise call.unknown()
    try:
        key = asyncssh.import_public_key(files.read(call.path(options["file"])))
    except asyncssh.KeyImportError:
        raise Failure(f"{options['file']} is not a public key file.") from None
    facts = keys.type_and_size(key)
    return (
        f"{facts['size']} {key.get_fingerprint(options.get('hash', 'sha256'))} root@host ({facts['type']})\n"
    )


@tool("apt-get", "apt", "dnf")
async def install_packages(call: Call) -> None:
    """Any package can be had. cloud-init is the only one that makes a difference."""
    if {"install", "cloud-init"} <= set(call.arguments):
        call.system.files.write("/usr/bin/cloud-init", "")


@tool("reboot", "poweroff")
async def power(call: Call) -> None:
    system, machine = call.system, call.system.machine

    async def shut_down() -> None:
        await system.clock.sleep(machine.timings.shutdown)
        if call.name == "reboot":
            machine.restart()
        else:
            machine.power_off()

    machine.reboots += call.name == "reboot"
    if not machine.quirks.ignores_soft_resets:
        system.tasks.spawn(shut_down())


@tool("systemctl")
async def systemctl(call: Call) -> Result | None:
    options, words = call.parse("now", "quiet/q", "no-block")
    verb, units = "".join(words[:1]), [unit.removesuffix(".service") for unit in words[1:]]
    if verb in ("reboot", "poweroff"):
        await power(Call(call.system, verb, [], call.directory))
    if verb == "stop" and "cloud-final" in units:
        await call.system.node.stop_cloud_init()
    return await _manage_kubelet(call, verb, "now" in options) if "kubelet" in units else None


async def _manage_kubelet(call: Call, verb: str, now: bool) -> Result:
    files, node = call.system.files, call.system.node
    if verb == "is-active":
        return Result("active\n") if call.system.machine.kubelet_running else Result("inactive\n", INACTIVE)
    if "/usr/bin/kubelet" not in files:
        raise Failure(f"Failed to {verb} unit: Unit file kubelet.service does not exist.")
    if verb in ("disable", "mask"):
        files.remove(KUBELET_ENABLED)
    if verb == "enable":
        files.write(KUBELET_ENABLED, "")
    if verb in ("stop", "restart") or (now and verb in ("disable", "mask")):
        await node.stop_kubelet()
    if verb in ("start", "restart") or (now and verb == "enable"):
        node.start_kubelet()
    return Result()


@tool("cloud-init")
async def cloud_init(call: Call) -> Result | None:
    _, words = call.parse("long/l", "logs")
    if words == ["clean"]:
        call.system.files.remove("/var/lib/cloud/instances")
        return None
    if words != ["status"]:
        raise call.unknown()
    status = call.system.node.cloud_init
    return Result(f"status: {status}\n{call.system.echo}", int(status == "error"))


@tool("kubeadm")
async def kubeadm(call: Call) -> None:
    if call.parse("force/f")[1] != ["reset"]:
        raise call.unknown()
    await call.system.node.stop_kubelet()
    call.system.files.remove(KUBELET_CONFIG)
    call.system.machine.pods_running = False


@tool("crictl")
async def crictl(call: Call) -> str | None:
    _, words = call.parse("all/a", "force/f", "quiet/q")
    machine = call.system.machine
    if words == ["ps"]:
        return "3f2a9c1e7b44\n" if machine.pods_running else ""
    if words != ["rmp"]:
        raise call.unknown()
    machine.pods_running = machine.kubelet_running
    return None
