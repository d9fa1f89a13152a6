"""Locations: reading coordinates from cells, and checking places in the command line's words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nexusnotify.errors import InvalidGeometry
from nexusnotify.geo.frames import projection_of
from nexusnotify.geo.geometry import check_crs_member, checked_geometry, normal_crs
from nexusnotify.limits import quoted
from nexusnotify_tools.files.columns import Column, folded
from nexusnotify_tools.files.hemispheres import SIDES, hemisphere_columns
from nexusnotify_tools.files.model import Record, Warn
from nexusnotify_tools.files.numbers import TO_ASCII

_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}
_DECIMAL = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_USUAL = re.compile(r"-?[0-9]+\.[0-9]+")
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
    plain = text.strip().upper().translate(TO_ASCII)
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
        self._on_plane = is_plane(crs)
        self._warn: Warn | None = warn
        if folded(lon) in ("lat", "latitude") or folded(lat) in ("lon", "lng", "longitude"):
            warn(f"--lon is {quoted(lon)} and --lat is {quoted(lat)}; are they swapped?")
        self._is_live = not sample
        self._sides = {} if self._on_plane else hemisphere_columns(sample, lon, lat)
        for axis, name in self._sides.items():
            warn(f"column {quoted(name)} gives the sign of the {axis}")

    def read(self, record: Record) -> tuple[float, float] | None:
        """Raises ValueError with the cause."""
        lon, lat = self.columns
        if self._is_live and not self._on_plane:
            self._sides |= hemisphere_columns([record], lon.name, lat.name)
        x, y = self._number(lon, "longitude", record), self._number(lat, "latitude", record)
        if x is not None and y is not None:
            return x, y
        if self._warn and (x is not None or y is not None):
            self._warn(f"line {record.line} has one coordinate only; such rows get no location")
            self._warn = None
        return None

    def _number(self, column: Column, axis: str, record: Record) -> float | None:
        cell = record.cells.get(column.name)
        if type(cell) is str and not (self._on_plane or self._sides) and _USUAL.fullmatch(cell):
            return float(cell)
        if column.name not in record.cells and not column.is_among(record.cells):
            return None  # JSON often leaves out what is not known
        text = column.text(record.cells).strip()
        if text.lower() in _NO_VALUE:
            return None
        if not self._on_plane:
            degrees = read_degrees(text, axis)
            return self._signed(degrees, text, axis, record) if axis in self._sides else degrees
        # Metres can have groups of thousands, which only the whole column tells from fractions.
        value = column.value(record.data)
        if type(value) in (int, float):
            return float(value)
        if "," in text or not _DECIMAL.fullmatch(text):
            raise ValueError(
                f"column {quoted(column.name)} holds {quoted(text)}; give a number of metres "
                "(see also --decimal)"
            )
        return float(text)

    def _signed(self, degrees: float, text: str, axis: str, record: Record) -> float:
        name = self._sides[axis]
        side = str(record.cells.get(name) or "").strip()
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
