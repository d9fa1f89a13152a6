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
from nexusnotify_tools.files import BadRow, ReadOptions, RowReader, UnreadableFile
from nexusnotify_tools.files.cells import Survey
from nexusnotify_tools.files.columns import EventTemplate
from nexusnotify_tools.files.jsonlines import read_json_lines, read_values
from nexusnotify_tools.files.lines import Block, Lines
from nexusnotify_tools.files.records import Batch, Records
from nexusnotify_tools.files.rows import STDIN_NAME, RowMaker

_STDIN = "-"

# Rows, and the name of the place that they came from.
Item = tuple[str, Batch]


class OneInput(NamedTuple):
    event: str
    data: Any


class LineInput:
    """A notification for each line of standard input, as soon as the line is complete."""

    may_wait = True

    def __init__(self, event: str, as_json: bool, encoding: str | None) -> None:
        self._event = event
        self._as_json = as_json
        self._encoding = encoding

    def __iter__(self) -> Iterator[Item]:
        _prompt()
        with opened(_STDIN) as (name, stream):
            for block in Lines(stream, self._encoding, partial(note, name)).blocks():
                yield name, [block] if isinstance(block, BadRow) else self._rows(block)

    def _rows(self, block: Block) -> Batch:
        if self._as_json:
            records = read_values(block)
        else:
            records = Records(range(block.line, block.line + len(block.texts)), block.texts)
        count = len(records.lines)
        return list(records.rows([self._event] * count, [None] * count))


class ObjectInput:
    """A row for each JSON object on standard input, as soon as its line is complete."""

    may_wait = True

    def __init__(self, event: str, options: ReadOptions) -> None:
        self._template = EventTemplate(event)
        self._options = options

    def __iter__(self) -> Iterator[Item]:
        _prompt()
        with opened(_STDIN) as (name, stream):
            warn = partial(note, name)
            maker = RowMaker(self._template, self._options, (), warn)  # it cannot look ahead
            for records in read_json_lines(Lines(stream, self._options.encoding, warn).blocks()):
                yield name, maker.make(records)


class FileInput:
    """The rows of several files, one file after another."""

    def __init__(self, paths: Sequence[str], event: str, options: ReadOptions) -> None:
        """Each is checked before any gives a row, so that a second try repeats none."""
        EventTemplate(event)
        self._paths = paths
        self._event = event
        self._options = options
        self._survey = Survey()
        self._reader: RowReader | None = None
        self._bytes_before = self._line = 0
        self.may_wait = True  # for the next item: from a pipe, or while a file is surveyed

        # A pipe can be read only once, and has no size.
        files = [path for path in paths if not _is_pipe(path)]
        for path in files if len(paths) > 1 else ():  # one alone is checked as it is read
            with opened(path) as (name, stream):
                next(
                    iter(RowReader(stream, name, event, options, lambda _: None, self._survey)),
                    None,
                )
        sizes = list(map(_size_of, files))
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
                for batch in self._reader.batches():
                    for run in batch[-1:]:
                        self._line = run.line if isinstance(run, BadRow) else run.lines[-1]
                    self.may_wait = not stream.seekable()
                    yield name, batch
            self.may_wait = True
            yield name, []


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


def _size_of(path: str) -> int:
    with opened(path):  # for its errors
        return Path(path).stat().st_size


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
