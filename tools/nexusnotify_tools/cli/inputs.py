"""What `pub` can read: an argument, lines or JSON objects on standard input, and files."""

import codecs
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nexusnotify_tools.cli.output import say
from nexusnotify_tools.files import BadRow, ReadOptions, Row, RowReader, UnreadableFile
from nexusnotify_tools.files.cells import Survey
from nexusnotify_tools.files.columns import EventTemplate
from nexusnotify_tools.files.jsonlines import parse_json, read_json_lines
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.rows import STDIN_NAME, RowMaker

_STDIN = "-"

# A row, and the name of the place that it came from.
Item = tuple[str, Row | BadRow]


class OneInput(NamedTuple):
    event: str
    data: Any


class LineInput:
    """A notification for each line of standard input, as soon as the line is complete."""

    def __init__(self, event: str, as_json: bool, encoding: str | None) -> None:
        self._event = event
        self._as_json = as_json
        self._encoding = encoding

    def __iter__(self) -> Iterator[Item]:
        _prompt()
        with opened(_STDIN) as (name, stream):
            for item in Lines(stream, self._encoding, partial(note, name)):
                if isinstance(item, BadRow):
                    yield name, item
                elif not self._as_json:
                    yield name, Row(item[0], self._event, item[1])
                elif item[1].strip():
                    yield name, self._json_row(*item)

    def _json_row(self, number: int, text: str) -> Row | BadRow:
        try:
            return Row(number, self._event, parse_json(text))
        except ValueError as error:
            return BadRow(number, str(error))


class ObjectInput:
    """A row for each JSON object on standard input, as soon as its line is complete."""

    def __init__(self, event: str, options: ReadOptions) -> None:
        self._template = EventTemplate(event)
        self._options = options

    def __iter__(self) -> Iterator[Item]:
        _prompt()
        with opened(_STDIN) as (name, stream):
            warn = partial(note, name)
            maker = RowMaker(self._template, self._options, (), warn)  # it cannot look ahead
            for row in maker.make_all(read_json_lines(Lines(stream, self._options.encoding, warn))):
                yield name, row


class FileInput:
    """The rows of several files, one file after another."""

    def __init__(self, paths: Sequence[str], event: str, options: ReadOptions) -> None:
        """Raises UnreadableFile at once for any of them, so that a second try repeats no row."""
        EventTemplate(event)
        self._paths = paths
        self._event = event
        self._options = options
        self._survey = Survey()
        self._reader: RowReader | None = None
        self._bytes_before = self._line = 0

        # A pipe can be read only once, and has no size.
        files = [path for path in paths if not _is_pipe(path)]
        for path in files:
            with opened(path) as (name, stream):
                next(
                    iter(RowReader(stream, name, event, options, lambda _: None, self._survey)),
                    None,
                )
        sizes = [Path(path).stat().st_size for path in files]
        self.total_bytes = sum(sizes) if len(files) == len(paths) else None

    @property
    def bytes_done(self) -> int:
        return self._bytes_before + (self._reader.position_of(self._line) if self._reader else 0)

    def __iter__(self) -> Iterator[Item]:
        for path in self._paths:
            with opened(path) as (name, stream):
                self._bytes_before, self._line = self.bytes_done, 0
                self._reader = RowReader(
                    stream, name, self._event, self._options, partial(note, name), self._survey
                )
                for row in self._reader:
                    self._line = row.line
                    yield name, row


Input = OneInput | LineInput | ObjectInput | FileInput


def text_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # refuses codecs that are not for text, such as hex
    except LookupError:
        raise ValueError(f"there is no text encoding {name!r}; try utf-8 or cp1252") from None
    return codecs.lookup(name).name


def note(name: str, message: str) -> None:
    say(f"{name}: note: {message}")


def _prompt() -> None:
    if sys.stdin and sys.stdin.isatty():
        say("each line that you type is published; end with Ctrl-D")


def _is_pipe(path: str) -> bool:
    return path == _STDIN or Path(path).is_fifo() or Path(path).is_char_device()


@contextmanager
def opened(path: str) -> Iterator[tuple[str, io.BufferedReader]]:
    """Open a file, and put its name in front of whatever is wrong with it."""
    name = STDIN_NAME if path == _STDIN else path
    try:
        # Not `sys.stdin`: Python aborts at exit if a thread is still waiting inside that.
        with open(0, "rb", closefd=False) if path == _STDIN else Path(path).open("rb") as stream:
            yield name, stream
    except UnreadableFile as error:
        raise UnreadableFile(f"{name}: {error}") from None
    except OSError as error:
        raise UnreadableFile(f"{name}: {error.strerror or error}") from None
