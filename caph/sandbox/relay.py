"""A TCP relay: the data path of simulated load balancers and servers."""

import asyncio
import contextlib
from collections.abc import Callable

Address = tuple[str, int]
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Relay:
    """Listens on host:port and pipes each connection to `upstream`.

    `upstream` is an address, or a function that picks one per connection; None closes the connection.
    With port 0, `port` holds the chosen one after `start()`.
    """

    def __init__(self, host: str, port: int, upstream: Address | Callable[[], Address | None]) -> None:
        self.host = host
        self.port = port
        self.upstream = upstream
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._accept, self.host, self.port, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]

    async def stop(self) -> None:
        """Stop listening and cut every open connection."""
        if self._server:
            self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._relay(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _dial(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Stream | None:
        """The far end for a client that has just connected."""
        address = self.upstream() if callable(self.upstream) else self.upstream
        return await asyncio.open_connection(*address) if address else None

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if far := await self._dial(reader, writer):
                far_reader, far_writer = far
                with contextlib.closing(far_writer):
                    async with asyncio.TaskGroup() as pipes:
                        pipes.create_task(_pipe(reader, far_writer))
                        pipes.create_task(_pipe(far_reader, writer))
        except* OSError:
            pass  # one side refused or reset; closing the other passes that on


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    writer.write_eof()
