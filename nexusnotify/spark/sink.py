"""On a worker: publishes the rows of one task."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from nexusnotify.errors import InvalidArgument, InvalidData
from nexusnotify.limits import quoted
from nexusnotify.spark.columns import TYPES
from nexusnotify.spark.options import WriteOptions
from nexusnotify.sync import NotificationSource
from nexusnotify.wire.jsonform import value_from_json

REPEAT_HEADER = "spark-id"

_FIELDS = ("event", "key", "time", "location", "crs", "headers")
_PLAIN = frozenset((str, int, float, bool, bytes, type(None)))
_canonical = msgspec.msgpack.Encoder(order="sorted").encode


class Sink:
    """`columns` has each column's name and its type in Spark's words. Bad ones are refused."""

    def __init__(self, writing: WriteOptions, columns: Sequence[tuple[str, str]]) -> None:
        self._writing = writing
        self._types = types = dict(columns)
        self._is_whole = "data" in types or "data_bytes" in types
        self._others = [name for name in types if name not in _FIELDS]
        for name, count in Counter(name for name, _ in columns).items():
            if count > 1:
                raise InvalidArgument(f"{count} columns are named {quoted(name)}; rename them")
        if writing.event is None and "event" not in types:
            raise InvalidArgument('the rows have no event; add that column, or .option("event", …)')
        typed = ["event", "key", "time", "crs", "headers", "data_bytes"]
        for name in typed + ["units"] * self._is_whole:  # else it is a field of the data
            if types.get(name, "void") not in (TYPES[name], "void"):
                raise InvalidArgument(
                    f"the column {name} is of type {types[name]}; cast it to {TYPES[name]}, or "
                    "rename it to make it part of the data"
                )
        if self._is_whole and (stray := [name for name in types if name not in TYPES]):
            raise InvalidArgument(
                f"the column {quoted(stray[0])} would be left out, since another holds all of the "
                "data; drop it, or rename data and data_bytes to publish every column"
            )

    def publish(self, rows: Iterable[dict[str, Any]], task: str) -> None:
        """Return once the receivers have them all. `task` is the same for each attempt at it."""
        seen: Counter[bytes] = Counter()
        advertised: dict[str, tuple[Any, Any]] = {}
        timeout_s = self._writing.timeout_s
        with NotificationSource(**self._writing.client, name=f"spark:{task}") as source:
            for row in rows:
                event, data = self._event(row), self._data(row)
                fields = {name: row.get(name) for name in ("key", "time", "location", "headers")}
                if isinstance(fields["location"], str):
                    fields["location"] = _parsed("location", fields["location"])
                fields["location"] = _plain(fields["location"])
                crs, units = row.get("crs"), (self._is_whole and row.get("units")) or None
                if advertised.get(event, (None, None)) != (crs, units):
                    advertised[event] = crs, units
                    source.advertise(event, crs=crs, units=units)
                # By content, since another attempt may get the rows in another order.
                digest = hashlib.blake2b(_canonical([event, data, fields]), digest_size=12).digest()
                seen[digest] += 1
                mark = {REPEAT_HEADER: f"{task}/{digest.hex()}/{seen[digest]}"}
                fields["headers"] = (fields["headers"] or {}) | mark
                source.publish(event, data, **fields, timeout=timeout_s)
            source.close(timeout_s)

    def _event(self, row: dict[str, Any]) -> str:
        if self._is_whole and row.get("gap"):
            raise InvalidData(
                "a row is a gap, which cannot be published; keep gaps out with "
                '.where("gap IS NULL"), and deal with them in another query'
            )
        event: str | None = self._writing.event or row["event"]
        if event is None:
            raise InvalidData("a row's event is null; give each row one, or filter those out")
        return event

    def _data(self, row: dict[str, Any]) -> Any:
        if not self._is_whole:
            return {name: _plain(row[name]) for name in self._others} or None
        data = row.get("data")
        if data is None:
            return row.get("data_bytes")
        return _parsed("data", data) if self._types["data"] == "string" else _plain(data)


def _parsed(name: str, text: str) -> Any:
    try:
        return value_from_json(text)
    except (ValueError, RecursionError) as error:
        raise InvalidData(
            f"the column {name} holds {quoted(text)}, which is not JSON ({error}); make it with "
            "to_json, or rename the column to publish it as a field of the data"
        ) from None


def _plain(value: Any) -> Any:
    """One of Spark's values, in the types that data has."""
    if type(value) in _PLAIN:
        return value
    match value:
        case dict():
            return {str(_plain(name)): _plain(one) for name, one in value.items()}
        case list():
            return [_plain(one) for one in value]
        case datetime() if value.tzinfo:
            return value
        case date() | time():
            return value.isoformat()
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case timedelta():
            return value.total_seconds()
    raise InvalidData(f"{quoted(value)} is of a type that data does not have; cast its column")
