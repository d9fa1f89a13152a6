"""Splits a file into its JSON values: one document, one on each line, or an RFC 7464 sequence."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from nexusnotify.limits import MIB
from nexusnotify_tools.files.jsonlines import new_decoder
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.model import BadRow, UnreadableFile

MAX_DOCUMENT_CHARS = 256 * MIB
RECORD_SEPARATOR = "\x1e"

_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")


class Repeating(dict[str, Any]):
    """An object that has a name twice. To raise would lose the objects around it."""

    name: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    marked = Repeating(members)
    marked.name = Counter(name for name, _ in pairs).most_common(1)[0][0]
    return marked


_DECODER = new_decoder(_object)
_NESTING = {dict, list, Repeating}
_SKIPPER = json.JSONDecoder(parse_int=str)


def repeated_name(value: Any) -> str | None:
    """A name that some object in a value has twice."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Repeating):
            return value.name
        if type(value) in _NESTING:
            members = value.values() if isinstance(value, dict) else value
            waiting += [member for member in members if type(member) in _NESTING]
    return None


class Document(NamedTuple):
    """A JSON value, which starts on `line`, and at `start` in `text`."""

    line: int
    value: Any
    text: str
    start: int

    def lines_of_items(self, member: str) -> Iterator[int]:
        """The line of each item of the list that is this value, or else that member of it."""
        text, at = self.text, self.start

        def after(at: int) -> int:
            return _past(_PUNCTUATION, text, _SKIPPER.raw_decode(text, at)[1])

        if text[at] == "{":
            at = _past(_SPACE, text, at + 1)
            while _SKIPPER.raw_decode(text, at)[0] != member:
                at = after(after(at))
            at = after(at)
        line, counted, at = self.line, self.start, _past(_SPACE, text, at + 1)
        while text[at] != "]":
            line += text.count("\n", counted, at)
            yield line
            counted, at = at, after(at)


def read_documents(lines: Lines) -> Iterator[Document | BadRow | None]:
    """Broken JSON is a BadRow where the next value can be found, and else UnreadableFile.

    None comes before each wait for input.
    """
    if has_one_on_each_line(lines.start()):
        for block in lines.blocks(MAX_DOCUMENT_CHARS):
            if isinstance(block, BadRow):
                yield block
                continue
            for line, text in enumerate(block.texts, block.line):
                yield from _values(text.replace(RECORD_SEPARATOR, " "), line)
            yield None
        return
    records = lines.whole(MAX_DOCUMENT_CHARS).split(RECORD_SEPARATOR)
    line = 1
    for record in records:
        values = list(_values(record, line))
        if len(records) == 1 and values and isinstance(fault := values[-1], BadRow):
            raise UnreadableFile(f"line {fault.line}: {fault.cause}")
        yield from values
        line += record.count("\n")


def has_one_on_each_line(start: str) -> bool:
    texts = [text for line in start.split("\n") if (text := line.strip())]
    whole = sum(text[0] == "{" and text[-1] == "}" for text in texts)
    # The items of a list can also have a line each.
    opens_a_list = texts and (texts[0][0] == "[" or '"features"' in start) and texts[0][-1] != "}"
    return len(texts) > 1 and whole * 2 >= len(texts) and not opens_a_list


def _values(text: str, first_line: int) -> Iterator[Document | BadRow]:
    line, end, counted = first_line, 0, 0
    while (start := _past(_SPACE, text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON at character {error.colno} ({error.msg})"
            yield BadRow(first_line + error.lineno - 1, cause)
            return
        except RecursionError:
            yield BadRow(line, "the JSON is nested too deeply")
            return
        yield Document(line, value, text, start)


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
