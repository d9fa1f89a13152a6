"""`nexusnotify query`, as real processes."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from nexusnotify import sync
from nexusnotify.client.inspection import node_status
from nexusnotify_tools.cli import main
from nexusnotify_tools.processes import local_cluster
from tests.cli.commands import Process, finished, json_lines, running_node, started
from tests.query.readings import assert_same_rows, at, batch_rows, publish, some_readings, sql_for
from tests.support import take

EXPLAINED = "EXPLAIN SELECT größe -- Maß\nFROM \"lab/*\"\nWHERE room = 'Küche';\n"
PLAN = "scan \"lab/*\", filtered at the source's node by room = 'Küche'\nproject größe\n"
ANY = 'SELECT v FROM "any/*"'


def minutes(pattern: str) -> str:
    window = "TUMBLE(time, INTERVAL 1 MINUTE)"
    return f'SELECT key, window_start, sum(v) AS total FROM "{pattern}" GROUP BY key, {window}'


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    with running_node("--compute") as (_, node_url):
        yield node_url


@contextmanager
def querying(url: str, *arguments: str) -> Iterator[Process]:
    with started("query", "--node", url, *arguments) as process:
        assert process.stderr.readline() == "subscribed\n"
        yield process


def send(source, event: str, *seconds: int) -> None:
    for second in seconds:
        source.publish(event, {"v": second}, key="k", time=at(second))
    source.flush()


def test_rows_are_lines_and_the_late_are_counted_and_kept(url, tmp_path):
    late = tmp_path / "late.jsonl"
    flags = minutes("rows"), "--count=6", "--max-state=4", "--idle=60", f"--late={late}"
    with querying(url, *flags) as query, sync.NotificationSource(url) as source:
        send(source, "rows", 1, 61, 121, 181, 241, 242)
        assert query.stdout.readline() == "key=k window_start=2004-03-01T00:00:00Z total=1\n"
        send(source, "rows", 3, 182, 243, 244)
        assert [query.stdout.readline() for _ in range(4)][-1].endswith("total=363 (revision 1)\n")
        query.send_signal(signal.SIGTERM)
        assert query.stdout.read().endswith("00:04:00Z total=970 incomplete=true\n")
        assert query.wait() == 1
        assert "late: 1 notification\n" in query.stderr.read()
    assert [json.loads(line)["data"] for line in late.read_text().splitlines()] == [{"v": 3}]


@pytest.mark.parametrize(("flags", "mark"), [((), " incomplete=true"), (("--finish",), "")])
def test_a_query_that_times_out_gives_its_open_windows(url, flags, mark):
    name = f"open{len(flags)}"
    with sync.NotificationSource(url) as source:
        send(source, name, 1, 2)
        result = finished(
            "query", minutes(name), "--node", url, "--start=retained", "--timeout=2", *flags
        )
    assert result.stdout == f"key=k window_start=2004-03-01T00:00:00Z total=3{mark}\n"


def test_text_cannot_drive_the_terminal_or_pass_for_columns(url):
    data = {"a": "\x1b[2J\x9b", "b\n": "x c=1", "d": "12", "e": "null", "f": None, "g": [b"\xff"]}
    with querying(url, 'SELECT * FROM "text"', "--count=1") as query:
        with sync.NotificationSource(url) as source:
            source.publish("text", data)
        line = query.stdout.read()
    assert line == r'a="\u001b[2J\x9b" "b\n"="x c=1" d="12" e="null" f=null g=["/w=="]' + "\n"


def test_a_checkpoint_keeps_open_windows_and_finish_closes_them(url, tmp_path):
    flags = minutes("kept"), "--json", f"--checkpoint={tmp_path / 'file'}"
    with sync.NotificationSource(url) as source:
        with querying(url, *flags, "--count=1") as query:
            send(source, "kept", 1, 61, 62)
            first = json_lines(query)
        with querying(url, *flags, "--finish", "--timeout=1") as query:
            rest = json_lines(query)
    assert [(row["seq"], row["data"]["total"]) for row in first + rest] == [(1, 1), (2, 123)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a file that is always full")
def test_a_late_notification_that_cannot_be_written_ends_it_and_is_not_lost(url, tmp_path):
    flags = minutes("full"), f"--checkpoint={tmp_path / 'file'}", "--max-state=2"
    late = tmp_path / "late"
    with sync.NotificationSource(url) as source, querying(url, *flags, "--late=/dev/full") as query:
        send(source, "full", 2, 61, 121, 122)
        query.stdout.readline()
        send(source, "full", 1)
        assert query.wait() == 1
        assert "/dev/full: No space left on device" in query.stderr.read()
    with querying(url, *flags, f"--late={late}", "--count=1") as query:
        query.wait()
    assert json.loads(late.read_text())["data"] == {"v": 1}


def test_too_much_state_is_a_failure_and_an_interrupt_is_not(url):
    with querying(url, minutes("wide"), "--max-state=2") as small, querying(url, ANY) as other:
        with sync.NotificationSource(url) as source:
            for key in "abc":
                source.publish("wide", {"v": 1}, key=key, time=at(0))
            assert small.wait() == 1
        assert "the limit is 2" in small.stderr.read()
        other.send_signal(signal.SIGTERM)
        assert other.wait() == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_sql_is_read_as_people_save_it(encoding, tmp_path, capfd):
    (tmp_path / "q").write_text(EXPLAINED, encoding, newline="\r\n")
    with pytest.raises(SystemExit, match="0"):
        main(["query", "--file", str(tmp_path / "q")])
    assert capfd.readouterr().out == PLAN


def test_explain_needs_no_node_and_reads_standard_input(dead_url):
    result = finished("query", "-", "--node", dead_url, given=EXPLAINED)
    assert (result.returncode, result.stdout, result.stderr) == (0, PLAN, "")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([], "give the SQL, or --file"),
        ([ANY, "--file=q"], "not both"),
        (ANY.split(), "came as 4 arguments"),
        (["means.sql"], "give --file means.sql"),
        (["--file=no/such.sql"], "no/such.sql: No such file"),
        (["--file=q", "--encoding=hex"], "no text encoding"),
        (["--json", "list"], "put list straight after query"),
        ([f"{ANY} ORDER BY v"], "column 23"),
        ([ANY, "--where=v > 1"], "after WHERE"),
        ([ANY, "--finish"], "--finish needs --timeout"),
        ([ANY, "--lateness=nan"], "lateness"),
        ([ANY, "--lateness=1", "--processing-time"], "nothing is late"),
        ([ANY, "--late=no/such/file"], "No such file"),
        (["deploy", ANY, "--on=abcd", "--allocate=bids"], "not both"),
        (["deploy", ANY, "--replicas=0"], "replicas"),
        (["deploy", ANY, "--name=a b"], "letters, digits"),
        (["deploy", f"EXPLAIN {ANY}"], "cannot be deployed"),
    ],
)
def test_a_mistake_is_refused_before_a_node_is_needed(arguments, told, dead_url):
    result = CliRunner().invoke(main, ["query", *arguments, "--node", dead_url])
    assert result.exit_code == 2
    assert told in result.stderr


def test_the_help_names_every_form():
    shown = CliRunner().invoke(main, ["query", "--help"]).output
    for form in ("SQL", "deploy SQL", "list", "stop NAME"):
        assert f"nexusnotify query {form}  " in shown
    assert (
        "query deploy [OPTIONS] SQL" in CliRunner().invoke(main, ["query", "deploy", "-h"]).output
    )


def test_queries_are_deployed_shared_listed_and_stopped(url):
    def query(*arguments):
        result = finished("query", *arguments, "--node", url)
        return result.returncode, result.stdout, result.stderr

    sql = minutes("deployed") + " -- \x1b[2J"
    assert query("deploy", sql, "--name=a", "--on", url) == (0, "query/a\n", "a is running\n")
    _, output, told = query("deploy", sql.lower(), "--name=b", "--event=means", "--json")
    assert told == "b is running, and shares the computation of a\n"
    assert (json.loads(output)["event"], json.loads(output)["shared_with"]) == ("means", ["a"])
    assert query("stop", "a") == (0, "", "a is stopped\n")
    with sync.NotificationReceiver(url) as receiver, sync.NotificationSource(url) as source:
        rows = receiver.subscribe("means")
        send(source, "deployed", 1, 2, 61)
        assert rows.receive(20).data["total"] == 3
    _, line = query("list")[1].splitlines()
    assert line.split()[:3] == ["b", "running", "means"]
    assert line.endswith(r"-- \x1b[2j")
    code, _, told = query("stop", "a")
    assert (code, told) == (2, "Error: no query is deployed as 'a'; there are 'b'\n")


def test_the_list_has_the_options_of_a_deployment(url):
    def query(*arguments):
        result = finished("query", *arguments, "--node", url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    flags = "--start=retained", "--lateness=5", "--fragments=2", "--partition=operators"
    flags += "--near=1,2,3km", "--unit=speed=mph", "--on", url
    query("deploy", minutes("optioned"), "--name=optioned", *flags)
    table, everything = query("list"), json.loads(query("list", "--json"))
    [listed] = (one for one in everything if one["name"] == "optioned")
    query("stop", "optioned")
    assert (
        "  start=retained area=Circle units=speed:mph lateness=5.0 partition=operators fragments=2 "
        f"allocate={url}  "
    ) in table
    assert listed["options"]["area"] == {"type": "Circle", "coordinates": [1, 2], "radius": 3000}
    assert (listed["options"]["replicas"], listed["options"]["units"]) == (1, {"speed": "mph"})


async def test_killing_the_lead_of_a_replicated_query_loses_and_repeats_no_row(cluster):
    readings = some_readings("killed", 1500)
    wanted, gaps = batch_rows("tumble", readings), []
    async with local_cluster(3, arguments=["--compute"]) as nodes:
        flags = "--replicas=2", "--json", "--node", nodes[0].url
        deployed = json.loads(finished("query", "deploy", sql_for("tumble"), *flags).stdout)
        ids = [(await node_status(node.url))["id"] for node in nodes]
        leader = nodes.pop(ids.index(deployed["node"]))
        try:
            rows = await cluster.receiver(nodes[0].url).subscribe(
                deployed["event"], on_gap=gaps.append
            )
            async with cluster.source(nodes[1].url) as source:
                await publish(source, readings[:500])
                got = await take(rows, 10)
                await publish(source, readings[500:1000])
                await source.flush()
                assert await leader.kill() == -signal.SIGKILL
                await publish(source, readings[1000:])
        finally:
            await leader.kill()
        got += await take(rows, len(wanted) - len(got))
        [listed] = json.loads(finished("query", "list", "--json", "--node", nodes[0].url).stdout)
        await rows.unsubscribe()
    assert listed["node"] != deployed["node"]
    assert (gaps, [row.seq for row in got]) == ([], list(range(1, len(wanted) + 1)))
    assert_same_rows([row.data for row in got], wanted)


def test_a_deployment_starts_at_a_time_and_is_listed_with_it() -> None:
    with running_node("--compute") as (_, url):
        deploy = "query", "deploy", 'SELECT v FROM "a"', "--node", url
        made = finished(*deploy, "--start=2026-01-02T09:00+01:00", "--json")
        assert json.loads(made.stdout)["options"]["start"] == "2026-01-02T08:00:00Z"
        assert "start=2026-01-02T08:00:00Z" in finished("query", "list", "--node", url).stdout
        refused = finished(*deploy, "--start=last")
        assert refused.returncode == 2 and "a time or how long ago" in refused.stderr
