"""What the HTTP cases share: a node with an HTTP port, and a bare aiohttp server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from nexusnotify_tools.bench.systems.base import Servers, System
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.systems.programs import free_port
from nexusnotify_tools.processes import local_cluster

if TYPE_CHECKING:
    from aiohttp.typedefs import Handler


class NexusWithHttp(Nexus):
    _source_uses_http: bool  # or else the receiver does

    @asynccontextmanager
    async def servers(self, count: int, secret: str | None = None) -> AsyncIterator[Servers]:
        async with local_cluster(1, arguments=["--listen", "http://127.0.0.1:0"]) as (node,):
            urls = [node.url, node.urls[-1].removesuffix("/soap")]
            yield Servers(urls[::-1] if self._source_uses_http else urls, [node.pid])


class BareAiohttp(System):
    """One of the two ends is the server."""

    name = "Bare handler"

    async def version(self) -> str:
        return f"aiohttp {metadata.version('aiohttp')}"

    @asynccontextmanager
    async def servers(self, count: int) -> AsyncIterator[Servers]:
        yield Servers([f"http://127.0.0.1:{free_port()}"])

    async def _serve(self, url: str, handler: "Handler") -> None:
        from aiohttp import web

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", urlsplit(url).port).start()
