"""Accepts connections, and looks at their first bytes to tell plain HTTP from two kinds of TLS.

Members of the cluster ask for the authority's server name and are asked for a certificate in turn.
Nobody else is, since a browser would put that question to its user. `ssl` cannot make that choice
once a handshake has begun.
"""

import asyncio
import contextlib
import re
import select
import socket
import ssl
from collections.abc import Callable

from nexusnotify.tasks import Tasks, log
from nexusnotify_transports.certificates import PublicContext
from nexusnotify_transports.connections import raw_error
from nexusnotify_transports.framing import TLS_HANDSHAKE

OPEN_WITHIN_S = 10.0

_MEMBER_NAME = re.compile(rb"\x00\x1c[0-9a-f]{16}\.nexusnotify")
_POLL_S = 0.05
_RECORD_BYTES = 5 + 16 * 1024


class Acceptor:
    def __init__(
        self,
        new_protocol: Callable[[], asyncio.Protocol],
        members: ssl.SSLContext | None,
        public: PublicContext | None,
        *,
        plain: bool,
    ) -> None:
        self._new_protocol = new_protocol
        self._members, self._public, self._plain = members, public, plain
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._sockets: dict[socket.socket, None] = {}  # those that no transport owns

    def serve(self, listening: socket.socket) -> None:
        self._sockets[listening] = None
        self._tasks.spawn(self._accept(listening))

    def close(self) -> None:
        self._tasks.cancel()
        for one in list(self._sockets):
            self._drop(one)

    async def wait_closed(self) -> None:
        await self._tasks.stop()

    async def _accept(self, listening: socket.socket) -> None:
        while True:
            try:
                connection, _ = listening.accept()
            except BlockingIOError:
                await self._readable(listening)
            except ConnectionError:
                pass
            except OSError as error:
                log.warning("the HTTP port cannot accept a connection: %s", error.strerror)
                await asyncio.sleep(1)
            else:
                connection.setblocking(False)
                self._sockets[connection] = None
                self._tasks.spawn(self._open(connection))
                await asyncio.sleep(0)

    async def _open(self, connection: socket.socket) -> None:
        try:
            async with asyncio.timeout(OPEN_WITHIN_S):
                first = await self._first_record(connection)
                context = await self._context_for(first)
                if context or (self._plain and first[0] != TLS_HANDSHAKE):
                    del self._sockets[connection]
                    await self._loop.connect_accepted_socket(
                        self._new_protocol, connection, ssl=context
                    )
                else:
                    connection.recv(_RECORD_BYTES)  # unread bytes would turn the close into a reset
                    connection.send(self._refusal(first))
        except OSError as error:
            log.debug("a connection to the HTTP port came to nothing: %r", error)
        finally:
            self._drop(connection)

    async def _context_for(self, first: bytes) -> ssl.SSLContext | None:
        if first[0] != TLS_HANDSHAKE:
            return None
        if _MEMBER_NAME.search(first):
            return self._members
        return await self._public() if self._public else self._members

    def _refusal(self, first: bytes) -> bytes:
        if first[0] == TLS_HANDSHAKE:
            return raw_error(400, "BadRequest", "this port has no certificate for that")
        return raw_error(400, "TlsRequired", "this port speaks only TLS (call it with https://)")

    async def _first_record(self, connection: socket.socket) -> bytes:
        await self._readable(connection)
        while first := connection.recv(_RECORD_BYTES, socket.MSG_PEEK):
            whole_bytes = min(5 + int.from_bytes(first[3:5]), _RECORD_BYTES)
            if first[0] != TLS_HANDSHAKE or len(first) >= whole_bytes:
                return first
            await asyncio.sleep(_POLL_S)  # it stays readable, so there is no event to wait for
        raise ConnectionError("it sent nothing")

    async def _readable(self, one: socket.socket) -> None:
        readable = asyncio.Event()
        try:
            self._loop.add_reader(one.fileno(), readable.set)
        except NotImplementedError:  # the default loop of Windows
            while not select.select([one], [], [], 0)[0]:
                await asyncio.sleep(_POLL_S)
            return
        try:
            await readable.wait()
        finally:
            if one in self._sockets:
                self._loop.remove_reader(one.fileno())

    def _drop(self, one: socket.socket) -> None:
        if one in self._sockets:
            del self._sockets[one]
            with contextlib.suppress(NotImplementedError):
                self._loop.remove_reader(one.fileno())
            one.close()
