import csv
import io
import random
from contextlib import suppress
from datetime import UTC

import pytest

from nexusnotify_tools.files import UnreadableFile
from tests.files.reading import read

ROWS = [{"id": 1, "name": "Ada", "speed": 2.5}, {"id": 2, "name": "Tom", "speed": None}]
CLEAN = "id,name,speed\n1,Ada,2.5\n2,Tom,\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", ";", "|", ", ", " ")),
        "id;name;speed\n1;Ada;2,5\n2;Tom;\n",
        "sep=:\n" + CLEAN.replace(",", ":"),
        '"id","name","speed"\n"1","Ada","2.5"\n"2","Tom",""\n',
        " id , name ,speed \n1, Ada ,2.5\n2,Tom, \n",
        "\n\nid,name,speed\n\n1,Ada,2.5\n   \n,,\n2,Tom,\n,,\n",
        CLEAN.replace("\n", ",,\n"),
        "id,name,speed\n1,Ada,2.5,\n2,Tom,,\n",
        "id,name,speed\n1,Ada,2.5\n\ufeffid,name,speed\n2,Tom,\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(content: str) -> None:
    reading = read(content)
    assert (reading.data, reading.bad, reading.notes) == (ROWS, [], [])


@pytest.mark.parametrize(
    "above",
    [
        "Buses\n",
        "Buses,,\n,,\n",
        "Buses, by day\n\n",
        "Exported:,2024-03-01\nBy:,Ada\n\n",
        "# made by a script\n# in March\n",
        "Who,,How fast\n",
    ],
)
def test_lines_above_the_header_are_skipped_with_a_note(above: str) -> None:
    reading = read(above + CLEAN)
    assert (reading.data, reading.bad) == (ROWS, [])
    assert f"line {above.count(chr(10)) + 1} is taken as the header" in reading.notes[0]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("message\nhello, world\nbye\n", {"message": "hello, world"}),
        ("full name\nAda King\n", {"full name": "Ada King"}),
        ("celsius\n12,5\n13,5\n", {"celsius": 12.5}),
        (",a,b\nx,y,z\nu,v,w\n", {"column_1": "x", "a": "y", "b": "z"}),
        ("a,a\n1,2\n", {"a": 1, "a_2": 2}),
        ("#id,n\n1,2\n", {"#id": 1, "n": 2}),
        ("country,2023,2024\nPeru,1,2\n", {"country": "Peru", "2023": 1, "2024": 2}),
        ("id   n\n1    22\n333  4\n", {"id": 1, "n": 22}),
        ('a,b\n"x,\r\n""y""",2\n', {"a": 'x,\n"y"', "b": 2}),
        ('a\tb\n"Hi" she said\t5" disk\n', {"a": '"Hi" she said', "b": '5" disk'}),
        ("a,b\nCafe\u0301,1\n", {"a": "Caf\u00e9", "b": 1}),
        ("sensor,state\na,offline\nb,2\nc,3\n", {"sensor": "a", "state": "offline"}),
        ("metric,n\ntotal,5\nfailed,1\n", {"metric": "total", "n": 5}),
    ],
)
def test_unusual_tables_keep_their_first_row(content: str, first: dict[str, object]) -> None:
    reading = read(content)
    assert (reading.data[0], reading.bad) == (first, [])


@pytest.mark.parametrize("content", ["Ada,36\nTom,41\n", "1 21.5 23\n2 24.5 20\n", "1\n2\n"])
def test_a_file_with_no_header_asks_for_columns(content: str) -> None:
    with pytest.raises(UnreadableFile, match=r"line 1 .*--columns"):
        read(content)


def test_single_spaces_keep_the_place_of_a_missing_value() -> None:
    reading = read("1 2.5 3\n2  4\n3  \n", columns=("a", "b", "c"))
    assert [list(row.values()) for row in reading.data] == [
        [1, 2.5, 3],
        [2, None, 4],
        [3, None, None],
    ]


def test_columns_that_repeat_the_header_do_not_publish_it() -> None:
    assert read(CLEAN.title(), columns=("id", "name", "speed")).data == ROWS


