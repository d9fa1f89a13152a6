"""A bare aiohttp server that answers with what it was sent. It prints its process id and URL."""

import asyncio
import os

from aiohttp import web

from nexusnotify_tools.bench.children import when_released


async def _echo(request: web.Request) -> web.Response:
    return web.Response(body=await request.read(), content_type="text/xml")


async def _serve() -> None:
    app = web.Application(client_max_size=2**23)
    app.router.add_post("/", _echo)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(os.getpid(), f"http://127.0.0.1:{runner.addresses[0][1]}/", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    from nexusnotify_tools.running import run

    when_released(lambda: os._exit(0))
    run(_serve())
