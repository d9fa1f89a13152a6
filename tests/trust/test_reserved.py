"""Only a pattern that spells out `nexusnotify/` matches the events under it."""

import pytest

from nexusnotify import Refused
from nexusnotify.client.inspection import list_events
from nexusnotify.client.survey import survey
from nexusnotify.limits import MIB
from nexusnotify.query import Deployments
from nexusnotify.security.authority import new_secret
from nexusnotify.security.tokens import issue_token
from tests.support import Transcript, drain, take, take_data, virtual

INNER, OUTER = "nexusnotify/a/b", "site/a/b"


@pytest.mark.parametrize("pattern", ["**", "*/**", "*/*/*", "*/a/b"])
@pytest.mark.parametrize("start", ["now", "retained", "last"])
@pytest.mark.parametrize("count", [1, 2])
@virtual
async def test_a_wildcard_passes_over_them(cluster, pattern, start, count) -> None:
    nodes = await cluster.nodes(count)
    source, receiver = cluster.source(nodes[0]), cluster.receiver(nodes[-1])
    for event in (INNER, OUTER):
        await source.advertise(event)

    async def publish() -> None:
        for event in (INNER, OUTER):
            await source.publish(event, 1)
        await source.flush()

    if start != "now":
        await publish()
    wide = await receiver.subscribe(pattern, start=start)
    literal = await receiver.subscribe("nexusnotify/**", start=start)
    if start == "now":
        await publish()
    assert [one.event for one in await drain(wide, 1)] == [OUTER]
    assert [one.event for one in await drain(literal, 1)] == [INNER]


@virtual
async def test_a_wildcard_does_not_list_await_or_miss_their_source(cluster) -> None:
    a, b = await cluster.nodes(2)
    receiver, source = cluster.receiver(b), cluster.source(a)
    wide, seen = await Transcript.of(receiver, "**"), []
    await receiver.presence("**", seen.append)
    assert not await source.has_receivers(INNER)
    await source.publish(INNER, 1)
    await source.flush()
    for pattern, events in (("**", []), ("nexusnotify/**", [INNER])):
        assert [one["event"] for one in (await list_events(b, pattern)).events] == events
        scenes = (await survey(b, pattern)).nodes
        assert [row.event for scene in scenes for row in scene.events] == events
    await a._crash()
    assert (await drain(wide.subscription, 60), wide.gaps, seen) == ([], [], [])


@virtual
async def test_what_another_node_missed_of_them_is_a_gap(cluster) -> None:
    a, b = await cluster.nodes(2)
    source = cluster.source(a, hold=0, buffer_bytes=MIB)
    await source.advertise(INNER)
    transcript = await Transcript.of(cluster.receiver(b), INNER)
    [link] = [one.channel.link for one in a._core.peers.sessions if one.has_feeds]
    link.congested = True
    for _ in range(20):
        await source.publish(INNER, bytes(MIB // 8))
    link._drained()
    await transcript.read_to(20)
    assert transcript.gaps
    assert transcript.accounted() == list(range(1, 21))


async def test_a_token_must_name_them(cluster) -> None:
    secret = new_secret()
    node = await cluster.node(secret=secret)
    wide = issue_token(secret, publish=["**"], subscribe=["**", "*/**", "*/*/*"], ttl_s=600)
    for pattern in (INNER, "nexusnotify/**", "nexusnotify/*/*"):
        with pytest.raises(Refused, match="does not allow"):
            await cluster.receiver(node, token=wide).subscribe(pattern)
    with pytest.raises(Refused, match="does not allow"):
        await cluster.source(node, token=wide).advertise(INNER)

    named = issue_token(secret, publish=[INNER], subscribe=["nexusnotify/**"], ttl_s=600)
    subscription = await cluster.receiver(node, token=named).subscribe("nexusnotify/*/b")
    await cluster.source(node, token=named).publish(INNER, 1)
    assert await take_data(subscription, 1) == [1]
    assert (await list_events(node.urls, "nexusnotify/**", token=wide)).events == []
    assert len((await list_events(node.urls, "nexusnotify/**", token=named)).events) == 1


@virtual
async def test_a_deployed_query_neither_shows_nor_reads_what_its_tasks_say(cluster) -> None:
    a, b = await cluster.nodes(2, compute=True)
    everything = await cluster.receiver(b).subscribe("**")
    async with Deployments(a) as deployments:
        await deployments.deploy("SELECT v FROM '*/*/*/*'", name="q", partition="operators")
    await cluster.source(a).publish("a/b/c/d", {"v": 1})
    got = await take(everything, 2) + await drain(everything, 5)
    assert sorted(one.event for one in got) == ["a/b/c/d", "query/q"]
