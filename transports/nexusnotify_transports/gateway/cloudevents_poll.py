"""CloudEvents as the answer to a long poll. The node keeps nothing between two polls."""

from collections.abc import Sequence

from aiohttp import web

from nexusnotify.client.consumer import Consumer
from nexusnotify.limits import MIB
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import now
from nexusnotify_transports.gateway import cloudevents

CURSOR_HEADER = "NexusNotify-Cursor"
# A new subscription has yet to hear from its sources, so with no wait it would never find anything.
MIN_TIMEOUT_S = 1.0
_FULL_BATCH_BYTES = MIB
_AT_A_TIME = 250  # so that a full batch leaves little decoded in vain


async def one(reader: Consumer, wait_s: float, *, binary: bool) -> web.Response:
    items = await _fetch(reader, 1, wait_s)
    if not items:
        return web.Response(status=204, headers=_headers(reader.cursor()))
    if binary:
        headers, body = cloudevents.binary(items[0])
    else:
        headers, body = {"Content-Type": cloudevents.STRUCTURED}, cloudevents.structured(items[0])
    return web.Response(body=body, headers=headers | _headers(reader.cursor()))


async def batch(reader: Consumer, wait_s: float, limit: int) -> web.Response:
    events: list[bytes] = []
    size_bytes = 0
    withheld: Sequence[Notification | Gap] = ()
    while len(events) < limit and size_bytes < _FULL_BATCH_BYTES:
        items = await _fetch(reader, min(limit - len(events), _AT_A_TIME), 0 if events else wait_s)
        if not items:
            break
        for number, item in enumerate(items, 1):
            events.append(cloudevents.structured(item))
            size_bytes += len(events[-1])
            if size_bytes >= _FULL_BATCH_BYTES:
                withheld = items[number:]
                break
    body, headers = b"[%b]" % b",".join(events), _headers(reader.cursor(withheld))
    return web.Response(body=body, content_type=cloudevents.BATCH, headers=headers)


async def _fetch(reader: Consumer, count: int, wait_s: float) -> Sequence[Notification | Gap]:
    found = await reader.fetch(count, now() + wait_s)
    return [found] if isinstance(found, Gap) else found


def _headers(cursor: str) -> dict[str, str]:
    return {
        CURSOR_HEADER: cursor,
        # In binary mode a publisher chooses the type, and its HTML must not run as our page.
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
