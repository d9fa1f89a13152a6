import gzip
import json
import os
import signal
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nexusnotify import sync
from tests.cli.commands import finished, json_lines, started, subscribed


def test_data_is_text_unless_it_is_called_json(url: str) -> None:
    with subscribed(url, "one", "--json", "--count", "2") as sub:
        for flags in ([], ["--json"]):
            result = finished("pub", "one", '{"n": 1}', "--node", url, *flags)
            assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        assert [got["data"] for got in json_lines(sub)] == ['{"n": 1}', {"n": 1}]


def test_each_line_is_sent_while_the_input_is_still_open(url: str) -> None:
    with subscribed(url, "live") as sub, started("pub", "live", "--node", url) as pub:
        for line in ("a", "", "Köln"):
            print(line, file=pub.stdin, flush=True)
            assert sub.stdout.readline() == f"live {line}\n"
        pub.send_signal(signal.SIGINT)
        assert (pub.wait(), pub.stderr.read()) == (1, "")


def test_a_bad_line_is_reported_and_the_rest_go(url: str) -> None:
    too_deep = "[" * 256 + "]" * 256
    with subscribed(url, "lines", "--json", "--count", "2") as sub:
        given = f"1\noops\n\n{too_deep}\n2"
        result = finished("pub", "lines", "--json", "--node", url, given=given)
        assert [got["data"] for got in json_lines(sub)] == [1, 2]
    assert result.returncode == 2
    assert "<stdin>:2: not valid JSON" in result.stderr
    assert "<stdin>:4: data is nested" in result.stderr


def test_files_go_in_order_with_their_events_keys_and_times(url: str, tmp_path: Path) -> None:
    (tmp_path / "a").write_bytes(gzip.compress(b"Id;At\n007;21.03.2024 15:05\n*;21.03.2024\n"))
    (tmp_path / "b").write_text('{"id": 8, "at": 1711029900}\n')
    (tmp_path / "c").write_text("id\tat\n9\t2024-03-21T14:05Z\n")
    arguments = "pub car/{id} --file a b --key id --file c --time at --timezone Europe/Berlin"
    with subscribed(url, "car/*", "--json", "--count", "3") as sub:
        result = finished(*arguments.split(), "--node", url, cwd=tmp_path)
        received = json_lines(sub)
    assert [(got["event"], got["key"]) for got in received] == [
        (f"car/{key}", key) for key in ("007", "8", "9")
    ]
    assert {got["time"] for got in received} == {"2024-03-21T14:05:00Z"}
    assert result.returncode == 2
    assert result.stderr.startswith("a:3: event id 'car/*'")


@pytest.mark.parametrize(("name", "flags"), [("note", ()), ("a\\b", ("--unit", "n=m"))])
def test_rows_that_go_together_arrive_as_those_that_go_alone(
    url: str, tmp_path: Path, name: str, flags: tuple[str, ...]
) -> None:
    lines = [
        f"{n // 1500},{'é' * (n % 3)},{n},2024-03-21T14:05:00.{n:06}-06:00,{n % 90}.5,2,{'x' * 80}"
        for n in range(6000)
    ]
    lines[3000] = "*" + lines[3000][1:]
    lines[4000] = "2,,1,0001-01-01T00:00+01:00,1,2,"
    lines[5000] = f"3,{'k' * 2000},1,2024-03-21T14:05Z,1,2,"
    (tmp_path / "a").write_text("\n".join([f"e,k,n,at,x,y,{name}", *lines]), "utf-8")
    arguments = "pub bulk/{e} --file a --key k --time at --lon x --lat y --header h=1 --lifetime 1h"
    arguments += " --text e"
    outcomes = []
    for pace in ((), ("--rate", "1e9")):
        with (
            subscribed(url, "bulk/*", "--json", "--count", "5997") as sub,
            started(*arguments.split(), *flags, *pace, "--node", url, cwd=tmp_path) as pub,
        ):
            own = dict.fromkeys(("source", "source_name", "id"))
            outcomes.append(([got | own for got in json_lines(sub)], pub.stderr.read()))
    assert outcomes[0] == outcomes[1]
    places = [line.split(" ")[0] for line in outcomes[0][1].splitlines()]
    assert places == ["a:3002:", "a:4002:", "a:5002:", "published"]


def test_lines_get_the_present_time_in_their_order(url: str, tmp_path: Path) -> None:
    (tmp_path / "a").write_text("".join(f"{n}\n" for n in range(30_000)))
    before = datetime.now(UTC)
    with (
        subscribed(url, "many", "--json", "--count", "30000") as sub,
        (tmp_path / "a").open() as lines,
        started("pub", "many", "--node", url, stdin=lines),
    ):
        received, after = json_lines(sub), datetime.now(UTC)
    assert [got["data"] for got in received] == list(map(str, range(30_000)))
    times = [before, *(datetime.fromisoformat(got["time"]) for got in received), after]
    assert times == sorted(times)


def test_text_and_number_fix_the_types_of_columns(url: str) -> None:
    with subscribed(url, "typed", "--json", "--count", "1") as sub:
        arguments = ("pub", "typed", "--file", "-", "--text", "v", "--number", "n", "--node", url)
        result = finished(*arguments, given="v,n\n1.10,1e3\n1.2,ERR\n")
        assert [got["data"] for got in json_lines(sub)] == [{"v": "1.10", "n": 1000}]
    assert result.returncode == 2
    assert "<stdin>:3: 'ERR' in column 'n' is not a number" in result.stderr


