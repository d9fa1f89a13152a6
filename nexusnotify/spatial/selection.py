"""The parts of a composition. One that could never match is refused, since it would be silent."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.spatial.crossing import DIRECTIONS, Crossing
from nexusnotify.spatial.detector import Detector
from nexusnotify.spatial.motion import Heading, Speed, Updates
from nexusnotify.spatial.occupancy import Occupancy
from nexusnotify.spatial.relations import Direction, Meeting, MovingZones, Proximity
from nexusnotify.spatial.zones import Zones
from nexusnotify.tasks import log

DetectorPart = Detector | tuple[Detector, str | Mapping[str, Any]]
# For each kind that a detector reports, the fields that its data may have.
Reports = dict[str, set[str]]


def _spell(begins: str, ends: str, *fields: str) -> Reports:
    return {begins: {*fields}, ends: {*fields, "reason"}}


# By exact type, because a user's subclass may report more.
_REPORTS: dict[type[Detector], Reports] = {
    Zones: _spell("enter", "leave", "zone"),
    Occupancy: {"occupancy": {"zone", "count", "objects"}},
    Crossing: {"cross": {"line", "direction"}},
    Speed: _spell("start", "stop", "speed", "bearing"),
    Heading: _spell("start", "stop", "speed", "bearing"),
    Updates: {"position": {"data"}},
    Proximity: _spell("enter", "leave", "other", "distance", "bearing"),
    Meeting: _spell("meet", "part", "objects"),
    Direction: _spell("start", "stop", "other", "distance", "bearing"),
    MovingZones: _spell("enter", "leave", "other", "distance", "bearing"),
}


def plain_reports(detector: Detector) -> Reports | None:
    """None for a composition, or a detector of the user's own."""
    return _REPORTS.get(type(detector))


def split_part(part: object, number: int) -> tuple[Detector, dict[str, Any]]:
    """The detector, and the values that a detection of it must have."""
    match part:
        case Detector():
            return part, {}
        case (Detector() as detector, str() as kind):
            return detector, {"kind": kind}
        case (Detector() as detector, Mapping() as fields):
            return detector, dict(fields)
    raise InvalidArgument(
        f"part {number} is {quoted(part)}; give a detector, (detector, kind), "
        "or (detector, {field: value})"
    )


def selected(reports: Reports, detector: Detector, only: dict[str, Any], number: int) -> Reports:
    """Those of a detector's `reports` that a part lets through."""
    maker = type(detector).__name__

    def check(what: str, given: object, known: Collection[str]) -> None:
        if not isinstance(given, str) or given not in known:
            raise InvalidArgument(
                f"part {number} selects the {what} {quoted(given)}, which this {maker} never "
                f"reports; {_remedy(given, known)}"
            )

    if "kind" in only:
        check("kind", only["kind"], reports)
        reports = {only["kind"]: reports[only["kind"]]}
    for field in only:
        check("field", field, {"kind"}.union(*reports.values()))
    if "reason" in only:
        check("reason", only["reason"], ("timeout", "removed", "ended"))
    if "direction" in only:
        check("direction", only["direction"], DIRECTIONS)
    if isinstance(detector, Crossing) and "line" in only:
        check("line", only["line"], detector._names)
    if isinstance(detector, Zones) and "zone" in only:
        zone, names = only["zone"], detector.names
        if not isinstance(zone, str):
            check("zone", zone, names)
        elif names and zone not in names:  # no error, since zones can be added later
            message = "part %d selects the zone %s, which this %s does not have yet; %s"
            log.warning(message, number, quoted(zone), maker, _remedy(zone, names))
    return reports


def _remedy(given: object, known: Collection[str]) -> str:
    names = sorted(known)
    if close := get_close_matches(str(given)[:100], names[:1000], 1):
        return f"did you mean {quoted(close[0])}?"
    return f"give one of {quoted(names[:20])}"
