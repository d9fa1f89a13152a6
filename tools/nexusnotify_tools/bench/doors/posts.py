"""Readings that are posted as JSON or in SOAP calls, with the default answers."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast
from urllib.parse import urlsplit

from msgspec import json

from nexusnotify import NexusNotifyError
from nexusnotify_tools.bench.doors.web import BareAiohttp, NexusWithHttp
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Reading, Supply

_REQUEST = b"POST %b HTTP/1.1\r\nHost: %b\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b"
_ANSWER = re.compile(
    rb"HTTP/1.1 (\d+).*?\r\ncontent-length: (\d+)\r\n(?:.+?\r\n)??\r\n", re.I | re.S
)
_ENVELOPE = (
    '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body>'
    "</s:Envelope>"
)

Post = tuple[str, bytes, bytes]  # target, content type, body
Writer = Callable[[Sequence[Reading[str]]], Post]


def as_json(readings: Sequence[Reading[str]]) -> Post:
    ((event, key, (x, y), data),) = readings
    target = f"/v1/events/{event}?key={key}&location={x:.4f},{y:.4f}"
    return target, b"application/json", json.encode(data)


def as_soap(readings: Sequence[Reading[str]]) -> Post:
    from nexusnotify_transports.soap.faults import NAMESPACE

    notifications = "".join(
        f"<notification><event>{event}</event><json>{json.encode(data).decode()}</json>"
        f"<key>{key}</key><point><x>{x:.4f}</x><y>{y:.4f}</y></point></notification>"
        for event, key, (x, y), data in readings
    )
    call = f'<deliverNotification xmlns="{NAMESPACE}">{notifications}</deliverNotification>'
    return "/soap", b"text/xml; charset=utf-8", _ENVELOPE.format(call).encode()


@dataclass(eq=False)
class _Posting:
    """Each connection has one request under way. All are written beforehand, to keep it light."""

    write: Writer
    batch: int = 1

    async def send(self, url: str, supply: Supply) -> None:
        workload, address = supply.workload, urlsplit(url)

        def request(readings: Sequence[Reading[str]]) -> bytes:
            target, kind, body = self.write(readings)
            return _REQUEST % (target.encode(), address.netloc.encode(), kind, len(body), body)

        readings = list(Supply(workload).readings(workload.event_ids()))
        shares = (readings[index :: workload.sources] for index in range(workload.sources))
        requests = [
            [request(share[at : at + self.batch]) for at in range(0, len(share), self.batch)]
            for share in shares
        ]
        connect = asyncio.get_running_loop().create_connection
        callers = [(await connect(_Caller, "127.0.0.1", address.port or 0))[1] for _ in requests]
        # A node loads its service for the first call. No subscription matches this one.
        await callers[0].post(iter([request([(workload.prefix, "v", (1, 1), {})])]))
        supply.start()
        await asyncio.gather(*map(_Caller.post, callers, map(iter, requests)))


class _Caller(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._unread = b""
        self._done: asyncio.Future[None] = asyncio.Future()

    async def post(self, requests: Iterator[bytes]) -> None:
        self._requests, self._done = requests, asyncio.Future()
        self._next()
        await self._done

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head = _ANSWER.match(self._unread)
        if head and len(self._unread) >= head.end() + int(head[2]):
            if head[1].startswith(b"2"):
                self._unread = b""
                self._next()
            else:
                self._fail(f"status {int(head[1])}: {self._unread[head.end() :][:500]!r}")

    def connection_lost(self, error: Exception | None) -> None:
        self._fail("a closed connection")

    def _next(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self._done.set_result(None)

    def _fail(self, cause: str) -> None:
        if not self._done.done():
            self._done.set_exception(NexusNotifyError(f"a post was answered with {cause}"))


class NexusPosts(_Posting, NexusWithHttp):
    _source_uses_http = True


class BarePosts(_Posting, BareAiohttp):
    """It parses each body, and answers at once."""

    async def receive(self, url: str, inbox: Inbox) -> None:
        from aiohttp import web
        from lxml import etree

        ((_, add),) = inbox.subscriptions()

        async def take_json(request: web.Request) -> web.Response:
            if data := json.decode(await request.read()):
                add(data)
            return web.Response(body=b'{"accepted":1}', status=202, content_type="application/json")

        async def take_soap(request: web.Request) -> web.Response:
            for element in etree.fromstring(await request.read()).iter("{*}json"):
                if data := json.decode(element.text):
                    add(data)
            return web.Response(text=_ENVELOPE.format("<accepted/>"), content_type="text/xml")

        await self._serve(url, take_json if self.write is as_json else take_soap)
        await inbox.stay()
