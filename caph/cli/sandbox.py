"""`caph sandbox`: Kubernetes, Cluster API and a simulated Hetzner, until Ctrl-C."""

import argparse
import asyncio
import multiprocessing.util
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import yaml
from rich.console import Console

from caph.cli.main import main as caph
from caph.sandbox import toolchain
from caph.sandbox.errors import SandboxError
from caph.sandbox.hetzner import HOST_POOL, LIFELIKE, SSH_KEY_NAME, Hetzner
from caph.sandbox.install import SHIPPED
from caph.sandbox.sandbox import Sandbox, prepare

FAILED, INTERRUPTED = 1, 130
# A socket's path has at most 107 bytes, of which multiprocessing takes 32.
LONGEST_SOCKET_FOLDER = 75
INSTRUCTIONS = """
The sandbox is running. In another terminal:

  source {env}
  clusterctl generate cluster my-cluster --from "$TEMPLATES/cluster-template.yaml" \\
    --control-plane-machine-count 3 --worker-machine-count 3 | kubectl apply -f -
  clusterctl describe cluster my-cluster
  clusterctl get kubeconfig my-cluster > my-cluster.kubeconfig
  kubectl --kubeconfig my-cluster.kubeconfig get nodes

Logs are in {folder}. Ctrl-C stops everything."""

console = Console(highlight=False, markup=False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument(
        "--hosts",
        type=int,
        choices=range(51),
        default=3,
        metavar="N",
        help="how many dedicated hosts to simulate, up to 50 (default: %(default)s)",
    )


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--folder",
        type=_empty_folder,
        help="a new folder for logs and state, which is kept (default: temporary)",
    )


def main(arguments: argparse.Namespace) -> int:
    return run_in_sandbox(arguments.folder, arguments.hosts > 0, partial(_serve, arguments.hosts))


def run_in_sandbox(folder: Path | None, hosts: bool, work: Callable[[Sandbox], Awaitable[int]]) -> int:
    """Start a sandbox, do the work, and stop everything whatever happens."""
    if sys.platform != "linux":
        sys.exit("The sandbox runs on Linux only.")
    _make_room_for_socket()
    home = folder or Path(tempfile.mkdtemp(prefix="caph-sandbox-"))
    status = FAILED
    try:
        status = asyncio.run(_run(home, hosts, work))
    except* SandboxError as errors:
        print(*errors.exceptions, sep="\n", file=sys.stderr)
    if status == FAILED and any(home.iterdir()):
        print(f"The logs are kept in {home}.", file=sys.stderr)
    elif folder is None:
        shutil.rmtree(home)
    return status


def _make_room_for_socket() -> None:
    """The controller is forked by a server whose socket does not fit into a deep TMPDIR."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) > LONGEST_SOCKET_FOLDER:
        tempfile.tempdir = "/tmp"
        multiprocessing.util.get_temp_dir()
        tempfile.tempdir = usual


async def _run(folder: Path, hosts: bool, work: Callable[[Sandbox], Awaitable[int]]) -> int:
    async def in_sandbox() -> int:
        await prepare(hosts)
        console.print("Starting Kubernetes, Cluster API and a simulated Hetzner")
        async with Sandbox(folder, caph, Hetzner(timings=LIFELIKE)) as sandbox:
            return await work(sandbox)

    task = asyncio.create_task(in_sandbox())
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
    await asyncio.wait([task])
    return INTERRUPTED if task.cancelled() else task.result()


async def _serve(hosts: int, sandbox: Sandbox) -> int:
    if hosts:
        await sandbox.management.apply(yaml.safe_dump_all(sandbox.hetzner.add_host() for _ in range(hosts)))
    console.out(INSTRUCTIONS.format(env=shlex.quote(str(await _write_env(sandbox))), folder=sandbox.folder))
    while True:
        sandbox.check()
        await asyncio.sleep(1)


async def _write_env(sandbox: Sandbox) -> Path:
    tools = sandbox.folder / "bin"
    tools.mkdir()
    (tools / "kubectl").symlink_to(await toolchain.kubernetes() / "kubectl")
    (tools / "clusterctl").symlink_to(await toolchain.cluster_api() / "clusterctl")
    variables = {
        **sandbox.management.tool_environment,
        **sandbox.hetzner.environment,
        "SANDBOX_VPN": sandbox.vpn.url,
        "HCLOUD_TOKEN": sandbox.project.token,
        "ROBOT_USER": sandbox.account.user,
        "ROBOT_PASSWORD": sandbox.account.password,
        "SSH_KEY_NAME": SSH_KEY_NAME,
        "BAREMETAL_POOL": HOST_POOL,
        "BAREMETAL_SWRAID": "1",
        "TEMPLATES": str((SHIPPED / "templates").resolve()),
    }
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    file = sandbox.folder / "env"
    file.write_text("".join([*lines, f'export PATH={shlex.quote(str(tools))}:"$PATH"\n']))
    return file


def _empty_folder(text: str) -> Path:
    folder = Path(text).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot create {folder}: {error.strerror}") from None
    if any(folder.iterdir()):
        raise argparse.ArgumentTypeError(f"{folder} is not empty")
    return folder
