"""A replica as a peer sees it: sessions, digests, limits and bad input."""

import asyncio
import random
from contextlib import suppress
from typing import Any

import pytest

from nexusnotify_overlay import replica
from nexusnotify_overlay.ids import fingerprint, key_of
from nexusnotify_overlay.messages import Done, Find, Read, Sync, Synced, decode_answer, encode
from nexusnotify_overlay.ports import MAX_PAYLOAD_BYTES, Contact, MalformedError
from tests.overlay.fakes import Cluster, Host, in_virtual_time

SENDER = Contact(bytes(20), ())
DOOR = fingerprint(key_of("door"))


def sync(host: Host, session: int, sequence: int, **fields: Any) -> Synced:
    request = encode(Sync(session, sequence, 10.0, **fields))
    answer = decode_answer(host.register.handle(SENDER, request))
    assert isinstance(answer, Synced)
    return answer


@in_virtual_time
async def test_a_skipped_repeated_or_mismatched_sync_is_out_of_step() -> None:
    host = await Cluster().join()
    assert not sync(host, 2, 1).in_step
    assert sync(host, 2, 0, records=[("door", b"", 1)], records_digest=DOOR).in_step
    for session, sequence in ((2, 0), (2, 2), (1, 0), (1, 1)):
        assert not sync(host, session, sequence, removed=["door"]).in_step
    assert host.register.stored() == ["door"]
    assert sync(host, 2, 1, records_digest=DOOR).in_step
    assert not sync(host, 2, 2, records_digest=DOOR ^ 1).in_step


@in_virtual_time
async def test_leftovers_are_served_until_the_new_session_is_complete() -> None:
    host = await Cluster().join()
    both = DOOR ^ fingerprint(key_of("old"))
    sync(host, 1, 0, records=[("door", b"", 1), ("old", b"", 2)], records_digest=both)
    assert sync(host, 2, 0).has_leftovers
    await asyncio.sleep(1)
    assert host.register.stored() == ["door", "old"]
    sync(host, 2, 1, records=[("door", b"", 1)], records_digest=DOOR, complete=True)
    await asyncio.sleep(9.9)
    assert host.register.stored() == ["door"]
    await asyncio.sleep(0.2)
    assert host.register.stored() == []
    assert not sync(host, 2, 2, records_digest=DOOR).in_step


@in_virtual_time
async def test_one_peer_cannot_store_without_limit(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(replica, "MAX_TENANT_BYTES", 1000)
    monkeypatch.setattr(replica, "MAX_TENANTS", 1)
    host = await Cluster().join()
    sync(host, 1, 0, records=[("door", bytes(1000), 1)], records_digest=DOOR)
    with pytest.raises(MalformedError, match="the limit is 1000"):
        sync(host, 2, 0, watches=["more"])
    with pytest.raises(MalformedError, match="serves 1 nodes"):
        host.register.handle(Contact(b"x" * 20, ()), encode(Sync(1, 0, 10.0)))
    assert host.register.stats()["watches"] == 0


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xc1",
        b"\x92\x05" + b"\x91" * 100_000,
        b"\x92\x06\xa1\xff",
        encode(Done()),
        encode(Find(b"short")),
        encode(Read("x" * 2049)),
        encode(Read("x", bytes(MAX_PAYLOAD_BYTES))),
        encode(Sync(1, 0, float("nan"))),
        encode(Sync(1, 0, 10.0, watches=["x"] * 501)),
    ],
    ids=lambda payload: payload[:8].hex(),
)
@in_virtual_time
async def test_bad_input_is_refused(payload: bytes) -> None:
    host = await Cluster().join()
    with pytest.raises(MalformedError):
        host.register.handle(SENDER, payload)


@in_virtual_time
async def test_damaged_requests_leave_nothing_once_their_leases_lapse() -> None:
    host = await Cluster().join()
    rng = random.Random(0)
    for session in range(2000):
        payload = bytearray(encode(Sync(session, 0, 9.0, ["a"], [], ["b"], [("b", b"", 1)], ["a"])))
        payload[rng.randrange(len(payload))] = rng.randrange(256)
        with suppress(MalformedError):
            host.register.handle(SENDER, bytes(payload))
    assert host.register.stored()
    await asyncio.sleep(3601)
    assert host.register.stored() == []
    assert host.register.stats()["watches"] == 0
