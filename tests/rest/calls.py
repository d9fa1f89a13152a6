"""Calls a node's HTTP port as a foreign program would."""

import asyncio
import io
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from tests.support import PATIENCE_S, TCP

LISTEN = [TCP, "http://127.0.0.1:0"]
JSON = {"Content-Type": "application/json"}


def base_of(node: Any) -> str:
    return next(url for url in node.urls if url.startswith("http")).removesuffix("/soap")


class Answer(NamedTuple):
    status: int
    headers: Any
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Stream:
    """Reads server-sent events. `last_id` is what a browser would send on reconnecting."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response
        self.last_id = ""

    async def block(self) -> dict[str, str]:
        async with asyncio.timeout(PATIENCE_S):
            raw = b""
            while not raw.endswith(b"\n\n"):
                if not (line := await self.response.content.readline()):
                    raise EOFError
                raw += line
        fields = dict(line.split(": ", 1) for line in raw.decode().split("\n") if line)
        self.last_id = fields["id"]
        return fields

    async def take(self, count: int) -> list[Any]:
        taken: list[Any] = []
        while len(taken) < count:
            if "event" not in (block := await self.block()):
                taken.append(json.loads(block["data"]))
        return taken

    async def take_data(self, count: int) -> list[Any]:
        return [item["data"] for item in await self.take(count)]


class Caller:
    """Paths are sent exactly as they are written."""

    def __init__(self, node: Any, token: str | None = None) -> None:
        self.base = base_of(node)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    async def post(self, path: str, body: bytes, headers: Any = JSON) -> Answer:
        return await self._call("POST", path, headers, body)

    async def get(self, path: str, headers: Any = None) -> Answer:
        return await self._call("GET", path, headers, None)

    @asynccontextmanager
    async def stream(self, tail: str, last_id: str = "") -> AsyncIterator[Stream]:
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
        async with self._request("GET", f"/v1/events/{tail}", headers, None) as response:
            assert (response.status, response.content_type) == (200, "text/event-stream")
            yield Stream(response)

    async def _call(self, *request: Any) -> Answer:
        async with self._request(*request) as response:
            return Answer(response.status, response.headers, await response.read())

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, headers: Any, body: bytes | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = URL(self.base + path, encoded=True)
        data = body and io.BytesIO(body)  # aiohttp warns of large bytes
        async with (
            aiohttp.ClientSession(
                headers=self._headers, skip_auto_headers=["Content-Type"]
            ) as session,
            session.request(method, url, headers=headers, data=data) as response,
        ):
            yield response
