"""deliverNotification, advertise and unadvertise, and how data crosses in both directions."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from tests.soap.calls import Faulted, caller, envelope
from tests.support import PATIENCE_S, take, take_data


@pytest.mark.parametrize("version", ["1.1", "1.2"])
async def test_data_reaches_python_as_the_natural_value(cluster, node, version) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    forms = [
        ({"text": " <é> & 𝄞\n"}, " <é> & 𝄞\n"),
        ({"text": ""}, ""),
        ({"json": '{"n": [1, 2.5, null]}'}, {"n": [1, 2.5, None]}),
        ({"json": r'"\u0000\r\uffff"'}, "\0\r\uffff"),
        ({"base64": "AP\n8="}, b"\0\xff"),
        ({"base64": ""}, b""),
        ({}, None),
    ]
    async with caller(node, version) as call:
        batch = [{"event": "a", **form} for form, _ in forms]
        assert await call("deliverNotification", notification=batch) == {"accepted": "7"}
    assert await take_data(subscription, 7) == [value for _, value in forms]


async def test_python_data_leaves_in_the_form_that_fits(cluster, node, call) -> None:
    subscribed = await call("subscribe", pattern="a")
    source = cluster.source(node)
    for data in ("<é>\r\n", "", {"n": "\ufffe"}, "\0", 7, b"\0\xff", b"", None):
        await source.publish("a", data)
    await source.flush()
    assert [
        {form: one[form] for form in ("text", "json", "base64") if form in one}
        for one in (await call.poll(subscribed))["notification"]
    ] == [
        {"text": "<é>\r\n"},
        {"text": ""},
        {"json": r'{"n":"\ufffe"}'},
        {"json": r'"\u0000"'},
        {"json": "7"},
        {"base64": "AP8="},
        {"base64": ""},
        {},
    ]


async def test_key_time_and_headers_cross_both_ways(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    subscribed = await call("subscribe", pattern="a")
    headers = [{"name": "unit", "value": "°C"}, {"name": "empty", "value": ""}]
    sent = {"event": "a", "key": "k", "time": "2030-01-02T00:00:00.25-03:30", "header": headers}
    await call("deliverNotification", notification=sent)
    (got,) = await take(subscription, 1)
    assert (got.key, got.headers) == ("k", {"unit": "°C", "empty": ""})
    assert got.time == datetime(2030, 1, 2, 3, 30, 0, 250_000, UTC)
    origin = {"source": got.source, "sourceName": got.source_name, "seq": "1", "id": got.id}
    assert (await call.poll(subscribed))["notification"] == [
        {**sent, "time": got.time.isoformat(), **origin}
    ]


async def test_names_that_xml_cannot_carry_travel_escaped(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a/*")
    subscribed = await call("subscribe", pattern="a/*")
    sent = {
        "event": json.dumps("a/\x01"),
        "text": "plain",
        "key": json.dumps("\uffff"),
        "header": [{"name": '"h"', "value": json.dumps("\x1b")}],
        "escaped": "true",
    }
    await call("deliverNotification", notification=sent)
    (got,) = await take(subscription, 1)
    assert (got.event, got.key, got.headers) == ("a/\x01", "\uffff", {"h": "\x1b"})
    (back,) = (await call.poll(subscribed))["notification"]
    assert back.items() >= sent.items()
    assert json.loads(back["sourceName"]) == got.source_name


async def test_text_is_whole_across_comments_and_cdata(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    text = "one<!-- no --><![CDATA[<!DOCTYPE html>]]>two"
    content = f"<notification><event>a</event><text>{text}</text></notification>"
    await call.send(envelope("deliverNotification", content))
    assert await take_data(subscription, 1) == ["one<!DOCTYPE html>two"]


async def test_a_repeated_message_id_is_delivered_once(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    batch = [{"event": "a", "json": n} for n in (1, 2)]
    repeats = [call("deliverNotification", notification=batch, messageId="m") for _ in range(3)]
    assert await asyncio.gather(*repeats) == [{"accepted": "2"}] * 3
    await call("deliverNotification", notification={"event": "a", "json": 3}, messageId="n")
    assert await take_data(subscription, 3) == [1, 2, 3]


async def test_a_flushed_answer_means_that_another_node_has_it(cluster, node, call) -> None:
    subscription = await cluster.receiver(await cluster.node()).subscribe("a")
    answer = await call("deliverNotification", notification={"event": "a", "json": 1}, flush="true")
    assert answer == {"accepted": "1", "delivered": "1", "overrun": "0"}
    assert (await subscription.receive(timeout=0)).data == 1


async def test_a_batch_with_one_bad_item_publishes_nothing(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    with pytest.raises(Faulted, match="InvalidEvent"):
        await call("deliverNotification", notification=[{"event": "a"}, {"event": "a/*"}])
    await call("deliverNotification", notification={"event": "a", "text": "first"})
    assert await take_data(subscription, 1) == ["first"]


async def test_advertising_shows_as_presence(cluster, node, call) -> None:
    presence = await cluster.receiver(node).presence("a")
    assert await call("advertise", event="a", maxLatency=0.5) == {}
    assert (await presence.receive(PATIENCE_S)).data == {"kind": "appeared"}
    assert await call("unadvertise", event="a") == {}
    assert (await presence.receive(PATIENCE_S)).data == {"kind": "left"}


async def test_a_bare_nan_is_a_float_and_units_reach_the_caller(cluster, node, call) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    subscribed = await call("subscribe", pattern="a")
    unit = {"field": "t", "name": "degC"}
    await call(
        "deliverNotification", notification={"event": "a", "json": '{"t": NaN}', "unit": unit}
    )
    assert repr(await take_data(subscription, 1)) == "[{'t': nan}]"
    assert (await call.poll(subscribed))["notification"][0]["unit"] == unit


async def test_mqtt_wildcards_get_a_hint(call) -> None:
    assert "'a/**'" in (await call("subscribe", pattern="a/#"))["hint"]
    assert "hint" not in await call("subscribe", pattern="a/**")
