"""The latest values or a history as an HTTP body that ends well only if it is all there."""

from aiohttp import web

from nexusnotify.errors import NexusNotifyError
from nexusnotify.limits import KIB
from nexusnotify.model import Gap
from nexusnotify.wire.jsonform import value_to_json
from nexusnotify_transports.gateway import media, sse
from nexusnotify_transports.gateway.past import Past, refusal
from nexusnotify_transports.gateway.rest_input import JSON
from nexusnotify_transports.gateway.site import begin_stream, problem

LINES = "application/x-ndjson"
_LINE_TYPES = (LINES, "application/jsonl")
_WRITE_BYTES = 64 * KIB


def content_type_for(request: web.BaseRequest) -> str:
    accepted = media.accepted(request.headers.getall("Accept", ()))
    if lines := next((one for one in _LINE_TYPES if one in accepted), None):
        return lines
    if accepted & {JSON, "application/*", "*/*"}:
        return JSON
    raise web.HTTPNotAcceptable(text=f"accept {JSON} or {LINES}")


class PastBody:
    """A JSON array, or JSON Lines with a last line that says so. Either has one item a line."""

    def __init__(self, request: web.BaseRequest, content_type: str) -> None:
        self._request, self._is_array = request, content_type == JSON
        self._headers = {"Content-Type": content_type, "Vary": "Accept"}
        self._stream: web.StreamResponse | None = None
        self._unsent = bytearray(b"[" * self._is_array)
        self._before, self._after = (b"\n", b"") if self._is_array else (b"", b"\n")

    async def send(self, past: Past, *, is_partial: bool) -> web.StreamResponse:
        """An error is raised while the status can still tell it. Later it breaks the body off."""
        is_done = False
        try:
            await self._add_all(past, is_partial)
            if self._stream is None:
                return web.Response(body=self._take(), headers=self._headers)
            await self._write()
            is_done = True
        except NexusNotifyError as error:
            if self._stream is None:
                raise
            self._add(value_to_json({"error": {"code": problem(error)[1], "message": str(error)}}))
            await self._write()
        finally:
            # Whatever the cause, there is no last chunk, so every HTTP client reports a failure.
            if self._stream is not None and not is_done and self._request.transport:
                self._request.transport.close()
        return self._stream

    async def _add_all(self, past: Past, is_partial: bool) -> None:
        counts = {"notifications": 0, "gaps": 0}
        while (part := await past.next()) is not None:
            if isinstance(part, Gap) and not is_partial:
                raise refusal(part)
            for item in [part] if isinstance(part, Gap) else part:
                counts["gaps" if item is part else "notifications"] += 1
                self._add(sse.plain_json(item))
                if len(self._unsent) >= _WRITE_BYTES:
                    await self._write()
        self._unsent += b"\n]\n" if self._is_array else value_to_json({"end": counts}) + b"\n"

    def _add(self, item: bytes) -> None:
        self._unsent += b"%b%b%b" % (self._before, item, self._after)
        self._before = b",\n" if self._is_array else b""

    def _take(self) -> bytes:
        taken, self._unsent = bytes(self._unsent), bytearray()
        return sse.with_plain_line_ends(taken)

    async def _write(self) -> None:
        """The port drops a caller who stops reading."""
        if self._stream is None:
            self._stream = web.StreamResponse(headers=self._headers)
            await begin_stream(self._request, self._stream)
        await self._stream.write(self._take())
