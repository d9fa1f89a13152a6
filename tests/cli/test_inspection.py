import asyncio
import json
import os
import select
import signal
from pathlib import Path

import pytest

from nexusnotify import NotificationSource, sync
from tests.cli.commands import ENVIRONMENT, finished, started

ODD_NAME = "[red]door\x1b[0m"


async def output_of(*arguments: str) -> str:
    result = await asyncio.to_thread(finished, *arguments)  # the source's loop has to keep running
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


async def test_tables_show_users_text_whole_and_as_it_is(url: str) -> None:
    event = "[bold]:smile:/" + "long" * 100
    async with NotificationSource(url, name=ODD_NAME) as source:
        await source.publish(event, 1)
        await source.flush()
        events = await output_of("events", "--node", url)
        status = await output_of("status", "--node", url)
    assert event in events
    for table in (events, status):
        assert url in table
        assert r"[red]door\x1b[0m" in table


async def test_events_takes_a_pattern_and_gives_json(url: str) -> None:
    async with NotificationSource(url) as source:
        for event in ("lab/b", "lab/a", "hall/a"):
            await source.advertise(event)
        await source.flush()
        listed = json.loads(await output_of("events", "lab/*", "--json", "--node", url))
    assert [entry["event"] for entry in listed] == ["lab/a", "lab/b"]
    assert [replica["urls"] for replica in listed[0]["replicas"]] == [[url]]


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["table", "json"])
def test_unbuffered_output_is_whole_after_an_interrupted_write(url: str, form: list[str]) -> None:
    events = [f"many/{'long' * 100}/{number:03}" for number in range(300)]  # more than a pipe holds
    unbuffered = ENVIRONMENT | {"PYTHONUNBUFFERED": "1"}
    with sync.NotificationSource(url) as source:
        for event in events:
            source.advertise(event)
        source.flush()
        with started("events", "many/**", "--node", url, *form, env=unbuffered) as process:
            select.select([process.stdout], [], [])
            process.send_signal(signal.SIGSTOP)  # as Ctrl-Z and `fg` do to `| less`
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            process.send_signal(signal.SIGCONT)
            output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert sum(event in output for event in events) == 300


def test_a_closed_pipe_is_no_error(url: str) -> None:
    reading, writing = os.pipe()
    os.close(reading)
    result = finished("status", "--node", url, stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a file that is always full")
def test_a_full_disk_is_a_failure_that_is_said_once(url: str) -> None:
    with Path("/dev/full").open("w") as full:
        result = finished("status", "--node", url, stdout=full)
    assert (result.returncode, result.stderr) == (1, "Error: [Errno 28] No space left on device\n")
