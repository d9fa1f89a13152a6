"""Finds the columns that the user names, in options and in an event's `{column}` fields."""

import difflib
import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from nexusnotify.errors import InvalidEvent
from nexusnotify.events import normal_event
from nexusnotify.limits import quoted
from nexusnotify_tools.files.model import Ambiguous

_TEMPLATE_PART = re.compile(r"\{\{|\}\}|\{[^{}]+\}|[{}]|[^{}]+")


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
        if isinstance(value, dict | list):
            raise ValueError(f"{quoted(self.name)} holds a list or an object, not a single value")
        return "" if value is None else json.dumps(value).removesuffix(".0")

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
        # A fault in the fixed parts would otherwise be reported once for every row.
        normal_event("".join(p if isinstance(p, str) else f"{{{p.name}}}" for p in self._parts))

    def fill(self, cells: Mapping[str, Any]) -> str:
        """Raises ValueError if a field's cell is blank or missing."""
        event = ""
        for part in self._parts:
            if isinstance(part, str):
                event += part
            elif text := part.text(cells):
                event += text
            else:
                raise ValueError(f"column {quoted(part.name)} is blank, but the event needs it")
        return event
