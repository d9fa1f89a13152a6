import subprocess
import sys
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from nexusnotify_tools.cli import COMMANDS, main
from tests.cli.commands import FREE_PORT, finished


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_in_the_table_has_help(name: str) -> None:
    result = CliRunner().invoke(main, [name, "--help"])
    assert result.exit_code == 0
    assert f"nexusnotify {name}" in result.stdout  # an example


def test_version() -> None:
    assert finished("--version").stdout == f"nexusnotify {version('nexusnotify')}\n"


def test_a_node_loads_neither_tables_nor_file_readers() -> None:
    code = "import sys, nexusnotify_tools.cli.node; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "nexusnotify.settings" in loaded
    assert not {"rich", "nexusnotify_tools.files"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pub a/* x", "wildcard"),
        ("pub a {oops --json", "not valid JSON"),
        ("pub a/{id} x", "needs --file"),
        ("pub a x --key id", "--key needs --file"),
        ("pub a x --file rows.csv", "not both"),
        ("pub a --file absent.csv", "absent.csv: No such file"),
        ("pub a --file - --timezone UTC", "need --time"),
        ("pub a --file - --time t --timezone Mars", "no time zone 'Mars'"),
        ("pub a --file - --columns a,a", "repeated"),
        ("pub a --file - --delimiter ab", "not one character"),
        ("pub a --file - --encoding hex", "no text encoding"),
        ("pub a x --rate nan", "above 0"),
        ("sub a/**/b", "last segment"),
        ("sub a --count 0", "--count"),
        ("sub a --timeout -1", "above 0"),
    ],
)
def test_bad_input_is_explained_before_a_node_is_needed(arguments, cause, dead_url) -> None:
    result = CliRunner().invoke(main, [*arguments.split(), "--node", dead_url])
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("status --node 127.0.0.1", "tcp://"),
        ("pub a x --node tcp://127.0.0.1:99999", "malformed"),
        (f"node --listen {FREE_PORT} --memory-bytes lots", "512MiB"),
        (f"node --listen {FREE_PORT} --lease 0", "lease"),
    ],
)
def test_a_bad_url_or_setting_is_exit_code_2(arguments: str, cause: str) -> None:
    result = finished(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("arguments", ["status", "events", "sub a --timeout 0.2"])
def test_an_unreachable_node_is_exit_code_1(arguments: str, dead_url: str) -> None:
    result = finished(*arguments.split(), "--node", dead_url)
    assert (result.returncode, result.stdout) == (1, "")
    assert dead_url in result.stderr
