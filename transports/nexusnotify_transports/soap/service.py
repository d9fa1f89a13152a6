"""The routes of the SOAP service for foreign programs. spyne is loaded by the first request."""

import asyncio
import importlib
from typing import TYPE_CHECKING

from aiohttp import web

from nexusnotify.limits import MIB, quoted
from nexusnotify_transports.gateway.media import parameter
from nexusnotify_transports.gateway.routes import Routes
from nexusnotify_transports.gateway.site import (
    Site,
    base_url,
    media_type,
    open_route,
    read_body,
    token_of,
)
from nexusnotify_transports.soap.faults import SOAP_11, SOAP_12, Fault, version_of

if TYPE_CHECKING:
    from nexusnotify_transports.soap.operations import Operations

# Room for the largest data, 1 MiB, with every character of it escaped.
MAX_BODY_BYTES = 8 * MIB
_CONTENT_TYPES = (SOAP_11.content_type, SOAP_12.content_type, "application/xml")


def mount(routes: Routes, site: Site) -> None:
    loaded: list[Operations] = []

    async def operations() -> "Operations":
        if not loaded:
            # On a thread: it takes long enough to hold up the node's other work.
            module = await asyncio.to_thread(importlib.import_module, f"{__package__}.operations")
            loaded[:] = loaded or [module.Operations(site)]
        return loaded[0]

    @open_route
    async def describe(request: web.BaseRequest) -> web.Response:
        service = await operations()
        if request.query.get("wsdl") == "receiver":
            document = service.receiver_wsdl()
        else:
            document = service.wsdl(f"{base_url(request)}/soap")
        return web.Response(body=document, content_type="text/xml", charset="utf-8")

    async def call(request: web.BaseRequest) -> web.StreamResponse:
        if media_type(request) not in _CONTENT_TYPES:
            text = (
                f"Content-Type is {quoted(media_type(request))}; send text/xml for SOAP 1.1, "
                "or application/soap+xml for SOAP 1.2"
            )
            return fault_response(request, 415, "UnsupportedMediaType", text)
        body = await read_body(request, MAX_BODY_BYTES)
        service = await operations()
        charset = parameter(request.headers["Content-Type"], "charset")
        return await service.answer(token_of(request), version_of(request), body, charset)

    async def close() -> None:
        for service in loaded:
            await service.close()

    routes.add("GET HEAD", "/soap", describe)
    routes.add("POST", "/soap", call)
    routes.on_close.append(close)


def fault_response(request: web.BaseRequest, status: int, code: str, text: str) -> web.Response:
    """A fault in the caller's version of SOAP, for a request that got no further than HTTP."""
    return version_of(request).fault(Fault(code, text, ours=status >= 500), status)
