import asyncio
import json
import os

from nexusnotify import NotificationSource
from tests.cli.commands import finished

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


def test_a_closed_pipe_is_no_error(url: str) -> None:
    reading, writing = os.pipe()
    os.close(reading)
    result = finished("status", "--node", url, stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (0, "")
