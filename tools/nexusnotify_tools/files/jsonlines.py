"""Reads JSON Lines. Values keep the types that the file gives them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify_tools.files.lines import Line
from nexusnotify_tools.files.model import BadRow, Record, UnreadableFile
from nexusnotify_tools.files.numbers import plain_number

_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_OBJECT = re.compile(r"""\{\s*["'}]""")
_DOCUMENT = re.compile(r"\{$|\[\s*(\{|\]?$)")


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


def read_json_lines(lines: Iterable[Line | BadRow]) -> Iterator[Record | BadRow]:
    for item in lines:
        if isinstance(item, BadRow):
            yield item
            continue
        number, text = item
        if not text.strip():
            continue
        try:
            value = parse_json(text)
        except ValueError as error:
            yield BadRow(number, str(error))
            continue
        if isinstance(value, dict):
            yield Record(number, value, value)
        else:
            yield BadRow(number, f"{quoted(text.strip())} is not a JSON object")
