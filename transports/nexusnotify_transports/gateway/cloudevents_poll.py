"""CloudEvents as the answer to a long poll. The node keeps nothing between two polls."""

from aiohttp import web

from nexusnotify.limits import MIB
from nexusnotify_transports.gateway import cloudevents
from nexusnotify_transports.gateway.rest_reader import RestReader

CURSOR_HEADER = "NexusNotify-Cursor"
# A new subscription has yet to hear from its sources, so with no wait it would never find anything.
MIN_TIMEOUT_S = 1.0
_FULL_BATCH_BYTES = MIB


async def one(reader: RestReader, wait_s: float, *, binary: bool) -> web.Response:
    entry = await reader.next(wait_s)
    if entry is None:
        return web.Response(status=204, headers=_headers(reader.cursor))
    if binary:
        headers, body = cloudevents.binary(entry.item)
    else:
        headers, body = {"Content-Type": cloudevents.STRUCTURED}, cloudevents.structured(entry.item)
    return web.Response(body=body, headers=headers | _headers(entry.cursor))


async def batch(reader: RestReader, wait_s: float, limit: int) -> web.Response:
    events: list[bytes] = []
    size_bytes, cursor = 0, ""
    while len(events) < limit and size_bytes < _FULL_BATCH_BYTES:
        entry = await reader.next(0 if events else wait_s)
        if entry is None:
            cursor = reader.cursor
            break
        events.append(cloudevents.structured(entry.item))
        size_bytes, cursor = size_bytes + len(events[-1]), entry.cursor
    body = b"[%b]" % b",".join(events)
    return web.Response(body=body, content_type=cloudevents.BATCH, headers=_headers(cursor))


def _headers(cursor: str) -> dict[str, str]:
    return {
        CURSOR_HEADER: cursor,
        # In binary mode a publisher chooses the type, and its HTML must not run as our page.
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
