"""From bytes to numbered lines of text. xopen unpacks them, and chardet names their encoding."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from typing import Any, NamedTuple

from xopen import xopen

from nexusnotify_tools.files.model import MAX_ROW_CHARS, SAMPLE_LINES, BadRow, UnreadableFile, Warn

Line = tuple[int, str]

UNDECODED = re.compile("[\udc80-\udcff]")

_CHUNK_BYTES = 32 * 1024
_BLOCK_LINES = 400
_BLOCK_CHARS = 256 * 1024
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_TO_FIRST_OTHER_LINE = re.compile(rb"[\x00-\x7f]*+[^\n]*+")
_CONTROLS = bytes(range(32))
# Western text has accented letters here and there. Other scripts make whole words of such bytes.
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")


class Block(NamedTuple):
    """Lines that follow one another and have arrived together. `line` is the first one's number."""

    line: int
    texts: list[str]


def as_blocks(lines: Iterable[Line | BadRow]) -> Iterator[Block | BadRow]:
    for is_bad, run in groupby(lines, lambda item: isinstance(item, BadRow)):
        items: list[Any] = list(run)
        yield from items if is_bad else [Block(items[0][0], [text for _, text in items])]


def lines_of(block: Block | BadRow) -> Iterable[Line | BadRow]:
    return [block] if isinstance(block, BadRow) else enumerate(block.texts, block.line)


class ReadFailure(Exception):
    """The stream broke off. What came before has been given."""


