"""The dashboard: plain files, and two routes that tell them about the cluster."""

import asyncio
from importlib.resources import files

import msgspec
from aiohttp import web

from nexusnotify.client.inspection import inspecting
from nexusnotify.client.seeking import Seeker
from nexusnotify.client.survey import survey
from nexusnotify.events import normal_pattern
from nexusnotify.model import geometry_of
from nexusnotify.wire import messages as m
from nexusnotify_transports.gateway.routes import Routes
from nexusnotify_transports.gateway.site import Site, open_route, token_of

_SCRIPTS = ("main", "api", "dom", "overlay", "tables", "tail", "publish")
_MAP_SCRIPTS = (
    "map",
    "map-view",
    "map-paint",
    "map-objects",
    "map-fences",
    "map-shapes",
    "map-drawings",
)
_FILES = {
    "index.html": "text/html",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
    **{f"{name}.js": "text/javascript" for name in _SCRIPTS + _MAP_SCRIPTS},
}
# Trusted Types with no policy: the browser refuses to parse any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
_SURVEYS_AT_ONCE = 4


def mount(routes: Routes, site: Site) -> None:
    turns = asyncio.Semaphore(_SURVEYS_AT_ONCE)

    async def cluster(request: web.BaseRequest) -> web.Response:
        pattern, token = request.query.get("pattern", "**"), token_of(request)
        async with turns:
            seen = await survey(site.local_url, pattern, cluster="", secret="", token=token)
        return web.Response(body=msgspec.json.encode(seen), content_type="application/json")

    async def fences(request: web.BaseRequest) -> web.Response:
        query = m.ListFences(normal_pattern(request.query.get("pattern", "**")))
        seeker = Seeker("inspector", site.local_url, "", "", token_of(request))
        async with turns, inspecting(seeker) as channel:
            found = await channel.ask(query, m.Fences)
        rows = [
            msgspec.structs.asdict(one) | {"area": geometry_of(one.area)} for one in found.fences
        ]
        body = msgspec.json.encode({"fences": rows, "cut_short": found.cut_short})
        return web.Response(body=body, content_type="application/json")

    routes.add("GET HEAD", "/dashboard/cluster", cluster)
    routes.add("GET HEAD", "/dashboard/fences", fences)
    for name in _FILES:
        _add_file(routes, "/" if name == "index.html" else f"/dashboard/{name}", name)


def _add_file(routes: Routes, path: str, name: str) -> None:
    @open_route
    async def serve(request: web.BaseRequest) -> web.Response:
        body = (files("nexusnotify_transports.gateway") / "static" / name).read_bytes()
        return web.Response(body=body, content_type=_FILES[name], charset="utf-8", headers=_HEADERS)

    routes.add("GET HEAD", path, serve)
