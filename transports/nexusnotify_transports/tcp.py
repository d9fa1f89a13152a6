"""`tcp://HOST:PORT`, over IPv4 and IPv6. Each frame follows its length, in four bytes."""

import asyncio
import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Callable
from typing import cast
from urllib.parse import urlsplit

from nexusnotify.errors import InvalidArgument, InvalidURL, ListenError
from nexusnotify.limits import KIB, MIB, quoted
from nexusnotify.transport import Link, LinkHandler, Listener, Transport

_LENGTH = struct.Struct(">I")
_HIGH_WATER_BYTES = MIB
_WRITE_AT_BYTES = 32 * KIB
_CLOSE_WITHIN_S = 1.0
_MAX_ADDRESSES = 16


class TcpLink(Link, asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, accept: Callable[[Link], None] | None = None) -> None:
        self._accept = accept
        self._loop = asyncio.get_running_loop()
        self._handler: LinkHandler | None = None
        self._open = True
        self._lost = False
        self._reason = ""
        self._partial: list[bytes] = []
        self._missing_bytes = 0
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._corked = False
        self._timer: asyncio.TimerHandle | None = None

    def start(self, handler: LinkHandler) -> None:
        self._handler = handler
        if self._partial or self._lost:
            self._loop.call_soon(self._release_early)

    def send(self, *parts: bytes) -> None:
        if not self._open:
            return
        size = sum(map(len, parts))
        self._outgoing += (_LENGTH.pack(size), *parts)
        self._outgoing_bytes += size
        self.sent_bytes += size + _LENGTH.size
        # The first frame of a turn leaves at once, for latency. The rest share a system call.
        if not self._corked:
            self._corked = True
            self._loop.call_soon(self._uncork)
            self._write()
        elif self._outgoing_bytes >= _WRITE_AT_BYTES:
            self._write()

    def close(self) -> None:
        if not self._open:
            return
        self._write()
        self._open = False
        self._reason = "closed"
        # Closing with input unread would reset the connection, and could destroy what we sent
        # last. So say that we have finished, and let the other end close.
        self._timer = self._loop.call_later(_CLOSE_WITHIN_S, self.abort)
        try:
            self._transport.write_eof()
        except (OSError, RuntimeError):
            self.abort()

    def abort(self) -> None:
        self._open = False
        self._reason = self._reason or "closed"
        if not self._lost:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER_BYTES)
        address = transport.get_extra_info("peername")
        self.remote = _url(*address[:2]) if address else "an unknown address"
        if self._accept:
            self._accept(self)

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        if not self._open:
            return
        if self._handler is None:
            self._partial.append(data)
            self._transport.pause_reading()
        else:
            self._split(self._handler, data)

    def eof_received(self) -> None:
        if self._handler:
            self._reason = self._reason or "closed by the other end"
            self.abort()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        # uvloop may call this from inside a write.
        self.congested = False
        self._loop.call_soon(self._report_drained)

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self._reason = self._reason or str(error or "closed by the other end")
        if self._timer:
            self._timer.cancel()
        if self._handler:
            self._release_early()

    def _split(self, handler: LinkHandler, data: bytes) -> None:
        at, end = 0, len(data)
        if self._missing_bytes > end:
            self._partial.append(data)
            self._missing_bytes -= end
            return
        if self._missing_bytes:
            at, self._missing_bytes = self._missing_bytes, 0
            frame = b"".join([*self._partial, memoryview(data)[:at]])
            self._partial = []
            handler.frame_received(frame)
        elif self._partial:  # a piece of a length, or what came before `start`
            data = b"".join([*self._partial, data])
            self._partial, end = [], len(data)
        while self._open and end - at >= _LENGTH.size:
            (size,) = _LENGTH.unpack_from(data, at)
            if size > self.max_frame_bytes:
                self._reason = f"a frame is {size:,} bytes; the limit is {self.max_frame_bytes:,}"
                self.abort()
                return
            at += _LENGTH.size
            if at + size > end:
                self._missing_bytes = at + size - end
                break
            handler.frame_received(data[at : at + size])
            at += size
        if at < end:
            self._partial.append(data[at:])

    def _release_early(self) -> None:
        handler = self._handler
        if handler and self._open and not self._missing_bytes:
            self._split(handler, b"")
        if not self._lost:
            if not self._transport.is_closing():
                self._transport.resume_reading()
        elif handler:
            self._open, self._handler, self._partial = False, None, []
            handler.link_closed(self._reason)

    def _report_drained(self) -> None:
        if self._open and self._handler and not self.congested:
            self._handler.link_drained()

    def _uncork(self) -> None:
        self._corked = False
        self._write()

    def _write(self) -> None:
        if self._outgoing:
            data = b"".join(self._outgoing)
            self._outgoing, self._outgoing_bytes = [], 0
            if self._open and not self._transport.is_closing():
                self._transport.write(data)