def test_the_wrong_number_of_columns_is_refused() -> None:
    with pytest.raises(UnreadableFile, match="names 2 columns, but the first row has 3"):
        read("1,2,3\n4,5,6\n", columns=("a", "b"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9,Eve", "2 fields"),
        ("9,Eve,1,x", "4 fields"),
        ("9,Doe, Eve,", "4 fields"),
        ('9,"Eve,1', "not closed"),
        ("Total,,2.5", "totals"),
        ("# checked", "comment"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_still_go(row: str, cause: str) -> None:
    reading = read(f"id,name,speed\n1,Ada,2.5\n{row}\n2,Tom,\n")
    assert (reading.data, reading.bad_lines) == (ROWS, [3])
    assert cause in reading.bad[0].cause


def test_a_row_of_units_is_not_data() -> None:
    reading = read("id,name,speed\n,,km/h\n1,Ada,2.5\n2,Tom,\n")
    assert (reading.data, reading.bad_lines) == (ROWS, [2])


def test_line_numbers_count_blank_lines_and_breaks_in_cells() -> None:
    assert read('a,b\n\n"x\ny",1\nshort\nz,2\n').bad_lines == [5]


@pytest.mark.parametrize("content", ["", "\n\n", "a,b\n", ",,\n"])
def test_a_file_with_no_rows_says_so(content: str) -> None:
    reading = read(content)
    assert (reading.rows, reading.bad, reading.notes) == ([], [], ["there are no rows"])


def test_whatever_the_csv_module_writes_is_read_back() -> None:
    chance = random.Random(1)
    cells = (
        lambda: chance.randint(-(10**12), 10**12),
        lambda: chance.uniform(-1e6, 1e6),
        lambda: "x" + "".join(chance.choices('ab,;\t|" \né#', k=chance.randrange(8))) + "y",
    )
    for _ in range(300):
        makers = chance.choices(cells, k=chance.randint(2, 5))
        names = [f"c{index}" for index in range(len(makers))]
        rows = [[make() for make in makers] for _ in range(chance.randint(1, 8))]
        file = io.StringIO()
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
        writer = csv.writer(file, delimiter=chance.choice(",;\t|"), quoting=quoting)
        writer.writerows([names, *rows])
        expected = [dict(zip(names, row, strict=True)) for row in rows]
        assert read(file.getvalue()).data == expected, file.getvalue()


def test_garbage_raises_only_the_typed_error() -> None:
    chance = random.Random(2)
    pieces = [*b'a1,;\t" \n\n\n.{}[:-#\0\xff\xc3'.decode("latin-1"), "t", "2024-01-01", "sep="]
    for _ in range(2000):
        content = "".join(chance.choices(pieces, k=chance.randrange(30))).encode("latin-1")
        options = chance.choice([{}, {"columns": ("a", "t")}, {"time": "t", "timezone": UTC}])
        with suppress(UnreadableFile):
            read(content, **options)


@pytest.mark.parametrize(
    "above",
    [
        "# Time,Lat,Lon\n",
        "#time,lat,lon\n",
        "# made by a script\n# time,lat,lon\n",
        '#device, version="1",\n#hh:mm, degrees, degrees\n  Time, Lat, Lon\n',
        "#s,deg,deg\ntime,lat,lon\n",
        "# time lat lon\n",
        "# made by a script\n# time lat lon\n",
        "# a short walk\ntime lat lon\n",
        "#  time   lat   lon\n",
    ],
)
def test_a_header_may_start_with_a_hash_or_stand_below_one(above: str) -> None:
    rows = "1711029900,1.5,2.5\n1711029901,1.6,2.6\n"
    content = above + (rows if "," in above else rows.replace(",", " "))
    reading = read(content, time="time", lon="lon", lat="lat")
    assert ([row.location for row in reading.rows], reading.bad) == ([(2.5, 1.5), (2.6, 1.6)], [])


@pytest.mark.parametrize("content", ["#id,state\na,off\nb,2\n", "# n\n1 5\n2 6\n"])
def test_a_hash_does_not_cost_the_first_row(content: str) -> None:
    assert [len(row) for row in read(content).data] == [2, 2]
