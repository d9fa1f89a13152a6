"""The standard streams of a command."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO, cast

from nexusnotify.printable import printable_lines


class _Guarded:
    """Whoever writes here, be it click, a traceback or a warning, writes no control character.

    A reader that goes away does not stop the command, whose work and exit code still matter.
    """

    def __init__(self, stream: TextIO) -> None:
        self.unguarded = stream

    def write(self, text: str) -> int:
        self._unless_unread(self.unguarded.write, printable_lines(text))
        return len(text)

    def flush(self) -> None:
        self._unless_unread(self.unguarded.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unguarded, name)

    def _unless_unread(self, call: Callable[..., object], *arguments: str) -> None:
        try:
            call(*arguments)
        except BrokenPipeError:
            _discard(self.unguarded.fileno())


def prepare_streams() -> None:
    # A standard stream that is closed would go to the next socket or file that is opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout, sys.stderr = _prepared(sys.stdout), _prepared(sys.stderr)


def _prepared(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if isinstance(stream.buffer, io.RawIOBase):
        # With PYTHONUNBUFFERED, Python silently drops the rest of a write that is interrupted.
        descriptor, encoding = stream.fileno(), stream.encoding
        stream = os.fdopen(descriptor, "w", buffering=1, encoding=encoding, closefd=False)
    stream.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    return cast(TextIO, _Guarded(stream))


def for_styles(stream: TextIO) -> TextIO:
    """Where our own escape sequences can be written, around text that is printable already."""
    return stream.unguarded if isinstance(stream, _Guarded) and stream.isatty() else stream


def finish_stdout() -> None:
    """Write what still can be. Python tries again on exit, and would then change the exit code."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        _discard(1)


def _discard(descriptor: int) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
