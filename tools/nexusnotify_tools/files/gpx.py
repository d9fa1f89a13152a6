"""Reads the points of GPX 1.0 and 1.1 as they arrive, so a recording that was cut short is read."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from nexusnotify.limits import quoted
from nexusnotify_tools.files.lines import UNDECODED, Lines, ReadFailure
from nexusnotify_tools.files.model import BadRow, Record, UnreadableFile, Warn
from nexusnotify_tools.files.numbers import LIKE_A_CODE, plain_number
from nexusnotify_tools.files.places import read_degrees

_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:[\w.-]+:)?(!DOCTYPE|[\w.-]+)", re.DOTALL)
_DECLARED = re.compile(r"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_NO_DOCTYPE = "XML with a DOCTYPE is not read; GPX needs none, so remove it"
_KINDS = {"trkpt": "track", "rtept": "route", "wpt": "waypoint"}
_STRUCTURE = {*_KINDS, "trk", "rte", "trkseg", "name"}
_LEAVES = {*_KINDS, "extensions"}  # what is inside these is no track, point or track's name
_TEXTS = {"name", "cmt", "desc", "src", "sym", "type", "fix", "time", "url", "urlname"}
_MEASURES = {"ele", "speed", "course", "magvar", "geoidheight", "hdop", "vdop", "pdop"}
# An extension cannot stand in for these. GPX 1.1 has speed and course only as extensions.
_CORE = {"kind", "track", "segment", "link", "sat", *_TEXTS, *_MEASURES} - {"speed", "course"}


def is_gpx(start: str) -> bool:
    """Raises UnreadableFile for XML of any other kind."""
    root = _ROOT.match(start)
    if root and root[1] == "!DOCTYPE":
        raise UnreadableFile(_NO_DOCTYPE)
    if root and root[1] != "gpx" and (root[1] == "kml" or start.lstrip().startswith("<?xml")):
        raise UnreadableFile(
            f"this is XML that starts with <{root[1]}>, not <gpx>; convert it to GPX or GeoJSON, "
            "as with ogr2ogr"
        )
    return bool(root and root[1] == "gpx")


def read_gpx(
    lines: Lines, start: str, file: str | None, warn: Warn
) -> Iterator[Record | BadRow | None]:
    """`file` goes into the keys of nameless tracks, since other files number theirs alike."""
    prefix = f"{file}:" if file else ""
    seen: Counter[str] = Counter()
    name = None  # of the track or route that is open
    for item in _elements(lines, start):
        if item is None or isinstance(item, BadRow):
            yield item
            continue
        tag = _tag(item)
        if tag not in _STRUCTURE or not _LEAVES.isdisjoint(map(_tag, item.iterancestors())):
            continue
        parent = item.getparent()
        if tag == "name" and _tag(parent) in ("trk", "rte") and not _is_foreign(item):
            name = (item.text or "").strip()
            if seen["points in this"]:
                warn(f"line {item.sourceline}: a name after its points is too late to be their key")
        elif tag in ("trk", "rte"):
            seen[tag] += 1
            name, seen["trkseg"], seen["points in this"] = None, 0, 0
        elif tag == "trkseg":
            seen[tag] += 1
        elif tag in _KINDS:
            seen[tag] += 1
            seen["points in this"] += tag != "wpt"
            data: dict[str, Any] = {"kind": _KINDS[tag], "track": None}
            if tag == "trkpt":
                data |= {
                    "track": name or f"{prefix}track-{seen['trk'] + 1}",
                    "segment": seen["trkseg"] + 1,
                }
            elif tag == "rtept":
                data["track"] = name or f"{prefix}route-{seen['rte'] + 1}"
            yield _record(item, data, f"{tag} {seen[tag]}")
        if tag in (*_KINDS, "trk", "rte"):
            # The parser may still be adding to this element's tail, so only those before it go.
            item.clear(keep_tail=True)
            while item.getprevious() is not None:
                del parent[0]


def _elements(lines: Lines, start: str) -> Iterator[Any]:
    """Each element as it ends, None before each wait, and a last BadRow if the file ends badly."""
    from lxml import etree

    declared = _DECLARED.match(start)
    parser = etree.XMLPullParser(
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    lines_fed = 0
    has_begun = False

    def ended() -> Iterator[Any]:
        elements = [element for _, element in parser.read_events()]
        # An encoding such as UTF-7 can hide one from `is_gpx`.
        if elements and elements[0].getroottree().docinfo.doctype:
            raise UnreadableFile(_NO_DOCTYPE)
        return iter(elements)

    try:
        for chunk in lines.chunks(declared[1] if declared else None):
            text, *undecoded = UNDECODED.split(chunk, 1)
            text = text if has_begun else text.lstrip("\ufeff \t\n")
            has_begun |= bool(text)
            lines_fed += text.count("\n")
            try:
                parser.feed(text.encode())
            except etree.XMLSyntaxError:
                yield from ended()
                raise
            yield from ended()
            if undecoded:
                cause = "the text is in another encoding, and the rest is unread (see --encoding)"
                yield BadRow(lines_fed + 1, cause)
                return
            yield None
        parser.close()  # its events are not read: it ends what was cut short as if it were whole
    except etree.XMLSyntaxError as error:
        # A lesser fault, such as an extension's undeclared prefix, has lost nothing.
        faults = parser.feed_error_log.filter_from_fatals()
        if faults or error.code != etree.ErrorTypes.NS_ERR_UNDEFINED_NAMESPACE:
            line, cause = (faults[0].line, faults[0].message) if faults else (1, error.msg)
            yield BadRow(line, f"not valid XML, and the rest is unread ({cause.strip()})")
    except ReadFailure as failure:
        yield BadRow(lines_fed + 1, str(failure))


def _record(point: Any, data: dict[str, Any], part: str) -> Record | BadRow:
    cells = dict(data)
    try:
        own, extensions = [], []
        for element in point.iterdescendants("*"):
            tag, parent = _tag(element), element.getparent()
            text = ((element.get("href") if tag == "link" else element.text) or "").strip()
            if text and parent is point and not _is_foreign(element):
                own.append((False, tag, text))
            elif text and _tag(parent) != "link":
                extensions.append((True, tag, text))
        for is_extension, tag, text in own + extensions:
            name = f"extension_{tag}" if is_extension and tag in _CORE else tag
            if name in cells:
                name = f"{name}_{len(cells)}"
            cells[name] = text
            data[name] = _extension_value(tag, text) if is_extension else _value(tag, text)
        location = [_degrees(point, "lon", "longitude"), _degrees(point, "lat", "latitude")]
    except ValueError as error:
        return BadRow(point.sourceline, f"{part}: {error}")
    if isinstance(data.get("ele"), float):
        location.append(data["ele"])
    key = data["track"] or data.get("name")
    return Record(point.sourceline, data, cells, part, tuple(location), key, data.get("time"))


def _degrees(point: Any, attribute: str, axis: str) -> float:
    if (text := point.get(attribute)) is None:
        raise ValueError(f"there is no attribute {quoted(attribute)}")
    return read_degrees(text, axis)


def _value(name: str, text: str) -> Any:
    if name in _TEXTS:
        return text
    if name not in _MEASURES:
        number = None if LIKE_A_CODE.fullmatch(text) else plain_number(text)
        return text if number is None else number
    try:
        measure = float(text)
    except ValueError:
        raise ValueError(f"<{name}> is {quoted(text)}; give a number, such as 12.5") from None
    return measure if math.isfinite(measure) else None


def _extension_value(name: str, text: str) -> Any:
    """GPX says nothing of what an extension holds, so none makes its point a bad row."""
    try:
        return _value(name, text)
    except ValueError:
        return text


def _is_foreign(element: Any) -> bool:
    """Whether it has a namespace that is not its parent's, as GPX 1.0 marks an extension."""
    own, parents = _names(element.tag)[0], _names(element.getparent().tag)[0]
    return own not in ("", parents) and "topografix.com/GPX/1/" not in own


def _tag(element: Any) -> str:
    """The name without its namespace, which writers often get wrong or leave out."""
    return _names(element.tag)[1]


@lru_cache(maxsize=256)
def _names(tag: object) -> tuple[str, str]:
    """The namespace or prefix, and the name."""
    name = str(tag).rpartition("}")[2].rpartition(":")[2]
    return str(tag).removesuffix(name), name
