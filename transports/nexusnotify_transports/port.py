"""A node's HTTP port, from its sockets to its end."""

import asyncio
import errno
import ipaddress
import socket
import weakref
from collections.abc import Callable

from aiohttp import web

from nexusnotify.errors import InvalidArgument, ListenError
from nexusnotify.settings import NodeSettings
from nexusnotify.tasks import Tasks
from nexusnotify.transport import Link, Listener, Tls
from nexusnotify.transport.base import Hosting
from nexusnotify_transports.acceptor import Acceptor
from nexusnotify_transports.gateway.access import Guard
from nexusnotify_transports.gateway.clients import Clients
from nexusnotify_transports.gateway.site import Site
from nexusnotify_transports.http import address
from nexusnotify_transports.tcp import _MAX_ADDRESSES, _cause, _interfaces, _resolve
from nexusnotify_transports.web import application

# A node that has several ports still has one source for each token.
_clients: weakref.WeakKeyDictionary[Hosting, Clients] = weakref.WeakKeyDictionary()


class HttpListener(Listener):
    def __init__(
        self,
        scheme: str,
        sockets: list[socket.socket],
        site: Site,
        runner: web.AppRunner,
        acceptor: Acceptor,
    ) -> None:
        self._scheme, self._site, self._runner, self._acceptor = scheme, site, runner, acceptor
        self._addresses = [one.getsockname()[0] for one in sockets]
        self._port = sockets[0].getsockname()[1]
        self._ending = Tasks()
        self._clients_closed: asyncio.Task[None] | None = None
        self.exposed = not all(ipaddress.ip_address(one).is_loopback for one in self._addresses)
        self.refresh()
        for one in sockets:
            acceptor.serve(one)

    def refresh(self) -> None:
        reachable = [one for bound in self._addresses for one in _interfaces(bound)]
        hosts = [f"[{one}]" if ":" in one else one for one in reachable[:_MAX_ADDRESSES]]
        urls = {f"{self._scheme}://{host}:{self._port}/soap": None for host in hosts}
        self.urls = tuple(urls) or self.urls

    async def drain(self) -> None:
        await self._site.clients.close()

    def close(self) -> None:
        self._acceptor.close()
        if self._clients_closed is None:
            self._clients_closed = self._ending.spawn(self._site.clients.close(flush=False))

    async def wait_closed(self) -> None:
        await self._acceptor.wait_closed()
        if self._clients_closed:
            await self._clients_closed
        if self._runner.server:
            await self._runner.cleanup()


async def listen(
    url: str, accept: Callable[[Link], None], node: Hosting | None, exposed: bool, tls: Tls | None
) -> HttpListener:
    scheme, host, port = address(url)
    links_only = node is None
    node = node or Hosting(NodeSettings(), "", dict, lambda: True)
    clients = _clients.setdefault(node, Clients(node.local_url))
    site = Site(node.settings, node.local_url, accept, tls, node.status, node.ready, clients)
    names = ["localhost", socket.gethostname(), host, *node.settings.http_names]
    app = application(site, Guard(node.settings, names), links_only=links_only)
    runner = web.AppRunner(
        app, handler_cancellation=True, shutdown_timeout=0.2, access_log=None, auto_decompress=False
    )
    await runner.setup()
    assert runner.server
    try:
        sockets = await _bind(url, host, port, exposed)
    except BaseException:
        await runner.cleanup()
        raise
    acceptor = Acceptor(runner.server, tls.context if tls else None, None, plain=scheme == "http")
    return HttpListener(scheme, sockets, site, runner, acceptor)


async def _bind(url: str, host: str, port: int, exposed: bool) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    try:
        addresses = await _resolve(host)
        if not exposed and not all(ipaddress.ip_address(one).is_loopback for one in addresses):
            raise InvalidArgument(
                f"{url} is not a loopback address, so anyone on the network could publish and "
                "subscribe; give the node a secret (`nexusnotify secret` makes one), or accept "
                "that with --insecure (insecure=True)"
            )
        for one in addresses:
            family = socket.AF_INET6 if ":" in one else socket.AF_INET
            try:
                sockets.append(socket.create_server((one, port), family=family, backlog=1024))
            except OSError as error:
                # `localhost` names ::1 too on machines that have no IPv6.
                if sockets and error.errno != errno.EADDRINUSE:
                    continue
                raise
            sockets[-1].setblocking(False)
            port = sockets[-1].getsockname()[1]
    except OSError as error:
        for bound in sockets:
            bound.close()
        raise ListenError(
            f"cannot listen on {url}: {_cause(error)} "
            "(choose another address, or port 0 for a free port)"
        ) from None
    return sockets
