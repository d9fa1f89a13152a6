import gzip
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from nexusnotify_tools.files import UnreadableFile, documents, read_geojson
from tests.files.reading import read

POINT = {"type": "Point", "coordinates": [13.4, 52.5]}
RING = {"type": "Polygon", "coordinates": [[[0, 0], [0, 1], [1, 1], [0, 0]]]}


def feature(geometry: Any = POINT, **properties: Any) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def collection(*features: Any, **members: Any) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": list(features), **members}


FEATURES = [feature(name="Köln"), feature(RING, name="b"), feature(None, name="c")]
TEXTS = [json.dumps(one, ensure_ascii=False) for one in FEATURES]
WHOLE = json.dumps(collection(*FEATURES), ensure_ascii=False)
HEAD = '{"type": "FeatureCollection", "features": [\n'
SPELLINGS: dict[str, str | bytes] = {
    "one line": WHOLE,
    "indented and sorted": json.dumps(collection(*FEATURES), indent=2, sort_keys=True),
    "a line for each member": HEAD + ",\n".join(TEXTS) + "\n]}",
    "lines": "\r\n".join(TEXTS),
    "sequence": "".join(f"\x1e{text}\n" for text in TEXTS),
    "indented sequence": "".join(f"\x1e{json.dumps(one, indent=1)}\n" for one in FEATURES),
    "joined": "".join(json.dumps(collection(one), indent=1) for one in FEATURES),
    "array": json.dumps(FEATURES),
    "marked": WHOLE.encode("utf-8-sig"),
    "utf-16": WHOLE.encode("utf-16"),
    "gzip": gzip.compress(WHOLE.encode()),
    "past the limit of a line": json.dumps({"note": "x" * 2**20} | collection(*FEATURES)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_features(spelling: str, tmp_path: Path) -> None:
    content = SPELLINGS[spelling]
    path = tmp_path / "file"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert read_geojson(path)["features"] == FEATURES
    reading = read(content, name="file.geojson" if spelling.startswith("past") else "file")
    assert (reading.bad, reading.notes) == ([], [])
    assert reading.data == [one["properties"] for one in FEATURES]
    assert [row.location for row in reading.rows] == [POINT, RING, None]


def test_a_long_line_is_told_by_its_content() -> None:
    features = [feature(note="x" * 2**19)] * 3
    assert len(read(json.dumps(collection(*features), sort_keys=True)).rows) == 3


def test_a_geometry_by_itself_has_no_data() -> None:
    [row] = read(json.dumps(POINT)).rows
    assert (row.data, row.location) == ({}, POINT)


def test_properties_are_columns_and_the_id_is_the_key() -> None:
    text = json.dumps(feature(net="nc", time=1397474951100) | {"id": 7})
    [row] = read(text, "quake/{net}/{id}", time="time").rows
    assert (row.event, row.key) == ("quake/nc/7", "7")
    assert row.time == datetime(2014, 4, 14, 11, 29, 11, 100_000, UTC)
    assert read(text, key="net").rows[0].key == "nc"


@pytest.mark.parametrize(
    "row", [{"type": "Feature", "title": "dark mode"}, {"id": 1, "at": POINT}], ids=["type", "at"]
)
@pytest.mark.parametrize("count", [1, 3])
def test_json_lines_that_resemble_geojson_stay_as_they_are(row: Any, count: int) -> None:
    assert read(f"{json.dumps(row)}\n" * count).data == [row] * count


FAULTS = {
    "is None": "null",
    "has the type 'Featre'": json.dumps(feature() | {"type": "Featre"}),
    ".id is {}": json.dumps(feature() | {"id": {}}),
    ".bbox is [1, 2, 3]": json.dumps(feature() | {"bbox": [1, 2, 3]}),
    ".properties is []": json.dumps(feature() | {"properties": []}),
    "cannot have 'coordinates'": json.dumps(feature() | {"coordinates": [1, 2]}),
    "needs 'geometry'": '{"type": "Feature", "geom": null}',
    "the name 'a' twice": json.dumps(feature(x=[{"a": 1, "b": 2}])).replace('"b"', '"a"'),
    "swapped": json.dumps(feature({"type": "Point", "coordinates": [30.2, -97.7]})),
    "open ring": json.dumps(feature(RING)).replace("[0, 0]]", "[1, 0]]"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_feature_is_named_and_the_rest_still_go(cause: str) -> None:
    reading = read(HEAD + f"{TEXTS[0]},\n{FAULTS[cause]},\n{TEXTS[1]}]}}")
    assert ([row.line for row in reading.rows], reading.bad_lines) == ([2, 4], [3])
    assert reading.bad[0].cause.startswith("features[1]")
    assert cause in reading.bad[0].cause


@pytest.mark.parametrize("mark", ["", "\x1e"], ids=["lines", "sequence"])
@pytest.mark.parametrize("first", [TEXTS[0][:30], '{"type": "Featre"}', "// remark"], ids=len)
def test_a_damaged_first_line_costs_only_itself(mark: str, first: str) -> None:
    reading = read("".join(f"{mark}{text}\n" for text in (first, *TEXTS)))
    assert (len(reading.rows), reading.bad_lines) == (3, [1])
    assert reading.rows[0].location == POINT


def test_a_document_that_is_cut_short_is_refused_whole() -> None:
    with pytest.raises(UnreadableFile, match="line 4: not valid JSON"):
        read(HEAD + ",\n".join(TEXTS))


def test_a_projected_file_needs_its_plane_named() -> None:
    crs = {"type": "name", "properties": {"name": "EPSG:27700"}}
    features = [feature({"type": "Point", "coordinates": [530_000, 180_000]})] * 2
    for members in ({"crs": crs}, {}):
        text = json.dumps(collection(*features, **members))
        with pytest.raises(UnreadableFile, match="--crs"):
            read(text)
        assert len(read(text, crs="EPSG:27700").rows) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("<gpx/>", "this is XML"),
        ('{\n"type" 1}', "line 2: not valid JSON at character 8"),
        ("[" * 50_000, "nested too deeply"),
        ('{"type": "Point", "type": "Point"}', "the name 'type' twice"),
        (" " * 90_000, "over 80,000 characters"),
    ],
    ids=["empty", "xml", "syntax", "deep", "repeat", "long"],
)
def test_an_error_names_the_file(
    content: str, cause: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(documents, "MAX_DOCUMENT_CHARS", 80_000)
    (tmp_path / "zones").write_text(content)
    with pytest.raises(UnreadableFile, match=f"zones: .*{cause}"):
        read_geojson(tmp_path / "zones")


def test_quoted_coordinates_and_empty_geometries_are_ordinary() -> None:
    points = [feature({"type": "Point", "coordinates": one}) for one in (["1.5", "2"], [])]
    found = read(json.dumps(collection(*points)))
    assert [row.location for row in found.rows] == [
        {"type": "Point", "coordinates": [1.5, 2]},
        None,
    ]
