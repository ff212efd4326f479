"""The proxy through which the sandbox's programs reach workload clusters."""

import asyncio

import pytest

from caph.sandbox.vpn import Vpn


@pytest.fixture
async def greeter():
    """The port of a server that says hello."""

    def greet(_, writer):
        writer.write(b"hello")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


@pytest.fixture
async def vpn(greeter):
    vpn = Vpn(lambda *address: {("10.0.0.2", 6443): ("127.0.0.1", greeter)}.get(address))
    await vpn.start()
    yield vpn
    await vpn.stop()


async def ask(vpn, request):
    """The status, and what follows the reply's head."""
    reader, writer = await asyncio.open_connection(vpn.host, vpn.port)
    writer.write(f"{request} HTTP/1.1\r\n\r\n".encode())
    head, _, rest = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    return int(head.split()[1]), rest


async def test_it_leads_to_a_private_load_balancer_and_to_loopback(vpn, greeter):
    assert await ask(vpn, "CONNECT 10.0.0.2:6443") == (200, b"hello")
    assert await ask(vpn, f"CONNECT 127.0.0.1:{greeter}") == (200, b"hello")


@pytest.mark.parametrize("wish", ["CONNECT 10.0.0.2:22", "CONNECT 127.0.0.1:99999", "GET /"])
async def test_it_refuses_all_else(vpn, wish):
    assert await ask(vpn, wish) == (502, b"")
