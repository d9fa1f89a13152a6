"""One end of a SOAP link: the bytes that wait for an envelope, under the framing that TCP has."""

import asyncio
from abc import ABC, abstractmethod

from nexusnotify.limits import MIB
from nexusnotify.tasks import Signal, now
from nexusnotify.transport import Trust
from nexusnotify_transports.framing import FramedLink
from nexusnotify_transports.soap.link_envelope import MAX_DATA_BYTES

# How long a poll is held, and the longest rest between sends. Proxies allow at least 30 s.
POLL_S = 10.0
# A whole exchange. The slowest link that works thus carries about 10 kB a second.
EXCHANGE_WITHIN_S = 60.0
CLOSED_THERE = "closed by the other end"

_HIGH_WATER_BYTES = MIB
_MAX_UNREAD_BYTES = MIB


class SoapLink(FramedLink):
    def data_received(self, data: bytes) -> None:
        self._arrived(data)  # it was counted while its envelope came in

    def count(self, size_bytes: int) -> None:
        self.received_bytes += size_bytes


class Pipe(asyncio.Transport, ABC):
    """What a socket is to a TCP link. A subclass moves the bytes."""

    def __init__(self, remote: str, trust: Trust) -> None:
        super().__init__()
        self.taken_bytes = self.given_bytes = 0
        self.reason = ""  # why it ended, once it has
        self._changed = Signal()
        self._outgoing = bytearray()
        self._finishing = False
        self._unread_bytes = 0
        self._paused = False
        self.link = SoapLink()
        self.link.connection_made(self)
        self.link.remote, self.link.trust = remote, trust

    async def take(self) -> tuple[bytes, bool]:
        """What to send next, which is nothing after `POLL_S`, and whether it is the last."""
        deadline = now() + POLL_S
        while not (self._outgoing or self._finishing or self.reason) and now() < deadline:
            await self._changed.wait(deadline)
        data = bytes(self._outgoing[:MAX_DATA_BYTES])
        del self._outgoing[:MAX_DATA_BYTES]
        self.taken_bytes += len(data)
        if self.link.congested and len(self._outgoing) <= _HIGH_WATER_BYTES // 2:
            self.link.resume_writing()
        return data, bool(self.reason) or (self._finishing and not self._outgoing)

    def give(self, data: bytes) -> None:
        self.given_bytes += len(data)
        if data and not self.reason:
            self.link.data_received(data)
            self._unread_bytes += len(data) if self._paused else 0

    async def until_room(self) -> None:
        """A link that has not been started keeps only so much."""
        while self._unread_bytes > _MAX_UNREAD_BYTES and not self.reason:
            await self._changed.wait()

    def end(self, reason: str) -> None:
        if not self.reason:
            self.reason = reason
            self._outgoing.clear()
            self._changed.notify()
            self._release()

    @abstractmethod
    def _release(self) -> None:
        """Free what the link held, and then, in a later turn of the loop, call `_report_end`."""

    def _report_end(self) -> None:
        self.link.connection_lost(ConnectionError(self.reason))

    def write(self, data: "bytes | bytearray | memoryview") -> None:
        self._outgoing += data
        if len(self._outgoing) > _HIGH_WATER_BYTES:
            self.link.pause_writing()
        self._changed.notify()

    def write_eof(self) -> None:
        self._finishing = True
        self._changed.notify()

    def abort(self) -> None:
        self.end("closed")

    def is_closing(self) -> bool:
        return bool(self.reason)

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused, self._unread_bytes = False, 0
        self._changed.notify()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """They are fixed."""
