"""`GET /metrics`. Nothing is recorded for it: each scrape reads the node's status."""

from aiohttp import web

from nexusnotify_transports.gateway.site import Site


def mount(app: web.Application, site: Site) -> None:
    async def metrics(request: web.Request) -> web.Response:
        # prometheus_client is loaded only by a node that is scraped.
        from nexusnotify_transports.gateway.metrics_collector import exposition

        body, content_type = exposition(site.status, request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type, "Vary": "Accept"})

    app.router.add_get("/metrics", metrics)
