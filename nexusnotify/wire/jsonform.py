"""Notifications and gaps as JSON, for programs that do not speak the wire protocol.

Each function returns one line of valid JSON in UTF-8. Where data has a type that JSON lacks, bytes
become base64 text, a datetime becomes RFC 3339 text, and NaN and the infinities become null.
"""

from typing import Any

import msgspec

from nexusnotify.model import Gap, Notification

_ENCODER = msgspec.json.Encoder()


def value_to_json(value: Any) -> bytes:
    return _ENCODER.encode(value)


def notification_to_json(notification: Notification) -> bytes:
    """An object with every field. Data that is bytes stands under `data_base64`, not `data`."""
    data = notification.data
    return value_to_json(
        {
            "event": notification.event,
            "data_base64" if isinstance(data, bytes) else "data": data,
            "key": notification.key,
            "time": notification.time,
            "location": notification.location,
            "crs": notification.crs,
            "headers": notification.headers,
            "source": notification.source,
            "source_name": notification.source_name,
            "seq": notification.seq,
            "id": notification.id,
        }
    )


def gap_to_json(gap: Gap) -> bytes:
    return value_to_json({"gap": gap})
