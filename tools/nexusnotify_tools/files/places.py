"""Locations: reading coordinates from cells, and checking places in the command line's words."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.frames import projection_of
from nexusnotify.geo.geometry import check_crs_member, checked_geometry, normal_crs
from nexusnotify.limits import quoted
from nexusnotify_tools.files.columns import Column, folded
from nexusnotify_tools.files.hemispheres import SIDES, hemisphere_columns, names_a_side
from nexusnotify_tools.files.model import Record, Warn
from nexusnotify_tools.files.numbers import TO_ASCII
from nexusnotify_tools.files.records import Records

_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}
_DECIMAL = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_USUAL = re.compile(r"[-.0-9]*")
_PART = r"\d{1,3}(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[-+NSEW])?\s*(?P<degrees>{_PART})\s*(?:[°º]\s*"
    rf"(?:(?P<minutes>{_PART})\s*['\u2032\u2019]\s*"
    rf"(?:(?P<seconds>{_PART})\s*(?:''|[\"\u2033\u201d])\s*)?)?)?(?P<after>[NSEW])?"
)
_LETTERS = {"longitude": "EW", "latitude": "NS"}


@contextmanager
def _naming_the_flag() -> Iterator[None]:
    try:
        yield
    except InvalidGeometry as error:
        raise InvalidGeometry(re.sub(r"(?<=with |give )crs\b=?", "--crs", str(error))) from None


def checked_place(place: Any, crs: str | None, what: str) -> dict[str, Any]:
    """A plain GeoJSON geometry. Raises InvalidGeometry."""
    with _naming_the_flag():
        return checked_geometry(place, normal_crs(crs), what)


def check_point(point: Sequence[float], crs: str | None) -> None:
    if not _is_on_earth(point[0], point[1]):
        checked_place(point, crs, "the location")


def _is_on_earth(x: float, y: float) -> bool:
    return abs(x) <= 180 and abs(y) <= 90


def check_frame(feature: Mapping[str, Any], crs: str | None) -> None:
    """Refuse a feature whose file says that it is projected, unless the plane was named."""
    if "crs" in feature:
        with _naming_the_flag():
            check_crs_member(feature, normal_crs(crs), "GeoJSON")


def is_plane(crs: str | None) -> bool:
    """Whether coordinates are lengths rather than degrees."""
    name = normal_crs(crs)
    projection = projection_of(name)
    return name is not None and not (projection and projection.is_in_degrees)


def read_degrees(text: str, axis: str) -> float:
    """A "longitude" or a "latitude". None reaches a thousand, so a comma is a decimal mark."""
    plain = text.strip().upper()
    if not plain.isascii():
        plain = plain.translate(TO_ASCII)
    if _DECIMAL.fullmatch(plain):
        return float(plain.replace(",", "."))
    angle = _ANGLE.fullmatch(plain)
    if angle is None or (angle["before"] and angle["after"]):
        raise ValueError(
            f"the {axis} {quoted(text)} is not in degrees, as in -12.5 or 12.5{_LETTERS[axis][1]} "
            "(for metres on a plane, give --crs)"
        )
    side = angle["before"] or angle["after"] or "+"
    if side not in f"+-{_LETTERS[axis]}":
        raise ValueError(f"the {axis} is {quoted(text)} (are the axes swapped?)")
    degrees, minutes, seconds = (
        float((angle[part] or "0").replace(",", ".")) for part in ("degrees", "minutes", "seconds")
    )
    if max(minutes, seconds) > 60:
        raise ValueError(f"the {axis} {quoted(text)} has more than 60 minutes or seconds")
    return (degrees + minutes / 60 + seconds / 3600) * (-1 if side in "-SW" else 1)


class PointColumns:
    """The two columns of --lon and --lat."""

    def __init__(
        self, lon: str, lat: str, crs: str | None, sample: Sequence[Record], warn: Warn
    ) -> None:
        self.columns = (Column(lon), Column(lat))
        self._crs = crs
        self._on_plane = is_plane(crs)
        self._warn: Warn | None = warn
        if folded(lon) in ("lat", "latitude") or folded(lat) in ("lon", "lng", "longitude"):
            warn(f"--lon is {quoted(lon)} and --lat is {quoted(lat)}; are they swapped?")
        self._is_live = not sample
        rows = [] if self._on_plane else [record.cells for record in sample]
        self._sides = hemisphere_columns(rows, lon, lat)
        for axis, name in self._sides.items():
            warn(f"column {quoted(name)} gives the sign of the {axis}")

    def read(self, records: Records) -> list[tuple[float, float] | None]:
        """Each row's point, or None. One with a faulty coordinate becomes a bad row."""
        sides = [self._sides] * len(records.lines)
        if self._is_live and not self._on_plane and names_a_side(records.cells):
            sides = records.each(self._learn_sides, records.cells)
        lon, lat = self.columns
        xs = self._numbers(lon, "longitude", records, sides)
        ys = self._numbers(lat, "latitude", records, sides)
        if (
            all(xs)
            and all(ys)
            and _is_on_earth(min(xs), min(ys))
            and _is_on_earth(max(xs), max(ys))
        ):
            return list(zip(xs, ys, strict=True))
        return records.each(self._point, records.lines, xs, ys)

    def _learn_sides(self, cells: Mapping[str, Any]) -> dict[str, str]:
        lon, lat = self.columns
        self._sides = self._sides | hemisphere_columns([cells], lon.name, lat.name)
        return self._sides

    def _point(self, line: int, x: float | None, y: float | None) -> tuple[float, float] | None:
        if x is not None and y is not None:
            check_point((x, y), self._crs)
            return x, y
        if self._warn and (x is not None or y is not None):
            self._warn(f"line {line} has one coordinate only; such rows get no location")
            self._warn = None
        return None

    def _numbers(
        self, column: Column, axis: str, records: Records, sides: Sequence[dict[str, str]]
    ) -> list[Any]:
        numbers = records.numbers.get(column.name)
        if numbers and all(numbers) and not self._sides:
            return list(map(float, numbers))
        if records.columns and column.is_among(records.columns):
            texts = column.texts(records)
        else:
            values: list[Any] = [cells.get(column.name) for cells in records.cells]
            are_floats = {*map(type, values)} == {float} and math.isfinite(sum(values))
            if are_floats and not self._sides:
                return values
            texts = records.each(partial(_text, column), records.cells, bad="")
        if self._on_plane:
            return records.each(partial(_metres, column), texts, records.data)
        degrees = _all_degrees(texts, axis, records)
        if axis not in self._sides:
            return degrees
        return records.each(partial(_signed, axis), degrees, texts, sides, records.cells)


