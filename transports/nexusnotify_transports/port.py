"""A node's HTTP port, from its sockets to its end."""

import asyncio
import errno
import ipaddress
import socket
import weakref
from collections.abc import Callable
from urllib.parse import urlsplit

from nexusnotify.errors import InvalidArgument, ListenError
from nexusnotify.settings import NodeSettings
from nexusnotify.transport import Link, Listener, Tls
from nexusnotify.transport.base import Hosting
from nexusnotify_transports.acceptor import Acceptor
from nexusnotify_transports.addresses import MAX_ADDRESSES, addresses_of, cause_of, interfaces_of
from nexusnotify_transports.certificates import in_ascii, public_context
from nexusnotify_transports.connections import Connections
from nexusnotify_transports.gateway.access import Guard
from nexusnotify_transports.gateway.clients import Clients
from nexusnotify_transports.gateway.site import Site
from nexusnotify_transports.http_urls import address
from nexusnotify_transports.web import Application

# How long a request that is under way gets once the node has closed.
_LAST_WORDS_S = 0.2
# A node that has several ports still has one source for each token.
_clients: weakref.WeakKeyDictionary[Hosting, Clients] = weakref.WeakKeyDictionary()


class HttpListener(Listener):
    def __init__(self, url: str, site: Site, *, links_only: bool) -> None:
        self._url, self._site = url, site
        self._scheme, self._host, self._port = address(url)
        settings = site.settings
        advertised = [urlsplit(one).hostname or "" for one in settings.advertise]
        own = "localhost", socket.gethostname(), self._host
        self._names = in_ascii([*own, *advertised, *settings.http_names])
        self._bound: list[str] = []
        self._reachable: list[str] = []
        self._public = public_context(settings, lambda: self._names + self._reachable)
        if self._scheme == "https" and not (self._public or site.tls):
            raise InvalidArgument(
                f"{url} needs a certificate; give the node a secret, or --tls-certificate"
            )
        self._application = Application(site, Guard(settings, self._names), links_only=links_only)
        self._ending: asyncio.Task[None] | None = None

    async def open(self, exposed: bool) -> None:
        sockets = await _bind(self._url, self._host, self._port, exposed)
        self._bound = [one.getsockname()[0] for one in sockets]
        self._port = sockets[0].getsockname()[1]
        self.exposed = not all(ipaddress.ip_address(one).is_loopback for one in self._bound)
        self.refresh()
        self._connections = Connections(self._application.answer)
        members = self._site.tls.context if self._site.tls else None
        self._acceptor = Acceptor(
            self._connections.new, members, self._public, plain=self._scheme == "http"
        )
        for one in sockets:
            self._acceptor.serve(one)

    def refresh(self) -> None:
        self._reachable = [one for bound in self._bound for one in interfaces_of(bound)]
        hosts = [f"[{one}]" if ":" in one else one for one in self._reachable[:MAX_ADDRESSES]]
        urls = {f"{self._scheme}://{host}:{self._port}/soap": None for host in hosts}
        self.urls = tuple(urls) or self.urls

    async def drain(self) -> None:
        await self._site.clients.close()

    def close(self) -> None:
        self._acceptor.close()
        # After `drain` there are none left. After a crash they must not move to another node.
        self._ending = self._ending or asyncio.create_task(self._site.clients.close(flush=False))

    async def wait_closed(self) -> None:
        try:
            await self._acceptor.wait_closed()
            if self._ending:
                await self._ending
            await asyncio.sleep(0)  # requests that have arrived get to begin
            self._connections.server.pre_shutdown()
            await self._application.close()
            await self._connections.server.shutdown(_LAST_WORDS_S)
        finally:
            self._connections.abort()
        await asyncio.sleep(0)  # an aborted transport closes its socket on the next turn


async def listen(
    url: str, accept: Callable[[Link], None], node: Hosting | None, exposed: bool, tls: Tls | None
) -> HttpListener:
    host = node or Hosting(NodeSettings(), "", dict, lambda: True)
    clients = _clients.setdefault(host, Clients(host.local_url))
    site = Site(host.settings, host.local_url, accept, tls, host.status, host.ready, clients)
    listener = HttpListener(url, site, links_only=node is None)
    await listener.open(exposed)
    return listener


async def _bind(url: str, host: str, port: int, exposed: bool) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    try:
        addresses = await addresses_of(host)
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
            f"cannot listen on {url}: {cause_of(error)} "
            "(choose another address, or port 0 for a free port)"
        ) from None
    return sockets
