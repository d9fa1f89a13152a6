"""What the routes of the HTTP port are given, and what they all need."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.helpers import parse_mimetype
from aiohttp.http import HttpProcessingError

from nexusnotify import errors
from nexusnotify.limits import size_text
from nexusnotify.settings import NodeSettings
from nexusnotify.transport import Link, Tls
from nexusnotify_transports.gateway.clients import Clients

Handler = TypeVar("Handler", bound=Callable[..., Any])

BODY_SILENCE_S = 5.0
BODY_WITHIN_S = 10.0
# A body earns more time by arriving, so that a slow line is not taken for a drip.
BODY_BYTES_PER_S = 32 * 1024

# The first that fits is used, so a subclass comes before its base.
_PROBLEMS: tuple[tuple[type[errors.NexusNotifyError], int, str], ...] = (
    (errors.InvalidEvent, 400, "InvalidEvent"),
    (errors.InvalidData, 400, "InvalidData"),
    (errors.InvalidGeometry, 400, "InvalidGeometry"),
    (errors.InvalidCondition, 400, "InvalidCondition"),
    (errors.InvalidUnits, 400, "InvalidUnits"),
    (errors.InvalidCursor, 400, "InvalidCursor"),
    (errors.InvalidArgument, 400, "InvalidArgument"),
    (errors.Refused, 403, "Forbidden"),
    (errors.LimitExceeded, 429, "LimitExceeded"),
    (errors.BufferFull, 503, "BufferFull"),
    (errors.NodeUnreachable, 503, "Unavailable"),
    (errors.Closed, 503, "Unavailable"),
    (errors.Timeout, 504, "Timeout"),
)


@dataclass(frozen=True)
class Site:
    settings: NodeSettings
    local_url: str
    """An ordinary client that is given a token here is held to that token."""
    accept: Callable[[Link], None]
    """Hands a link to the node."""
    tls: Tls | None
    """The cluster's listening context."""
    status: Callable[[], dict[str, Any]]
    """The node's whole status, with no token applied."""
    ready: Callable[[], bool]
    clients: Clients


@dataclass(frozen=True)
class Caller:
    """What the guard has established about a request."""

    token: str | None
    base_url: str


def request_key(name: str) -> Any:
    """A plain key warns in later releases of aiohttp, and earlier ones have no other kind."""
    return web.RequestKey(name, object) if hasattr(web, "RequestKey") else name


CALLER = request_key("caller")


def token_of(request: web.Request) -> str:
    """The verified bearer token, or "" if the cluster has no secret."""
    caller: Caller = request[CALLER]
    if caller.token is None:  # an open route: "" would give it the rights of the secret
        raise web.HTTPUnauthorized(
            text="this needs a token (send it as `Authorization: Bearer TOKEN`)",
            headers={"WWW-Authenticate": "Bearer"},
        )
    return caller.token


def open_route(handler: Handler) -> Handler:
    """Mark a function or method as needing no token."""
    vars(getattr(handler, "__func__", handler))["needs_no_token"] = True
    return handler


def base_url(request: web.Request) -> str:
    """`scheme://host[:port]` as the caller used it."""
    caller: Caller = request[CALLER]
    return caller.base_url


def media_type(request: web.BaseRequest) -> str:
    """Not `request.content_type`, whose parser raises on some malformed parameters."""
    return request.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def charset(request: web.BaseRequest) -> str | None:
    return parse_mimetype(request.headers.get("Content-Type", "")).parameters.get("charset")


async def read_body(request: web.Request, limit_bytes: int) -> bytes:
    """The whole body, bounded in size and time, or an `HTTPException` that names the cause."""
    if (request.content_length or 0) > limit_bytes:
        raise _too_large(size_text(request.content_length or 0), limit_bytes)
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise web.HTTPUnsupportedMediaType(text="the body has a Content-Encoding (send it plain)")
    content, clock = request.content, asyncio.get_running_loop().time
    began, size_bytes, chunks = clock(), 0, []
    try:
        while not content.at_eof():
            if not (chunk := content.read_nowait()):
                earned = began + BODY_WITHIN_S + size_bytes / BODY_BYTES_PER_S
                async with asyncio.timeout_at(min(earned, clock() + BODY_SILENCE_S)):
                    chunk = await content.readany()
            chunks.append(chunk)
            size_bytes += len(chunk)
            if size_bytes > limit_bytes:
                raise _too_large("too large", limit_bytes)
    except TimeoutError:
        raise web.HTTPRequestTimeout(
            text=f"the body came too slowly: {size_text(size_bytes)} in {clock() - began:.0f} s "
            f"(send at least {size_text(BODY_BYTES_PER_S)} a second)"
        ) from None
    except (HttpProcessingError, web.RequestPayloadError, OSError):
        raise web.HTTPBadRequest(text="the body is cut short, or its chunks are damaged") from None
    return b"".join(chunks)


def problem(error: errors.NexusNotifyError) -> tuple[int, str]:
    """The HTTP status and the stable code for an error."""
    for kind, status, code in _PROBLEMS:
        if isinstance(error, kind):
            return status, code
    return 500, "InternalError"


def _too_large(size: str, limit_bytes: int) -> web.HTTPException:
    text = f"the body is {size}; the limit is {size_text(limit_bytes)} (send less at a time)"
    return web.HTTPRequestEntityTooLarge(limit_bytes, 0, text=text)
