"""Closes what a program has left open, when its event loop or its process ends."""

import asyncio
import atexit
import contextlib
import enum
import os
import signal
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from types import FrameType

from nexusnotify.errors import NexusNotifyError
from nexusnotify.tasks import log

_TERMINATE_WITHIN_S = 2.0


class Stage(enum.IntEnum):
    """Callbacks work off what was flushed, and may publish while they do."""

    RESTART = 0
    RECONNECT = 1
    FLUSH = 2
    RECEIVERS = 3
    SOURCES = 4
    NODES = 5


Steps = Mapping[Stage, Callable[[], Awaitable[object]]]


class _LoopEntry:
    """`asyncio.run` closes async generators last, so one of those tells of a loop's end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.unclosed: dict[object, Steps] = {}
        self._loop = loop
        self._watcher = self._watch()
        with contextlib.suppress(StopIteration):
            self._watcher.asend(None).send(None)

    async def run(self, stage: Stage) -> None:
        steps = [one[stage]() for one in self.unclosed.values() if stage in one]
        for outcome in await asyncio.gather(*steps, return_exceptions=True):
            if isinstance(outcome, NexusNotifyError):
                log.error("%s", outcome)
            elif isinstance(outcome, Exception):
                log.error("closing what was left open failed", exc_info=outcome)

    async def _watch(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            for stage in Stage:
                if self.unclosed and _process.loops.get(self._loop) is self:
                    await self.run(stage)
            _process.loops.pop(self._loop, None)


class _Process:
    def __init__(self) -> None:
        self.loops: dict[asyncio.AbstractEventLoop, _LoopEntry] = {}
        self.is_exiting = self.is_watched = False


_process = _Process()
_inherited: list[_Process] = []  # a child must not finalise what is its parent's


def register(owner: object, steps: Steps) -> None:
    """Have the steps run on this loop, unless the owner is unregistered before the end."""
    loop, loops = asyncio.get_running_loop(), _process.loops
    if loop not in loops:
        for old in [one for one in list(loops) if one.is_closed() and not loops[one].unclosed]:
            loops.pop(old, None)
        loops[loop] = _LoopEntry(loop)
    loops[loop].unclosed[owner] = steps
    _watch_process()


def unregister(owner: object) -> None:
    for entry in list(_process.loops.values()):
        entry.unclosed.pop(owner, None)


def unclosed() -> list[object]:
    """What is registered on this loop."""
    entry = _process.loops.get(asyncio.get_running_loop())
    return list(entry.unclosed) if entry else []


def is_exiting() -> bool:
    return _process.is_exiting


def _watch_process() -> None:
    """A child of `multiprocessing` runs no `atexit`."""
    if _is_child() and not _process.is_watched:
        from multiprocessing.util import Finalize

        _process.is_watched = True
        Finalize(None, _close_after_threads, exitpriority=0)


def watch_termination() -> None:
    """For blocking sources: a pool ends its workers by a signal, even when all has gone well."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if _is_child() and is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminated)


def _is_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


@atexit.register
def _close_the_rest() -> None:
    _process.is_exiting = True
    for stage in Stage:
        for loop, entry in list(_process.loops.items()):
            if any(stage in steps for steps in list(entry.unclosed.values())):
                _run_on(loop, entry, stage)
    _process.loops.clear()


def _run_on(loop: asyncio.AbstractEventLoop, entry: _LoopEntry, stage: Stage) -> None:
    if loop.is_running():
        asyncio.run_coroutine_threadsafe(entry.run(stage), loop).result()
    elif not loop.is_closed():
        loop.run_until_complete(entry.run(stage))
    elif stage is Stage.SOURCES:  # only they have anything that outlives its loop
        asyncio.run(entry.run(stage))


def _close_after_threads() -> None:
    """`multiprocessing` runs its finalisers before it waits for the threads, which may publish."""

    def others() -> list[threading.Thread]:
        mine = threading.current_thread(), threading.main_thread()
        return [one for one in threading.enumerate() if not one.daemon and one not in mine]

    def wait_and_close() -> None:
        while threads := others():
            threads[0].join()
        _close_the_rest()

    if others():
        threading.Thread(target=wait_and_close, name="nexusnotify exit").start()
    else:
        _close_the_rest()


def _terminated(number: int, _frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)
    end = threading.Timer(_TERMINATE_WITHIN_S, os.kill, [os.getpid(), number])
    end.daemon = True
    end.start()
    if not _process.is_exiting:  # else it has interrupted just that, which must go on
        _close_the_rest()
        signal.raise_signal(number)


def _start_afresh() -> None:
    global _process
    _inherited.append(_process)
    _process = _Process()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
