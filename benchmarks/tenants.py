"""One API server that stands in for many workload clusters, each of which sees only its own Nodes."""

import socket
import ssl
from contextlib import suppress

import aiohttp
from aiohttp import web

LABEL = "tenant"


class Tenants:
    """A proxy that serves each cluster at `/<its name>`, and adds that name to listings and watches."""

    def __init__(self, api) -> None:
        self._api = api
        self.writes = 0

    def kubeconfig(self, tenant: str) -> str:
        url = f"https://127.0.0.1:{self._port}/{tenant}"
        return self._api.kubeconfig_for({"token": self._api.token}, url)

    async def start(self) -> None:
        trust = ssl.create_default_context(cadata=self._api.ca.certificate)
        self._upstream = aiohttp.ClientSession(
            self._api.url,
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
        )
        identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        identity.load_cert_chain(self._api.folder / "tls.crt", self._api.folder / "tls.key")
        self._runner = web.ServerRunner(
            web.Server(self._forward, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        await web.SockSite(self._runner, listener, ssl_context=identity, backlog=1024).start()

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._upstream.close()

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        _, tenant, path = request.path.split("/", 2)
        query = dict(request.query)
        if path == "api/v1/nodes":
            query["labelSelector"] = f"{LABEL}={tenant}"
        if request.method != "GET":
            self.writes += 1
        body = await request.read() or None
        async with self._upstream.request(
            request.method, f"/{path}", params=query, data=body, headers=request.headers
        ) as reply:
            kept = {name: value for name, value in reply.headers.items() if name.startswith("Content-")}
            response = web.StreamResponse(status=reply.status, headers=kept)
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        return response
