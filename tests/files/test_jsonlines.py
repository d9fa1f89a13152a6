from datetime import UTC, datetime

import pytest

from nexusnotify_tools.files import UnreadableFile
from tests.files.reading import read


@pytest.mark.parametrize("name", ["rows", "rows.csv", "ROWS.JSONL"])
def test_json_lines_is_known_by_content_and_keeps_its_types(name: str) -> None:
    reading = read('\ufeff{"a": "1", "b": [1.5, null]}\r\n\r\n{"c": true}', name=name)
    assert (reading.data, reading.bad) == ([{"a": "1", "b": [1.5, None]}, {"c": True}], [])


def test_numbers_that_do_not_fit_keep_their_digits() -> None:
    assert read(f'{{"a": {2**64}, "b": 1e999}}').data == [{"a": str(2**64), "b": "1e999"}]


def test_fields_come_from_values_of_any_simple_type() -> None:
    (row,) = read('{"ID": 7, "on": true, "t": 60e7}', "x/{id}/{on}", key="id", time="t").rows
    assert (row.event, row.key) == ("x/7/true", "7")
    assert row.time == datetime.fromtimestamp(600_000_000, UTC)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": 1,}', "not valid JSON at character"),
        ("[1]", "not a JSON object"),
        ('{"a": 1, "a": 2}', "twice"),
        ('{"a":' + "[" * 200_000, "too deeply"),
        ('{"b": 1}', "no column 'a'"),
        ('{"a": [1]}', "not a single value"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named_and_the_rest_still_go(line: str, cause: str) -> None:
    reading = read(f'{{"a": 1}}\n{line}\n{{"a": 2}}\n', key="a")
    assert ([row.key for row in reading.rows], reading.bad_lines) == (["1", "2"], [2])
    assert cause in reading.bad[0].cause


@pytest.mark.parametrize("content", ['[{"a": 1}]', '[\n  {"a": 1}\n]', '{\n  "a": 1\n}'])
def test_a_json_document_is_told_how_to_convert(content: str) -> None:
    with pytest.raises(UnreadableFile, match="jq -c"):
        read(content)
