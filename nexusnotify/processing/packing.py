"""Notifications and gaps as text for a checkpoint: msgpack, since JSON lacks bytes and times."""

import base64
from contextlib import suppress
from dataclasses import astuple
from datetime import datetime
from typing import Any

import msgspec

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.model import Gap, Notification
from nexusnotify.processing.transformation import Late

_FIELDS = (
    *("event", "data", "key", "time", "location", "crs", "headers"),
    *("source", "source_name", "seq"),
)
_NotificationRow = tuple[str, Any, Any, datetime, Any, str | None, dict[str, str], str, str, int]
_GapRow = tuple[str, str, int, int | None, str]


def packed(item: Notification | Gap) -> str:
    row: object
    if isinstance(item, Late):
        row = [packed(item.notification)]
    else:
        row = astuple(item) if isinstance(item, Gap) else [getattr(item, name) for name in _FIELDS]
    return base64.b64encode(msgspec.msgpack.encode(row)).decode()


def unpacked(text: str) -> Notification | Gap:
    row = msgspec.msgpack.decode(base64.b64decode(text, validate=True), ext_hook=_no_extension)
    if len(row) == len(_FIELDS):
        msgspec.convert(row, _NotificationRow)
        fields = dict(zip(_FIELDS, row, strict=True))
        with suppress(InvalidGeometry):  # it may have been stored under another spelling
            fields["crs"] = normal_crs(fields["crs"])
        return Notification(**fields)
    if len(row) == 1 and isinstance(left_out := unpacked(row[0]), Notification):
        return Late.of(left_out)
    return Gap(*msgspec.convert(row, _GapRow))


def _no_extension(code: int, _data: memoryview) -> None:
    raise ValueError(f"unknown msgpack extension {code}")
