"""`why` tries filters on what was published lately."""

import asyncio
import json
from functools import partial
from typing import Any

import pytest

from nexusnotify.client.inspection import inspecting, node_status
from nexusnotify.client.seeking import Seeker
from nexusnotify.client.survey import survey
from nexusnotify.errors import Refused
from nexusnotify.query import Deployments
from nexusnotify.security.authority import new_secret
from nexusnotify.security.tokens import issue_token, read_token
from nexusnotify.wire.messages import Selector, Survey, Viewer
from nexusnotify.wire.survey import Scene
from nexusnotify_tools.cli.diagnosis import Step, diagnose
from nexusnotify_tools.cli.why import filter_of
from tests.cli.commands import finished
from tests.place.test_subscribing import box
from tests.support import Cluster, virtual


async def filter_steps(node: Any, **filtering: Any) -> list[Step]:
    look = partial(survey, node, "bus/*", thorough=True)
    steps = await diagnose(look, "bus/*", None, 10_000, filter_of(**filtering))
    assert not any(step.problem for step in steps[:-1])
    return [step for step in steps if step.step == "filter"][1:]


async def buses(cluster: Cluster, node: Any, **access: str) -> None:
    source = cluster.source(node, **access)
    await source.advertise("bus/7", area=box(0, 0, 5, 5), units={"speed": "km/h"})
    for speed in (10, 20, 40):
        data = {"speed": speed, "route": "803", "gps": {"age": 1}, "key": 1, "note": None}
        await source.publish("bus/7", data, location=(1, 1), headers={"kind": "gps"})
        await source.publish("tram/1", {"salary": 1})
    await source.flush()


NONE_PASS = {
    "a misspelling": ({"where": "sped > 1"}, "sped is missing (did you mean speed?)"),
    "letter case": ({"where": "Speed > 1"}, "Speed is missing (did you mean speed?)"),
    "nesting": ({"where": "age > 0"}, "age is missing (did you mean gps.age?)"),
    "a header": ({"where": "kind = 'gps'"}, "kind is missing (did you mean headers.kind?)"),
    "the key": ({"where": "key = 1"}, "key is missing (did you mean data.key?)"),
    "quotes": ({"where": '"route" = "803"'}, '"803" is missing (if text was meant'),
    "a type": ({"where": "route <> 803"}, "route is text, but is tested as a number"),
    "two types": ({"where": "route < speed"}, "route is text, and speed is a number"),
    "null": ({"where": "note > 1"}, "note is null"),
    "a value": ({"where": "speed > 30", "units": {"speed": "mph"}}, "the value of speed fails"),
    "units": ({"units": {"speed": "kg"}}, "'speed' is in 'km/h', which cannot be converted"),
    "an area": ({"area": box(2, 2, 3, 3)}, "the location is outside the area"),
    "a relation": ({"area": box(0, 0, 3, 3), "relation": "touches"}, "'location touches area'"),
    "a frame": ({"area": box(0, 0, 3, 3), "crs": "hall"}, "the location is in longitude and"),
    "far away": ({"area": box(8, 8, 9, 9)}, "the area that the source advertised lies outside"),
}


@pytest.mark.parametrize("name", NONE_PASS)
@virtual
async def test_a_filter_that_passes_nothing_is_told_why(cluster: Cluster, name: str) -> None:
    a, b = await cluster.nodes(2)
    await buses(cluster, a)
    filtering, said = NONE_PASS[name]
    (step,) = await filter_steps(b, **filtering)
    assert step.problem == "filtered"
    assert step.remedy
    assert f"the filter passes none of the last 3 notifications: in 3, {said}" in step.found


@virtual
async def test_the_counts_of_all_nodes_are_summed(cluster: Cluster) -> None:
    a, b = await cluster.nodes(2)
    await buses(cluster, a)
    await buses(cluster, b)
    source = cluster.source(b)
    await source.publish("bus/8", '{"speed": 50}')
    await source.flush()
    (step,) = await filter_steps(b, where="speed > 30", area=box(0, 0, 2, 2))
    assert step.problem is None
    assert step.found == (
        "the filter passes 2 of the last 7 notifications: in 4, the value of speed fails its test; "
        "in 1, speed is missing (the data is text, not a dict; the whole of it is called data); "
        "in 1, there is no location"
    )


@virtual
async def test_with_empty_logs_only_the_advertised_area_tells(cluster: Cluster) -> None:
    a, b = await cluster.nodes(2)
    await buses(cluster, a)
    await asyncio.sleep(600)
    (near,) = await filter_steps(b, area=box(2, 2, 3, 3))
    (far,) = await filter_steps(b, area=box(8, 8, 9, 9))
    assert (near.problem, far.problem) == (None, "filtered")
    assert "not checked" in near.found


@virtual
async def test_a_subscription_is_blamed_for_a_mistake_or_if_nobody_gets_any(cluster) -> None:
    a, b, c = await cluster.nodes(3)
    await buses(cluster, a)
    subscribe = partial(cluster.receiver(b).subscribe, "bus/*", lambda _: None)
    await subscribe(area=box(8, 8, 9, 9))  # of which the source's node never hears
    assert [step.problem for step in await filter_steps(c)] == ["filtered"]
    await subscribe(where="speed > 30")
    assert [step.problem for step in await filter_steps(c)] == [None, None]
    await subscribe(where="route = 803")
    *_, last = await filter_steps(c)
    assert last.problem == "filtered"
    assert last.found.startswith("the filter of a subscription to 'bus/*' passes none")


