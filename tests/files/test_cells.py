import gzip
from pathlib import Path

import pytest

from nexusnotify_tools.cli.inputs import FileInput
from nexusnotify_tools.files import ReadOptions, UnreadableFile
from nexusnotify_tools.files.model import SAMPLE_LINES
from nexusnotify_tools.files.records import rows_of
from tests.files.reading import Reading, read

MANY = ["803"] * (2 * SAMPLE_LINES)


def table(*cells: str) -> str:
    return "id,v\n" + "".join(f"x,{cell}\n" for cell in cells)


def values(reading: Reading) -> list[object]:
    return [row["v"] for row in reading.data]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    "cells",
    ["803 10A 007", "12 007", "12E3 12A3", "39e123 400123", "39e123", "1.10 1.1 1.2.1", "NA EU"],
)
def test_codes_stay_text_beside_other_codes(cells: str, piped: bool) -> None:
    assert values(read(table(*cells.split()), piped=piped)) == cells.split()


def test_an_exponent_among_measures_is_a_number() -> None:
    assert values(read(table("1e3", *MANY, "0.5")))[0] == 1000
    assert values(read(table("1e+05", "2"))) == [100_000, 2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_code_far_down_a_file_decides_for_the_rows_above(pack) -> None:
    reading = read(pack(table(*MANY, "10A", "").encode()))
    assert (values(reading), reading.bad) == ([*MANY, "10A", None], [])
    [note] = reading.notes
    assert f"'10A' at rows:{len(MANY) + 2}" in note


@pytest.mark.parametrize("code", ["10A", "007", "12E3"])
def test_a_code_far_down_a_pipe_is_a_bad_row_that_names_the_remedy(code: str) -> None:
    reading = read(table(*MANY, code, "7"), piped=True)
    assert (set(values(reading)), reading.bad_lines) == ({803, 7}, [len(MANY) + 2])
    assert "--text 'v'" in reading.bad[0].cause
    assert values(read(table(*MANY, code), piped=True, text=("V",))) == [*MANY, code]


@pytest.mark.parametrize(("cells", "last"), [(("A1", "2"), ["A1", "2"]), (("1", "2"), [1, 2])])
def test_a_column_that_starts_blank_in_a_pipe_goes_by_its_first_value(cells, last) -> None:
    assert values(read(table(*[""] * len(MANY), *cells), piped=True))[-2:] == last


@pytest.mark.parametrize("word", ["NA", "n/a", "NULL", "NaN", "-", "#N/A", "\\N"])
def test_a_word_for_no_value_among_numbers_is_none_with_a_note(word: str) -> None:
    reading = read(table(word, "1.5", word))
    assert (values(reading), len(reading.notes)) == ([None, 1.5, None], 1)


def test_rows_that_are_not_data_do_not_make_a_column_text() -> None:
    reading = read("Title\nn,v\ns,kg\n1,2\nn,v\n3,4\n# a, b\nx,y,z\n5,6\n7,8\nTotal,all\n")
    assert (values(reading), reading.bad_lines) == ([2, 4, 6, 8], [3, 7, 8, 11])


def test_options_force_the_type() -> None:
    assert values(read(table("1.10", '"1,2"'), text=("id,v",))) == ["1.10", "1,2"]
    reading = read(table("1e3", "ERR", "2"), number=("v",))
    assert (values(reading), reading.bad_lines) == ([1000, 2], [3])


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (table("1"), {"text": ("w",)}, "no column 'w'"),
        (table("1"), {"text": ("v",), "number": ("V",)}, "both"),
        ('{"v": 1.10}', {"text": ("v",)}, "types of its own"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(content, options, cause: str) -> None:
    with pytest.raises(UnreadableFile, match=cause):
        read(content, **options)


def test_files_that_go_together_agree_on_types(tmp_path: Path) -> None:
    (tmp_path / "a").write_text("v,n\n803,NA\n")
    (tmp_path / "b").write_text("v,n\n10A,1\n")
    rows = FileInput([str(tmp_path / name) for name in "ab"], "e", ReadOptions())
    data = [row.data for _, batch in rows for row in rows_of(batch)]
    assert data == [{"v": "803", "n": None}, {"v": "10A", "n": 1}]
    assert rows.bytes_done == rows.total_bytes
