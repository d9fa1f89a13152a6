from datetime import UTC, datetime
from urllib.parse import quote

from nexusnotify import NotificationNode
from tests.rest.calls import JSON, LISTEN, Caller
from tests.support import Cluster, take, take_data


async def test_the_content_type_decides_what_python_gets_at_another_node(cluster: Cluster) -> None:
    near, far = await cluster.nodes(2, listen=LISTEN)
    subscription = await cluster.receiver(far).subscribe("a")
    cases = [
        ("application/json", b'{"n": [1, 2.5, null]}', {"n": [1, 2.5, None]}),
        ("Application/GEO+json; charset=UTF-8", b'\xef\xbb\xbf"x"', "x"),
        ("application/json", b"null", None),
        ("text/plain", "é\0\r\n".encode(), "é\0\r\n"),
        ('text/csv; charset="ISO-8859-1"', b"\xe9", "é"),
        ("text/plain; charset=utf-16", "é".encode("utf-16"), "é"),
        ("application/x-www-form-urlencoded", b"a=b+c", "a=b+c"),
        ("application/octet-stream", bytes(range(256)) * 4096, bytes(range(256)) * 4096),
        (None, b"1", b"1"),
    ]
    for kind, body, _ in cases:
        answer = await Caller(near).post("/v1/events/a", body, kind and {"Content-Type": kind})
        assert (answer.status, answer.json) == (202, {"accepted": 1})
    assert await take_data(subscription, len(cases)) == [value for _, _, value in cases]


async def test_odd_event_ids_arrive_as_written(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription = await cluster.receiver(node).subscribe("**")
    events = ["nexus://host/0x47", "/", "a/", "a/../b", "..", "a b+c?d#e", "%2F%", "\n\0", "{é}😀"]
    for event in events:
        for safe in ("/+", ""):
            path = quote(event, safe)
            async with caller.stream(path) as stream:
                assert (await caller.post(f"/v1/events/{path}", b"1")).status == 202
                assert (await stream.take(1))[0]["event"] == event
            assert (await take(subscription, 1))[0].event == event


async def test_key_time_and_headers_are_parameters(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    query = "key=bus%207&time=2025-06-01T14:00:00.5+02:00&header=Trace:a:b&header=%C3%A9:"
    await caller.post(f"/v1/events/a?{query}", b"1")
    [got] = await take(subscription, 1)
    assert (got.key, got.headers) == ("bus 7", {"Trace": "a:b", "é": ""})
    assert got.time == datetime(2025, 6, 1, 12, 0, 0, 500_000, UTC)


async def test_a_repeated_idempotency_key_publishes_nothing(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription = await cluster.receiver(node).subscribe("a")
    for key, body, status in [
        ("k", b"{", 400),
        ("k", b"1", 202),
        ("k", b"1", 202),
        ("l", b"2", 202),
    ]:
        answer = await caller.post("/v1/events/a", body, JSON | {"Idempotency-Key": key})
        assert answer.status == status
    assert await take_data(subscription, 2) == [1, 2]


async def test_after_a_flush_the_receiver_at_another_node_has_it(cluster: Cluster) -> None:
    near, far = await cluster.nodes(2, listen=LISTEN)
    subscription = await cluster.receiver(far).subscribe("a")
    answer = await Caller(near).post("/v1/events/a?flush=true", b"1")
    assert (answer.status, answer.json) == (200, {"accepted": 1, "delivered": 1, "overrun": 0})
    assert (await subscription.receive(timeout=0)).data == 1


async def test_bad_requests_name_their_cause_and_publish_nothing(
    cluster: Cluster, node: NotificationNode, caller: Caller
) -> None:
    subscription = await cluster.receiver(node).subscribe("**")
    text = {"Content-Type": "text/plain"}
    for tail, body, headers, status, cause in [
        ("/a", b"{", JSON, 400, "not valid JSON"),
        ("/a", b"[NaN,]", JSON, 400, "not valid JSON"),
        ("/a", b"1e999", JSON, 400, "out of range"),
        ("/a", b'"\\ud800"', JSON, 400, "not valid JSON"),
        ("/a", b"9" * 30, JSON, 400, "64 bits"),
        ("/a", b"[" * 100_000, JSON, 400, "nested"),
        ("/a", b"[" * 256 + b"]" * 256, JSON, 400, "nested"),
        ("/a", b"", JSON, 400, "empty"),
        ("/a", b"", text, 400, "empty"),
        ("/a", b"a\xff", text, 400, "not utf-8 at byte 2"),
        ("/a", b"a", {"Content-Type": "text/plain; charset=punycode"}, 415, "charset"),
        ("/a", b"a" * (2**20 + 9), text, 400, "limit is 1 MiB"),
        ("/a", b"1", JSON | {"Idempotency-Key": ""}, 400, "Idempotency-Key"),
        ("/a", b"1", JSON | {"Idempotency-Key": "k" * 256}, 400, "limit is 255"),
        ("", b"1", JSON, 415, "only CloudEvents"),
        ("/", b"1", JSON, 400, "empty"),
        ("/a/*", b"1", JSON, 400, "wildcard"),
        ("/%FF", b"1", JSON, 400, "UTF-8"),
        ("/" + "a" * 1025, b"1", JSON, 400, "1,024"),
        ("/a?kye=1", b"1", JSON, 400, "no parameter 'kye'"),
        ("/a?key=1&key=2", b"1", JSON, 400, "give it once"),
        ("/a?key=%FF", b"1", JSON, 400, "UTF-8"),
        ("/a?time=2025-06-01T12:00:00", b"1", JSON, 400, "with a zone"),
        ("/a?time=2025-02-30T12:00:00Z", b"1", JSON, 400, "RFC 3339"),
        ("/a?time=0001-01-01T00:00:00%2B01:00", b"1", JSON, 400, "years"),
        ("/a?header=x", b"1", JSON, 400, "NAME:VALUE"),
        ("/a?lifetime=nan", b"1", JSON, 400, "lifetime"),
        ("/a?flush=yes", b"1", JSON, 400, "true or false"),
    ]:
        answer = await caller.post(f"/v1/events{tail}", body, headers)
        assert answer.status == status, (tail, answer)
        assert cause in answer.json["error"]["message"]
    await caller.post("/v1/events/a", b'"good"')
    assert await take_data(subscription, 1) == ["good"]
