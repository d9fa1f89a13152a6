import pytest

from nexusnotify.errors import InvalidEvent
from nexusnotify_tools.files import UnreadableFile
from tests.files.reading import read


def test_the_key_and_the_event_use_the_text_of_the_cell() -> None:
    (row,) = read("v,n\n1.50,007\n", "{{x}}/{v}/{n}", key="v").rows
    assert (row.event, row.key, row.data) == ("{x}/1.50/007", "1.50", {"v": 1.5, "n": "007"})


@pytest.mark.parametrize("header", ["VEHICLE_ID", " Vehicle ID ", "vehicleId"])
def test_a_column_is_found_however_it_is_spelled(header: str) -> None:
    (row,) = read(f"{header},n\n5,1\n", "bus/{vehicle_id}", key="vehicle_id").rows
    assert (row.event, row.key, list(row.data)) == ("bus/5", "5", [header.strip(), "n"])


def test_an_exact_name_wins_and_two_near_ones_are_refused() -> None:
    assert read("ID,Id\n1,2\n", key="Id").rows[0].key == "2"
    with pytest.raises(UnreadableFile, match="'ID' or 'Id'"):
        read("ID,Id\n1,2\n", key="id")


def test_a_missing_column_stops_the_file_and_suggests_one() -> None:
    with pytest.raises(UnreadableFile, match=r"did you mean 'vehicle'.*'vehicle', 'n'"):
        read("vehicle,n\n5,1\n", "bus/{vehicel}")


def test_a_blank_is_no_key_but_cannot_stand_in_an_event() -> None:
    content = "a,b\nx,1\n,2\n"
    assert [row.key for row in read(content, key="a").rows] == ["x", None]
    assert read(content, "e/{a}").bad_lines == [3]


@pytest.mark.parametrize("event", ["e/{a", "e/a}", "e/{}", "*/{a}", ""])
def test_a_faulty_event_is_refused_once_for_the_file(event: str) -> None:
    with pytest.raises(InvalidEvent):
        read("a,b\nx,1\n", event)
