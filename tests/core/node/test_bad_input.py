"""Bad input on a socket closes that link alone, in bounded memory and time."""

import random
import struct
import tracemalloc
from collections.abc import AsyncIterator

import pytest

from nexusnotify import Gap
from nexusnotify.limits import MAX_FRAME_BYTES, MAX_HELLO_BYTES, MIB
from nexusnotify.node import acceptor
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Columns, Extras
from nexusnotify.wire.hello import NEWEST_VERSION, Hello, Rejection, Welcome
from tests.core.raw import RawLink, attachment, batch_body, data_frame, encode, framed
from tests.support import PATIENCE_S, Transcript, take_data, until

NIL = b"\xc0"
HUGE_ARRAY = b"\xdd\xff\xff\xff\xff"
ROLES = ["source", "receiver", "node", "inspector"]


def cases(table: dict) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("bad", table.values(), ids=table)


def subscribe(*patterns: str) -> m.Question:
    totals = m.Report(1, 0, 0, 0, 0)
    return m.Question(1, m.Subscribe(1, m.Selector(patterns), MIB, totals, None, []))


@pytest.fixture
async def node(cluster):
    """Its timers close no link within a test, so a link that closes was closed for its input."""
    return await cluster.node(heartbeat=3600)


@pytest.fixture
async def link(cluster, node, caplog, monkeypatch) -> AsyncIterator[RawLink]:
    """A raw link to a node whose other clients must not notice what is done to it."""
    monkeypatch.setattr(acceptor, "_HELLO_WITHIN_S", 3600)
    caplog.set_level("INFO", "nexusnotify")
    subscription = await cluster.receiver(node).subscribe("bystander")
    source = cluster.source(node)
    await source.advertise("bystander")
    made = await RawLink.to(node.urls[0])
    yield made
    await made.close()
    await source.publish("bystander", "unharmed")
    assert await take_data(subscription, 1) == ["unharmed"]
    records = caplog.get_records("call") + caplog.records
    assert not [record for record in records if "lost its node" in record.getMessage()]


@pytest.fixture
def bounded_memory():
    tracemalloc.start()
    yield
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 * MIB


@cases(
    {
        "an HTTP request": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "a huge length": b"\xff\xff\xff\xff",
        "a length just over the limit": struct.pack(">I", MAX_HELLO_BYTES + 1),
        "an empty frame": framed(b""),
        "garbage": framed(random.Random(1).randbytes(1000)),
        "deep arrays": framed(b"\x91" * 30_000),
        "a deep unknown field": framed(
            b"\x82" + encode("type") + encode("nexusnotify/hello") + b"\xa1x" + b"\x91" * 30_000
        ),
        "a lying length": framed(HUGE_ARRAY),
        "an unknown role": framed(encode(Hello("admin"))),
        "a heartbeat of zero": framed(encode(Hello("source", heartbeat_s=0.0))),
        "a message": framed(encode(m.Ping())),
    }
)
async def test_anything_but_a_hello_closes_the_link(link, bounded_memory, bad) -> None:
    link.writer.write(bad)
    assert await link.closed() == b""


@pytest.mark.parametrize("sent", [b"", b"\0\0", framed(encode(Hello("source")))[:-1]], ids=len)
async def test_silence_before_the_hello_closes_the_link(node, monkeypatch, sent) -> None:
    monkeypatch.setattr(acceptor, "_HELLO_WITHIN_S", 0.05)
    link = await RawLink.to(node.urls[0])
    link.writer.write(sent)
    assert await link.closed() == b""
    await link.close()


@pytest.mark.parametrize("sent", [b"", struct.pack(">I", MAX_FRAME_BYTES) + b"half"], ids=len)
async def test_silence_after_the_hello_closes_the_link(link, sent) -> None:
    await link.greet("receiver", heartbeat_s=0.1)
    link.writer.write(sent)
    await link.closed()


async def test_a_hello_with_no_common_version_is_told_why(link) -> None:
    reply = await link.greet("source", versions=(98, 99))
    assert isinstance(reply, Rejection) and reply.final
    assert "98 to 99" in reply.reason and "upgrade" in reply.reason
    await link.closed()


