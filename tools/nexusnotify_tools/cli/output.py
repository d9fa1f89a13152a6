"""Text for people. What came from users or peers is never markup or a terminal command."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

# Control characters, line separators, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A secret or a token, even cut short, or a secret without its prefix. Ids are shorter than that.
_SECRET_LIKE = re.compile(r"nn[st]1[_.][\w.-]+|[0-9a-f]{48,}", re.IGNORECASE)


def prepare_streams() -> None:
    # A standard stream that is closed would go to the next socket or file that is opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout, sys.stderr = _lossless(sys.stdout), _lossless(sys.stderr)


def _lossless(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if isinstance(stream.buffer, io.RawIOBase):
        # With PYTHONUNBUFFERED, Python silently drops the rest of a write that is interrupted.
        descriptor, encoding = stream.fileno(), stream.encoding
        stream = os.fdopen(descriptor, "w", buffering=1, encoding=encoding, closefd=False)
    stream.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    return stream


def finish_stdout() -> None:
    """Write what still can be. Python tries again on exit, and would then change the exit code."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def without_secrets(text: str) -> str:
    """For messages that quote what was typed: a secret may have been pasted in the wrong place."""
    return _SECRET_LIKE.sub("(hidden)", text)


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would act on spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    if sys.stderr:
        sys.stderr.write(printable(message) + "\n")
        sys.stderr.flush()


def report_lost_nodes() -> None:
    """A client finds a node again by itself. Without a word, the wait would look like a lull."""
    logging.getLogger("nexusnotify").setLevel(logging.INFO)


def write_stdout(data: bytes) -> None:
    """Write at once. It takes no lock, so a thread that is stuck here cannot hold up the exit."""
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(1, unwritten) :]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | list[str]]]) -> None:
    """Print aligned columns. A list is one cell of several lines. Nothing is ever cut short."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=any(headings), pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = ([cell] if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text("\n".join(map(printable, lines))) for lines in cells))
    # In a pipe nothing wraps, so that `grep` sees whole ids.
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def short_id(node_or_source_id: str) -> str:
    return node_or_source_id[:8]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
