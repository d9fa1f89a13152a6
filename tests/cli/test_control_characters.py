"""No control character of users' text reaches a terminal, from a command or from the library."""

import json
import logging
import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import pytest

from nexusnotify import printable, sync
from nexusnotify.wire.jsonform import value_to_json
from tests.cli.commands import ENVIRONMENT, finished, running_node, started

CONTROLS = "".join(map(chr, (*range(32), *range(0x7F, 0xA0), *range(0x202A, 0x202F))))
CONTROLS += "\u2066\u2067\u2068\u2069"
NASTY = "é\x1b]0;x\x07\r\x7f\x9b31m\u202e\u2066z"
EVENT = "odd/\u202e\u2066z"  # an event id cannot have the others
SQL = f'SELECT key, text, \'{NASTY}\' AS "{NASTY}" FROM "odd/*"'
RETAINED = "--start", "retained", "--count", "1"


def assert_harmless(*outputs: str) -> None:
    assert not {*"".join(outputs)} & ({*CONTROLS} - {"\n"})


def run(*words: str, **options) -> subprocess.CompletedProcess[str]:
    """In bytes, since Python's text pipes would turn a carriage return into a newline."""
    command = sys.executable, *words
    done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, timeout=60, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert_harmless(done.stdout, done.stderr)
    return done


def command(*words: str, **options) -> subprocess.CompletedProcess[str]:
    return run("-m", "nexusnotify_tools", *words, **options)


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    """A node that retains a gap and a notification, with such text in every field."""
    with (
        running_node("--compute") as (_, node_url),
        sync.NotificationSource(node_url, name=NASTY) as source,
    ):
        source.publish(EVENT, lifetime=0.001)
        data = {"text": NASTY, NASTY: [CONTROLS]}
        source.publish(EVENT, data, key=NASTY, headers={NASTY: NASTY}, location=(1, 1))
        source.flush()
        assert finished("query", "deploy", SQL, "--node", node_url).returncode == 0
        yield node_url


@pytest.mark.parametrize("form", [(), ("--json",)], ids=["text", "json"])
@pytest.mark.parametrize(
    "words",
    [
        ("sub", "odd/*", *RETAINED),
        ("observe", "odd/*", "--updates", "--interval", "1", *RETAINED),
        ("query", SQL, *RETAINED),
        ("query", f"EXPLAIN {SQL}"),
        ("query", "list"),
        ("status",),
        ("events",),
        ("why", EVENT),
    ],
    ids=["sub", "observe", "query", "explain", "list", "status", "events", "why"],
)
def test_what_commands_print(url, words, form) -> None:
    assert "u202e" in command(*words, *form, "--node", url).stdout


def test_json_decodes_to_the_same_text(url) -> None:
    printed = command("sub", "odd/*", *RETAINED, "--json", "--node", url).stdout
    gap, got = map(json.loads, printed.splitlines())
    assert gap["gap"]["source_name"] == got["source_name"] == got["key"] == NASTY
    assert (got["event"], got["headers"]) == (EVENT, {NASTY: NASTY})
    assert got["data"] == {"text": NASTY, NASTY: [CONTROLS]}


def test_every_character_survives_json_and_only_controls_are_escaped() -> None:
    points = (chr(one) for one in range(0x11000) if unicodedata.category(chr(one)) != "Cs")
    text = "".join(f"\\{one}" for one in points)
    made = printable.printable_json(value_to_json(text)).decode()
    assert json.loads(made) == text
    assert {*text} - {*made} == {*CONTROLS, "\u2028", "\u2029"}
    assert {*text} - {*printable.printable(text)} == {*CONTROLS, "\u2028", "\u2029"}


@pytest.mark.parametrize(
    "words",
    [
        (f"--{NASTY}",),
        (NASTY,),
        ("sub", "e", f"--{NASTY}"),
        ("status", NASTY),
        ("sub", "e", "--area", NASTY),
        ("node", "--config", NASTY),
        ("chaos", "run", NASTY),
    ],
)
def test_mistakes_in_arguments(words) -> None:
    done = command(*words)
    assert (done.returncode, "u202e" in done.stderr) == (2, True)


def test_the_ready_line() -> None:
    with started("node", "--no-discovery", "--listen", "memory://a\x1b\x9bb") as node:
        assert node.stdout.readline() == "ready memory://a\\x1b\\x9bb\n"


def test_names_and_cells_of_files(url, tmp_path) -> None:
    rows = f'id,at,"{NASTY}"\n1,2024-03-21T14:05Z,x\n2,"{NASTY}",x\n'
    (tmp_path / NASTY).write_text(rows, "utf-8")
    flags = "--file", NASTY, "--node", url
    assert "u202e" in command("pub", "e", *flags, "--time", "at", cwd=tmp_path).stderr
    assert "u202e" in command("pub", "e", *flags, "--key", "missing", cwd=tmp_path).stderr


def test_a_chaos_scenario_that_is_printed(tmp_path) -> None:
    (tmp_path / NASTY).write_text(f"# {NASTY}\nnodes 2\nat 1s {NASTY}\n", "utf-8")
    assert "u202e" in command("chaos", "run", NASTY, "--check", cwd=tmp_path).stderr


def test_the_librarys_log_as_pythons_default_handler_prints_it(url) -> None:
    program = f"""if True:
        import threading
        from nexusnotify import sync

        def fail(notification):
            called.set()
            raise ValueError(notification.key)

        called = threading.Event()
        with sync.NotificationReceiver({url!r}) as receiver:
            receiver.subscribe("odd/*", fail, start="retained")
            called.wait()
    """
    warning, error, *_, last = run("-c", program).stderr.splitlines()
    assert f"of source {printable.printable(NASTY)} (expired" in warning
    assert printable.printable(EVENT) in error
    assert last == f"ValueError: {printable.printable(NASTY)}"


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_nodes_log(form) -> None:
    program = f"""if True:
        import logging
        from nexusnotify_tools.cli import logs, streams

        streams.prepare_streams()
        logs.start_logging({form!r}, "info")
        for name in "nexusnotify", "aiohttp":
            logging.getLogger(name).error("from %s", {NASTY!r}, exc_info=ValueError({NASTY!r}))
    """
    lines = run("-c", program).stderr.splitlines()
    if form == "json":
        found = [(one["message"], one["exception"]) for one in map(json.loads, lines)]
        assert found == [(f"from {NASTY}", f"ValueError: {NASTY}")] * 2
    else:
        assert [line.endswith(printable.printable(NASTY)) for line in lines] == [True] * 4


def test_an_ordinary_record_is_left_as_it_is() -> None:
    for arguments in ("Köln",), ("too", "many"):
        record = logging.makeLogRecord({"msg": "from %s", "args": arguments})
        assert printable.make_printable(record)
        assert (record.msg, record.args) == ("from %s", arguments)


def test_every_logger_of_the_library_has_the_filter() -> None:
    root = Path(__file__).parents[2]
    paths = [
        p for top in ("nexusnotify", "overlay", "transports") for p in (root / top).rglob("*.py")
    ]
    sources = [path.read_text("utf-8") for path in paths if path.name != "printable.py"]
    names = {name for text in sources for name in re.findall(r'getLogger\("?(.*?)"?\)', text)}
    assert names == {*printable.LOGGERS}
