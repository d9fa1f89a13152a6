"""Notifications and gaps as the columns of the source."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nexusnotify.model import Gap, Notification, microseconds
from nexusnotify.wire.jsonform import value_to_json

TYPES = {
    "event": "string",
    "data": "string",
    "data_bytes": "binary",
    "key": "string",
    "time": "timestamp",
    "location": "string",
    "crs": "string",
    "headers": "map<string,string>",
    "source": "string",
    "source_name": "string",
    "seq": "bigint",
    "gap": "struct<first:bigint,last:bigint,reason:string>",
    "units": "map<string,string>",
}

ArrowColumns = dict[str, list[Any]]


def of_notifications(rows: Sequence[Notification]) -> ArrowColumns:
    """JSON stays encoded, and times are microseconds, which is how Arrow takes them fastest."""
    return {
        "event": [one.event for one in rows],
        "data": [None if type(one.data) is bytes else _json(one.data) for one in rows],
        "data_bytes": [one.data if type(one.data) is bytes else None for one in rows],
        "key": [one.key for one in rows],
        "time": [microseconds(one.time) for one in rows],
        "location": [_json(one.location) for one in rows],
        "crs": [one.crs for one in rows],
        "headers": [one.headers for one in rows],
        "source": [one.source for one in rows],
        "source_name": [one.source_name for one in rows],
        "seq": [one.seq for one in rows],
        "gap": [None] * len(rows),
        "units": [one.units for one in rows],
    }


def of_gaps(gaps: Sequence[Gap]) -> ArrowColumns:
    return {name: [None] * len(gaps) for name in TYPES} | {
        "source": [gap.source for gap in gaps],
        "source_name": [gap.source_name for gap in gaps],
        "gap": [asdict(gap) for gap in gaps],
    }


def _json(value: Any) -> bytes | None:
    return None if value is None else value_to_json(value)
