"""From bytes to numbered lines of text: gzip, encodings, line ends and the limit on length."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

from nexusnotify_tools.files.model import MAX_ROW_CHARS, SAMPLE_LINES, BadRow, UnreadableFile, Warn

Line = tuple[int, str]

READ_FAILURES = (EOFError, zlib.error, OSError, UnicodeError)

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"PAR1\x15": "a Parquet file; export it as CSV or JSON Lines",
    b"SQLite format 3\0": "a database; export a table as CSV",
    b"%PDF-": "a PDF document",
    b"BZh91AY": "compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark starts this one
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
UNDECODED = re.compile("[\udc00-\udcff]")
_DECODED = re.compile("[^\0-\x7f\udc00-\udcff]")
# Western text has accented letters here and there. Other scripts make whole words of such bytes.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[\udc81\udc8d\udc8f\udc90\udc9d]")


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, but for any byte, so that it works for UTF-16 too."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("nexusnotify.keep_bytes", _keep_bytes)


class Readable(Protocol):
    def read1(self, size: int, /) -> bytes: ...


class _Peeked(io.RawIOBase):
    """A stream whose first bytes have been looked at. Pipes cannot seek back."""

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self.head = bytearray()
        self._failure: Exception | None = None
        self.position = 0
        # Stop at a line end, so that a short first line on a pipe is not held back.
        self.look_ahead(16, 1)

    def look_ahead(self, size: int, lines: int) -> None:
        """Lengthen the head. A failure is kept until what came before it has been read."""
        lines -= self.head.count(b"\n")
        try:
            while len(self.head) < size and lines > 0 and not self._failure:
                if not (more := self._stream.read1(4096)):
                    return
                self.head += more
                lines -= more.count(b"\n")
        except READ_FAILURES as error:
            self._failure = error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = bytes(self.head[self.position : self.position + len(buffer)])
        if not chunk and self._failure:
            raise self._failure
        chunk = chunk or self._stream.read1(len(buffer))
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)


class Lines:
    """The lines of a stream, without their ends, each given as soon as it has arrived."""

    def __init__(self, stream: Readable, encoding: str | None, warn: Warn) -> None:
        self._stream = stream
        self._encoding = encoding
        self._warn = warn
        self._raw: _Peeked | None = None
        self._content: _Peeked | None = None
        self._number = 1
        self._seen_windows_1252 = False

    def position_of(self, line: int) -> int:
        """Roughly how many bytes of the stream lead up to a line. Reading runs ahead of that."""
        return self._raw.position * min(line, self._number) // self._number if self._raw else 0

    def start(self) -> str:
        """The first of the text, by which to tell its format. Call it before reading."""
        content = self._unpacked()
        content.look_ahead(MAX_ROW_CHARS, SAMPLE_LINES)
        try:
            text = content.head.decode(self._encoding or "utf-8", "replace")
        except UnicodeError:
            return ""  # reading gives the cause
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def chunks(self, declared: str | None) -> Iterator[str]:
        """The text in pieces, from its first mark, in place of the lines. Raises READ_FAILURES.

        `declared` is the encoding that the text itself names.
        """
        with suppress(LookupError, UnicodeError):
            # One that could not have spelled the declaration is left over from an earlier saving.
            if declared and b"<?".decode(declared) == "<?":
                self._encoding = self._encoding or declared
        text = self._open()
        yield text.read(4096).lstrip("\ufeff \t\n")
        while chunk := text.read(4096):
            yield chunk

    def whole(self, limit_chars: int) -> str:
        """All of the text, in place of the lines. Raises UnreadableFile."""
        parts = []
        size = 0
        for item in self.up_to(limit_chars):
            if isinstance(item, BadRow):
                raise UnreadableFile(f"line {item.line}: {item.cause}")
            parts.append(item[1])
            size += len(item[1]) + 1
            if size > limit_chars:
                raise UnreadableFile(f"the text is over {limit_chars:,} characters long")
        return "\n".join(parts)

    def __iter__(self) -> Iterator[Line | BadRow]:
        return self.up_to(MAX_ROW_CHARS)

    def up_to(self, limit_chars: int) -> Iterator[Line | BadRow]:
        """The lines, with another limit on their length."""
        number = 1
        try:
            text = self._open()
            for number in count(1):
                line = text.readline(limit_chars + 1)
                if not line:
                    return
                self._number = number
                if len(line) > limit_chars and not line.endswith("\n"):
                    while line and not line.endswith("\n"):
                        line = text.readline(MAX_ROW_CHARS)
                    yield BadRow(number, f"the line is over {limit_chars:,} characters long")
                elif line.isascii():
                    yield number, line.removesuffix("\n")
                else:
                    # Files that were joined with `cat` have a byte order mark in the middle.
                    yield self._check(number, line.removesuffix("\n").removeprefix("\ufeff"))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            yield BadRow(number, f"the gzip data is damaged or cut short ({error})")
        except (OSError, UnicodeError) as error:
            yield BadRow(number, f"reading failed, and the rest is unread ({error})")

    def _unpacked(self) -> _Peeked:
        if self._content:
            return self._content
        content = self._raw = _Peeked(self._stream)
        if content.head.startswith(_GZIP):
            content = _Peeked(gzip.GzipFile(fileobj=io.BufferedReader(content)))
        for magic, what in _OTHER_FORMATS.items():
            if content.head.startswith(magic):
                raise UnreadableFile(f"this is {what}")
        self._encoding = self._encoding or _evident_encoding(bytes(content.head))
        self._content = content
        return content

    def _open(self) -> io.TextIOWrapper:
        content = self._unpacked()
        return io.TextIOWrapper(
            io.BufferedReader(content), self._encoding or "utf-8", "nexusnotify.keep_bytes"
        )

    def _check(self, number: int, line: str) -> Line | BadRow:
        """Deal with bytes that did not decode. The first may come anywhere in the file."""
        undecided = not self._encoding and not self._seen_windows_1252
        # Other encodings hit valid UTF-8 by chance, but not without leaving bytes undecoded.
        if undecided and len(_DECODED.findall(line)) > len(UNDECODED.findall(line)):
            self._encoding = "utf-8"
        if not UNDECODED.search(line):
            return number, line
        if self._encoding:
            return BadRow(number, f"the line is not valid {self._encoding} (see --encoding)")
        raw = line.encode("utf-8", "surrogateescape")
        if _NOT_WESTERN.search(raw.decode("ascii", "surrogateescape")):
            raise UnreadableFile(
                f"line {number} is neither UTF-8 nor Windows-1252 text; name the encoding "
                "with --encoding (such as cp1251, gbk or shift_jis)"
            )
        if not self._seen_windows_1252:
            self._seen_windows_1252 = True
            self._warn(
                f"line {number} is not UTF-8, so it is read as Windows-1252 (see --encoding)"
            )
        return number, raw.decode("cp1252")


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark: every other byte of Latin text is zero.
    even, odd = head[0:16:2], head[1:16:2]
    if len(head) >= 4 and all(even) and not any(odd):
        return "utf-16-le"
    if len(head) >= 4 and all(odd) and not any(even):
        return "utf-16-be"
    return None