def test_a_fault_in_a_later_file_stops_all_before_any_row_goes(url: str, tmp_path: Path) -> None:
    (tmp_path / "a").write_text("id,n\n1,2\n")
    (tmp_path / "b").write_text("name,n\nx,2\n")
    with subscribed(url, "none", "--count", "1") as sub:
        arguments = ("pub", "none", "--node", url)
        result = finished(*arguments, "--file", "a", "b", "--key", "id", cwd=tmp_path)
        finished(*arguments, "the first")
        assert sub.stdout.read() == "none the first\n"
    assert result.returncode == 2
    assert "b: there is no column 'id'" in result.stderr


def test_rate_spaces_the_rows_out(url: str) -> None:
    with subscribed(url, "paced", "--json", "--count", "11") as sub:
        finished(
            "pub", "paced", "--file", "-", "--rate", "20", "--node", url, given="n" + "\n1" * 11
        )
        times = [datetime.fromisoformat(got["time"]) for got in json_lines(sub)]
    assert (times[-1] - times[0]).total_seconds() > 0.49


def test_a_terminal_gets_a_progress_bar(url: str, tmp_path: Path) -> None:
    pty = pytest.importorskip("pty")
    (tmp_path / "rows").write_text("a,b\n" + "1,2\n" * 1500)
    ours, theirs = pty.openpty()
    shown = b""
    with started("pub", "bar", "--file", "rows", "--node", url, cwd=tmp_path, stderr=theirs) as pub:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 4096):
                shown += more
        os.close(ours)
        assert pub.wait() == 0
    assert b"100%" in shown
    assert b"1,500 rows" in shown


def test_a_stuck_reader_gets_a_gap_and_both_commands_fail(url: str) -> None:
    rows = 400  # 200 MB, which is more than the buffers on the way can hold
    with (
        subscribed(url, "flood", "--json") as sub,
        started("pub", "flood", "--node", url) as pub,
    ):
        for _ in range(rows):
            pub.stdin.write("x" * 500_000 + "\n")
        pub.stdin.close()
        assert pub.wait() == 1
        assert "1 subscription could not keep up" in pub.stderr.read()

        numbers: list[int] = []
        gaps = 0
        while len(numbers) < rows:
            got = json.loads(sub.stdout.readline())
            gap = got.get("gap")
            gaps += bool(gap)
            numbers += range(gap["first"], gap["last"] + 1) if gap else [got["seq"]]
        sub.terminate()
        assert sub.wait() == 1
        assert "(overrun: " in sub.stderr.read()
    assert gaps
    assert numbers == list(range(1, rows + 1))


def test_data_and_text_lines_take_a_key_a_time_headers_and_a_lifetime(url: str) -> None:
    flags = ["--node", url, "--key", "id", "--time", "21.03.2024 15:05", "--timezone", "+01:00"]
    flags += ["--header", "to=a:b=c", "--header", "trace: 7f"]
    with sync.NotificationReceiver(url) as receiver:
        gaps = []
        subscription = receiver.subscribe("told", on_gap=gaps.append)
        # Nothing is read until this process has ended, which takes longer than the lifetime.
        assert finished("pub", "told", "stale", "--node", url, "--lifetime", "1ms").returncode == 0
        noted = finished("pub", "told", '{"id": 7}', "--json", "--lifetime", "1h", *flags)
        assert "the key is 'id' itself" in noted.stderr
        assert finished("pub", "told", *flags, given="line\n").stderr == ""
        for data in {"id": 7}, "line":
            got = subscription.receive(timeout=60)
            assert (got.data, got.key, got.headers) == (data, "id", {"to": "a:b=c", "trace": "7f"})
            assert got.time.isoformat() == "2024-03-21T14:05:00+00:00"
        assert [gap.reason.split(":")[0] for gap in gaps] == ["expired"]


def test_objects_on_an_open_pipe_give_their_own_events_keys_times_and_places(url: str) -> None:
    flags = "--json", "--key", "id", "--time", "at", "--lon", "x", "--lat", "y", "--node", url
    with subscribed(url, "gps/*", "--json") as sub, started("pub", "gps/{line}", *flags) as pub:
        row = {"line": 803, "id": "bus-7", "at": 1711029900, "x": -97.5, "y": 30}
        print(21.5, '{"line": 1}', json.dumps(row), sep="\n", file=pub.stdin, flush=True)
        got = json.loads(sub.stdout.readline())
        assert (got["event"], got["key"], got["data"]) == ("gps/803", "bus-7", row)
        assert (got["time"], got["location"]["coordinates"]) == (
            "2024-03-21T14:05:00Z",
            [-97.5, 30],
        )
        errors = pub.communicate()[1]
    assert pub.returncode == 2
    assert "<stdin>:1: '21.5' is not a JSON object" in errors
    assert "<stdin>:2: there is no column 'id'" in errors


def test_a_key_shows_in_the_text_of_sub(url: str) -> None:
    with subscribed(url, "keyed") as sub:
        assert finished("pub", "keyed", "open", "--key", "door\x1b7", "--node", url).returncode == 0
        assert sub.stdout.readline() == "keyed [door\\x1b7] open\n"
