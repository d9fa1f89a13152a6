"""`http://HOST:PORT/soap` and `https://`: SOAP links, and the port that foreign callers use."""

import asyncio
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from nexusnotify.transport import Link, Listener, Tls, Transport
from nexusnotify.transport.base import Hosting
from nexusnotify_transports.http_urls import address


class HttpTransport(Transport):
    """aiohttp is loaded on first use, so that checking a URL costs nothing."""

    _dialler: ModuleType | None = None

    def check(self, url: str) -> None:
        address(url)

    async def dial(self, url: str, *, tls: Tls | None = None) -> Link:
        if self._dialler is None:
            # On a thread: loading takes long enough for other links to miss their heartbeats.
            name = f"{__package__}.soap.link_dialler"
            self._dialler = await asyncio.to_thread(importlib.import_module, name)
        link: Link = await self._dialler.dial(url, tls)
        return link

    async def listen(
        self, url: str, accept: Callable[[Link], None], *, exposed: bool, tls: Tls | None = None
    ) -> Listener:
        """With no node behind it, the port serves only links."""
        from nexusnotify_transports.port import listen

        return await listen(url, accept, None, exposed, tls)

    async def _host(
        self, url: str, accept: Callable[[Link], None], node: Hosting, **options: Any
    ) -> Listener:
        from nexusnotify_transports.port import listen

        return await listen(url, accept, node, options["exposed"], options.get("tls"))

    def any_url(self, *, exposed: bool) -> str:
        return "http://0.0.0.0:0" if exposed else "http://127.0.0.1:0"
