"""Every door carries the deepest data that Python may publish, and refuses deeper data."""

import json

import pytest

from nexusnotify.limits import MAX_DATA_DEPTH
from tests.rest.calls import JSON, LISTEN, Caller
from tests.soap.calls import Faulted, caller, soap_url
from tests.soap.test_callbacks import serving
from tests.support import take_data, until
from tests.web.test_safe_answers import EVENT, WAYS

SHAPES = {"lists": ("[", "]"), "dicts": ('{"a":', "}")}


@pytest.fixture
async def node(cluster):
    return await cluster.node(listen=LISTEN, callback_hosts=["127.0.0.1"])


def nested(shape: str, depth: int) -> str:
    start, end = SHAPES[shape]
    return f"{start * depth}1{end * depth}"


async def refusal(node, way: str, text: str, key: str) -> str:
    if way == "soap":
        try:
            async with caller(node) as call:
                notification = {"event": "a", "json": text}
                await call("deliverNotification", notification=notification, messageId=key)
        except Faulted as fault:
            return str(fault)
        return ""
    event = f'{json.dumps(EVENT)[:-1]}, "data": {text}}}'
    body, headers = {
        "plain": (text, JSON),
        "form": (text, {"Content-Type": "application/x-www-form-urlencoded"}),
        "binary": (text, {f"ce-{name}": value for name, value in EVENT.items()}),
        "structured": (event, {"Content-Type": "application/cloudevents+json"}),
        "batch": (f"[{event}]", {"Content-Type": "application/cloudevents-batch+json"}),
    }[way]
    headers = headers | {"Idempotency-Key": key}
    answer = await Caller(node).post("/v1/events/a", body.encode(), headers)
    return "" if answer.status == 202 else "{code}: {message}".format(**answer.json["error"])


@pytest.mark.parametrize("way", [*WAYS, "form"])
async def test_publishing(cluster, node, way) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    for shape in SHAPES:
        for depth in (MAX_DATA_DEPTH + 1, 900, 100_000):
            said = await refusal(node, way, nested(shape, depth), shape)
            assert said.startswith("InvalidData"), (shape, depth)
            assert f"the limit is {MAX_DATA_DEPTH}" in said
        deepest = nested(shape, MAX_DATA_DEPTH)
        assert not await refusal(node, way, deepest, shape)
        assert await take_data(subscription, 1) == [json.loads(deepest)]


@pytest.mark.parametrize("shape", SHAPES)
async def test_subscribing(cluster, node, shape) -> None:
    deepest, http = json.loads(nested(shape, MAX_DATA_DEPTH)), Caller(node)
    linked = await cluster.receiver(soap_url(node)).subscribe("a")
    async with (
        http.stream("a") as plain,
        http.stream("a?cloudevents=structured") as structured,
        http.stream("a?where=key%3D'k'") as filtered,
        caller(node) as call,
        serving() as hook,
    ):
        pulled = await call("subscribe", pattern="a")
        await call("subscribe", pattern="a", callbackUrl=hook.url)
        await cluster.source(soap_url(node)).publish("a", deepest, key="k")
        for stream in plain, structured, filtered:
            assert await stream.take_data(1) == [deepest]
        for page in await call.poll(pulled), (await until(lambda: hook.calls))[0]:
            assert json.loads(page["notification"][0]["json"]) == deepest
    assert await take_data(linked, 1) == [deepest]
    poll = "/v1/events/a?start=retained&cloudevents="
    assert (await http.get(f"{poll}binary")).json == deepest
    assert (await http.get(f"{poll}structured")).json["data"] == deepest
    assert (await http.get(f"{poll}batch")).json[0]["data"] == deepest
