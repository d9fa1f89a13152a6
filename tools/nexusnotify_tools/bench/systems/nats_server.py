"""Starts and stops nats-server processes on loopback."""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.children import Child, foreign_program

_START_WITHIN_S = 30
# Port -1 is any free one. At the default `max_pending`, a burst gets the receiver disconnected.
_CONFIG = "listen: '127.0.0.1:-1'\nmax_pending: 1GB\n"
_CLUSTER = "cluster {{name: bench, listen: '127.0.0.1:-1', routes: {routes}}}\n"


def program() -> str | None:
    # Debian puts it in /usr/sbin, which is on root's PATH only.
    return shutil.which("nats-server", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


async def version() -> str:
    async with foreign_program(str(program()), "--version") as server:
        return (await server.line()).rpartition(" ")[2].removeprefix("v")


@asynccontextmanager
async def cluster(size: int) -> AsyncIterator[list[str]]:
    """Run `size` servers with routes between them, and give their URLs for clients."""
    urls: list[str] = []
    routes: list[str] = []
    async with AsyncExitStack() as running:
        for _ in range(size):
            with tempfile.TemporaryDirectory() as folder:
                config = Path(folder, "nats.conf")
                clustering = _CLUSTER.format(routes=json.dumps(routes)) if size > 1 else ""
                config.write_text(_CONFIG + clustering)
                server = await running.enter_async_context(
                    foreign_program(str(program()), "-c", str(config), "--ports_file_dir", folder)
                )
                ports = await _ports(server, Path(folder))
            urls += ports["nats"]
            routes += ports.get("cluster", [])
        yield urls


async def _ports(server: Child, folder: Path) -> dict[str, list[str]]:
    """The URLs that the server writes to a file once it listens."""
    deadline = asyncio.get_running_loop().time() + _START_WITHIN_S
    while server.running and asyncio.get_running_loop().time() < deadline:
        for path in folder.glob("*.ports"):
            with suppress(ValueError):  # half written
                return dict(json.loads(path.read_text()))
        await asyncio.sleep(0.01)
    raise NexusNotifyError(f"{program()} did not start; run it by itself to see why")