def _text(column: Column, cells: Mapping[str, Any]) -> str:
    if column.name not in cells and not column.is_among(cells):
        return ""  # JSON often leaves out what is not known
    return column.text(cells).strip()


def _all_degrees(texts: Sequence[str], axis: str, records: Records) -> list[float | None]:
    if _USUAL.fullmatch("".join(texts)):
        with suppress(ValueError):
            return [float(text) if text else None for text in texts]
    return records.each(
        lambda text: None if text.lower() in _NO_VALUE else read_degrees(text, axis), texts
    )


def _metres(column: Column, text: str, data: Mapping[str, Any]) -> float | None:
    if text.lower() in _NO_VALUE:
        return None
    # Metres can have groups of thousands, which only the whole column tells from fractions.
    value = column.value(data)
    if type(value) in (int, float):
        return float(value)
    if "," in text or not _DECIMAL.fullmatch(text):
        raise ValueError(
            f"column {quoted(column.name)} holds {quoted(text)}; give a number of metres "
            "(see also --decimal)"
        )
    return float(text)


def _signed(
    axis: str, degrees: float | None, text: str, sides: dict[str, str], cells: Mapping[str, Any]
) -> float | None:
    if degrees is None or axis not in sides:
        return degrees
    name = sides[axis]
    side = str(cells.get(name) or "").strip()
    is_signed = degrees <= 0 or any(mark in text.upper() for mark in f"+{_LETTERS[axis]}")
    if not side and is_signed:
        return degrees
    sign = SIDES[axis].get(side.lower())
    if sign is None:
        raise ValueError(
            f"column {quoted(name)} holds {quoted(side)}; give {' or '.join(_LETTERS[axis])}"
        )
    if is_signed and degrees * sign < 0:
        raise ValueError(
            f"the {axis} is {quoted(text)}, but column {quoted(name)} holds {quoted(side)}"
        )
    return abs(degrees) * sign
