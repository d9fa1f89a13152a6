"""Notifications and gaps as JSON, for programs that do not speak the wire protocol.

Each writer returns one line of valid JSON in UTF-8. Where data has a type that JSON lacks, bytes
become base64 text, a datetime becomes RFC 3339 text, and NaN and the infinities become null.
"""

import json
import math
from typing import Any

import msgspec

from nexusnotify.model import Gap, Notification

_ENCODER = msgspec.json.Encoder()


def value_from_json(text: str) -> Any:
    """It also reads the bare NaN, Infinity and -Infinity that sensors and Python's json write.

    Raises ValueError or RecursionError.
    """
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        if "NaN" not in text and "Infinity" not in text:
            raise ValueError(str(error)) from None
    return json.loads(text, parse_float=_finite)


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError("a number is out of range")
    return number


def value_to_json(value: Any) -> bytes:
    return _ENCODER.encode(value)


def notification_to_json(notification: Notification) -> bytes:
    """An object with every field, and `units` if it has any. Bytes stand under `data_base64`."""
    data, context = notification.data, notification._context
    fields = {
        "event": notification.event,
        "data_base64" if isinstance(data, bytes) else "data": data,
        "units": context.units and notification.units,
        "key": notification.key,
        "time": notification.time,
        "location": notification.location,
        "crs": context.crs,
        "headers": context.headers or {},
        "source": context.source,
        "source_name": context.source_name,
        "seq": notification.seq,
        "id": notification.id,
    }
    if not context.units:
        del fields["units"]
    return _ENCODER.encode(fields)


def gap_to_json(gap: Gap) -> bytes:
    return value_to_json({"gap": gap})
