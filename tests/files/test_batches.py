"""Reading a column at a time must give what a plain loop over the cells gives."""

import csv
import io
import itertools
import json
import random
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import pytest

from nexusnotify_tools.files import ReadOptions, RowReader
from nexusnotify_tools.files.fields import Grid, split_blocks
from nexusnotify_tools.files.jsonlines import parse_json, parse_usual
from nexusnotify_tools.files.lines import Block
from nexusnotify_tools.files.model import SAMPLE_LINES
from nexusnotify_tools.files.numbers import plain_number, plain_numbers
from nexusnotify_tools.files.times import TimeReader
from nexusnotify_tools.files.zones import place
from tests.files.reading import Pipe, read

NUMBERS = (
    *(
        "",
        "0",
        "-0",
        "-0.0",
        "12",
        "1.5",
        "007",
        "1.",
        ".5",
        "1e5",
        "1,2",
        "null",
        "NA",
        "-",
        "1-2",
    ),
    *("30.236760000000004", "0.10000000000000001", "1234567890.1234567891", " 1", "[1]", "\u0661"),
    *(str(2**64 - 1), str(2**64), str(-(2**63) - 1), "0.0000000000000000"),
)
VALUES = (
    *(
        "1",
        "-0",
        "1.50",
        "1e999",
        "NaN",
        '"a:b"',
        '"\\ud800"',
        "[1,",
        "1 2",
        "null",
        '{"a":{"a":1}}',
    ),
    *('{"a":1,"a":2}', '{"a":1,"a":"\\u003A"}', str(2**64), str(-(2**63) - 1), str(2**63)),
)
TIMES = (
    *("2024-03-01T10:00:00.5-06:00", "2024-03-01T10:00:00-00:00", "2024-03-01T10:00:00+05:75"),
    *("2024-03-01T23:59:60Z", "2024-03-01T24:00:00Z", "0000-01-01T00:00:00Z"),
    *("2024-03-01", "2024-03-01T10:00Z", "2024-03-01 10:00:00.1234567-06:00", "20240301T1000"),
    *("2024-03-01T10:00+05:75", "2024-03-01T10:00+0575", "2024-W09-5", "2024-13-01", "20240301"),
    *("2024/03/01 10:00", "2024/03/02", "2024-03-31 02:30", "2024-03-01\n2024-03-01"),
)


@pytest.mark.parametrize(
    ("cells", "together", "alone"),
    [
        (NUMBERS, lambda cells: plain_numbers(cells, {"": "null"}), plain_number),
        (VALUES, parse_usual, parse_json),
        (TIMES, (times := TimeReader([], ZoneInfo("Europe/Berlin"), None)).read_iso, times.read),
    ],
)
def test_a_column_is_read_as_its_cells_are_or_left_to_them(
    cells: tuple[str, ...], together: Callable[..., Any], alone: Callable[[str], Any]
) -> None:
    taken = 0
    for column in itertools.product(cells, repeat=2):
        if (values := together(column)) is not None:
            taken += 1
            assert repr(values) == repr(list(map(alone, column)))
            assert alone is parse_json or values.count(None) == column.count("")
    assert taken > 10


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_split_as_csv_does_wherever_the_blocks_end(seed: int) -> None:
    rng = random.Random(seed)
    cells = ["", "a", " b ", "1", *rng.sample(['"c,d"', '"e\n\nf"', '"g""h"', "i", "j", "k"], 2)]
    rows = (",".join(rng.choices(cells, k=rng.choice([0, 2, 3, 3]))) for _ in range(100))
    texts = "\n".join(rows).split("\n")
    reader, expected, line = csv.reader(text + "\n" for text in texts), [], 1
    for row in reader:
        if any(row):
            expected.append((line, [cell.strip() for cell in row]))
        line = reader.line_num + 1
    cuts = [0, *sorted(rng.sample(range(1, len(texts)), 30)), len(texts)]
    blocks = [Block(start + 1, texts[start:end]) for start, end in itertools.pairwise(cuts)]
    grids = list(split_blocks(blocks, ","))
    assert all(isinstance(grid, Grid) for grid in grids)
    assert [grid.row(at) for grid in grids for at in range(len(grid.lines))] == expected


