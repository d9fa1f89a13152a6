"""The HTTP port's table of routes. aiohttp's own, with its middleware, took a tenth of a post."""

from collections.abc import Awaitable, Callable

from aiohttp import web

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(self) -> None:
        self.on_close: list[Callable[[], Awaitable[None]]] = []
        self._handlers: dict[str, dict[str, Handler]] = {}

    def add(self, methods: str, path: str, handler: Handler) -> None:
        """Spaces part the methods. A path `/A/B/*` stands for all that go on from there."""
        self._handlers.setdefault(path, {}).update(dict.fromkeys(methods.split(), handler))

    def find(self, request: web.BaseRequest) -> Handler:
        """If there is none, one that raises the 404 or 405."""
        return self._at(request).get(request.method) or self._refuse

    def _at(self, request: web.BaseRequest) -> dict[str, Handler]:
        path = request.rel_url.path_safe  # in which %2F is no slash
        parts = path.split("/", 3)
        if len(parts) > 3:
            path = f"{parts[0]}/{parts[1]}/{parts[2]}/*"
        return self._handlers.get(path) or {}

    async def _refuse(self, request: web.BaseRequest) -> web.StreamResponse:
        text = f"this node has no route for {request.method} at that path"
        if allowed := self._at(request):
            raise web.HTTPMethodNotAllowed(request.method, allowed, text=text)
        raise web.HTTPNotFound(text=text)
