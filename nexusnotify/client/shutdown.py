"""Closes what a program has left open, when its event loop or its process ends."""

import asyncio
import atexit
import contextlib
import enum
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from concurrent.futures import wait
from typing import NamedTuple

from nexusnotify.client import children
from nexusnotify.client.executors import outlast_shutdown
from nexusnotify.errors import NexusNotifyError
from nexusnotify.tasks import log

# How long another thread's loop may go without a turn before the process ends without it.
_BLOCKED_AFTER_S = 2.0
_BLOCKED_WITH_UNSENT_AFTER_S = 10.0
_ASK_EVERY_S = 0.1
_LOCK_WITHIN_S = 0.02


class Phase(enum.IntEnum):
    """Callbacks work off what was flushed, and may publish while they do."""

    RESTART = 0
    RECONNECT = 1
    FLUSH = 2
    RECEIVERS = 3
    SOURCES = 4
    NODES = 5


Steps = Mapping[Phase, Callable[[], Awaitable[object]]]


class Buffer(NamedTuple):
    """What can be asked of a source from any thread, with no help from its loop."""

    loss: Callable[[], str | None]  # what would be lost if the process ended now
    lock: threading.Lock


class _LoopEntry:
    """`asyncio.run` closes async generators last, so one of those tells of a loop's end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.unclosed: dict[object, Steps] = {}
        self.buffers: dict[object, Buffer] = {}
        self._loop = loop
        self._watcher = self._watch()
        with contextlib.suppress(StopIteration):
            self._watcher.asend(None).send(None)

    def run_at_exit(self, phase: Phase, *, is_stopped: bool) -> None:
        """`is_stopped` says that this thread was running the loop, and will not return to it."""
        loop = self._loop
        if not any(phase in steps for steps in list(self.unclosed.values())):
            return
        if is_stopped or loop.is_closed():
            if phase is Phase.SOURCES:  # only they have anything that outlives its loop
                asyncio.run(self._run_late(phase))
        elif loop.is_running():
            self._run_on_its_thread(phase)
        else:
            loop.run_until_complete(self._run_late(phase))

    def report_losses(self, cause: str) -> None:
        for owner in list(self.buffers):
            if (buffer := self.buffers.pop(owner, None)) and (loss := buffer.loss()):
                log.error("%s: %s", loss, cause)

    def _run_on_its_thread(self, phase: Phase) -> None:
        if self._is_turning():
            work = asyncio.run_coroutine_threadsafe(self._run_late(phase), self._loop)
            while not wait([work], _ASK_EVERY_S).done and self._is_turning():
                pass
            if work.done():
                return
        if self._loop.is_running():
            cause = "an event loop on another thread was blocked when the process ended"
            log.warning("%s, so its clients were not closed (close them first)", cause)
            self.report_losses(cause)
            self.unclosed.clear()
        else:  # its thread has left it meanwhile
            self.run_at_exit(phase, is_stopped=False)

    def _is_turning(self) -> bool:
        has_unsent = any(one.loss() for one in list(self.buffers.values()))
        patience_s = _BLOCKED_WITH_UNSENT_AFTER_S if has_unsent else _BLOCKED_AFTER_S
        turned = threading.Event()
        with contextlib.suppress(RuntimeError):  # it has been closed
            self._loop.call_soon_threadsafe(turned.set)
            return turned.wait(patience_s)
        return False

    async def _run_late(self, phase: Phase) -> None:
        outlast_shutdown(asyncio.get_running_loop())
        await self._run(phase)

    async def _run(self, phase: Phase) -> None:
        steps = [one[phase]() for one in list(self.unclosed.values()) if phase in one]
        for outcome in await asyncio.gather(*steps, return_exceptions=True):
            if isinstance(outcome, NexusNotifyError):
                log.error("%s", outcome)
            elif isinstance(outcome, Exception):
                log.error("closing what was left open failed", exc_info=outcome)

    async def _watch(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            for phase in Phase:
                if self.unclosed and _process.loops.get(self._loop) is self:
                    await self._run(phase)
            if not self.unclosed:
                _process.loops.pop(self._loop, None)


class _Process:
    def __init__(self) -> None:
        self.loops: dict[asyncio.AbstractEventLoop, _LoopEntry] = {}
        self.is_exiting = self.is_final = False
        self.watches_exit = self.watches_termination = False

    def close_all(self) -> None:
        self.is_final = True
        self.run(Phase)

    def run(self, phases: Iterable[Phase]) -> None:
        self.is_exiting, stopped = True, asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            for phase in phases:
                for loop, entry in list(self.loops.items()):
                    entry.run_at_exit(phase, is_stopped=loop is stopped)
        except KeyboardInterrupt:
            self.report_losses("the exit was interrupted")
            self.loops.clear()
            raise
        finally:
            self.is_exiting = self.is_final

    def report_losses(self, cause: str) -> None:
        for entry in list(self.loops.values()):
            entry.report_losses(cause)

    def is_mid_publish(self) -> bool:
        """Another thread would soon let go of a source's lock, so this thread must hold it."""
        for entry in list(self.loops.values()):
            for buffer in list(entry.buffers.values()):
                if not buffer.lock.acquire(timeout=_LOCK_WITHIN_S):
                    return True
                buffer.lock.release()
        return False


_process = _Process()
_inherited: list[_Process] = []  # a child must not finalise what is its parent's


def register(owner: object, steps: Steps, buffer: Buffer | None = None) -> None:
    """Have the steps run on this loop, unless the owner is unregistered before the end."""
    loop, loops = asyncio.get_running_loop(), _process.loops
    unregister(owner)  # it may come from a loop that has ended
    if loop not in loops:
        for old in [one for one in list(loops) if one.is_closed() and not loops[one].unclosed]:
            loops.pop(old, None)
        loops[loop] = _LoopEntry(loop)
    loops[loop].unclosed[owner] = steps
    if not _process.watches_exit:
        _process.watches_exit = True
        if children.is_forked():
            children.close_before_exit(_process)
    if buffer:
        loops[loop].buffers[owner] = buffer
        if not _process.watches_termination:
            _process.watches_termination = True
            children.close_before_termination(_process)


def unregister(owner: object) -> None:
    for entry in list(_process.loops.values()):
        entry.unclosed.pop(owner, None)
        entry.buffers.pop(owner, None)


def unclosed() -> list[object]:
    """What is registered on this loop."""
    entry = _process.loops.get(asyncio.get_running_loop())
    return list(entry.unclosed) if entry else []


def is_exiting() -> bool:
    """Whether the steps are being run for the end of the process, and not of a loop."""
    return _process.is_exiting


def is_final() -> bool:
    """Whether nothing that is opened from now on would be closed."""
    return _process.is_final


class _ExitHandler:
    """Handlers that were registered earlier run later, and may publish, as that of `logging` does.

    `atexit` lets go of its handlers when all have run, and while other threads still do.
    """

    def __call__(self) -> None:
        _process.run(phase for phase in Phase if phase is not Phase.NODES)

    def __del__(self) -> None:
        if _process.loops:  # a new child of `multiprocessing` drops the handlers too
            _process.close_all()
            _process.loops.clear()


def _start_afresh() -> None:
    global _process
    _inherited.append(_process)
    _process = _Process()
    _process.watches_exit = True
    children.close_before_exit(_process)
    children.forget_termination()


atexit.register(_ExitHandler())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
