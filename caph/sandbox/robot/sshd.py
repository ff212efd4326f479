"""The SSH server of a running system."""

import asyncio
import contextlib
import re
from functools import partial

import asyncssh

from caph.sandbox.robot.box import Job, Result
from caph.sandbox.robot.commands import Command, Disconnect
from caph.sandbox.robot.images import AUTHORIZED_KEYS
from caph.sandbox.robot.keys import host_keys
from caph.sandbox.robot.system import System

Process = asyncssh.SSHServerProcess[bytes]

# How long a command's input is waited for, so that an armed trap can match it.
INPUT_PATIENCE = 2


async def serve(system: System) -> None:
    """Run the system until this task is cancelled, which is its power going off."""
    machine = system.machine
    connections: set[asyncssh.SSHServerConnection] = set()
    listener = None
    try:
        if system.kind == "installed":
            await system.node.boot()
        system.hostname = machine.hostname = system.files.read("/etc/hostname").strip()
        if machine.ip and (keys := host_keys(system.files)):
            listener = await asyncssh.listen(
                machine.ip,
                _port(system),
                server_factory=partial(_Server, system, connections),
                server_host_keys=keys,
                process_factory=partial(_start_session, system),
                encoding=None,
                config=None,
                gss_host=None,
            )
        machine.running, machine.files = system.kind, system.files
        await asyncio.Future()
    finally:
        machine.running = None
        if listener:
            listener.close()
        for connection in list(connections):
            connection.abort()
        await system.stop()


def _port(system: System) -> int:
    files = system.files
    config = "\n".join(
        map(files.read, [*files.glob("/etc/ssh/sshd_config.d/*.conf"), "/etc/ssh/sshd_config"])
    )
    port = re.search(r"^Port +(\d+)", config, re.M)
    return int(port[1]) if port and port[1] != "22" else system.machine.site.ssh_port


class _Server(asyncssh.SSHServer):
    def __init__(self, system: System, connections: set[asyncssh.SSHServerConnection]) -> None:
        self._system = system
        self._connections = connections

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._connections.add(conn)
        self._system.machine.connections += 1
        if self._system.machine.quirks.ssh_down:
            conn.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self._connection)

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        encoded = key.export_public_key().decode().split()[1]
        return username == "root" and encoded in self._system.files.read(AUTHORIZED_KEYS).split()


def _start_session(system: System, process: Process) -> None:
    system.tasks.spawn(_session(system, process))


async def _session(system: System, process: Process) -> None:
    machine, connection = system.machine, process.channel.get_connection()
    command = Command(process.command or "bash", system.kind, system.clock.now())
    input_read = system.tasks.spawn(_read_input(process, command, chunks := asyncio.Queue[bytes]()))
    try:
        if machine.quirks.ssh_down:
            raise Disconnect
        if machine.commands.traps:
            await asyncio.wait([input_read], timeout=INPUT_PATIENCE)
        result = await machine.commands.handle(command, partial(_run, system, process, command, chunks))
        with contextlib.suppress(OSError):
            process.stderr.write((result.stderr + system.echo).encode())
        process.exit(result.status)
    except Disconnect:
        connection.abort()
    finally:
        input_read.cancel()


async def _read_input(process: Process, command: Command, chunks: asyncio.Queue[bytes]) -> None:
    with contextlib.suppress(asyncssh.Error, OSError):
        while chunk := await process.stdin.read(65536):
            command.stdin += chunk
            chunks.put_nowait(chunk)
    chunks.put_nowait(b"")


async def _run(system: System, process: Process, command: Command, chunks: asyncio.Queue[bytes]) -> Result:
    """Like sshd, end when the command has, and nothing that it left running holds its output open."""
    job = await (await system.box()).launch(command.line)
    feeding = system.tasks.spawn(_feed(job, chunks))
    await asyncio.gather(_forward(job.stdout, process.stdout), _forward(job.stderr, process.stderr))
    status = await job.status
    feeding.cancel()
    return Result(status=status)


async def _feed(job: Job, chunks: asyncio.Queue[bytes]) -> None:
    with contextlib.closing(job.stdin), contextlib.suppress(OSError):
        while chunk := await chunks.get():
            job.stdin.write(chunk)
            await job.stdin.drain()


async def _forward(source: asyncio.StreamReader, target: asyncssh.SSHWriter[bytes]) -> None:
    while chunk := await source.read(65536):
        with contextlib.suppress(OSError):  # The client may have left.
            target.write(chunk)