async def test_a_newer_client_is_met_at_our_newest_version(link) -> None:
    link.send({"type": "nexusnotify/hello", "role": "source", "versions": [1, 99], "new": [1]})
    assert encode("version") + encode(NEWEST_VERSION) in await link.frame()


@cases({"another cluster": {"cluster": "other"}, "no id": {"node": None}})
async def test_a_node_that_does_not_belong_is_rejected(link, node, bad) -> None:
    assert isinstance(await link.greet("node", **bad), Rejection)
    await link.closed()
    assert node.status()["peers"] == []


async def test_what_follows_a_rejected_hello_is_ignored(link, node) -> None:
    link.send(Hello("receiver", cluster="other"), Hello("receiver"), subscribe("e"))
    assert b"welcome" not in await link.closed()
    assert node.status()["subscriptions"] == 1


@pytest.mark.parametrize("role", ROLES)
@cases(
    {
        "a huge length": b"\xff\xff\xff\xff",
        "a length just over the limit": struct.pack(">I", MAX_FRAME_BYTES + 1),
        "an empty frame": framed(b""),
        "garbage": framed(b"\xc1" + random.Random(1).randbytes(1000)),
        "an unknown tag": framed(encode([9999])),
        "a field of the wrong type": framed(encode([3, "one", [50]])),
        "a deep answer": framed(b"\x93\x04\x00" + b"\x91" * 200_000),
        "a deep extra field": framed(b"\x92\x01" + b"\x91" * 200_000),
        "a lying list": framed(b"\x92\x0c" + HUGE_ARRAY),
        "a lying map": framed(b"\x95\x0b\x00\x00\x00\xdf\xff\xff\xff\xff"),
        "a short data frame": framed(b"\0\0\0"),
        "a second hello": framed(encode(Hello("source"))),
    }
)
async def test_a_malformed_frame_closes_the_link(link, bounded_memory, role, bad) -> None:
    assert isinstance(await link.greet(role), Welcome)
    link.writer.write(bad)
    await link.closed()


WRONG_ROLE = {
    "source": [subscribe("e"), m.Report(1, 0, 0, 0, 0), m.Question(1, m.Overlay(b""))],
    "receiver": [attachment(bytes(32)), m.Advertise(["e"]), data_frame(batch_body([NIL]))],
    "node": [attachment(bytes(32)), subscribe("e"), m.Question(1, m.Flush(0))],
    "inspector": [subscribe("e"), m.Question(1, m.Want([], [])), data_frame(batch_body([NIL]))],
}


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("role", ROLES)
async def test_a_message_of_another_role_closes_the_link(link, role, which) -> None:
    await link.greet(role)
    link.send(WRONG_ROLE[role][which])
    assert b"not expected" in await link.closed()


@cases(
    {
        "data before attaching": ("source", [data_frame(batch_body([NIL]))]),
        "a flush before attaching": ("source", [m.Question(1, m.Flush(0))]),
        "an advertisement before attaching": ("source", [m.Question(1, m.Advertise(["e"]))]),
        "attaching twice": ("source", [attachment(bytes(32)), attachment(b"1" * 32)]),
        "subscribing twice": ("receiver", [subscribe("e"), subscribe("e")]),
        "patterns out of order": ("receiver", [subscribe("b", "a")]),
        "a malformed overlay request": ("node", [m.Question(1, m.Overlay(b"\x91" * 5000))]),
        "one interest twice": ("node", [m.Question(1, m.Want([(1, m.Selector(("e",)))] * 2, []))]),
    }
)
async def test_a_message_out_of_turn_closes_the_link(link, bad) -> None:
    role, messages = bad
    await link.greet(role)
    link.send(*messages)
    await link.closed()


async def test_nobody_can_attach_as_another_source(cluster, node, link) -> None:
    victim = cluster.source(node)
    await victim.advertise("e")
    await link.greet("source")
    forged = attachment(bytes(32), source=bytes.fromhex(victim.id))
    forged.info.attachment = 99
    link.send(forged)
    assert b"secret" in await link.closed()