class _Nameless(io.RawIOBase):
    """A stream without its name, which xopen would believe rather than the content."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read1(len(buffer))
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)


class Lines:
    """The lines of a stream, without their ends, each given as soon as it has arrived."""

    def __init__(self, stream: io.BufferedIOBase, encoding: str | None, warn: Warn) -> None:
        self._stream = stream
        self._origin = stream.tell() if stream.seekable() else None
        self._raw = _Nameless(stream)
        self._unread = self._unpack()
        self._head: list[bytes] = []
        self._failure: ReadFailure | None = None
        self._named = self._encoding = encoding
        self._warn = warn
        self._number = 1

    def position_of(self, line: int) -> int:
        """Roughly how many bytes of the stream lead up to a line. Reading runs ahead of that."""
        return self._raw.position * min(line + 1, self._number) // self._number

    @contextmanager
    def again(self) -> Iterator["Lines | None"]:
        """The same lines from their start, or None for a pipe. These go on where they were."""
        if self._origin is None:
            yield None
            return
        position = self._stream.tell()
        self._stream.seek(self._origin)
        yield Lines(self._stream, self._named, lambda _: None)
        self._stream.seek(position)

    def start(self) -> str:
        """The first of the text, by which to tell its format. Call it before reading."""
        size = lines = 0
        for chunk in () if self._head else self._unread:
            self._head.append(chunk)
            size, lines = size + len(chunk), lines + chunk.count(b"\n")
            if size >= MAX_ROW_CHARS or lines >= SAMPLE_LINES:
                break
        head = b"".join(self._head)
        try:
            text = head.decode(self._named or _encoding_of(head, True) or "utf-8", "replace")
        except UnicodeError:
            return ""  # reading gives the cause
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def chunks(self, declared: str | None = None) -> Iterator[str]:
        """The text in pieces, in place of the lines. Raises ReadFailure.

        `declared` is the encoding that XML names for itself.
        """
        with suppress(LookupError, UnicodeError):
            # One that did not spell the declaration is left over from an earlier saving.
            if declared and self._head[0].lstrip().startswith("<?xml".encode(declared)):
                self._encoding = self._named or declared
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        try:
            for text in self._decode(chain(self._head, self._unread)):
                text = line_ends.decode(text)
                self._number += text.count("\n")
                yield text
        except UnicodeError as error:
            raise ReadFailure(f"reading failed, and the rest is unread ({error})") from None
        yield line_ends.decode("", final=True)
        if self._failure:
            raise self._failure

    def whole(self, limit_chars: int) -> str:
        """All of the text, in place of the lines. Raises UnreadableFile."""
        parts = []
        size = 0
        for block in self.blocks(limit_chars):
            if isinstance(block, BadRow):
                raise UnreadableFile(f"line {block.line}: {block.cause}")
            parts.append("\n".join(block.texts))
            size += len(parts[-1]) + 1
            if size > limit_chars:
                raise UnreadableFile(f"the text is over {limit_chars:,} characters long")
        return "\n".join(parts)

    def __iter__(self) -> Iterator[Line | BadRow]:
        return chain.from_iterable(map(lines_of, self.blocks()))

    def blocks(self, limit_chars: int = MAX_ROW_CHARS) -> Iterator[Block | BadRow]:
        """The lines in blocks. One that is longer than the limit is a BadRow."""
        blocks = self._arrivals(limit_chars)
        return blocks if self._origin is None else _gathered(blocks)

    def _arrivals(self, limit_chars: int) -> Iterator[Block | BadRow]:
        number, size = 1, 0
        begun: list[str] = []  # the line whose end has not come yet
        try:
            for text in self.chunks():
                *ended, rest = text.split("\n")
                if ended:
                    ended[0] = "".join([*begun, ended[0]])
                    if size + len(text) <= limit_chars and _is_sound(text) and _is_sound(ended[0]):
                        yield Block(number, ended)
                    else:
                        lines = enumerate(ended, number)
                        yield from as_blocks(self._check(*line, limit_chars) for line in lines)
                    number, size, begun = number + len(ended), 0, []
                if size <= limit_chars:
                    begun.append(rest)
                    size += len(rest)
        except ReadFailure as failure:
            yield BadRow(number, str(failure))
        else:
            yield from as_blocks([self._check(number, "".join(begun), limit_chars)] if size else [])

    def _check(self, number: int, line: str, limit_chars: int) -> Line | BadRow:
        if len(line) > limit_chars:
            return BadRow(number, f"the line is over {limit_chars:,} characters long")
        if UNDECODED.search(line):
            return BadRow(number, f"the line is not valid {self._encoding} (see --encoding)")
        return number, line.removeprefix("\ufeff")  # files joined with `cat` have several marks

    def _unpack(self) -> Iterator[bytes]:
        try:
            content: Any = xopen(io.BufferedReader(self._raw), "rb", threads=0)
            while chunk := content.read1(_CHUNK_BYTES):
                while not self._encoding and _is_cut(chunk) and (more := content.read(1)):
                    chunk += more
                yield chunk
        except Exception as error:  # each kind of packing has errors of its own
            cause = "the data is damaged or cut short, and the rest is unread"
            self._failure = ReadFailure(f"{cause} ({error})")

    def _decode(self, chunks: Iterator[bytes]) -> Iterator[str]:
        """ASCII reads alike in each encoding, so the first line that is not ASCII settles it."""
        chunk = b""
        if not self._encoding:
            for count, chunk in enumerate(chunks):
                if not chunk.isascii() or (not count and _starts_with_zeros(chunk)):
                    self._encoding = self._settle(chunk, is_start=not count)
                    break
                yield chunk.decode("ascii")
        if not self._encoding:
            return
        yield from codecs.iterdecode(chain([chunk], chunks), self._encoding, "surrogateescape")

    def _settle(self, chunk: bytes, is_start: bool) -> str:
        encoding = _encoding_of(chunk, is_start)
        if not encoding:
            raise UnreadableFile(
                "this is not text, or it needs --encoding (such as utf-16-le); unpack a zip "
                "archive, and export an Excel workbook, a Parquet file or a database as CSV"
            )
        if encoding == "cp1252":
            other = _OTHER_SCRIPT.search(chunk)
            line = self._number + (chunk[: other.start()] if other else _evidence(chunk)).count(
                b"\n"
            )
            if other:
                raise UnreadableFile(
                    f"line {line} is neither UTF-8 nor Windows-1252 text; name the encoding "
                    "with --encoding (such as cp1251, gbk or shift_jis)"
                )
            self._warn(f"line {line} is not UTF-8, so it is read as Windows-1252 (see --encoding)")
        return encoding


def _gathered(blocks: Iterable[Block | BadRow]) -> Iterator[Block | BadRow]:
    """Join the blocks of a file with long lines, since each column of a block has a fixed cost."""
    held = None
    try:
        for block in blocks:
            if isinstance(block, Block):
                held = Block(held.line, held.texts + block.texts) if held else block
                if len(held.texts) < _BLOCK_LINES and sum(map(len, held.texts)) < _BLOCK_CHARS:
                    continue
            yield from [held] if held else []
            yield from [block] if isinstance(block, BadRow) else []
            held = None
    except UnreadableFile:
        yield from [held] if held else []  # the lines before it still go
        raise
    yield from [held] if held else []


def _is_sound(text: str) -> bool:
    return text.isascii() or not ("\ufeff" in text or UNDECODED.search(text))


def _is_cut(chunk: bytes) -> bool:
    """Whether it may end inside a character or a byte order mark, which would mislead chardet."""
    is_stub = len(chunk) < 4 and not chunk.isascii() and not chunk.endswith(b"\n")
    return is_stub or (chunk[-1] > 0x7F and len(chunk) < _CHUNK_BYTES + 64)


def _evidence(data: bytes) -> bytes:
    """Up to the end of the first line that is not ASCII, so later damage costs only its row."""
    match = _TO_FIRST_OTHER_LINE.match(data)
    return match[0] if match else data


def _starts_with_zeros(data: bytes) -> bool:
    """As UTF-16 and binary files do. A zero further down is only a character."""
    return b"\0" in data[: data.find(b"\n") + 2 if b"\n" in data else None]


def _encoding_of(data: bytes, is_start: bool) -> str | None:
    """None for what is not text."""
    is_wide = is_start and _starts_with_zeros(data)
    if data.isascii() and not is_wide:
        return "utf-8"
    import chardet

    evidence = data if is_wide else _evidence(data).translate(None, _CONTROLS)
    return chardet.detect(
        evidence, include_encodings=_ENCODINGS, compat_names=False, max_bytes=len(evidence)
    )["encoding"]
