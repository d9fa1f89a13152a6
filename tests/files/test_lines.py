import bz2
import gzip
import itertools
import lzma

import pytest

from nexusnotify_tools.files import ReadOptions, RowReader, UnreadableFile
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.model import MAX_ROW_CHARS, SAMPLE_LINES
from tests.files.reading import Pipe, read

TEXT = "city,n\nKöln,1\nSão Paulo,2\n"
ROWS = [{"city": "Köln", "n": 1}, {"city": "São Paulo", "n": 2}]
MANY = "city,n\n" + "".join(f"Bonn,{n}\n" for n in range(3 * SAMPLE_LINES))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_packing_encoding_and_line_ends_make_no_difference(pack, line_end, encoding) -> None:
    reading = read(pack(TEXT.replace("\n", line_end).encode(encoding)))
    assert (reading.data, reading.bad) == (ROWS, [])
    assert bool(reading.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("piped", [False, True])
def test_each_packing_is_known_by_content(pack, piped: bool) -> None:
    assert read(pack(TEXT.encode()), piped=piped).data == ROWS


class Trickle(Pipe):
    def read1(self, size: int = -1) -> bytes:
        return super().read1(1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_character_may_arrive_in_pieces(encoding: str) -> None:
    stream = Trickle("a\r\n€ Köln\r\nb".encode(encoding))
    assert list(Lines(stream, None, print)) == [(1, "a"), (2, "€ Köln"), (3, "b")]


def test_a_name_does_not_make_a_file_gzip() -> None:
    assert read(TEXT, name="rows.csv.gz").data == ROWS


def test_windows_1252_is_recognised_long_after_the_start() -> None:
    assert read((MANY + "Köln €,1\n").encode("cp1252")).data[-1]["city"] == "Köln €"


@pytest.mark.parametrize(("encoding", "city"), [("cp1251", "Москва"), ("gbk", "北京市")])
def test_another_script_asks_for_its_encoding(encoding: str, city: str) -> None:
    content = f"city,n\n{city},1\n".encode(encoding)
    with pytest.raises(UnreadableFile, match=r"line 2 .*--encoding"):
        read(content)
    assert read(content, encoding=encoding).data == [{"city": city, "n": 1}]


def test_a_damaged_byte_in_utf_8_costs_one_row() -> None:
    reading = read("city,n\nKöln,1\n".encode() + b"K\xf6ln,2\nBonn,3\n")
    assert ([row["n"] for row in reading.data], reading.bad_lines) == ([1, 3], [3])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_control_characters_in_cells_do_not_make_a_file_binary(encoding: str) -> None:
    cells = ["Bonn" + "\0" * 20, "\1Köln\2"]
    reading = read("\n".join(["city", *cells]).encode(encoding))
    assert [row["city"] for row in reading.data] == cells


def test_a_long_line_costs_one_row() -> None:
    reading = read(f"a,b\n1,2\n3,{'x' * 3 * MAX_ROW_CHARS}\n5,6\n")
    assert ([row.line for row in reading.rows], reading.bad_lines) == ([2, 4], [3])
    assert "1,048,576" in reading.bad[0].cause


def test_gzip_that_is_cut_short_gives_its_whole_rows_and_says_so() -> None:
    reading = read(gzip.compress(MANY.encode())[:-500])
    numbers = [row["n"] for row in reading.data]
    assert len(numbers) > SAMPLE_LINES
    assert numbers == list(range(len(numbers)))
    assert ["cut short" in row.cause for row in reading.bad] == [True]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"PK\x03\x04\x14\0", "Excel"), (b"\x7fELF\0\0\0\n\0\1\n", "not text")],
)
def test_binary_files_are_refused(content: bytes, cause: str) -> None:
    with pytest.raises(UnreadableFile, match=cause):
        read(content)


def test_rows_are_given_before_a_pipe_is_read_to_its_end() -> None:
    stream = Pipe(b"a,b\n" + b"1,2\n" * 1_000_000)
    reader = RowReader(stream, "rows", "e", ReadOptions(), print)
    assert len(list(itertools.islice(reader, 10))) == 10
    assert stream.tell() < 100_000
