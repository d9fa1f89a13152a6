"""Reads GeoJSON, and checks its structure. Coordinates are left to `geo.geometry`."""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nexusnotify.limits import MAX_GEOMETRY_DEPTH, quoted
from nexusnotify_tools.files.documents import (
    RECORD_SEPARATOR,
    Document,
    Repeating,
    has_one_on_each_line,
    read_documents,
    repeated_name,
)
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.model import BadRow, Record, UnreadableFile
from nexusnotify_tools.files.places import check_frame

_SHAPES = (
    *("Point", "MultiPoint", "LineString", "MultiLineString"),
    *("Polygon", "MultiPolygon", "Circle"),
)
_GEOMETRIES = (*_SHAPES, "GeometryCollection")
# The member that holds each type's content. RFC 7946 forbids it in the other types.
_CONTENT = {
    "FeatureCollection": "features",
    "Feature": "geometry",
    "GeometryCollection": "geometries",
    **dict.fromkeys(_SHAPES, "coordinates"),
}
_TYPES = {name.lower(): name for name in _CONTENT}
_NAME = re.compile(r"\.geojson(l|s|seq)?(\.gz)?$", re.IGNORECASE)
_REMARKS = re.compile(r"\A(?:\s|(?:#|//|```).*)*+")
_TELLTALE = re.compile(rf'"type"\s*:\s*"({"|".join(_TYPES)})"|"coordinates"\s*:\s*\[\s*\[', re.I)

_log = logging.getLogger(__name__)


