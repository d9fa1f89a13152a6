"""Child processes that end with this one, however it ends.

Each watches its standard input, whose other end closes when we leave or die.
"""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

_MAX_LINE_BYTES = 2**24


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.returncode is None

    async def line(self) -> str:
        """The next line of its output, or nothing if it has ended."""
        assert self._process.stdout
        return (await self._process.stdout.readline()).decode().strip()


@asynccontextmanager
async def python_module(
    module: str, *arguments: str, variables: Mapping[str, str] | None = None
) -> AsyncIterator[Child]:
    """Run a module, which must call `when_released`."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module, *arguments),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Unbuffered, Python drops the rest of a long line if its write is interrupted.
        env={**os.environ, "PYTHONUNBUFFERED": "", **(variables or {})},
        limit=_MAX_LINE_BYTES,
        start_new_session=True,  # Ctrl-C is for the parent, which then releases its children
    )
    assert process.stdin
    try:
        yield Child(process)
    finally:
        process.stdin.close()
        await process.communicate()


def foreign_program(*command: str) -> AbstractAsyncContextManager[Child]:
    """Run any program, under a keeper that does the watching for it. Its log is discarded."""
    return python_module(__name__, *command)


def when_released(end: Callable[[], object]) -> None:
    """In the child: call `end`, from a thread, once the parent has no more use for us."""

    def watch() -> None:
        os.read(0, 1)
        end()

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    kept = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    when_released(kept.kill)
    sys.exit(kept.wait())
