"""The limits in docs/http.md."""

import json
from contextlib import AsyncExitStack
from functools import partial
from urllib.parse import quote

from nexusnotify.errors import Refused
from nexusnotify.limits import KIB, MIB
from tests.limits.limit import Limit, listed
from tests.rest.calls import JSON, LISTEN, Caller

_BATCH = {"Content-Type": "application/cloudevents-batch+json"}
_Limit = partial(Limit, node={"listen": LISTEN})


def _check(status, body):
    assert status != 500, body
    if status >= 400:
        raise Refused(json.loads(body)["error"]["message"])


def _post(make):
    async def attempt(_, node, size):
        answer = await Caller(node).post(*make(size))
        _check(answer.status, answer.body)

    return attempt


def _batch(events):
    common = {"specversion": "1.0", "source": "s", "type": "e"}
    events = [{**common, "id": str(number), **one} for number, one in enumerate(events)]
    return "/v1/events", json.dumps(events).encode(), _BATCH


def _streams(make, count_of=lambda _: 1):
    async def attempt(_, node, size):
        async with AsyncExitStack() as stack:
            for _ in range(count_of(size)):
                response = await stack.enter_async_context(Caller(node)._request(*make(size)))
                _check(response.status, response.ok or await response.read())

    return attempt


def _line(count):
    return {"type": "LineString", "coordinates": [[n / count, n % 2] for n in range(count)]}


def _filtered(size):
    condition = quote(f"v = '{'x' * (size - 6)}'")
    return "GET", f"/v1/events/e?where={condition}", None, None


def _units(count):
    return f"/v1/events/e?units={listed('f{}:m', count, ',')}", b"1"


LIMITS = {
    "body": _Limit(
        _post(lambda n: _batch([{"data": "x" * (n // 5 - 200)}] * 5)), 4 * MIB, 100 * MIB, "4 MiB"
    ),
    "data": _Limit(_post(lambda n: ("/v1/events/e", bytes(n), None)), MIB, 4 * MIB, "1 MiB"),
    "batch": _Limit(_post(lambda n: _batch([{"data": 1}] * n)), 1000, 40_000, "1,000"),
    "URL": _Limit(
        _post(lambda n: ("/v1/events/e?" + "&" * (n - 100), b"1")), 64 * KIB, 10 * MIB, "64 KiB"
    ),
    "positions": _Limit(
        _streams(lambda n: ("POST", "/v1/subscribe/e", JSON, json.dumps(_line(n)).encode())),
        *(19_990, 80_000, "20,000"),
    ),
    "where": _Limit(_streams(_filtered), 16 * KIB, 60 * KIB, "16,384"),
    "units": _Limit(_post(_units), 100, 500, "100"),
    "idempotency key": _Limit(
        _post(lambda n: ("/v1/events/e", b"1", {**JSON, "Idempotency-Key": "k" * n})),
        *(255, 60 * KIB, "255"),
    ),
    "streams": _Limit(
        _streams(lambda _: ("GET", "/v1/events/e", None, None), int),
        *(1000, 10**6, "1,000"),
        fills=True,
    ),
}
