"""Readings that are read as server-sent events."""

import asyncio
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from nexusnotify_tools.bench.doors.web import BareAiohttp, NexusWithHttp
from nexusnotify_tools.bench.tally import Inbox
from nexusnotify_tools.bench.workload import Supply

_PER_WRITE = 256


class _Event(msgspec.Struct):
    data: dict[str, Any] | None = None  # a cursor or a gap has none


async def _read_stream(url: str, inbox: Inbox, *, awaits_server: bool) -> None:
    import aiohttp

    ((pattern, add),) = inbox.subscriptions()
    decode, unread = msgspec.json.Decoder(_Event).decode, b""
    async with aiohttp.ClientSession(raise_for_status=True, timeout=aiohttp.ClientTimeout()) as web:
        if awaits_server:
            inbox.ready()
        while True:
            try:
                stream = await web.get(f"{url}/v1/events/{pattern}")
                break
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.01)
        if not awaits_server:
            inbox.ready()
        async for chunk in stream.content.iter_any():
            *lines, unread = (unread + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := decode(line[5:]).data):
                    add(data)


class NexusStream(NexusWithHttp):
    _source_uses_http = False

    async def receive(self, url: str, inbox: Inbox) -> None:
        await _read_stream(url, inbox, awaits_server=False)


class BareStream(BareAiohttp):
    """The source is the server, and writes its readings straight to the stream."""

    async def send(self, url: str, supply: Supply) -> None:
        from aiohttp import web

        done, encode = asyncio.Event(), msgspec.json.encode

        async def stream(request: web.Request) -> web.StreamResponse:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            events = (
                b"id: %d\ndata: %b\n\n"
                % (data["number"], encode(_fields(event, key, location, data)))
                for event, key, location, data in supply.readings(supply.workload.event_ids())
            )
            while chunk := b"".join(islice(events, _PER_WRITE)):
                await response.write(chunk)
            done.set()
            return response

        await self._serve(url, stream)
        await done.wait()

    async def receive(self, url: str, inbox: Inbox) -> None:
        await _read_stream(url, inbox, awaits_server=True)


def _fields(event: str, key: str, location: object, data: object) -> dict[str, object]:
    point = {"type": "Point", "coordinates": location}
    return {"event": event, "data": data, "key": key, "time": datetime.now(UTC), "location": point}
