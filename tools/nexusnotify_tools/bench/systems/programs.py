"""Finds the peers' programs and libraries, and runs their servers."""

import asyncio
import os
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.systems.base import PATIENCE_S
from nexusnotify_tools.processes import ChildProcess

# Packages put servers in these, which are often on root's PATH only.
_SERVER_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *_SERVER_FOLDERS]))


def missing_program(name: str) -> list[str]:
    remedy = f"{name} is missing (sudo apt install {name}, or brew install {name})"
    return [] if find_program(name) else [remedy]


def missing_library(module: str, package: str) -> list[str]:
    return [] if find_spec(module) else [f"{package} is missing (pip install {package})"]


async def program_version(name: str, flag: str) -> str:
    """The last word of the first line that it prints."""
    async with _foreign_program(name, flag) as program:
        return (await program.hear()).decode().strip().rpartition(" ")[2].removeprefix("v")


@asynccontextmanager
async def python_module(module: str, *arguments: str) -> AsyncIterator[ChildProcess]:
    child = await ChildProcess.spawn(module, *arguments)
    try:
        yield child
    finally:
        await child.stop()


def _foreign_program(name: str, *arguments: str) -> AbstractAsyncContextManager[ChildProcess]:
    return python_module("nexusnotify_tools.bench.keeper", str(find_program(name)), *arguments)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@asynccontextmanager
async def server(name: str, port: int, config: Callable[[str], str]) -> AsyncIterator[int]:
    """Run `NAME -c FILE`, and give its process id once it listens on the port.

    `config` makes the file's text, given a folder that lasts as long as the server.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.conf")
        path.write_text(config(folder))
        async with _foreign_program(name, "-c", str(path)) as keeper:
            deadline = asyncio.get_running_loop().time() + PATIENCE_S
            while not _listening(port):
                if keeper.exit_code is not None or asyncio.get_running_loop().time() > deadline:
                    raise NexusNotifyError(f"{name} did not start; run it by itself to see why")
                await asyncio.sleep(0.01)
            yield psutil.Process(keeper.pid).children()[0].pid


def _listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False
