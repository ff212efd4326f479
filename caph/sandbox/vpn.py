"""The user's way into the simulated private networks."""

import asyncio
import re
from collections.abc import Callable
from ipaddress import ip_address

from caph.sandbox.relay import Address, Relay, Stream

# Gives the loopback address that stands in for a private address and port, if there is one.
PrivateRoute = Callable[[str, int], Address | None]


class Vpn(Relay):
    """An HTTPS proxy that leads to private load balancers and to loopback, and refuses all else.

    A program that is given `environment` therefore never dials a cluster's endpoint off this machine.
    """

    def __init__(self, private_route: PrivateRoute) -> None:
        super().__init__("127.0.0.1", 0, lambda: None)
        self._private_route = private_route

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        # In both cases, since Go prefers one and Python the other.
        variables = {"HTTPS_PROXY": self.url, "NO_PROXY": "127.0.0.0/8,127.0.0.1,localhost"}
        return variables | {name.lower(): value for name, value in variables.items()}

    async def _dial(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Stream | None:
        try:
            address = self._destination(await reader.readuntil(b"\r\n\r\n"))
            far = await asyncio.open_connection(*address) if address else None
        except (OSError, EOFError, asyncio.LimitOverrunError):
            far = None
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if far else b"HTTP/1.1 502 No route in the sandbox\r\n\r\n")
        return far

    def _destination(self, request: bytes) -> Address | None:
        wish = re.match(r"CONNECT ([\w.]+):(\d{1,5}) ", request.decode("latin-1"))
        if wish is None or int(wish[2]) > 65535:
            return None
        host, port = wish[1], int(wish[2])
        return (host, port) if is_loopback(host) else self._private_route(host, port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
