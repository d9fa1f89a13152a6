"""Reads named areas and lines from the forms in which users have them."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from nexusnotify.errors import InvalidArgument, InvalidGeometry
from nexusnotify.geo.drawings import is_empty, properties_of, property_of
from nexusnotify.geo.geometry import check_crs_member, checked_geometry
from nexusnotify.geo.notes import note
from nexusnotify.geo.reading import Use
from nexusnotify.geo.shapes import has_inside
from nexusnotify.limits import MAX_GEOMETRY_DEPTH, MAX_KEY_BYTES, check_text, quoted
from nexusnotify.spatial.arguments import MAX_FENCES

__all__ = ["FenceReader", "Geometry", "check_fence_count", "digest", "has_inside"]

Geometry = dict[str, Any]


class FenceReader:
    """`noun` is "zone" or "line". Nameless ones are numbered after it, across all reads."""

    def __init__(self, noun: str, crs: str | None) -> None:
        self._noun = noun
        self._use: Use = "fence" if noun == "zone" else "area"
        self._crs = crs
        self._numbers = itertools.count(1)

    def read(self, given: Any, name: str) -> dict[str, list[Geometry]]:
        """`name` is the property that names a feature, or else the name of a lone fence."""
        check_text("name", name, MAX_KEY_BYTES)
        found = list(itertools.islice(self._walk(given, None, "geojson", 0), MAX_FENCES + 1))
        check_fence_count(len(found))
        labels = [property_of(one, name) if label is None else label for label, one, _ in found]
        if name != "name" and found and all(label is None for label in labels):
            if len(found) > 1:
                raise InvalidArgument(
                    f"no feature has the property {quoted(name)}; set name to one of "
                    f"{quoted(list(properties_of(found[0][1])))}, or give a mapping of names"
                )
            labels = [name]
        fences: dict[str, list[Geometry]] = {}
        for label, (_, one, at) in zip(labels, found, strict=True):
            label = one.get("id") if label is None else label
            if is_empty(one):
                named = "" if label is None else f" ({quoted(label)})"
                note(f"{at}{named} is empty, and was left out")
                continue
            geometry = checked_geometry(one, self._crs, at, self._use, label)
            text = f"{self._noun}-{next(self._numbers)}" if label is None else str(label)
            check_text(f"the name of {at}", text, MAX_KEY_BYTES)
            fences.setdefault(text, []).append(geometry)
        if found and not fences:
            raise InvalidGeometry(f"geojson is empty; give at least one {self._noun}")
        if self._use == "fence":
            _check_insides(fences)
        return fences

    def _walk(
        self, given: Any, label: Any, at: str, depth: int
    ) -> Iterator[tuple[Any, Mapping[str, Any], str]]:
        given = getattr(given, "__geo_interface__", given)
        if depth > MAX_GEOMETRY_DEPTH:
            raise InvalidGeometry(f"{at} is nested too deeply; the limit is {MAX_GEOMETRY_DEPTH}")
        if isinstance(given, list | tuple | Mapping):
            check_fence_count(len(given))
        if isinstance(given, list | tuple):
            for number, one in enumerate(given):
                yield from self._walk(one, label, f"{at}[{number}]", depth + 1)
        elif not isinstance(given, Mapping):
            if given is not None or not depth:
                raise InvalidGeometry(
                    f"{at} is {quoted(given)}; give GeoJSON (a file as json.load returns it), "
                    "an object with __geo_interface__, or a list or a mapping of those"
                )
        elif not isinstance(given.get("type"), str):
            if "coordinates" in given and "type" not in given:
                raise InvalidGeometry(f"{at} has coordinates but no type; give a GeoJSON geometry")
            for key, one in given.items():
                yield from self._walk(one, key, f"{at}[{quoted(key)}]", depth + 1)
        elif given["type"].lower() == "featurecollection":
            check_crs_member(given, self._crs, at)
            features = given.get("features")
            if not isinstance(features, list | tuple):
                raise InvalidGeometry(f"{at}.features is {quoted(features)}; give a list")
            yield from self._walk(features, label, f"{at}.features", depth + 1)
        elif given["type"].lower() != "feature" or given.get("geometry") is not None:
            yield label, given, at


def _check_insides(zones: dict[str, list[Geometry]]) -> None:
    """A point or a line may share a zone's name, as its label or its gate."""
    if hollow := [name for name, parts in zones.items() if not has_inside(parts)]:
        others = f", nor have {quoted(hollow[1:])}" if len(hollow) > 1 else ""
        raise InvalidGeometry(
            f"the zone {quoted(hollow[0])} is a {zones[hollow[0]][0]['type']}, which has no inside"
            f"{others}; give a polygon, a closed line or a point with a radius "
            "(for a line to pass over, use Crossing)"
        )


def check_fence_count(count: int) -> None:
    if count > MAX_FENCES:
        raise InvalidArgument(
            f"there are over {MAX_FENCES:,} fences, which is the limit (share them among detectors)"
        )


def digest(fences: Any) -> str:
    """Stands for geometry in a description, which stays short however many fences there are."""
    return hashlib.sha256(msgspec.msgpack.encode(fences, order="sorted")).hexdigest()
