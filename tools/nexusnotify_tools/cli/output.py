"""Text for people. What came from users or peers is never markup or a terminal command."""

import io
import json
import logging
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from nexusnotify.errors import NexusNotifyError
from nexusnotify.model import Gap
from nexusnotify.printable import printable
from nexusnotify_tools.cli.streams import for_styles


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    if sys.stderr:
        sys.stderr.write(printable(message) + "\n")
        sys.stderr.flush()


def report_lost_nodes() -> None:
    """A client finds a node again by itself. Without a word, the wait would look like a lull."""
    logging.getLogger("nexusnotify").setLevel(logging.INFO)


def print_secret(text: str) -> None:
    """With `> FILE`, the shell has made a file that others can read."""
    try:
        descriptor = sys.stdout.fileno()
    except (AttributeError, io.UnsupportedOperation):  # there is none, or it is not the system's
        pass
    else:
        _keep_private(descriptor)
    print(text, flush=True)


def _keep_private(descriptor: int) -> None:
    mode = os.fstat(descriptor).st_mode
    if sys.platform != "win32" and stat.S_ISREG(mode) and mode & 0o077:
        try:
            os.fchmod(descriptor, mode & 0o600)
        except OSError as error:
            raise NexusNotifyError(
                f"others can use the output file (mode {stat.S_IMODE(mode):04o}), which cannot be "
                f"made 0600: {error.strerror} (write to a file of your own)"
            ) from None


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
    is_terminal = sys.stdout.isatty()
    console = Console(width=None if is_terminal else 100_000, force_terminal=is_terminal)
    with console.capture() as captured:
        console.print(table)
    lines = (line.rstrip() for line in captured.get().splitlines())
    print("\n".join(lines), file=for_styles(sys.stdout), flush=True)


def short_id(node_or_source_id: str) -> str:
    return node_or_source_id[:8]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class GapCount:
    def __init__(self) -> None:
        self._count, self._first = 0, ""

    def add(self, gap: Gap) -> str:
        """Return it in words."""
        end = "onwards" if gap.last is None else f"to {gap.last}"
        source = f"{gap.source_name or short_id(gap.source)}, numbers {gap.first} {end}"
        text = f"{source if gap.source else 'unknown sources'} ({gap.reason})"
        self._count, self._first = self._count + 1, self._first or text
        return text

    def losses(self) -> list[str]:
        if not self._count:
            return []
        gaps = counted(self._count, "gap") + (", the first" if self._count > 1 else "")
        return [f"the output is incomplete: it met {gaps} from {self._first}"]


def overrun_text(count: int) -> str:
    return (
        f"{counted(count, 'subscription')} could not keep up, and may lack some notifications "
        "(overrun: read faster, or publish more slowly)"
    )
