"""Reads the parts of an HTTP request strictly, so that a mistake is named and not guessed at."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from nexusnotify.errors import InvalidArgument, InvalidData, InvalidEvent
from nexusnotify.limits import MAX_DATA_DEPTH, quoted
from nexusnotify.wire.jsonform import value_from_json
from nexusnotify_transports.gateway.media import essence, is_json, parameter

JSON = "application/json"
BYTES = "application/octet-stream"
TOO_DEEP = f"is nested too deeply; the limit is {MAX_DATA_DEPTH} (flatten it)"
# What `curl -d` calls its data, unless it is told otherwise.
_FORM = "application/x-www-form-urlencoded"
_MEANT_AS_JSON = re.compile(r"\s*(\[\s*)?\{")

# Python's own list also has codecs that are not character sets, some of which take quadratic time.
_CHARSET = re.compile(
    r"utf-?8|utf-(16|32)([lb]e)?|(us-)?ascii|latin-?1|iso-8859-([1-9]|1[013-6])|windows-125[0-8]"
    r"|shift_jis|euc-(jp|kr)|gbk|gb2312|gb18030|big5|koi8-[ru]"
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+ ]\d\d:\d\d)", re.ASCII)
_SPACED_OFFSET = re.compile(r"(:\d\d(?:\.\d{1,9})?) (?=\d\d(?::?\d\d)?$)", re.ASCII)


class TooDeep(InvalidData):
    """It is JSON as far as it was read, and so must not pass for text or bytes."""


class Query:
    """A request's parameters. An unknown one is refused, since it is most likely misspelt."""

    def __init__(self, request: web.BaseRequest, *known: str) -> None:
        self._values: dict[str, list[str]] = {}
        for pair in request.rel_url.raw_query_string.replace("+", " ").split("&"):
            if not pair:
                continue
            name, _, value = pair.partition("=")
            if "%" in pair:
                try:
                    name, value = unquote(name, errors="strict"), unquote(value, errors="strict")
                except UnicodeError:
                    raise InvalidArgument("the query is not percent-encoded UTF-8") from None
            if name not in known:
                raise InvalidArgument(
                    f"there is no parameter {quoted(name)} here; "
                    f"this request takes {', '.join(known) or 'none'}"
                )
            self._values.setdefault(name, []).append(value)

    def __bool__(self) -> bool:
        return bool(self._values)

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def text(self, name: str) -> str | None:
        if not (values := self._values.get(name)):
            return None
        if len(values) > 1:
            raise InvalidArgument(f"{name} is given {len(values)} times; give it once")
        return values[0]

    def choice(self, name: str, *choices: str) -> str | None:
        value = self.text(name)
        if value is not None and value not in choices:
            raise InvalidArgument(f"{name} is {quoted(value)}; give {' or '.join(choices)}")
        return value

    def flag(self, name: str) -> bool:
        return self.choice(name, "true", "false") == "true"

    def seconds(self, name: str) -> float | None:
        value = self.text(name)
        try:
            return None if value is None else float(value)
        except ValueError:
            raise InvalidArgument(f"{name} is {quoted(value)}; give a number of seconds") from None

    def time(self, name: str) -> str | None:
        """Its text, with the plus of an offset, of which a query makes a space."""
        value = self.text(name)
        return value and _SPACED_OFFSET.sub(r"\1+", value)

    def count(self, name: str) -> int | None:
        value = self.text(name)
        if value is not None and not re.fullmatch("[0-9]{1,18}", value):
            raise InvalidArgument(f"{name} is {quoted(value)}; give a whole number from 1")
        return None if value is None else int(value)


def path_tail(request: web.BaseRequest) -> str:
    """What follows /v1/ROUTE/. The router's own decoding would let bad UTF-8 through."""
    raw = request.rel_url.raw_path.split("/", 3)[3]
    try:
        return unquote(raw, errors="strict")
    except UnicodeError:
        raise InvalidEvent(f"{quoted(raw)} in the path is not percent-encoded UTF-8") from None


def read_data(body: bytes, content_type: str) -> Any:
    """A body as the value that a Python receiver gets: JSON's own, text, or else bytes."""
    if is_json(content_type):
        return read_json(body, content_type)
    if essence(content_type) == _FORM:
        return _read_json_or_text(body, content_type)
    if essence(content_type).startswith("text/"):
        return _read_text(body, content_type)
    return body


def _read_json_or_text(body: bytes, content_type: str) -> Any:
    text = _read_text(body, content_type)
    try:
        return read_json(body, content_type)
    except InvalidData as error:
        # It may be damaged, as when a shell has eaten the quotes.
        if isinstance(error, TooDeep) or _MEANT_AS_JSON.match(text):
            raise InvalidData(f"{error}; to publish it as text, send it as text/plain") from None
        return text


def read_json(body: bytes, content_type: str, what: str = "the body") -> Any:
    text = _read_text(body, content_type).removeprefix("\ufeff")
    if not text:
        raise InvalidData("the body is empty; it must be JSON (send null for no data)")
    try:
        return value_from_json(text)
    except ValueError as error:
        raise InvalidData(f"{what} is not valid JSON ({error})") from None
    except RecursionError:
        raise TooDeep(f"the JSON {TOO_DEEP}") from None


def _read_text(body: bytes, content_type: str) -> str:
    charset = (parameter(content_type, "charset") or "utf-8").lower()
    if charset != "utf-8" and not _CHARSET.fullmatch(charset):
        raise web.HTTPUnsupportedMediaType(
            text=f"the charset {quoted(charset)} is not supported; send UTF-8"
        )
    try:
        return body.decode(charset)
    except UnicodeDecodeError as error:
        raise InvalidData(
            f"the body is not {charset} at byte {error.start + 1}; "
            f"name its charset in Content-Type, or send it as {BYTES}"
        ) from None


def read_time(text: str) -> datetime:
    """An RFC 3339 time. A leap second becomes the second before it, as datetime has none."""
    time = text.upper()
    try:
        if not _TIME.fullmatch(time):
            raise ValueError
        if time[17:19] == "60":
            time = f"{time[:17]}59{time[19:]}"
        if time[-6] == " ":  # which is what a query makes of a bare plus
            time = f"{time[:-6]}+{time[-5:]}"
        return datetime.fromisoformat(time)
    except ValueError:
        raise InvalidData(
            f"time is {quoted(text)}; give RFC 3339 with a zone, as in 2025-06-01T12:00:00Z"
        ) from None
