"""Links over SOAP, and the end of them that answers the requests.

A link is three operations at one address: `open`, then `send` and `poll`, one of each at a time.
Nothing is repeated: an exchange that fails ends the link, as a broken TCP connection does.
"""

import asyncio
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from aiohttp import web

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import MAX_NODE_LINKS, quoted
from nexusnotify.tasks import now
from nexusnotify.transport import Link, Trust
from nexusnotify_transports.gateway.routes import Routes
from nexusnotify_transports.gateway.site import media_type, open_route
from nexusnotify_transports.soap.link_dialler import PATH, dial
from nexusnotify_transports.soap.link_envelope import CONTENT_TYPE, EnvelopeParser, envelope, fault
from nexusnotify_transports.soap.link_pipe import CLOSED_THERE, EXCHANGE_WITHIN_S, POLL_S, Pipe

if TYPE_CHECKING:
    from nexusnotify_transports.gateway.site import Site

__all__ = ["dial", "mount"]

# For a request that has not yet named its link.
_BEGIN_WITHIN_S = 5.0
_ABANDONED_AFTER_S = EXCHANGE_WITHIN_S + POLL_S
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For")


class _Accepted(Pipe):
    def __init__(self, request: web.BaseRequest, forget: Callable[[], object]) -> None:
        host, port = (request.get_extra_info("peername") or ("unknown", 0))[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        super().__init__(f"{request.scheme}://{address}", _trust(request))
        self.busy: set[str] = set()
        self._forget = forget
        self._connections: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(_ABANDONED_AFTER_S, self._check_use)
        self.watch(request)

    def watch(self, request: web.BaseRequest) -> None:
        """End with the request's connection, unless that is a proxy's, which come and go."""
        self._used_at = now()
        is_direct = request.keep_alive and not any(h in request.headers for h in _PROXY_HEADERS)
        if is_direct and request.task not in self._connections and not self.reason:
            self._connections.add(request.task)
            request.task.add_done_callback(self._disconnected)

    def _disconnected(self, _: object) -> None:
        self.end(CLOSED_THERE)

    def _check_use(self) -> None:
        left_s = self._used_at + _ABANDONED_AFTER_S - now()
        if left_s > 0:
            self._timer = self._loop.call_later(left_s, self._check_use)
        else:
            self.end(f"no request came for {_ABANDONED_AFTER_S:g} s")

    def _release(self) -> None:
        self._timer.cancel()
        for connection in self._connections:
            connection.remove_done_callback(self._disconnected)
        self._forget()
        self._loop.call_soon(self._report_end)


class _Links:
    def __init__(self, accept: Callable[[Link], None]) -> None:
        self._accept = accept
        self._open: dict[str, _Accepted] = {}

    async def answer(self, request: web.BaseRequest) -> bytes:
        """The answering envelope, or `ProtocolError`."""
        pipe: _Accepted | None = None

        def begun(asked: EnvelopeParser) -> Callable[[int], None] | None:
            nonlocal pipe
            if asked.name == "open":
                return None
            pipe = self._claim(request, asked)
            deadline.reschedule(now() + EXCHANGE_WITHIN_S)
            return pipe.link.count if asked.name == "send" else None

        asked = EnvelopeParser(begun)
        try:
            async with asyncio.timeout(_BEGIN_WITHIN_S) as deadline:
                async for chunk in request.content.iter_any():
                    asked.feed(chunk)
                data = asked.finish()
                if pipe is None:
                    return envelope("openResponse", link=self._open_link(request))
                return await _exchange(pipe, asked, data)
        except BaseException as error:
            if pipe:  # its bytes may be lost, and a link has no holes
                pipe.end(str(error) if isinstance(error, ProtocolError) else CLOSED_THERE)
            raise
        finally:
            if pipe:
                pipe.busy.discard(asked.name)

    def _open_link(self, request: web.BaseRequest) -> str:
        if len(self._open) >= MAX_NODE_LINKS:
            raise ProtocolError(f"it has {MAX_NODE_LINKS:,} links, which is its limit")
        link_id = secrets.token_urlsafe(24)
        pipe = self._open[link_id] = _Accepted(request, lambda: self._open.pop(link_id))
        self._accept(pipe.link)
        return link_id

    def _claim(self, request: web.BaseRequest, asked: EnvelopeParser) -> _Accepted:
        if asked.name not in ("send", "poll"):
            raise ProtocolError(f"{quoted(asked.name)} is not open, send or poll")
        pipe = self._open.get(asked.attributes.get("link", ""))
        # An id is no substitute for the certificate that the link was opened with.
        if pipe is None or pipe.link.trust is not _trust(request):
            raise ProtocolError("the link is unknown, or has closed")
        if asked.name in pipe.busy:
            raise ProtocolError(f"the link already has a {asked.name} under way")
        pipe.busy.add(asked.name)
        pipe.watch(request)
        return pipe


def mount(routes: Routes, site: "Site") -> None:
    links = _Links(site.accept)

    @open_route
    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        # No web page can send this type to another origin without asking first.
        if media_type(request) != "text/xml":
            return _fault(415, f"the content type must be {CONTENT_TYPE}")
        try:
            body = await links.answer(request)
        except ProtocolError as error:
            return _fault(500, str(error))  # the status that SOAP 1.1 gives every fault
        except TimeoutError:
            return _fault(408, "the request came too slowly")
        except (ConnectionError, web.RequestPayloadError):
            return _fault(400, "the request's body is cut short or damaged")
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    routes.add("POST", PATH, handle)


async def _exchange(pipe: Pipe, asked: EnvelopeParser, data: bytes) -> bytes:
    expected = pipe.given_bytes if asked.name == "send" else pipe.taken_bytes
    if (offset := asked.attributes.get("offset", "")) != str(expected):
        raise ProtocolError(f"a {asked.name} has the offset {quoted(offset)}, not {expected}")
    if asked.name == "poll":
        data, last = await pipe.take()
        return envelope("pollResponse", data, end="true" if last else None)
    pipe.give(data)
    if asked.ends:
        pipe.end(CLOSED_THERE)
    await pipe.until_room()
    return envelope("sendResponse")


def _trust(request: web.BaseRequest) -> Trust:
    if request.get_extra_info("ssl_object") is None:
        return Trust.NONE
    return Trust.SECRET if request.get_extra_info("peercert") else Trust.PRIVATE


def _fault(status: int, text: str) -> web.Response:
    response = web.Response(
        status=status, body=fault("Client", text), headers={"Content-Type": CONTENT_TYPE}
    )
    response.force_close()
    return response
