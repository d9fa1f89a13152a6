"""The two ways in which a child process ends, when all has gone well, without exit handlers.

A forked child calls `os._exit`, and a pool of `multiprocessing` sends its workers SIGTERM.
"""

import asyncio
import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Protocol

_TERMINATE_WITHIN_S = 2.0
_REPORT_WITHIN_S = 0.25
_WAKE_EVERY_S = 0.05
_WAKE_UNASKED_EVERY_S = 1.0
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process

_pending_calls: list[object] = []  # C holds only their addresses


class Ending(Protocol):
    is_exiting: bool

    def close_all(self) -> None: ...

    def report_losses(self, cause: str) -> None: ...

    def is_mid_publish(self) -> bool: ...


def is_forked() -> bool:
    """For a process that imported the library only after the fork."""
    if _is_of_multiprocessing():
        return bool(sys.modules["multiprocessing"].get_start_method() != "spawn")
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except (OSError, IndexError):
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def close_before_exit(ending: Ending) -> None:
    """Python has no hook for `os._exit`, so it is wrapped. An inherited wrapper is replaced."""
    real_exit: Callable[[int], NoReturn] = getattr(os._exit, "_real_exit", os._exit)

    @functools.wraps(real_exit)
    def close_and_exit(status: int) -> NoReturn:
        try:
            if not ending.is_exiting:
                ending.close_all()
            ending.report_losses("os._exit was called")
            if _is_of_multiprocessing():  # which flushed before the callbacks had finished
                sys.stdout.flush()
        finally:
            real_exit(status)

    vars(close_and_exit)["_real_exit"] = real_exit
    os._exit = close_and_exit


def close_before_termination(ending: Ending) -> None:
    """Only in a child of `multiprocessing` that has no handler of its own."""

    if _is_of_multiprocessing() and hasattr(signal, "pthread_kill"):
        _on_main_thread(lambda: _Handler(ending).install())


def forget_termination() -> None:
    """After a fork, the handler is still the parent's."""
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _Handler):
        handler.uninstall()


class _Handler:
    """Python runs it only once the main thread wakes, and the signal does not always wake it.

    A worker that is woken for its pool's lock just then, and finds that taken, would sleep on for
    ever. So a thread learns of the signal too, and wakes the main thread with one that is ignored.
    If an event loop has taken the one descriptor that tells of signals, it does so every second.
    """

    def __init__(self, ending: Ending) -> None:
        self._ending = ending
        self._wakeup_fd = -1

    def __call__(self, *_: object) -> None:
        _terminate(self._ending)

    def install(self) -> None:
        if sys.platform == "win32" or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
            return
        signals, self._wakeup_fd = os.pipe()
        os.set_blocking(self._wakeup_fd, False)
        if (loops_own := signal.set_wakeup_fd(self._wakeup_fd, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(loops_own)
        if signal.getsignal(signal.SIGURG) is signal.SIG_DFL:
            signal.signal(signal.SIGURG, lambda *_: None)
        signal.signal(signal.SIGTERM, self)
        with contextlib.suppress(RuntimeError):  # no thread can start during the exit handlers
            _after(0, self._wake_main_thread, signals if loops_own == -1 else None)

    def uninstall(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (loops_own := signal.set_wakeup_fd(-1)) != self._wakeup_fd:
            signal.set_wakeup_fd(loops_own)

    def _wake_main_thread(self, signals: int | None) -> None:
        while signals is not None and signal.SIGTERM not in os.read(signals, 64):
            pass
        while True:
            time.sleep(_WAKE_UNASKED_EVERY_S if signals is None else _WAKE_EVERY_S)
            if sys.platform == "win32" or signal.getsignal(signal.SIGTERM) is not self:
                return
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)


def _is_of_multiprocessing() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _on_main_thread(action: Callable[[], None]) -> None:
    """It alone may install a signal handler, and only the C API can hand it a call."""
    if threading.current_thread() is threading.main_thread():
        action()
        return

    def call(_: object) -> int:
        action()
        return 0

    with contextlib.suppress(ImportError, AttributeError):  # this is not CPython
        import ctypes

        _pending_calls.append(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(call))
        ctypes.pythonapi.Py_AddPendingCall(_pending_calls[-1], None)


def _terminate(ending: Ending) -> None:
    """The signal may have interrupted a `publish`, so closing waits until that is over."""

    def close() -> None:
        if not ending.is_exiting:  # else that is what was interrupted, and it must go on
            try:
                ending.close_all()
            finally:
                signal.raise_signal(signal.SIGTERM)

    def close_on_return(_frame: object, event: str, _value: object) -> None:
        if event == "return" and not ending.is_mid_publish():
            sys.setprofile(None)
            close()

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    cause = f"the process was terminated, and had only {_TERMINATE_WITHIN_S:g} s to send them"
    with contextlib.suppress(RuntimeError):  # no thread can start during the exit handlers
        _after(_TERMINATE_WITHIN_S, ending.report_losses, cause)
        _after(_TERMINATE_WITHIN_S + _REPORT_WITHIN_S, os.kill, os.getpid(), signal.SIGTERM)
    if loop := asyncio._get_running_loop():
        loop.call_soon_threadsafe(close)
    elif ending.is_mid_publish():
        sys.setprofile(close_on_return)
    else:
        close()


def _after(delay_s: float, action: Callable[..., object], *arguments: Any) -> None:
    timer = threading.Timer(delay_s, action, arguments)
    timer.daemon = True
    timer.start()
