"""Reads JSON Lines. Values keep the types that the file gives them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from typing import Any

import msgspec

from nexusnotify.limits import quoted
from nexusnotify_tools.files.lines import Block, Line
from nexusnotify_tools.files.model import BadRow, UnreadableFile
from nexusnotify_tools.files.numbers import plain_number
from nexusnotify_tools.files.records import Records

_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_OBJECT = re.compile(r"""\{\s*["'}]""")
_DOCUMENT = re.compile(r"\{$|\[\s*(\{|\]?$)")
_SHAPES = bytes.maketrans(b"123456789", b"000000000")
_BEYOND_64_BITS = (b"0" * 20, b"-" + b"0" * 19)


def _integer(text: str) -> int | float | str:
    value = plain_number(text)
    return text if value is None else value  # beyond 64 bits, text keeps every digit


def _float(text: str) -> float | str:
    value = float(text)
    return value if math.isfinite(value) else text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"an object has the name {quoted(name)} twice")
        result[name] = value
    return result


def new_decoder(make_object: Callable[[list[tuple[str, Any]]], Any]) -> json.JSONDecoder:
    return json.JSONDecoder(parse_int=_integer, parse_float=_float, object_pairs_hook=make_object)


_DECODER = new_decoder(_object)


def parse_json(text: str) -> Any:
    """One JSON value. Raises ValueError with the cause."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at character {error.pos + 1} ({error.msg})") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def parse_usual(texts: Sequence[str]) -> list[Any] | None:
    """Their values, several times as fast. None if any may need what `parse_json` adds or says."""
    try:
        values = list(map(msgspec.json.decode, texts))
        written, again = "\n".join(texts).encode(), msgspec.json.encode(values)
    except (ValueError, RecursionError):
        return None
    # A name that comes twice is kept once, so a colon is lost, unless an escape makes up for it.
    if again.count(b":") != written.count(b":") or b"\\u003a" in written.lower():
        return None
    shapes = written.translate(_SHAPES)
    return None if any(digits in shapes for digits in _BEYOND_64_BITS) else values


def read_values(block: Block) -> Records:
    """The JSON value of each line that is not blank."""
    filled = list(map(str.strip, block.texts))
    texts = list(compress(block.texts, filled))
    records = Records(list(compress(count(block.line), filled)))
    records.data = parse_usual(texts) or records.each(parse_json, texts, bad={})
    return records


def is_json_lines(name: str, sample: Sequence[Line | BadRow]) -> bool:
    """Go by the content, and by the name where the first line is damaged."""
    texts = [item[1].strip() for item in sample if not isinstance(item, BadRow)]
    texts = [text for text in texts if text and not text.startswith(("#", "//", "```"))]
    if texts and _DOCUMENT.match(texts[0]):
        raise UnreadableFile(
            "this is one JSON document, not JSON Lines, which has an object on each line; "
            "`jq -c '.[]'` converts an array, and `jq -c .` objects that span lines"
        )
    objects = [bool(_OBJECT.match(text)) for text in texts]
    if any(objects[:1]) or sum(objects) * 2 > len(objects):
        return True
    return bool(_NAME.search(name)) and (any(objects) or not texts or "," not in texts[0])


def read_json_lines(blocks: Iterable[Block | BadRow]) -> Iterator[Records | BadRow]:
    for block in blocks:
        if isinstance(block, BadRow):
            yield block
        elif (records := read_values(block)).lines:
            if {*map(type, records.data)} != {dict}:
                texts = [block.texts[line - block.line] for line in records.lines]
                records.data = records.each(_an_object, records.data, texts, bad={})
            records.cells = records.data
            yield records


def _an_object(value: Any, text: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(text.strip())} is not a JSON object")
    return value