def with_count(body: bytes, count: int) -> bytes:
    return struct.pack("<QQI", 1, count, count) + body[20:]


@cases(
    {
        "no batch": b"",
        "cut short": batch_body([NIL, NIL])[:-1],
        "trailing bytes": batch_body([NIL]) + NIL,
        "a count of zero": with_count(batch_body([NIL]), 0),
        "a huge count": with_count(batch_body([NIL]), 2**32 - 1),
        "a lying list of events": struct.pack("<QQIII", 1, 1, 1, 5, 0) + HUGE_ARRAY,
        "deep extras": struct.pack("<QQIII", 1, 1, 1, 2, 100_003)
        + b"\xa1e\x81\xa1x"
        + b"\x91" * 100_000
        + batch_body([NIL])[30:],
        "a jump in the numbers": batch_body([NIL], first=2),
        "a wildcard for an id": batch_body([NIL], event="a/*"),
        "an empty id": batch_body([NIL], event=""),
        "an id that is too long": batch_body([NIL], event="e" * 1025),
        "an id that is not normalised": batch_body([NIL], event="e\u0301"),
    }
)
async def test_a_malformed_batch_closes_the_link_and_reaches_nobody(
    node, link, bounded_memory, bad
) -> None:
    link.send(data_frame(bad, await link.attach()))
    await link.closed()
    assert [source["published"] for source in node.status()["sources"]] == [0, 0]


@cases(
    {
        "a reserved byte": b"\xc1",
        "nothing": b"",
        "two values": NIL + NIL,
        "text that is not UTF-8": b"\xa1\xff",
        "deep arrays": b"\x91" * 100_000 + NIL,
        "a lying length": HUGE_ARRAY,
        "nested lying lengths": b"\xdd\x00\x01\x00\x00" * 20_000,
        "a list for a key": b"\x81\x90\x01",
        "an unknown extension": b"\xd4\x05\x00",
        "a time beyond the year 9999": b"\xc7\x0c\xff" + struct.pack(">Iq", 0, 2**62),
    }
)
async def test_a_malformed_value_is_a_gap_that_spares_its_neighbours(
    cluster, node, link, bounded_memory, bad
) -> None:
    reader = await Transcript.of(cluster.receiver(node), "e")
    source = await link.attach()
    link.send(data_frame(batch_body([encode("before"), bad, encode("after")]), source))
    await reader.read_to(3)
    before, gap, after = reader.items
    assert (before.data, after.data) == ("before", "after")
    assert gap == Gap(source.hex(), "by hand", 2, 2, gap.reason)


async def test_a_batch_that_could_not_be_passed_on_does_not_cut_receivers_off(
    cluster, node, link
) -> None:
    """Leaving a row out of a batch adds a column of numbers, which must not burst a frame."""
    reader = await Transcript.of(cluster.receiver(node), "e")
    count = 270_000
    events = ["e", "f", *["e"] * (count - 2)]
    body = Columns(range(1, count + 1), events, [0] * count, [NIL] * count, Extras()).pack(0).body
    assert len(body) < MAX_FRAME_BYTES - 100
    link.send(data_frame(body, await link.attach()), b"\xc1")
    await link.closed()
    source = cluster.source(node)
    await source.publish("e", "still served")
    while (await reader.subscription.receive(PATIENCE_S)).source != source.id:
        pass


async def test_links_that_come_and_go_leave_nothing_behind(node, link) -> None:
    before = node.status()
    others = [await RawLink.to(node.urls[0]) for _ in range(20)]
    for other in others:
        other.send(Hello("receiver"), subscribe("e"))
    await until(lambda: node.status()["subscriptions"] == before["subscriptions"] + 20)
    for other in others:
        await other.close()
    await until(lambda: len(node.status()["links"]) == len(before["links"]))
    await until(lambda: node.status()["subscriptions"] == before["subscriptions"])
