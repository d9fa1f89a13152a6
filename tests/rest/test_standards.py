"""What HTTP, server-sent events, CloudEvents and GeoJSON ask of the routes."""

import json

import pytest

from nexusnotify import Notification
from nexusnotify_transports.gateway import cloudevents, media
from tests.rest.calls import JSON, Caller


@pytest.mark.parametrize(
    "accept",
    [f"text/event-stream;q=0, {cloudevents.BATCH}", "application/*", "*/*;q=0.0, application/*"],
)
async def test_accept_is_read_with_its_ranges_and_refusals(caller: Caller, accept: str) -> None:
    await caller.post("/v1/events/a", b"1")
    answer = await caller.get("/v1/events/a?start=retained&timeout=5", {"Accept": accept})
    assert [one["data"] for one in answer.json] == [1]


def test_parameters_of_a_media_type() -> None:
    for text in ("a/b;charset=x", 'a/b; c="; charset=y"; Charset="x"', "a/b; c*; charset=x ;d"):
        assert media.parameter(text, "charset") == "x"
    assert media.parameter("a/b; xcharset=x", "charset") is None
    assert media.accepted(["a/b;q=0.1", "C/d, e/f; Q=0.000"]) == {"a/b", "c/d"}
    assert media.accepted([]) == {"*/*"}


async def test_a_compressed_body_is_told_which_coding_is_taken(caller: Caller) -> None:
    answer = await caller.post("/v1/events/a", b"1", JSON | {"Content-Encoding": "gzip"})
    assert (answer.status, answer.headers["Accept-Encoding"]) == (415, "identity")


async def test_data_is_one_line_however_lines_are_split(caller: Caller) -> None:
    text = "a\nb\rc\x85d\u2028e\u2029f\x0c\x1cé"
    async with caller.stream("a") as stream:
        await caller.post("/v1/events/a", json.dumps(text).encode())
        while "event" in (block := await stream.block()):
            pass
    (line,) = block["data"].splitlines()
    assert json.loads(line)["data"] == text


def test_a_cloudevent_that_names_no_type_stays_json() -> None:
    event = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "data": "hi"}
    (got,) = cloudevents.read(
        {"Content-Type": cloudevents.STRUCTURED}, json.dumps(event).encode(), None
    )
    headers, body = cloudevents.binary(Notification(got.event, got.data, headers=got.headers))
    assert (headers["Content-Type"], body) == ("application/json", b'"hi"')


async def test_a_bbox_may_have_heights(caller: Caller) -> None:
    async with caller.stream("a?bbox=1,2,-50,3,4,0") as stream:
        for number, place in enumerate(("0,3", "2,5", "2,3,100")):
            await caller.post(f"/v1/events/a?location={place}", b"%d" % number)
        assert await stream.take_data(1) == [2]