def read_geojson(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A whole file as one GeoJSON object. Several become a FeatureCollection.

    Raises UnreadableFile, with the file and the place.
    """
    try:
        with Path(path).open("rb") as stream:
            lines = Lines(stream, None, lambda note: _log.warning("%s: %s", path, note))
            if lines.start().lstrip().startswith("<"):
                raise UnreadableFile("this is XML, not GeoJSON; convert it, as with ogr2ogr")
            return _as_one(list(filter(None, read_documents(lines))))
    except UnreadableFile as error:
        raise UnreadableFile(f"{path}: {error}") from None
    except OSError as error:
        raise UnreadableFile(f"{path}: {error.strerror or error}") from None


def _as_one(documents: list[Document | BadRow]) -> dict[str, Any]:
    features = []
    for document in documents:
        for item in [document] if isinstance(document, BadRow) else _features(document):
            if isinstance(item, BadRow):
                raise UnreadableFile(f"line {item.line}: {item.cause}")
            features.append(item[2])
    match documents:
        case []:
            raise UnreadableFile("the file is empty")
        case [Document(value=dict() as only)]:
            return only
    return {"type": "FeatureCollection", "features": features}


def is_geojson(name: str, start: str) -> bool:
    """Go by whole values, since a row of JSON Lines may have a `type`, or hold a geometry."""
    if start.lstrip(" \t\n").startswith(RECORD_SEPARATOR):
        return True
    # A remark above it is refused later, but must not make it pass for another format.
    start = _REMARKS.sub("", start, 1).rstrip()
    if _NAME.search(name) and (start.startswith(("{", "[")) or "\n" not in start):
        return True
    if not start.startswith(("{", "[")):
        return False
    if first := _first_object(start.removeprefix("[")):
        if _has_content(first):
            return True
    elif '"features"' in start or not has_one_on_each_line(start):
        return bool(_TELLTALE.search(start))  # it is too long to see whole, or damaged
    # The other lines speak for a first one that is wrong.
    others = [_has_content(_first_object(line)) for line in start.split("\n", 20)[1:20] if line]
    return any(others) and sum(others) * 2 >= len(others) and has_one_on_each_line(start)


def _first_object(text: str) -> dict[str, Any]:
    try:
        value = json.JSONDecoder().raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _has_content(value: dict[str, Any]) -> bool:
    kind = _type_of(value)
    return kind is not None and _CONTENT[kind] in value


def read_features(lines: Lines, crs: str | None) -> Iterator[Record | BadRow | None]:
    """A record for each feature. A geometry by itself is a feature with no properties."""
    for document in read_documents(lines):
        for item in _features(document) if isinstance(document, Document) else [document]:
            if item is None or isinstance(item, BadRow):
                yield item
                continue
            line, part, feature = item
            try:
                check_frame(feature, crs)
            except ValueError as error:
                raise UnreadableFile(f"line {line}: {error}") from None
            data = feature.get("properties") or {}
            name = feature.get("id")
            key = None if name is None else str(name)
            cells = data if name is None else {"id": name, **data}
            yield Record(line, data, cells, part, feature["geometry"], key)


def _features(document: Document) -> Iterator[tuple[int, str, dict[str, Any]] | BadRow]:
    """Each feature with its line and its path. It has the `crs` of its collection."""
    value = document.value
    try:
        kind = None if isinstance(value, list) else _checked_type(value, tuple(_CONTENT), "")
        if kind == "Feature":
            yield document.line, "", _checked_feature(value, "")
            return
        if kind in _GEOMETRIES:
            _check_geometry(value, "", 0)
            yield document.line, "", {"type": "Feature", "properties": {}, "geometry": value}
            return
    except ValueError as error:
        yield BadRow(document.line, str(error))
        return
    members, path = (value["features"], "features") if kind else (value, "")
    shared = {"crs": value["crs"]} if kind and "crs" in value else {}
    lines = document.lines_of_items("features")
    for number, (line, feature) in enumerate(zip(lines, members, strict=True)):
        part = f"{path}[{number}]"
        try:
            yield line, part, shared | _checked_feature(feature, part)
        except ValueError as error:
            yield BadRow(line, str(error))


def _checked_feature(feature: dict[str, Any], at: str) -> dict[str, Any]:
    _checked_type(feature, ("Feature",), at)
    name, properties = feature.get("id"), feature.get("properties")
    if name is not None and type(name) not in (str, int, float):
        raise ValueError(f"{_path(at, 'id')} is {quoted(name)}; give text or a number")
    if not isinstance(properties, dict | None):
        raise ValueError(f"{_path(at, 'properties')} is {quoted(properties)}; give an object")
    if (repeated := repeated_name(properties)) is not None:
        raise ValueError(f"{_path(at, 'properties')} has the name {quoted(repeated)} twice")
    if feature["geometry"] is not None:
        _check_geometry(feature["geometry"], _path(at, "geometry"), 0)
    return feature


def _check_geometry(geometry: Any, at: str, depth: int) -> None:
    kind = _checked_type(geometry, _GEOMETRIES, at)
    if kind == "GeometryCollection" and depth <= MAX_GEOMETRY_DEPTH:  # deeper is refused later
        for number, member in enumerate(geometry["geometries"]):
            _check_geometry(member, _path(at, f"geometries[{number}]"), depth + 1)


def _checked_type(value: Any, allowed: tuple[str, ...], at: str) -> str:
    """Check what all GeoJSON objects have in common."""
    subject = at or "the JSON"
    if not isinstance(value, dict):
        raise ValueError(f"{subject} is {quoted(value)}; give a GeoJSON object")
    if isinstance(value, Repeating):
        raise ValueError(f"{subject} has the name {quoted(value.name)} twice")
    kind = _type_of(value)
    if kind is None or kind not in allowed:
        found = f"the type {quoted(value['type'])}" if "type" in value else "no type"
        raise ValueError(f"{subject} has {found}; give {', '.join(allowed)}")
    content = _CONTENT[kind]
    # Many services describe a whole collection in `properties`, which does no harm.
    foreign = {*_CONTENT.values(), *(["properties"] if kind in _GEOMETRIES else [])} - {content}
    if misplaced := sorted(foreign & value.keys()):
        raise ValueError(f"{subject} is a {kind}, which cannot have {quoted(misplaced[0])}")
    if content not in value:
        raise ValueError(f"{subject} is a {kind}, which needs {quoted(content)}")
    if kind.endswith("Collection") and not isinstance(value[content], list):
        raise ValueError(f"{_path(at, content)} is {quoted(value[content])}; give a list")
    box = value.get("bbox")
    if box is not None and not _is_box(box):
        raise ValueError(f"{_path(at, 'bbox')} is {quoted(box)}; give 4 or 6 numbers")
    return kind


def _is_box(box: Any) -> bool:
    return isinstance(box, list) and len(box) in (4, 6) and {*map(type, box)} <= {int, float}


def _type_of(value: Any) -> str | None:
    name = value.get("type") if isinstance(value, dict) else None
    return _TYPES.get(name.lower()) if isinstance(name, str) else None


def _path(at: str, member: str) -> str:
    return f"{at}.{member}" if at else member
