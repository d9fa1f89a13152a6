"""Runs a command's coroutine, and keeps blocking input and output off its event loop."""

import asyncio
import os
import queue
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_READ_AHEAD = 2  # items; each is a batch of rows


def run(command: Coroutine[Any, Any, T]) -> T:
    """Run on uvloop, where there is one.

    SIGINT and SIGTERM cancel the coroutine. If it lets that through, KeyboardInterrupt is raised.
    """
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        loop = runner.get_loop()
        task = loop.create_task(command)

        def interrupt(*_: object) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        # Not `loop.add_signal_handler`, which Windows lacks.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def write_stdout(data: bytes) -> None:
    """Write at once, and unguarded: the data must be printable, and a closed pipe raises.

    It takes no lock, so a thread that is stuck here cannot hold up the exit.
    """
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(1, unwritten) :]


async def in_thread(function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that never returns does not keep the process alive."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(result)


async def read_in_thread(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate over something that blocks, giving each item as soon as it is there."""
    # None is the end, so items travel in tuples.
    ahead: queue.SimpleQueue[tuple[T] | Exception | None] = queue.SimpleQueue()
    # A token for each free place: a bounded Queue costs several times as much for each item.
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    for _ in range(_READ_AHEAD):
        room.put(None)

    def produce() -> None:
        try:
            for item in items:
                room.get()
                ahead.put((item,))
            ahead.put(None)
        except Exception as error:
            ahead.put(error)

    threading.Thread(target=produce, daemon=True).start()
    while True:
        # Await once for each batch, or a quick reader would keep the loop from its other work.
        if ahead.empty():
            batch = [await in_thread(ahead.get)]
        else:
            await asyncio.sleep(0)
            batch = []
        batch += [ahead.get_nowait() for _ in range(ahead.qsize())]
        for _ in batch:
            room.put(None)
        for entry in batch:
            if entry is None:
                return
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
