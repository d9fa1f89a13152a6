import json
import os
import signal

import pytest

from nexusnotify_tools.cli import node as node_command
from nexusnotify_tools.cli.settings.table import CommandSettings
from tests.cli.commands import FREE_PORT, finished, running_node, started


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_node_quietly(number: int) -> None:
    with running_node() as (node, _):
        node.send_signal(number)
        assert (node.wait(), node.stdout.read(), node.stderr.read()) == (0, "", "")


def test_a_node_may_be_started_with_its_input_closed() -> None:
    with started("node", "--listen", FREE_PORT, preexec_fn=lambda: os.close(0)) as node:
        assert node.stdout.readline().startswith("ready tcp://127.0.0.1:")
        node.terminate()
        assert (node.wait(), node.stderr.read()) == (0, "")


def test_an_explicit_port_that_is_taken_is_a_failure(url: str) -> None:
    result = finished("node", "--listen", url)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot listen on {url}" in result.stderr


async def test_a_default_port_that_is_taken_yields_a_free_one(url, monkeypatch, caplog) -> None:
    monkeypatch.setattr(node_command, "DEFAULT_URL", url)
    node = await node_command._start_on_default_port(CommandSettings(discovery=False))
    (free_url,) = node.urls
    await node.close()
    assert free_url != url
    assert f"{url} is taken, so this node is at {free_url}" in caplog.text


def test_flags_become_settings() -> None:
    with running_node("--cluster", "lab", "--memory-bytes", "1.5GiB") as (_, url):
        status = json.loads(finished("status", "--node", url, "--json").stdout)
    assert (status["cluster"], status["memory"]["limit_bytes"]) == ("lab", 3 * 2**29)
    assert (status["urls"], status["peers"], status["register"]["events"]) == ([url], [], 0)
