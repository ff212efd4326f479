"""Child processes that never outlive us."""

import asyncio
import ctypes
import os
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from caph.sandbox.errors import SandboxError

PR_SET_PDEATHSIG = 1
START_TIMEOUT = 240

_libc = ctypes.CDLL(None)
# Below node ports and the ephemeral range, where any connection could take one before its server starts.
_PORTS = range(11000, 30000)
_ports_given: set[int] = set()


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends, however that happens."""
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def free_port() -> int:
    """A port that is free now, and that we have not handed out before."""
    while True:
        port = secrets.choice(_PORTS)
        if port not in _ports_given:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                _ports_given.add(port)
                return port


async def _spawn(
    command: tuple[str | Path, ...], env: Mapping[str, str] | None, **streams: Any
) -> asyncio.subprocess.Process:
    # In a session of its own, Ctrl-C reaches only us, and we stop things in order.
    return await asyncio.create_subprocess_exec(
        *command,
        env={**os.environ, **(env or {})},
        start_new_session=True,
        preexec_fn=die_with_parent,
        **streams,
    )


async def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


async def output_of(*command: str | Path, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Run a command to its end and return what it printed."""
    pipe = asyncio.subprocess.PIPE
    process = await _spawn(command, env, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        output, errors = await process.communicate(stdin.encode())
    finally:
        await _kill(process)
    if process.returncode:
        raise SandboxError(f"`{' '.join(map(str, command))}` failed:\n{(errors or output).decode()}")
    return output.decode()


def log_ending(log: Path, mishap: str) -> str:
    last_lines = log.read_text(errors="replace").splitlines()[-15:]
    return "\n".join([f"{log.stem} {mishap}. Its log ends:", *last_lines])


async def wait_until_ready(
    ready: Callable[[], Awaitable[bool]], check: Callable[[], None], log: Path
) -> None:
    """Wait for a program that is starting. `check` raises if it has ended."""
    pause = 0.05
    try:
        async with asyncio.timeout(START_TIMEOUT):
            while not await ready():
                check()
                await asyncio.sleep(pause)
                pause = min(pause * 1.1, 0.3)
    except TimeoutError:
        raise SandboxError(log_ending(log, f"was not ready within {START_TIMEOUT} s")) from None


class Daemon:
    """A program that runs until it is stopped, with its output in a file."""

    def __init__(self, log: Path, process: asyncio.subprocess.Process) -> None:
        self.log = log
        self._process = process
        self._stopped = False

    @classmethod
    async def start(
        cls,
        log: Path,
        *command: str | Path,
        ready: Callable[[], Awaitable[bool]],
        env: Mapping[str, str] | None = None,
    ) -> "Daemon":
        """Start the program and wait until it is `ready`."""
        with log.open("ab") as file:
            process = await _spawn(command, env, stdin=asyncio.subprocess.DEVNULL, stdout=file, stderr=file)
        daemon = cls(log, process)
        try:
            await wait_until_ready(ready, daemon.check, log)
        except BaseException:
            await daemon.stop()
            raise
        return daemon

    async def stop(self) -> None:
        self._stopped = True
        # Killed, since kube-apiserver lingers after SIGTERM for as long as a watch is open.
        await _kill(self._process)

    def check(self) -> None:
        """Raise if the program has ended by itself."""
        if self._process.returncode is not None and not self._stopped:
            raise SandboxError(log_ending(self.log, f"ended with status {self._process.returncode}"))
