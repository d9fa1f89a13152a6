import asyncio
import json
import shutil
from subprocess import PIPE
from unittest.mock import ANY

import aiohttp
import pytest

from nexusnotify import NotificationNode
from nexusnotify.wire.jsonform import notification_to_json
from nexusnotify_tools.processes import NodeProcess
from nexusnotify_transports.gateway import rest_reader, sse
from tests.rest.calls import LISTEN, Caller, base_of
from tests.support import PATIENCE_S, Cluster, take, until

CURSOR_EVENT = {"event": "cursor", "id": ANY, "data": "{}"}


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is absent")
async def test_curl_publishes_at_one_node_and_streams_at_another(cluster: Cluster) -> None:
    near, far = await cluster.nodes(2, listen=LISTEN)
    curl = ("curl", "-q", "-fsSN", "--noproxy", "*", "--max-time", "60")
    url = f"{base_of(far)}/v1/events/door/*"
    reading = await asyncio.create_subprocess_exec(*curl, url, stdout=PIPE)
    try:
        await reading.stdout.readuntil(b"\n\n")
        for data in (["-d", "hello"], ["-H", "Content-Type: application/json", "-d", "[1]"]):
            url = f"{base_of(near)}/v1/events/door/open"
            posting = await asyncio.create_subprocess_exec(*curl, *data, url, stdout=PIPE)
            assert (await posting.communicate())[0] == b'{"accepted":1}\n'
        for expected in ("hello", [1]):
            while (block := await reading.stdout.readuntil(b"\n\n")).startswith(b"event: cursor"):
                pass
            assert json.loads(block.partition(b"data: ")[2])["data"] == expected
    finally:
        reading.kill()
        await reading.communicate()