@virtual
async def test_it_says_when_filters_were_left_untried(cluster: Cluster) -> None:
    node = await cluster.node()
    await buses(cluster, node)
    receiver = cluster.receiver(node)
    for limit in range(100, 110):
        await receiver.subscribe("bus/*", where=f"speed > {limit}")
    *tried, last = await filter_steps(node)
    assert (len(tried), last.problem) == (8, None)
    assert "were not tried" in last.found


async def test_a_token_learns_only_of_what_it_may_subscribe_to(cluster: Cluster) -> None:
    secret = new_secret()
    a, b = await cluster.nodes(2, secret=secret)
    await buses(cluster, a, secret=secret)
    await cluster.receiver(b, secret=secret).subscribe("**", where="private = 1")
    token = issue_token(secret, subscribe=["bus/*"], publish=["tram/*"], ttl_s=600)
    trials = [Selector(("**",), filter=filter_of(where="salar > 0"))]
    with pytest.raises(Refused):
        await survey(b.urls, "tram/*", trials=trials, token=token)
    seen = await survey(b.urls, "bus/*", thorough=True, trials=trials, token=token)
    assert sum(node.verdicts[0].tried for node in seen.nodes) == 3
    assert not any(word in repr(seen) for word in ("salary", "private", "'803'"))


async def test_a_token_reads_only_its_own_filters(cluster: Cluster) -> None:
    secret = new_secret()
    a, b = await cluster.nodes(2, secret=secret, compute=True)
    await buses(cluster, a, secret=secret)
    mine, theirs = (issue_token(secret, subscribe=["**"], ttl_s=600) for _ in range(2))
    for node in (a, b):
        await cluster.receiver(node, token=mine).subscribe("bus/*", where="speed > 0")
        await cluster.receiver(node, token=theirs).subscribe("bus/*", where="private = 1")
        await cluster.receiver(node, secret=secret).subscribe("bus/*", where="private = 2")
    async with Deployments(a, secret=secret) as deployments:
        await deployments.deploy("SELECT v FROM 'bus/*' WHERE private = 3", area=box(0, 0, 1, 1))
    own = Selector(("bus/*",), filter=filter_of(where="speed > 0"))
    seen = await survey(b.urls, "**", thorough=True, token=mine)
    assert [(node.filters, node.more_filters) for node in seen.nodes] == [([own], True)] * 2
    assert "private" not in repr(seen) + repr(await node_status(a.urls, token=mine))
    assert "private" in repr(await survey(b.urls, "**", thorough=True, secret=secret))

    steps = await diagnose(
        partial(survey, b.urls, "bus/*", thorough=True, token=mine), "bus/*", None, 10_000
    )
    assert not steps[-1].problem
    assert any("other filters were not tried" in step.found for step in steps)

    async with inspecting(Seeker("inspector", b.urls, None, None, mine)) as channel:
        posing = Survey("bus/*", thorough=True, viewer=Viewer(read_token(theirs).id, ("**",)))
        assert (await channel.ask(posing, Scene)).filters == [own]


async def test_the_command_takes_a_filter(cluster: Cluster) -> None:
    node = await cluster.node()
    await buses(cluster, node)
    arguments = ("bus/*", "--where", "sped > 1", "--near", "1,1,5km", "--json")
    done = await asyncio.to_thread(finished, "why", *arguments, "--node", node.urls[0])
    assert done.returncode == 1
    assert "did you mean speed?" in json.loads(done.stdout)["steps"][-1]["found"]


@virtual
async def test_a_filter_is_not_blamed_for_events_that_were_not_tried(cluster: Cluster) -> None:
    node = await cluster.node()
    await cluster.receiver(node).subscribe("bus/*", where="v = 0")
    source = cluster.source(node)
    for number in range(210):
        await source.publish(f"bus/{number}", {"v": number})
        await source.flush()
        await asyncio.sleep(0.01)
    (given,) = await filter_steps(node, where="v = 0")
    assert (given.problem, "only the newest events were tried" in given.found) == (None, True)
    assert [step.problem for step in await filter_steps(node)] == [None]
    assert [step.problem for step in await filter_steps(node, where="w = 0")] == ["filtered"]


@virtual
async def test_filters_are_not_blamed_while_some_subscriptions_are_unseen(cluster: Cluster) -> None:
    node = await cluster.node()
    receiver = cluster.receiver(node)
    for where in [*["speed > 100"] * 100, None]:
        await receiver.subscribe("bus/*", lambda _: None, where=where)
    await buses(cluster, node)
    steps = await diagnose(partial(survey, node, "bus/*", thorough=True), "bus/*", None, 60)
    assert steps[-1] == Step("receiver", "at least 100 subscriptions, none behind")


@virtual
async def test_ended_sources_do_not_crowd_out_a_live_one(cluster: Cluster, monkeypatch) -> None:
    monkeypatch.setattr("nexusnotify.node.inspection.status.MAX_STATUS_ROWS", 200)
    node = await cluster.node()
    await cluster.source(node, name="live").publish("bus/1", 1)
    await asyncio.sleep(1)
    for _ in range(201):
        async with cluster.source(node) as source:
            await source.publish("bus/1", 1)
    steps = await diagnose(partial(survey, node, "bus/*", thorough=True), "bus/*", None, 60)
    assert not any(step.problem for step in steps)
    assert "source 'live' last published" in steps[3].found
    assert "live" in [one["name"] for one in node.status()["sources"]]
