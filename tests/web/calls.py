"""Routes that show what the guard lets through, and ways to call a port."""

import asyncio
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from nexusnotify import NotificationNode
from nexusnotify.security.authority import authorities, new_secret
from nexusnotify.security.tokens import issue_token
from nexusnotify_transports.gateway.routes import Routes
from nexusnotify_transports.gateway.rows import Outgoing
from nexusnotify_transports.gateway.site import (
    Site,
    base_url,
    begin_stream,
    open_route,
    read_body,
    token_of,
)

HTTP = "http://127.0.0.1:0"
SECRET = new_secret()
BODY_LIMIT = 1000


def mount(routes: Routes, site: Site) -> None:
    async def who(request: web.BaseRequest) -> web.Response:
        return web.json_response({"token": token_of(request), "base": base_url(request)})

    @open_route
    async def careless(request: web.BaseRequest) -> web.Response:
        return await who(request)

    @open_route
    async def peer(request: web.BaseRequest) -> web.Response:
        return web.json_response({"member": bool(request.get_extra_info("peercert"))})

    async def publish(request: web.BaseRequest) -> web.Response:
        data = await read_body(request, BODY_LIMIT)
        await site.clients.publish(token_of(request), [Outgoing(request.query["event"], data)])
        return web.json_response({})

    async def stream(request: web.BaseRequest) -> web.StreamResponse:
        response = web.StreamResponse()
        await begin_stream(request, response)
        while True:
            await response.write(b"." * int(request.query.get("bytes", 1)))
            await asyncio.sleep(0.01)

    for handler in who, careless, peer, publish, stream:
        routes.add("GET POST", f"/probe/{handler.__name__}", handler)


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any

    @property
    def refusal(self) -> tuple[int, str]:
        return self.status, self.body["error"]["code"]


def port_of(node: NotificationNode) -> int:
    return urlsplit(next(url for url in node.urls if url.startswith("http"))).port


def token(secret: str = SECRET, ttl_s: float = 600, pattern: str = "**") -> str:
    return issue_token(secret, publish=[pattern], subscribe=[pattern], ttl_s=ttl_s)


def bearer(text: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {text}"}


def trusting(secret: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authorities(secret)[0].der)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


async def call(node: NotificationNode, path: str, **options: Any) -> Answer:
    url = f"{'https' if 'ssl' in options else 'http'}://127.0.0.1:{port_of(node)}{path}"
    method = "POST" if "data" in options else "GET"
    async with aiohttp.ClientSession() as session, session.request(method, url, **options) as got:
        return Answer(got.status, await got.json(), got.headers)


async def call_tls(node: NotificationNode, path: str, context: ssl.SSLContext, name: str) -> bytes:
    request = f"GET {path} HTTP/1.0\r\n\r\n".encode()
    return await exchange(node, request, ssl=context, server_hostname=name)


async def exchange(node: NotificationNode, request: bytes, **options: Any) -> bytes:
    """Send bytes as they are, and read until the node closes the connection or ends its JSON."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(node), **options)
    try:
        writer.write(request)
        answer = b""
        while not answer.endswith(b"}") and (more := await reader.read(65536)):
            answer += more
        return answer
    finally:
        writer.transport.abort()
        await asyncio.sleep(0)
