"""The one background event loop on which all blocking objects of a process run."""

import asyncio
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar, cast

from nexusnotify.client.executors import outlast_shutdown
from nexusnotify.errors import Closed, NexusNotifyError

T = TypeVar("T")

# On Windows, Ctrl-C is noticed only once a wait for a lock has ended.
WAIT_SLICE_S = 0.1 if sys.platform == "win32" else None

_OWN_THREAD = (
    "a blocking call was made on NexusNotify's own thread, as from a log handler; "
    "it would never return (hand the work to another thread)"
)


class _Runner:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None


_runner = _Runner()
_inherited: list[_Runner] = []  # a child must not finalise its parent's loop


def loop() -> asyncio.AbstractEventLoop:
    runner = _runner
    if runner.loop is None:
        with runner.lock:
            if runner.loop is None:
                made: Future[asyncio.AbstractEventLoop] = Future()
                runner.thread = threading.Thread(
                    target=_serve, args=(made,), name="nexusnotify", daemon=True
                )
                runner.thread.start()
                runner.loop = made.result()
    return runner.loop


def _serve(made: Future[asyncio.AbstractEventLoop]) -> None:
    # Made on the main thread, Windows' loop would take the signals' wake-ups from the program's.
    try:
        new = asyncio.new_event_loop()
    except BaseException as error:
        made.set_exception(error)
    else:
        outlast_shutdown(new)
        made.set_result(new)
        new.run_forever()


def now() -> float:
    return loop().time()


def run(work: Coroutine[Any, Any, T]) -> T:
    """Block until the work is done. Ctrl-C cancels it."""
    try:
        target = _loop_to_wait_for()
    except BaseException:
        work.close()
        raise
    future = asyncio.run_coroutine_threadsafe(work, target)
    try:
        while WAIT_SLICE_S and not future.done():
            wait([future], WAIT_SLICE_S)
        return future.result()
    finally:
        future.cancel()


def call(action: Callable[[], T]) -> T:
    """Run an action on the loop. With no task and no future, it costs a fraction of `run`."""
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def act() -> None:
        try:
            outcomes.put((action(), None))
        except BaseException as error:
            outcomes.put((None, error))

    _loop_to_wait_for().call_soon_threadsafe(act)
    result, error = outcomes.get()
    if error:
        raise error
    return cast(T, result)


def _loop_to_wait_for() -> asyncio.AbstractEventLoop:
    if threading.current_thread() is _runner.thread:
        raise NexusNotifyError(_OWN_THREAD)
    if sys.is_finalizing():
        raise Closed("Python has stopped its threads (make the call before the program ends)")
    return loop()


def _start_afresh() -> None:
    global _runner
    _inherited.append(_runner)
    _runner = _Runner()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
