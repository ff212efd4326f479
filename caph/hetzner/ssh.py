"""SSH to rescue systems and installed hosts: paramiko, off the event loop, with timeouts."""

import asyncio
import io
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

import paramiko

from caph import clock

CONNECT_TIMEOUT = 5
LOGIN_TIMEOUT = 20
COMMAND_TIMEOUT = 60
MAX_OUTPUT = 1 << 20
# However fast the sandbox's clock runs, programs take their real time.
_LEAST_REAL_TIMEOUT = 10

T = TypeVar("T")

_pool = ThreadPoolExecutor(max_workers=32, thread_name_prefix="ssh")

# paramiko logs a traceback for each connection that a rebooting host drops; we raise those as errors.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SSHError(Exception):
    """A connection or command did not complete. The message never holds the host's output."""


class Stranger(SSHError):
    """A server answers, but it and we do not know each other."""


class LoginRefused(Stranger):
    """A server answers but does not accept our key."""


class WrongHostKey(Stranger):
    """The server is not the one that we know."""


class Key:
    """A login key. The public half is derived from the private one, so the two cannot disagree."""

    def __init__(self, private: str) -> None:
        self.signer = _parse(private.replace("\r\n", "\n").strip() + "\n")
        self.public = f"{self.signer.get_name()} {self.signer.get_base64()}"
        self.md5 = self.signer.get_fingerprint().hex(":")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and other.public == self.public

    def __hash__(self) -> int:
        return hash(self.public)


@lru_cache(maxsize=64)  # Checking an RSA key takes a quarter of a second.
def _parse(private: str) -> paramiko.PKey:
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(private))
    raise ValueError("not an Ed25519, ECDSA or RSA private key without a passphrase, in OpenSSH or PEM form")


@dataclass(frozen=True)
class Result:
    status: int  # -1 if the connection ended first
    output: bytes = field(repr=False)


class Session:
    """One connection as root. `host_key` is the server's fingerprint, as `SHA256:...`."""

    def __init__(self, transport: paramiko.Transport, address: str) -> None:
        self._transport = transport
        self.address = address
        self.host_key = ""

    async def run(self, command: str, stdin: bytes = b"", timeout: float = COMMAND_TIMEOUT) -> Result:
        """Run a command. Secrets belong in `stdin`: anyone on the host can read a command line."""
        return await self._call(lambda: self._execute(command, stdin), timeout)

    def _execute(self, command: str, stdin: bytes) -> Result:
        with self._transport.open_session() as channel:
            channel.exec_command(command)
            # A command may end without reading its input; its status then says why.
            with suppress(OSError):
                channel.sendall(stdin)
                channel.shutdown_write()
            output = channel.makefile("rb").read(MAX_OUTPUT + 1)
            if len(output) > MAX_OUTPUT:
                raise SSHError(f"a command on {self.address} printed more than {MAX_OUTPUT} bytes")
            return Result(channel.recv_exit_status(), output)

    def _login(self, key: Key, host_keys: Collection[str] | None) -> None:
        self._transport.start_client()
        self.host_key = self._transport.get_remote_server_key().fingerprint
        if host_keys is not None and self.host_key not in host_keys:
            raise WrongHostKey(f"{self.address} presents the unknown host key {self.host_key}")
        try:
            self._transport.auth_publickey("root", key.signer)
        except paramiko.AuthenticationException:
            if not self._transport.is_active():
                raise
            raise LoginRefused(f"{self.address} does not accept our SSH key") from None

    async def _call(self, work: Callable[[], T], timeout: float) -> T:
        """Run blocking work in the pool. Closing the transport frees the thread after a timeout."""
        timeout = max(clock.real(timeout), _LEAST_REAL_TIMEOUT)
        try:
            return await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(_pool, work), timeout)
        except TimeoutError:
            raise SSHError(f"SSH to {self.address} timed out") from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise SSHError(f"the SSH connection to {self.address} broke off") from error


@asynccontextmanager
async def connect(
    address: str, key: Key, *, host_keys: Collection[str] | None, port: int = 22
) -> AsyncIterator[Session]:
    """Log in as root. With `host_keys=None` the server is unproven, and must be sent no secret."""
    transport = paramiko.Transport(await _dial(address, port))
    try:
        session = Session(transport, address)
        await session._call(lambda: session._login(key, host_keys), LOGIN_TIMEOUT)
        yield session
    finally:
        transport.close()
        transport.sock.close()


async def _dial(address: str, port: int) -> socket.socket:
    """Open the connection on the event loop, so that hosts that are down take up no thread."""
    if not address:
        raise SSHError("the server has no address")
    if port == 22:
        port = int(os.environ.get("CAPH_SSH_PORT", "22"))
    sock = socket.socket(socket.AF_INET if ipaddress.ip_address(address).version == 4 else socket.AF_INET6)
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        await asyncio.wait_for(
            asyncio.get_running_loop().sock_connect(sock, (address, port)), CONNECT_TIMEOUT
        )
    except OSError:
        sock.close()
        raise SSHError(f"{address} does not answer on port {port}") from None
    return sock
