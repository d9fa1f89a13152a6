"""The port's own routing and answers, as a client that speaks HTTP by hand sees them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime

import pytest

from nexusnotify_transports.gateway.answers import HEADERS
from tests.soap.calls import envelope, xml
from tests.web.calls import port_of

SOAP = envelope("deliverNotification", xml(notification={"event": "a"}))
POSTS = {"/v1/events/a": ("application/json", "1"), "/soap": ("text/xml", SOAP)}


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def ask(self, *lines: str, body: str = "") -> tuple[str, dict[str, str]]:
        self.writer.write("\r\n".join([*lines, "Host: localhost", "", body]).encode())
        return await self.answer(has_body=not lines[0].startswith("HEAD"))

    async def answer(self, *, has_body: bool = True) -> tuple[str, dict[str, str]]:
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        assert len(headers) == len(lines)
        await self.reader.readexactly(int(headers.get("Content-Length", 0)) * has_body)
        return first, headers


@asynccontextmanager
async def connected(node) -> AsyncIterator[Wire]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(node))
    try:
        yield Wire(reader, writer)
    finally:
        writer.close()
        await writer.wait_closed()


@pytest.mark.parametrize("path", POSTS)
@pytest.mark.parametrize(
    ("version", "asked", "said", "stays"),
    [
        ("1.1", "keep-alive", None, True),
        ("1.1", "close", "close", False),
        ("1.0", "keep-alive", "keep-alive", True),
        ("1.0", "close", None, False),
    ],
)
async def test_a_connection_is_kept_if_asked(plain, path, version, asked, said, stays) -> None:
    kind, body = POSTS[path]
    lines = f"Connection: {asked}", f"Content-Type: {kind}", f"Content-Length: {len(body)}"
    async with connected(plain) as wire:
        for _ in range(1 + stays):
            first, headers = await wire.ask(f"POST {path} HTTP/{version}", *lines, body=body)
            assert first.startswith(f"HTTP/{version} 20")
            assert headers.get("Connection") == said
            assert headers["Content-Type"].startswith(kind)
            assert headers.items() >= HEADERS.items()
            assert parsedate_to_datetime(headers["Date"])
        assert stays or not await wire.reader.read()


async def test_a_caller_that_waits_to_send_its_body_is_told_to(plain) -> None:
    async with connected(plain) as wire:
        lines = "POST /v1/events/a HTTP/1.1", "Expect: 100-Continue", "Content-Length: 1"
        assert await wire.ask(*lines) == ("HTTP/1.1 100 Continue", {})
        wire.writer.write(b"1")
        assert (await wire.answer())[0] == "HTTP/1.1 202 Accepted"


@pytest.mark.parametrize(
    ("asked", "status", "allowed"),
    [
        ("HEAD /healthz", 200, None),
        ("GET /v1/events/a", 200, None),
        ("HEAD /v1/events/a", 405, "GET,POST"),
        ("PUT /v1/events", 405, "GET,HEAD,POST"),
        ("GET /v1/advertise/a/b", 405, "POST"),
        ("GET /v1/%73tatus", 200, None),
        ("GET /v1/status/", 404, None),
        ("POST /v1%2Fevents/a/b", 404, None),
        ("POST /v1/advertise", 404, None),
        ("OPTIONS *", 404, None),
    ],
)
async def test_routes(plain, asked, status, allowed) -> None:
    async with connected(plain) as wire:
        first, headers = await wire.ask(f"{asked} HTTP/1.1")
    assert (int(first.split()[1]), headers.get("Allow")) == (status, allowed)
    assert headers.items() >= HEADERS.items()
