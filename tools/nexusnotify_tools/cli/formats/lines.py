"""A notification on each line, as text for people or as JSON."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from nexusnotify import Notification
from nexusnotify.printable import printable, printable_json
from nexusnotify.wire.jsonform import notification_to_json, value_to_json


class Format(ABC):
    """The output is what `add` returns for each batch, and then what `end` does."""

    @abstractmethod
    def add(self, batch: Sequence[Notification]) -> bytes: ...

    def end(self) -> bytes:
        return b""


class JsonLines(Format):
    def add(self, batch: Sequence[Notification]) -> bytes:
        return printable_json(b"\n".join([*map(notification_to_json, batch), b""]))


class TimedText(Format):
    def add(self, batch: Sequence[Notification]) -> bytes:
        lines = (f"{time_text(one.time)} {printable(as_text(one))}\n" for one in batch)
        return "".join(lines).encode()


def time_text(time: object) -> str:
    return value_to_json(time)[1:-1].decode()


def as_text(notification: Notification) -> str:
    data, key, location = notification.data, notification.key, notification.location
    if not isinstance(data, str):
        data = repr(data) if isinstance(data, bytes) else value_to_json(data).decode()
    key = "" if key is None else f" [{key}]"
    place = "" if location is None else _place(location, notification.crs)
    return f"{notification.event}{key} {data}{place}"


def _place(location: dict[str, Any], crs: str | None) -> str:
    """A point's coordinates. Any other geometry could fill the screen, so it gets its type."""
    place = location["type"]
    if place == "Point":
        numbers = tuple(location["coordinates"])
        place = (",%.10g" * len(numbers) % numbers)[1:]
    return f" @ {place} ({crs})" if crs else f" @ {place}"


def columns_of(notification: Notification) -> dict[str, Any]:
    """Those of `to_dict`, and the units, since sources may differ in them."""
    row = notification.to_dict()
    for field, unit in notification.units.items():
        name = f"units.{field}"
        while name in row:
            name = f"_{name}"
        row[name] = unit
    return row
