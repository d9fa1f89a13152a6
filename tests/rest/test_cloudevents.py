import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jsonschema
import pytest
from cloudevents.core.bindings import http as sdk
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from nexusnotify import Gap, Notification, NotificationNode
from nexusnotify_transports.gateway import cloudevents
from tests.rest.calls import Answer, Caller
from tests.support import Cluster, take

SCHEMA = Path(__file__).parents[3] / "shared" / "data" / "cloudevents" / "cloudevents.json"
STRUCTURED = {"Content-Type": "application/cloudevents+json"}
BATCH = {"Content-Type": "application/cloudevents-batch+json"}
LEAST = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}
TIME = datetime(2025, 6, 1, 12, 0, 0, 123456, UTC)
ATTRIBUTES = LEAST | {"subject": 'é "100%" 😀', "time": TIME, "traceparent": "00-ab"}
PAYLOADS = [
    ({"datacontenttype": "application/json", "dataschema": "https://example.com/s"}, {"a": [1]}),
    ({"datacontenttype": "text/plain"}, "héllo"),
    ({"datacontenttype": "image/png"}, b"\x89PNG\xff"),
    ({}, None),
]
AWKWARD = [
    Notification("a\nb", {"b": b"\0"}, key="", headers={"Odd Name": "é\x7f", "id": "x", "ok": "1"}),
    Notification("a", [1], headers={"ce-datacontenttype": "text/plain", "data": "\n"}),
    Notification("a", "x", headers={"ce-datacontenttype": "a/b\r\nSet-Cookie: c"}),
    Notification("a", b"\xff", headers={"ce-id": "1", "ce-source": "not a URI", "ce-type": "b"}),
    Notification("a", None, headers={"a" * 30: "long", "empty": ""}),
    Gap("", "", 1, None, "expired"),
]


def by_sdk(answer: Answer) -> Any:
    return sdk.from_http_event(sdk.HTTPMessage(dict(answer.headers), answer.body))


def from_json(value: Any) -> Any:
    return JSONFormat().read(None, json.dumps(value))


@pytest.mark.parametrize("way_in", ["binary", "structured", "batch"])
async def test_what_the_sdk_writes_reaches_python_and_comes_back_equal_in_every_mode(
    cluster: Cluster, node: NotificationNode, caller: Caller, way_in: str
) -> None:
    subscription = await cluster.receiver(node).subscribe("t")
    events = [CloudEvent(ATTRIBUTES | more, data) for more, data in PAYLOADS]
    write = sdk.to_binary_event if way_in == "binary" else sdk.to_structured_event
    requests = [(message.body, message.headers) for message in map(write, events)]
    if way_in == "batch":
        requests = [(b"[%b]" % b",".join(body for body, _ in requests), BATCH)]
    for body, headers in requests:
        assert (await caller.post("/v1/events", body, headers)).status == 202

    got = await take(subscription, len(events))
    assert [one.data for one in got] == [data for _, data in PAYLOADS]
    assert {(one.key, one.time) for one in got} == {(ATTRIBUTES["subject"], TIME)}
    assert got[-1].headers == {"ce-id": "1", "ce-source": "/s", "traceparent": "00-ab"}

    ways_out: dict[str, list[Any]] = {}
    for mode in ("binary", "structured", "batch"):
        start, read = "retained", ways_out.setdefault(mode, [])
        while len(read) < len(events):
            answer = await caller.get(f"/v1/events/t?cloudevents={mode}&start={start}")
            read += map(from_json, answer.json) if mode == "batch" else [by_sdk(answer)]
            start = answer.headers["NexusNotify-Cursor"]
    async with caller.stream("t?cloudevents=structured&start=retained") as stream:
        ways_out["stream"] = [from_json(item) for item in await stream.take(len(events))]
    for mode, read in ways_out.items():
        for sent, notification, back in zip(events, got, read, strict=True):
            expected = sent.get_attributes() | {"nexusid": notification.id}
            if mode == "binary" and isinstance(sent.get_data(), str):
                expected["datacontenttype"] += "; charset=utf-8"
            assert (back.get_attributes(), back.get_data()) == (expected, sent.get_data())


async def test_a_path_names_the_event_and_the_type_is_kept(caller: Caller) -> None:
    body = json.dumps(LEAST | {"count": 5, "on": True, "subject": None}).encode()
    await caller.post("/v1/events/door/open", body, STRUCTURED)
    accept = {"Accept": STRUCTURED["Content-Type"]}
    back = (await caller.get("/v1/events/door/*?start=retained", accept)).json
    assert back.items() >= (LEAST | {"nexusevent": "door/open", "count": "5", "on": "true"}).items()
    assert "subject" not in back


