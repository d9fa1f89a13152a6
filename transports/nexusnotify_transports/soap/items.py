"""Between the model's notifications and gaps, and the fields that stand for them in SOAP."""

import json
import math
from collections.abc import Callable
from typing import Any

import msgspec

from nexusnotify import Gap, InvalidArgument, InvalidData, InvalidGeometry, Notification
from nexusnotify.limits import quoted
from nexusnotify.wire.jsonform import value_from_json, value_to_json
from nexusnotify_transports.gateway.place_input import Place, UnitNames, Wanted, circle, unit_names
from nexusnotify_transports.gateway.rows import Outgoing
from nexusnotify_transports.soap.faults import NOT_XML
from nexusnotify_transports.soap.reader import Page


def outgoing(publication: Any) -> Outgoing:
    name = _unescape if publication.escaped else str
    headers: dict[str, str] = {}
    for header in publication.header or ():
        if (key := name(header.name)) in headers:
            raise InvalidArgument(f"the header {quoted(key)} is given twice; give it once")
        headers[key] = name(header.value)
    return Outgoing(
        name(publication.event),
        _data(publication),
        key=None if publication.key is None else name(publication.key),
        time=publication.time,
        headers=headers or None,
        lifetime=publication.lifetime,
        location=_location(publication),
        crs=None if publication.crs is None else name(publication.crs),
        units=_units(publication, name),
    )


def area(asked: Any) -> Place | None:
    text: str | None = asked.area
    if (near := asked.near) is None:
        return text
    if text is not None:
        raise InvalidArgument("area and near each give an area; give one")
    return circle(near.x, near.y, near.radius, asked.crs)


def wanted(asked: Any) -> Wanted:
    return Wanted(area(asked), asked.relation, asked.crs, asked.where, _units(asked))


def page_fields(page: Page) -> dict[str, Any]:
    return {
        "gap": [_gap_fields(gap) for gap in page.gaps],
        "notification": [_notification_fields(one) for one in page.notifications],
        "cursor": page.cursor,
    }


def _location(publication: Any) -> Place | None:
    point = publication.point
    geometry: str | None = publication.geometry
    if point is None:
        return geometry
    if geometry is not None:
        raise InvalidGeometry("a notification has both point and geometry; give one at most")
    return (point.x, point.y) if point.z is None else (point.x, point.y, point.z)


def _location_fields(location: Any) -> dict[str, Any]:
    if location is None:
        return {}
    match location:
        case {"type": "Point", "coordinates": [float(), float(), *_] as position}:
            if all(type(one) is float and math.isfinite(one) for one in position):
                return {"point": dict(zip("xyz", position, strict=False))}
    return {"geometry": _json_text(location)}


def _units(record: Any, name: Callable[[str], str] = str) -> UnitNames:
    return unit_names((name(one.field), name(one.name)) for one in record.unit or ())


def _data(publication: Any) -> Any:
    text, as_json, binary = publication.text, publication.json, publication.base64
    if [text, as_json, binary].count(None) < 2:
        raise InvalidData("a notification has several of text, json and base64; give one at most")
    if as_json is None:
        return binary if text is None else text
    try:
        return value_from_json(as_json)
    except (ValueError, RecursionError) as error:
        raise InvalidData(f"json {quoted(as_json)} cannot be read: {error}") from None


def _data_fields(data: Any) -> dict[str, Any]:
    if data is None:
        return {}
    if isinstance(data, bytes):
        return {"base64": data}
    if isinstance(data, str) and not NOT_XML.search(data):
        return {"text": data}
    return {"json": _json_text(data)}


def _json_text(value: Any) -> str:
    # JSON escapes the control characters, but not these two, which XML lacks as well.
    return value_to_json(value).decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _notification_fields(one: Notification) -> dict[str, Any]:
    headers, crs, units = one.headers, one.crs, one.units
    names = (one.event, one.key or "", crs or "", one.source_name, *headers, *headers.values())
    escaped = NOT_XML.search("".join((*names, *units, *units.values())))
    name = _escape if escaped else str
    return {
        "event": name(one.event),
        **_data_fields(one.data),
        "key": None if one.key is None else name(one.key),
        "time": one.time,
        "header": [{"name": name(key), "value": name(value)} for key, value in headers.items()],
        "escaped": True if escaped else None,
        "source": one.source,
        "sourceName": name(one.source_name),
        "seq": one.seq,
        "id": one.id,
        **_location_fields(one.location),
        "crs": None if crs is None else name(crs),
        "unit": [{"field": name(field), "name": name(unit)} for field, unit in units.items()],
    }


def _gap_fields(gap: Gap) -> dict[str, Any]:
    escaped = NOT_XML.search(gap.source_name + gap.reason)
    name = _escape if escaped else str
    return {
        "source": gap.source,
        "sourceName": name(gap.source_name),
        "first": gap.first,
        "last": gap.last,
        "reason": name(gap.reason),
        "escaped": True if escaped else None,
    }


def _escape(text: str) -> str:
    return json.dumps(text)


def _unescape(text: str) -> str:
    try:
        return msgspec.json.decode(text, type=str)
    except msgspec.DecodeError:
        raise InvalidData(
            f"{quoted(text)} is not a JSON string; with `escaped`, the event, key, crs, units and "
            "headers must each be one, quotes included"
        ) from None
