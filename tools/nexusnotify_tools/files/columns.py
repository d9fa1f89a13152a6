"""Finds the columns that the user names, in options and in an event's `{column}` fields."""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from nexusnotify.errors import InvalidEvent
from nexusnotify.events import normal_event
from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous
from nexusnotify_tools.files.records import Records

_TEMPLATE_PART = re.compile(r"\{\{|\}\}|\{[^{}]+\}|[{}]|[^{}]+")


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """A name without the differences that people do not mean: `# Vehicle ID` is `vehicle_id`."""
    return re.sub(r"^#+(?=.)|[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


class Column:
    """A column that the user named, however the file spells it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._spelling = name

    def is_among(self, names: Collection[str]) -> bool:
        return folded(self.name) in map(folded, names)

    def value(self, cells: Mapping[str, Any]) -> Any:
        """Raises ValueError if there is none."""
        if self.name in cells:
            return cells[self.name]
        if self._spelling not in cells:
            self._spelling = self.spelling_in(cells)
        return cells[self._spelling]

    def text(self, cells: Mapping[str, Any]) -> str:
        """The cell's text, which is empty for a blank. Raises ValueError if there is none."""
        value = cells[self.name] if self.name in cells else self.value(cells)
        if isinstance(value, str):
            return value if value.isascii() else unicodedata.normalize("NFC", value)
        if type(value) is int or (type(value) is float and math.isfinite(value)):
            return repr(value).removesuffix(".0")
        if isinstance(value, dict | list):
            raise ValueError(f"{quoted(self.name)} holds a list or an object, not a single value")
        return "" if value is None else json.dumps(value)

    def texts(self, records: Records) -> Sequence[str]:
        """The `text` of each row. One that has none becomes a bad row."""
        if records.columns:
            with suppress(ValueError):
                cells: Sequence[str] = self.value(records.columns)
                return cells
        else:
            values: list[Any] = [cells.get(self.name) for cells in records.cells]
            if {*map(type, values)} == {str} and "".join(values).isascii():
                return values
        return records.each(self.text, records.cells, bad="")

    def filled(self, texts: Sequence[str], records: Records, user: str) -> Sequence[str]:
        """Make a bad row of each blank."""
        if not all(texts):
            error = ValueError(f"column {quoted(self.name)} is blank, but {user} needs it")
            records.faults = {at: error for at, t in enumerate(texts) if not t} | records.faults
        return texts

    def spelling_in(self, names: Collection[str]) -> str:
        """Raises ValueError, with the choices, unless exactly one of the names is this column."""
        if self.name in names:
            return self.name
        matches = [name for name in names if folded(name) == folded(self.name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(map(quoted, matches))
            raise Ambiguous(f"column {quoted(self.name)} may be {choices}; spell it exactly")
        listed = ", ".join(map(quoted, list(names)[:20])) + ", ..." * (len(names) > 20)
        close = difflib.get_close_matches(self.name, names, n=1)
        hint = f" (did you mean {quoted(close[0])}?)" if close else ""
        raise ValueError(f"there is no column {quoted(self.name)}{hint}; the columns are {listed}")


class EventTemplate:
    """An event id with `{column}` fields. `{{` and `}}` stand for braces."""

    def __init__(self, template: str) -> None:
        self._parts: list[str | Column] = []
        for part in _TEMPLATE_PART.findall(template):
            if part in ("{", "}"):
                raise InvalidEvent(
                    f"the event {quoted(template)} has a stray {part!r}; write a field as "
                    f"{{column}}, or {part * 2} for the brace itself"
                )
            if part in ("{{", "}}"):
                self._parts.append(part[0])
            else:
                self._parts.append(Column(part[1:-1]) if part.startswith("{") else part)
        self.columns = [part for part in self._parts if isinstance(part, Column)]
        self.text = "".join(p if isinstance(p, str) else f"{{{p.name}}}" for p in self._parts)
        # A fault in the fixed parts would otherwise be reported once for every row.
        normal_event(self.text)

    def fill(self, records: Records) -> list[str]:
        """Each row's event. One whose cell for a field is blank or missing becomes a bad row."""
        parts = [
            [part] * len(records.lines)
            if isinstance(part, str)
            else part.filled(part.texts(records), records, "the event")
            for part in self._parts
        ]
        return list(map("".join, zip(*parts, strict=True)) if len(parts) > 1 else parts[0])
