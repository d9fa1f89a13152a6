"""The application behind an HTTP port: which routes it has, and what stands before them all."""

import asyncio
import importlib
import time
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import CIMultiDict

from nexusnotify.client.publishing.expiry import STOP_BEFORE_EXPIRY_S
from nexusnotify.errors import Closed, NexusNotifyError
from nexusnotify.security.grant import Grant
from nexusnotify.tasks import log
from nexusnotify_transports.gateway.access import Denied, Guard
from nexusnotify_transports.gateway.site import HINT, Site, open_route, problem, request_key

# Modules of this package, each with a `mount(app, site)`.
MOUNTS: tuple[str, ...] = (
    "gateway.rest",
    "soap.link",
    "soap.service",
    "gateway.metrics",
    "gateway.dashboard",
)

_BEGUN = request_key("begun")
_HEADERS = CIMultiDict(
    {
        "Server": "NexusNotify",
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "DENY",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
)
_CODES = {
    400: "BadRequest",
    401: "Unauthorized",
    404: "NotFound",
    405: "MethodNotAllowed",
    406: "NotAcceptable",
    408: "RequestTimeout",
    413: "TooLarge",
    415: "UnsupportedMediaType",
    429: "LimitExceeded",
}


def application(site: Site, guard: Guard, *, links_only: bool = False) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        needs_token = not getattr(request.match_info.handler, "needs_no_token", False)
        headers = {}
        try:
            grant = guard.admit(request, needs_token=needs_token)
            if needs_token and not site.ready():
                raise Closed("the node is starting or closing (try again, or try another)")
            return await (_until_expiry(grant, request, handler) if grant else handler(request))
        except Denied as error:
            status, code, text = error.status, error.code, str(error)
        except NexusNotifyError as error:
            (status, code), text = problem(error), str(error)
        except web.HTTPError as error:
            status, text = error.status, error.text or error.reason
            code = _CODES.get(status) or "".join(filter(str.isalpha, error.reason))
            if error is request.match_info.http_exception:
                text = f"this node has no route for {request.method} at that path"
            headers = {k: v for k, v in error.headers.items() if not k.startswith("Content-")}
        except ConnectionError:
            status, code, text = 400, "BadRequest", "the connection was lost"
        except Exception:  # aiohttp's own answer would be no fault that a SOAP toolkit can read
            log.exception("the HTTP port failed to answer a request")
            status, code, text = 500, "InternalError", "the node failed to answer (see its log)"
        response: web.StreamResponse | None = request.get(_BEGUN)
        if response is not None:  # a stream, which can only end: a second answer would be in it
            response.force_close()
            return response
        response = _error_response(request, status, code, text)
        response.headers.update(headers)
        return response

    @open_route
    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    @open_route
    async def readiness(request: web.Request) -> web.Response:
        if not site.ready():
            raise Closed("the node is starting or closing")
        return web.json_response({"status": "ready"})

    app = web.Application(middlewares=[guarded])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/healthz", health)
    app.router.add_get("/readyz", readiness)
    for name in MOUNTS:
        if name == "soap.link" or not links_only:
            _module(name).mount(app, site)
    return app


async def _until_expiry(grant: Grant, request: web.Request, handler: Handler) -> web.StreamResponse:
    limit = asyncio.timeout(grant.expires - time.time())
    # Its source stops a little earlier, by a timer that is not exact.
    good_until = grant.expires - 2 * STOP_BEFORE_EXPIRY_S
    try:
        async with limit:
            response = await handler(request)
        if response.status < 400 or time.time() < good_until:
            return response
    except (TimeoutError, NexusNotifyError):
        # The clients that serve the token may notice its expiry first, and fail in their own way.
        if not limit.expired() and time.time() < good_until:
            raise
    raise Denied(401, "Unauthorized", "the token has expired (ask for a new one)")


def _error_response(request: web.Request, status: int, code: str, text: str) -> web.StreamResponse:
    response: web.StreamResponse
    text = text.encode(errors="replace").decode()
    if request.path == "/soap" and "soap.service" in MOUNTS:
        response = _module("soap.service").fault_response(request, status, code, text)
    else:
        response = web.json_response({"error": {"code": code, "message": text}}, status=status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status in (429, 503):
        response.headers["Retry-After"] = "1"
    if not request.content.is_eof():
        response.force_close()  # what is left of the body is not worth waiting for
    return response


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    request[_BEGUN] = response
    headers = response.headers
    headers.update(_HEADERS)
    headers.setdefault("Cache-Control", "no-store")
    if hint := request.get(HINT):
        headers["NexusNotify-Hint"] = hint.encode("ascii", "backslashreplace").decode()


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")