def test_each_bad_row_of_a_batch_gives_its_own_first_cause() -> None:
    faults = {
        "x,2024-03-01T00:00Z,200,2": "in column 'n'",
        "1,soon,200,2": "the time 'soon'",
        "1,,1,2": "--time needs it",
        "1,2024-03-01T00:00Z,200,2": "200",
        "1,2": "2 fields",
    }
    rng = random.Random(1)
    lines = [f"{n},2024-03-01T00:00Z,{n % 90}.5,2" for n in range(3000)]
    bad = {at: rng.choice(list(faults)) for at in sorted(rng.sample(range(1, 3000), 300))}
    text = "\n".join(["n,at,x,y", *(bad.get(at, line) for at, line in enumerate(lines))])
    reading = read(text, key="n", time="at", lon="x", lat="y", number=("n",))
    assert reading.bad_lines == [at + 2 for at in bad]
    assert all(faults[bad[row.line - 2]] in row.cause for row in reading.bad)
    found = [(row.line - 2, row.data["n"], row.key, row.location) for row in reading.rows]
    assert found == [(n, n, str(n), (n % 90 + 0.5, 2)) for n in range(3000) if n not in bad]


@pytest.mark.parametrize("name", ["America/Sao_Paulo", "America/Havana", "Australia/Lord_Howe"])
def test_only_the_times_at_which_the_clocks_changed_are_refused(name: str) -> None:
    zone, start = ZoneInfo(name), datetime(2017, 1, 1, tzinfo=UTC)
    for step in range(365 * 48):
        local = (start + timedelta(minutes=30 * step)).replace(tzinfo=None)
        if zone.utcoffset(local) == zone.utcoffset(local.replace(fold=1)):
            assert place(local, zone) == local.replace(tzinfo=zone)
        else:
            with pytest.raises(ValueError, match="clocks changed"):
                place(local, zone)


class Live(Pipe):
    def read1(self, size: int | None = -1) -> bytes:
        chunk = super().read1(size)
        if not chunk:
            pytest.fail("it waits for more, with rows in hand")
        return chunk


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("a,b\n", "1,2"),
        ("", '{"a": 1}'),
        ("", json.dumps({"type": "Point", "coordinates": [1, 2]})),
        ("<gpx>\n", '<wpt lat="1" lon="2"><time>2024-03-01T00:00:00Z</time></wpt>'),
        ("", "$GNRMC,0000#,A,3354.0,S,07036.0,W,1.5,90.0,010125,,"),
    ],
)
def test_no_row_of_a_pipe_waits_for_a_batch_to_fill(head: str, line: str) -> None:
    count = SAMPLE_LINES + 123
    lines = (line.replace("#", f"{n % 60:02}") + "\n" for n in range(count))
    stream: io.BufferedIOBase = Live((head + "".join(lines)).encode())
    count -= line.startswith("$")  # more sentences of the last moment may follow
    rows = RowReader(stream, "rows", "e", ReadOptions(), print)
    assert len(list(itertools.islice(rows, count))) == count


@pytest.mark.parametrize("late", ["007", "1-2", "0.12345678901234567891", str(2**64), '"x\n1"'])
@pytest.mark.parametrize("usual", ["12", "1.5", ""])
def test_one_late_cell_still_makes_its_column_text(usual: str, late: str) -> None:
    rows = f"a,{usual}\n" * 25_000
    reading = read(f"name,v\n{rows}a,{late}\n{rows}")
    assert reading.data[0]["v"] == (usual or None)
    assert reading.data[25_000]["v"] == late.strip('"')
