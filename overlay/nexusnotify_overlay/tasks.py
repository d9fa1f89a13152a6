"""Background tasks that have an owner, and the signal that wakes one."""

import asyncio
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def now() -> float:
    """Loop time: the only clock that decides anything."""
    return asyncio.get_running_loop().time()


def report(message: str, error: BaseException) -> None:
    """Hand a bug to the loop's exception handler, where logs and tests see it."""
    asyncio.get_running_loop().call_exception_handler({"message": message, "exception": error})


class Tasks:
    """Tasks that end with their owner. Unlike a TaskGroup, it cancels them in a fixed order."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}
        self.closed = False

    def __len__(self) -> int:
        return len(self._running)

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(self._running)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running[task] = None
        task.add_done_callback(self._done)
        if self.closed:
            task.cancel()
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def close(self) -> None:
        """Cancel the tasks, and any later one before it begins."""
        self.closed = True
        self.cancel()

    async def stop(self) -> None:
        """Cancel the tasks, and wait until they have ended."""
        self.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def wait(self, timeout_s: float | None = None) -> None:
        """Wait until the tasks that are running now have ended, or for `timeout_s`."""
        if self._running:
            await result_within(asyncio.gather(*self._running, return_exceptions=True), timeout_s)

    def _done(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            report("a background task failed", error)


class Signal:
    """A flag for one waiter, which clears it. Setting it many times wakes the waiter once."""

    __slots__ = ("_waiter", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self.is_set = True
        self._release()

    async def wait(self, timeout_s: float | None = None) -> bool:
        """Return True once set, or False after `timeout_s`."""
        if not self.is_set:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout_s is None else loop.call_later(timeout_s, self._release)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer:
                    timer.cancel()
        was_set, self.is_set = self.is_set, False
        return was_set

    def _release(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


async def result_within(future: asyncio.Future[T], timeout_s: float | None) -> T | None:
    """The future's result, or None if it is late or cancelled. The future is left running."""
    done = Signal()
    future.add_done_callback(lambda _: done.set())
    await done.wait(timeout_s)
    return future.result() if future.done() and not future.cancelled() else None