async def test_polls_page_by_cursor_and_end_empty(caller: Caller) -> None:
    body = json.dumps([LEAST | {"data": number} for number in range(3)]).encode()
    assert (await caller.post("/v1/events?flush=true", body, BATCH)).json["accepted"] == 3
    assert (await caller.post("/v1/events", b"[]", BATCH)).json == {"accepted": 0}
    start, pages = "retained", []
    while sum(map(len, pages)) < 3:
        path = f"/v1/events/t?max=2&start={start}"
        answer = await caller.get(path, {"Accept": BATCH["Content-Type"]})
        pages.append([event["data"] for event in answer.json])
        start = answer.headers["NexusNotify-Cursor"]
    assert pages in ([[0, 1], [2]], [[0], [1, 2]], [[0], [1], [2]])
    assert (await caller.get(f"/v1/events/t?cloudevents=batch&timeout=1&start={start}")).json == []
    answer = await caller.get(f"/v1/events/t?cloudevents=binary&timeout=1&start={start}")
    assert (answer.status, answer.headers["NexusNotify-Cursor"][:3]) == (204, "c2.")


async def test_a_publishers_page_cannot_run_as_the_nodes_own(caller: Caller) -> None:
    body = json.dumps(LEAST | {"datacontenttype": "text/html", "data": "<b>"}).encode()
    await caller.post("/v1/events", body, STRUCTURED)
    answer = await caller.get("/v1/events/t?cloudevents=binary&start=retained")
    assert answer.body == b"<b>"
    assert answer.headers["Content-Security-Policy"].startswith("sandbox;")


@pytest.mark.parametrize("item", AWKWARD)
def test_the_sdk_reads_whatever_python_published(item: Notification | Gap) -> None:
    headers, body = cloudevents.binary(item)
    assert all(value.isascii() and value.isprintable() for value in headers.values())
    as_binary = by_sdk(Answer(200, headers, body))
    as_structured = from_json(json.loads(cloudevents.structured(item)))
    assert as_binary.get_data() == as_structured.get_data()
    assert (as_binary.get_extension("nexusid") is None) == isinstance(item, Gap)


@pytest.mark.skipif(not SCHEMA.exists(), reason="the public data sets are absent")
def test_what_we_write_fits_the_specifications_schema() -> None:
    validator = jsonschema.Draft7Validator(json.loads(SCHEMA.read_text()))
    for item in AWKWARD:
        validator.validate(json.loads(cloudevents.structured(item)))


def test_headers_that_cannot_be_attributes_survive_a_round_trip() -> None:
    [back] = cloudevents.read(STRUCTURED, cloudevents.structured(AWKWARD[0]), None)
    assert back.headers.items() >= AWKWARD[0].headers.items()


def test_binary_headers_are_unquoted_and_then_percent_decoded() -> None:
    headers = {f"ce-{name}": value for name, value in LEAST.items()}
    headers |= {"CE-Subject": r'"a \"b\" %e2%82%ac"', "ce-time": "2016-12-31t23:59:60.123456789z"}
    [got] = cloudevents.read(headers, b'{"a": 1}', None)
    assert (got.key, got.data) == ('a "b" €', {"a": 1})
    assert got.time == datetime(2016, 12, 31, 23, 59, 59, 123456, UTC)


async def test_bad_events_name_their_cause_and_a_bad_batch_publishes_nothing(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription = await cluster.receiver(node).subscribe("**")
    binary = {f"ce-{name}": value for name, value in LEAST.items()}
    for value, headers, status, cause in [
        ({"id": "1"}, STRUCTURED, 400, "lacks specversion, source, type"),
        (LEAST | {"specversion": "0.3"}, STRUCTURED, 400, "only 1.0"),
        (LEAST | {"id": 1}, STRUCTURED, 400, "must be a string"),
        (LEAST | {"source": ""}, STRUCTURED, 400, "source is empty"),
        (LEAST | {"Big": "x"}, STRUCTURED, 400, "a-z"),
        (LEAST | {"x": {}}, STRUCTURED, 400, "string, integer or boolean"),
        (LEAST | {"x": "\n"}, STRUCTURED, 400, "control character"),
        (LEAST | {"time": "today"}, STRUCTURED, 400, "RFC 3339"),
        (LEAST | {"data": 1, "data_base64": ""}, STRUCTURED, 400, "both"),
        (LEAST | {"data_base64": "é"}, STRUCTURED, 400, "not base64"),
        (LEAST | {"nexusheaders": "[]"}, STRUCTURED, 400, "object of strings"),
        ([LEAST], STRUCTURED, 400, "JSON object"),
        (LEAST, BATCH, 400, "JSON array"),
        ([LEAST, LEAST | {"type": "*"}], BATCH, 400, "event 2 of the batch"),
        ([LEAST, LEAST | {"data": 2**70}], BATCH, 400, "64 bits"),
        ([LEAST] * 1001, BATCH, 400, "limit is 1,000"),
        (LEAST, {"Content-Type": "application/cloudevents+avro"}, 415, "not supported"),
        (1, {"ce-id": "1"}, 400, "lacks"),
        (1, binary | {"ce-subject": "%C0%A0"}, 400, "UTF-8"),
    ]:
        answer = await caller.post("/v1/events", json.dumps(value).encode(), headers)
        assert answer.status == status, (value, answer)
        assert cause in answer.json["error"]["message"]
    await caller.post("/v1/events", b'"good"', binary)
    assert (await take(subscription, 1))[0].data == "good"
