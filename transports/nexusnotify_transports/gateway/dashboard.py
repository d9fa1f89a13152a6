"""The dashboard: plain files, and one route that tells them about the cluster."""

import asyncio
from importlib.resources import files

import msgspec
from aiohttp import web

from nexusnotify.client.survey import survey
from nexusnotify_transports.gateway.site import Site, open_route, token_of

_SCRIPTS = ("main", "api", "dom", "overlay", "tables", "tail", "publish")
_FILES = {
    "index.html": "text/html",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
    **{f"{name}.js": "text/javascript" for name in _SCRIPTS},
}
# Trusted Types with no policy: the browser refuses to parse any string as markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
_SURVEYS_AT_ONCE = 4


def mount(app: web.Application, site: Site) -> None:
    turns = asyncio.Semaphore(_SURVEYS_AT_ONCE)

    async def cluster(request: web.Request) -> web.Response:
        pattern, token = request.query.get("pattern", "**"), token_of(request)
        async with turns:
            seen = await survey(site.local_url, pattern, cluster="", secret="", token=token)
        return web.Response(body=msgspec.json.encode(seen), content_type="application/json")

    app.router.add_get("/dashboard/cluster", cluster)
    for name in _FILES:
        _add_file(app, "/" if name == "index.html" else f"/dashboard/{name}", name)


def _add_file(app: web.Application, path: str, name: str) -> None:
    @open_route
    async def serve(request: web.Request) -> web.Response:
        body = (files("nexusnotify_transports.gateway") / "static" / name).read_bytes()
        return web.Response(body=body, content_type=_FILES[name], charset="utf-8", headers=_HEADERS)

    app.router.add_get(path, serve)