class _TcpListener(Listener):
    def __init__(self, servers: list[asyncio.Server], urls: list[str]) -> None:
        self._servers = servers
        self.urls = tuple(dict.fromkeys(urls))[:_MAX_ADDRESSES]

    def close(self) -> None:
        for server in self._servers:
            server.close()


class TcpTransport(Transport):
    def check(self, url: str) -> None:
        _address(url)

    async def dial(self, url: str) -> Link:
        try:
            _, link = await asyncio.get_running_loop().create_connection(TcpLink, *_address(url))
        except OSError as error:
            raise ConnectionError(_cause(error)) from None
        return link

    async def listen(self, url: str, accept: Callable[[Link], None], *, exposed: bool) -> Listener:
        loop = asyncio.get_running_loop()
        host, port = _address(url)
        servers: list[asyncio.Server] = []
        urls: list[str] = []
        try:
            addresses = await _resolve(host)
            if not exposed and not all(ipaddress.ip_address(a).is_loopback for a in addresses):
                raise InvalidArgument(
                    f"{url} is not a loopback address, so anyone on the network could publish and "
                    "subscribe; listen on tcp://127.0.0.1, or accept that with --insecure "
                    "(insecure=True)"
                )
            for address in addresses:
                try:
                    server = await loop.create_server(
                        lambda: TcpLink(accept), address, port, backlog=1024
                    )
                except OSError as error:
                    # `localhost` names ::1 too on machines that have no IPv6.
                    if servers and error.errno != errno.EADDRINUSE:
                        continue
                    raise
                servers.append(server)
                port = server.sockets[0].getsockname()[1]
                urls += [_url(reachable, port) for reachable in _interfaces(address)]
        except OSError as error:
            _TcpListener(servers, []).close()
            raise ListenError(
                f"cannot listen on {url}: {_cause(error)} "
                "(choose another address, or port 0 for a free port)"
            ) from None
        return _TcpListener(servers, urls)

    def any_url(self, *, exposed: bool) -> str:
        return "tcp://0.0.0.0:0" if exposed else "tcp://127.0.0.1:0"


def _address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError as error:
        problem = str(error)
    else:
        extra = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
        if host and host.isprintable() and " " not in host and port is not None and not extra:
            return host, port
        problem = "it needs a host and a port, and nothing more"
    raise InvalidURL(
        f"URL {quoted(url)} is malformed: {problem}; write it like tcp://127.0.0.1:8100 "
        "or tcp://[::1]:8100"
    )


def _url(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def _cause(error: OSError) -> str:
    if error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno).lower()
    return (error.strerror or str(error)).lower()


async def _resolve(host: str) -> list[str]:
    """IPv4 first."""
    try:
        return [str(ipaddress.ip_address(host))]
    except ValueError:
        found = await asyncio.get_running_loop().getaddrinfo(host, 0, type=socket.SOCK_STREAM)
        return sorted({str(info[4][0]) for info in found}, key=lambda one: (":" in one, one))


def _interfaces(address: str) -> list[str]:
    """The addresses that a listening address stands for, loopback last."""
    bound = ipaddress.ip_address(address)
    if not bound.is_unspecified:
        return [address]
    import ifaddr

    own = [
        ipaddress.ip_address(ip.ip if isinstance(ip.ip, str) else ip.ip[0])
        for adapter in ifaddr.get_adapters()
        for ip in adapter.ips
    ]
    # An IPv6 link-local address means nothing without the dialler's own interface.
    usable = [
        a for a in own if a.version == bound.version and not (a.version == 6 and a.is_link_local)
    ]
    return [str(one) for one in sorted(usable, key=lambda one: one.is_loopback)]