async def test_the_data_is_what_sub_prints(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription, source = await cluster.receiver(node).subscribe("a"), cluster.source(node)
    async with caller.stream("a") as stream:
        for data in (b"\0\xff", "one\n\ndata: two\r\u2028", {"a": None}):
            await source.publish("a", data, key="k", headers={"h": "v"})
        printed = [json.loads(notification_to_json(one)) for one in await take(subscription, 3)]
        assert await stream.take(3) == printed


async def test_every_id_resumes_just_after_its_event(cluster: Cluster) -> None:
    near, far = await cluster.nodes(2, listen=LISTEN)
    source = cluster.source(near)
    async with Caller(near).stream("a") as stream:
        await stream.block()
        ids = [stream.last_id]
        for number in range(4):
            await source.publish("a", number)
        for _ in range(3):
            await stream.take(1)
            ids.append(stream.last_id)
    for number, last_id in enumerate(ids):
        async with Caller(far).stream("a?start=retained", last_id) as stream:
            assert await stream.take_data(4 - number) == list(range(number, 4))


async def test_resuming_elsewhere_after_a_kill_loses_and_repeats_nothing(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    doomed = await NodeProcess.start(join=node.urls[:1], arguments=["--listen", LISTEN[1]])
    sources, killed, got = [cluster.source(node), cluster.source(node)], asyncio.Event(), []

    async def publish() -> None:
        for number in range(600):
            if number == 500:
                await killed.wait()
            for source in sources:
                await source.publish("a", number)
            await asyncio.sleep(0.001)

    try:
        async with asyncio.TaskGroup() as group:
            async with Caller(doomed).stream("a") as stream:
                group.create_task(publish())
                got += await stream.take(200)
                await doomed.kill()
                killed.set()
                with pytest.raises((aiohttp.ClientError, EOFError)):
                    while True:
                        got += await stream.take(1)
            async with caller.stream("a", stream.last_id) as stream:
                got += await stream.take(1200 - len(got))
    finally:
        await doomed.kill()
    for source in sources:
        assert [item["data"] for item in got if item["source"] == source.id] == list(range(600))


async def test_a_gap_is_sent_with_nothing_behind_it_and_its_id_covers_it(
    cluster: Cluster, node: NotificationNode, caller: Caller, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(sse, "HEARTBEAT_S", 10 * PATIENCE_S)
    source = cluster.source(node)
    async with caller.stream("a") as stream:
        await stream.block()
    await source.publish("a", "stale", lifetime=0.001)
    await source.flush()
    await asyncio.sleep(0.01)  # the lifetime passing is the condition
    async with caller.stream("a", stream.last_id) as stream:
        [item] = await stream.take(1)
    assert (item["gap"]["source"], item["gap"]["first"], item["gap"]["last"]) == (source.id, 1, 1)
    await source.publish("a", "fresh")
    async with caller.stream("a", stream.last_id) as stream:
        assert await stream.take_data(1) == ["fresh"]


async def test_start_and_shard(cluster: Cluster, node: NotificationNode, caller: Caller) -> None:
    source = cluster.source(node)
    for number, key in enumerate("adad"):  # "a" is in share 1 of 2, and "d" in share 0
        await source.publish("e", number, key=key)
    await source.flush()
    for query, expected in [
        ("start=retained", [0, 1, 2, 3]),
        ("start=last", [2, 3]),
        ("start=retained&shard=0/2", [1, 3]),
        ("start=retained&shard=1/2", [0, 2]),
    ]:
        async with caller.stream(f"e?{query}") as stream:
            assert await stream.take_data(len(expected)) == expected


async def test_a_stalled_stream_holds_nobody_up_and_is_told_what_it_missed(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    source = cluster.source(node, buffer_bytes=2**20, hold=0.2)
    count, data = 1500, "x" * 20_000
    async with caller.stream("*") as stalled, caller.stream("small") as other:
        for _ in range(count):
            await source.publish("big", data, timeout=PATIENCE_S)
        await source.publish("small", "through")
        assert await other.take_data(1) == ["through"]
        assert (await source.flush(PATIENCE_S)).overrun == 1
        accounted = []
        while len(accounted) <= count:
            [item] = await stalled.take(1)
            gap = item.get("gap")
            accounted += range(gap["first"], gap["last"] + 1) if gap else [item["seq"]]
        assert accounted == list(range(1, count + 2))


async def test_a_stream_that_stays_stalled_is_closed(
    cluster: Cluster, node: NotificationNode, caller: Caller, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(sse, "STALL_S", 0.1)
    source = cluster.source(node)
    async with caller.stream("a"):
        for _ in range(30):
            await source.publish("a", "x" * 1_000_000)
        await until(lambda: node.status()["subscriptions"] == 0)


async def test_an_idle_stream_sends_ids_and_ends_with_the_node(
    node: NotificationNode, caller: Caller, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(sse, "HEARTBEAT_S", 0.01)
    async with caller.stream("a") as stream:
        # Firefox and npm's eventsource ignore the id of a block that has no data.
        assert await stream.block() == {"retry": "1000", **CURSOR_EVENT}
        assert await stream.block() == CURSOR_EVENT
        await node.close()
        with pytest.raises((aiohttp.ClientError, EOFError)):
            await stream.take(1)


async def test_streams_are_limited_and_one_that_is_closed_frees_its_place(
    node: NotificationNode, caller: Caller, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(rest_reader, "MAX_READERS", 1)
    async with caller.stream("a"):
        assert node.status()["subscriptions"] == 1
        assert (await caller.get("/v1/events/a")).status == 429
    await until(lambda: node.status()["subscriptions"] == 0)
    async with caller.stream("a") as stream:
        await stream.block()


async def test_bad_subscriptions_are_refused_before_any_stream(caller: Caller) -> None:
    for tail, headers, status, cause in [
        ("**/a", {}, 400, "last segment"),
        ("", {}, 400, "empty"),
        ("a?start=soon", {}, 400, "cursor"),
        ("a", {"Last-Event-ID": "c1.AAAA"}, 400, "cursor"),
        ("a", {"Last-Event-ID": "c1." + "A" * 30_000}, 400, "cursor"),
        ("a?shard=2/2", {}, 400, "I/N"),
        ("a?timeout=5", {}, 400, "polls"),
        ("a?cloudevents=batch&max=0", {}, 400, "from 1"),
        ("a?cloudevents=batch&timeout=0.5", {}, 400, "to 60"),
        ("a?cloudevents=binary", {"Accept": "text/event-stream"}, 400, "structured"),
        ("a", {"Accept": "application/xml"}, 406, "text/event-stream"),
    ]:
        answer = await caller.get(f"/v1/events/{tail}", headers)
        assert answer.status == status, (tail, answer)
        assert cause in answer.json["error"]["message"]
