"""An object in a child process, whose async methods the parent calls.

Calls and answers run to many megabytes, so they pass through a file in a private folder.
"""

import asyncio
import pickle
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Concatenate, Generic, ParamSpec, TypeVar, cast

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.processes import ChildProcess

H = TypeVar("H")
T = TypeVar("T")
P = ParamSpec("P")


class Worker(Generic[H]):
    def __init__(self, child: ChildProcess, mailbox: Path) -> None:
        self._child = child
        self._mailbox = mailbox
        self.pid = child.pid

    async def call(
        self, method: Callable[Concatenate[H, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """One call at a time. After cancelling one, make no other."""
        self._mailbox.write_bytes(pickle.dumps((method, args, kwargs)))
        self._child.tell(b"call")
        await _until_done(self._child)
        return cast(T, pickle.loads(self._mailbox.read_bytes()))


@asynccontextmanager
async def worker(
    kind: type[H], variables: Mapping[str, str] | None = None, *, usual_gc: bool = False
) -> AsyncIterator[Worker[H]]:
    """Run a process that holds a `kind()`. It is killed on leaving, and closes nothing.

    It collects garbage rarely, as a node does, unless it is to stand for a user's program.
    """
    with TemporaryDirectory(prefix="nexusnotify-bench-") as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps((kind, usual_gc)))
        child = await ChildProcess.spawn(
            f"{__package__}.serving", str(mailbox), variables=variables
        )
        try:
            await _until_done(child)
            yield Worker(child, mailbox)
        finally:
            await child.kill()


async def together(*calls: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but the first failure also ends the others."""
    running = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*running)
    finally:
        for one in running:
            one.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _until_done(child: ChildProcess) -> None:
    line = (await child.hear()).decode().strip()
    if line != "done":
        raise NexusNotifyError(f"a benchmark worker failed: {line or 'its process ended'}")
