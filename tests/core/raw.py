"""The wire protocol spoken by hand, over a plain socket, for tests that must break its rules."""

import asyncio
import contextlib
import os
import struct
from typing import Any

import msgspec

from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Columns, Extras
from nexusnotify.wire.hello import Hello, Rejection, Welcome
from nexusnotify_overlay.ports import ID_BYTES, Contact
from tests.support import PATIENCE_S

encode = msgspec.msgpack.encode

NIL = b"\xc0"
FAR = m.SourceInfo(b"f" * 16, "far", 1, 1.0)


def framed(frame: bytes) -> bytes:
    return struct.pack(">I", len(frame)) + frame


def batch_body(values: list[bytes], first: int = 1, event: str = "e") -> bytes:
    count = len(values)
    seqs = range(first, first + count)
    return Columns(seqs, [event] * count, [0] * count, values, Extras()).pack(0).body


def data_frame(body: bytes) -> bytes:
    """A source's. Every field of the header is zero."""
    return bytes(m.DATA_HEADER.size) + body


def feed_frame(frame: Any, *bodies: bytes) -> bytes:
    """A node's. `frame` is a `Frame`, or whatever is to stand in its place."""
    head = frame if isinstance(frame, bytes) else encode(frame)
    return m.FRAME_HEADER.pack(1, len(head)) + head + b"".join(bodies)


def later(value: Any) -> list[Any]:
    """A message or a part as a later release might send it, with one more field."""
    return [*msgspec.msgpack.decode(encode(value)), {"new": [1]}]


class RawLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def to(cls, url: str) -> "RawLink":
        host, _, port = url.removeprefix("tcp://").rpartition(":")
        return cls(*await asyncio.open_connection(host, int(port)))

    def send(self, *frames: Any) -> None:
        """Send messages, or frames that are already bytes."""
        encoded = (one if isinstance(one, bytes) else encode(one) for one in frames)
        self.writer.write(b"".join(map(framed, encoded)))

    async def frame(self) -> bytes:
        async with asyncio.timeout(PATIENCE_S):
            return await self.reader.readexactly(int.from_bytes(await self.reader.readexactly(4)))

    async def expect(self, kind: type[m.Message]) -> Any:
        """The next message or question of this kind. Others are passed over."""
        while True:
            frame = await self.frame()
            if frame[0] > 1:
                message: Any = msgspec.msgpack.decode(frame, type=m.AnyMessage)
                if kind in (type(message), type(getattr(message, "body", None))):
                    return message
                assert type(message) is not m.Bye, message

    async def greet(self, role: str, **fields: Any) -> Welcome | Rejection:
        if role == "node":
            fields = {"cluster": "default", "node": Contact(os.urandom(ID_BYTES), ()), **fields}
        self.send(Hello(role, **fields))
        return msgspec.msgpack.decode(await self.frame(), type=Welcome | Rejection)

    async def attach(self) -> bytes:
        """Become a source, and return its id."""
        attach = attachment(os.urandom(32))
        await self.greet("source")
        self.send(attach)
        return attach.info.id

    async def closed(self) -> bytes:
        """Wait until the other end closes the link, and return what it sent until then."""
        received = b""
        with contextlib.suppress(ConnectionError):
            async with asyncio.timeout(PATIENCE_S):
                while chunk := await self.reader.read(65536):
                    received += chunk
        return received

    async def reason(self) -> str:
        """Wait until the other end closes the link, and return why it said that it did."""
        bye = await self.expect(m.Bye)
        await self.closed()
        return str(bye.reason)

    async def close(self) -> None:
        self.writer.transport.abort()
        with contextlib.suppress(ConnectionError):
            await self.writer.wait_closed()


def attachment(secret: bytes, source: bytes | None = None) -> m.Attach:
    info = m.SourceInfo(source or m.source_id(secret), "by hand", 1, 1.0)
    return m.Attach(secret, info, 2**20, 0, {}, b"")
