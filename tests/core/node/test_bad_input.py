"""Bad input on a socket closes that link alone, in bounded memory and time."""

import random
import struct
import tracemalloc
from collections.abc import AsyncIterator

import msgspec
import pytest

from nexusnotify import Gap
from nexusnotify.limits import MAX_FRAME_BYTES, MAX_HELLO_BYTES, MIB
from nexusnotify.node import acceptor
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Columns, Extras
from nexusnotify.wire.hello import NEWEST_VERSION, Hello, Rejection, Welcome
from nexusnotify_overlay.ports import ID_BYTES, Contact
from tests.core.bad_frames import BAD_FRAMES, BODY, JOURNAL, frame_of, rows
from tests.core.raw import (
    FAR,
    NIL,
    RawLink,
    attachment,
    batch_body,
    data_frame,
    encode,
    feed_frame,
    framed,
    later,
)
from tests.support import PATIENCE_S, Transcript, take_data, until

HUGE_ARRAY = b"\xdd\xff\xff\xff\xff"
ROLES = ["source", "receiver", "node", "inspector"]


def cases(table: dict) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("bad", table.values(), ids=table)


def subscribe(*patterns: str) -> m.Question:
    return m.Question(1, m.Subscribe(1, 1, m.Selector(patterns), MIB))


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


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("versions", [(1, 1), (98, 99)], ids=["older", "newer"])
async def test_a_hello_with_no_common_version_is_told_why(link, role, versions) -> None:
    reply = await link.greet(role, versions=versions)
    assert isinstance(reply, Rejection) and reply.final
    assert "{} to {}".format(*versions) in reply.reason and "upgrade" in reply.reason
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
        "a tag that is no number": framed(encode(["ping"])),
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


@pytest.mark.parametrize("role", ROLES)
async def test_what_a_later_release_adds_is_passed_over(link, role) -> None:
    await link.greet(role)
    link.send([9999, "new"], later(m.Ping()), later(m.Question(7, [9999, "new"])))
    failure = await link.expect(m.Failure)
    assert failure.id == 7 and "upgrade" in failure.text


async def test_unknown_fields_are_ignored_at_every_depth(cluster, node, link) -> None:
    await link.greet("receiver")
    request = m.Subscribe(1, 1, later(m.Selector(("e",))), MIB)
    link.send(later(m.Question(1, later(request))), later(m.Ack(0)))
    await link.expect(m.Answer)
    await cluster.source(node, hold=0).publish("e", "the data")
    while b"the data" not in await link.frame():
        pass


def read(**fields) -> m.Question:
    asked = {"after": 0, "until": 99, "since": None, "budget_bytes": MIB, **fields}
    return m.Question(1, m.Read(**asked))


def hand_over(state=m.State.ENDED, **fields) -> m.Question:
    return m.Question(1, m.HandOver([m.Remains(FAR, state, 0.0, **{"events": ["e"], **fields})]))


def follow(number: int = 1, pattern: str = "e") -> m.Question:
    return m.Question(1, m.Follow(number, bytes(ID_BYTES), [m.Selector((pattern,))], 0))


# Each with the roles that may send it.
MESSAGES = {
    "Attach": (attachment(bytes(32)), "source"),
    "Advertise": (m.Advertise(["e"]), "source"),
    "Flush": (m.Question(1, m.Flush(0)), "source"),
    "data": (data_frame(BODY), "source"),
    "Subscribe": (subscribe("e"), "receiver"),
    "Ack": (m.Ack(0), "receiver"),
    "Overlay": (m.Question(1, m.Overlay(b"")), "node"),
    "Want": (m.Question(1, m.Want([], [])), "node"),
    "Frame": (frame_of(rows()), "node"),
    "Read": (read(), "node"),
    "PeerAck": (m.PeerAck(0, 0), "node"),
    "Follow": (follow(), "node"),
    "HandOver": (hand_over(), "node"),
    "Departed": (m.Departed([]), "node"),
    "Leaving": (m.Leaving(), "node"),
    "Unfollowed": (m.Unfollowed(1), "none"),
}


@pytest.mark.parametrize(
    ("role", "name"),
    [(role, name) for role in ROLES for name, (_, own) in MESSAGES.items() if role != own],
)
async def test_a_message_of_another_role_closes_the_link(link, role, name) -> None:
    await link.greet(role)
    link.send(MESSAGES[name][0])
    assert "not expected" in await link.reason()


@cases(
    {
        "a negative count": (m.Ack(-1), "malformed"),
        "half of a pair": (m.Ack(0, [(1,)]), "malformed"),
        "a reason that is too long": (
            m.Ack(0, missed=[m.Missed(1, 1, b"", 0, "r" * 9999)]),
            "malformed",
        ),
        "frames that were never sent": (m.Ack(999), "never sent"),
    }
)
async def test_a_bad_ack_closes_the_link(link, bad) -> None:
    await link.greet("receiver")
    link.send(subscribe("bystander"), bad[0])
    assert bad[1] in await link.reason()


async def test_an_ack_may_name_what_has_gone_since(link) -> None:
    await link.greet("receiver")
    missed = [m.Missed(5, 5, source, 5, "overrun") for source in (b"", FAR.id)]
    link.send(m.Ack(0, [(5, 5, 5)], [(5, {5: 5})], missed), subscribe("e"))
    await link.expect(m.Answer)


EVERYTHING = m.Selector(("**",))
DEPARTURE = m.Departure(1, 0.0, 0.0, None)


@cases(
    {
        "Read with no budget": (read(budget_bytes=0), "malformed"),
        "Read with unsorted patterns": (read(selector=m.Selector(("b", "a"))), "normal form"),
        "Copy to a path": (m.Question(1, m.Copy(0, [m.Piece("../a", 0, b"")])), "malformed"),
        "PeerAck with a short id": (m.PeerAck(0, 0, [(b"f", m.Standing(), {})]), "malformed"),
        "PeerAck of a position to come": (m.PeerAck(999, 0), "never sent"),
        "PeerAck of news to come": (m.PeerAck(0, 999), "never sent"),
        "Follow with the number 0": (follow(0), "number 0"),
        "Follow with a short id": (m.Question(1, m.Follow(1, b"n", [], 0)), "malformed"),
        "HandOver of a wildcard": (hand_over(events=["a/*"]), "a/*"),
        "HandOver of a broken batch": (hand_over(batches=[(BODY[:-1], 0.0, 0.0)]), "malformed"),
        "HandOver out of order": (hand_over(batches=[(BODY, 0.0, 0.0)] * 2), "out of order"),
        "Departed at no time": (m.Departed([m.Departure(1, 0.0, float("nan"), ())]), "malformed"),
        "Departed with too many": (m.Departed([DEPARTURE] * (m.MAX_DEPARTURES + 1)), "malformed"),
    }
)
async def test_a_peers_bad_message_closes_the_link(link, bad) -> None:
    await link.greet("node")
    link.send(m.Question(9, m.Want([(1, EVERYTHING)], [])), bad[0])
    assert bad[1] in await link.reason()


@cases(
    {
        "past the head": read(after=2**63 - 1, until=0),
        "of interests that have gone": read(interests=[5]),
        "of a time with no rows": read(selector=EVERYTHING, window=m.Window(0, 1)),
        "with a ticket that has expired": read(selector=EVERYTHING, ticket=5),
    }
)
async def test_a_read_of_nothing_gets_an_empty_page(link, bad) -> None:
    await link.greet("node")
    link.send(bad)
    assert not msgspec.msgpack.decode((await link.expect(m.Answer)).body, type=m.Page).items


async def test_a_node_declines_to_relay_a_feed_that_it_lacks(link) -> None:
    await link.greet("node")
    link.send(m.Unfollow(5), m.Dismissed(5), follow())
    assert "does not have that feed" in (await link.expect(m.Failure)).text


async def test_a_bad_handover_leaves_the_log_that_was_here(cluster, node, link) -> None:
    source = cluster.source(node)
    await source.publish("e", "kept")
    await source.close()
    later_one = m.SourceInfo(bytes.fromhex(source.id), "", 99, 1.0)
    broken = m.Remains(later_one, m.State.ENDED, 0.0, ["e"], batches=[(BODY[:-1], 0.0, 0.0)])
    await link.greet("node")
    link.send(m.Question(1, m.HandOver([broken])))
    assert "malformed" in await link.reason()
    subscription = await cluster.receiver(node).subscribe("e", start="retained")
    assert await take_data(subscription, 1) == ["kept"]


@pytest.fixture
async def reading(cluster, node, link) -> tuple[Transcript, int]:
    """The link becomes a node with a source for this subscription, and is asked this `Read`."""
    reader = await Transcript.of(cluster.receiver(node), "e")
    await link.greet("node", node=Contact(b"j" * ID_BYTES, ()))
    link.send(m.Question(1, m.Announce(["e"])))
    want = await link.expect(m.Want)
    ((number, selector),) = want.body.add
    news = m.SourceNews(FAR, m.State.LIVE, 0, [m.Listing(selector.group, True)])
    link.send(m.News(JOURNAL, [news], True), m.Covered([number], 0, 0, 0, 0.0))
    link.send(m.Answer(want.id, msgspec.Raw(NIL)))
    return reader, (await link.expect(m.Read)).id


def page(number: int, *items: m.Item, bodies: tuple[bytes, ...] = ()) -> m.Answer:
    return m.Answer(number, msgspec.Raw(encode(m.Page(0, len(items), items, bodies, True))))


@pytest.fixture
async def fed(link, reading) -> Transcript:
    link.send(page(reading[1]))
    return reading[0]


@cases(
    {
        "no body": (lambda n: page(n, rows()), "malformed"),
        "no source": (lambda n: page(n, m.Item(1, None), bodies=(BODY,)), "malformed"),
        "a broken batch": (lambda n: page(n, rows(), bodies=(BODY[:-1],)), "malformed"),
        "a failure": (lambda n: m.Failure(n, "LimitExceeded", "too large"), "too large"),
    }
)
async def test_a_read_that_gets_no_page_closes_the_link(link, reading, bad) -> None:
    link.send(bad[0](reading[1]))
    assert bad[1] in await link.reason()


async def test_unknown_fields_of_a_frame_are_ignored(link, fed) -> None:
    item = later(m.Item(1, later(FAR), size_bytes=len(BODY)))
    link.send(feed_frame(later(m.Frame(JOURNAL, 1, [item])), BODY))
    await fed.read_to(1)
    assert (fed.seqs, fed.gaps) == ([1], [])


@cases(
    {
        **BAD_FRAMES,
        "another journal": (feed_frame(m.Frame(JOURNAL + 1, 1, [rows()]), BODY), "journal"),
        "an item past the frame": (frame_of(rows(10)), "out of order"),
        "items out of order": (frame_of(rows(2), rows(1), body=2 * BODY), "out of order"),
    }
)
async def test_a_peers_bad_frame_closes_the_link_and_reaches_nobody(
    cluster, node, link, fed, bounded_memory, bad
) -> None:
    link.send(bad[0])
    assert bad[1] in await link.reason()
    await cluster.source(node).publish("e", "still served")
    assert await take_data(fed.subscription, 1) == ["still served"]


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
    forged.info = msgspec.structs.replace(forged.info, attachment=99)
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
    await link.attach()
    link.send(data_frame(bad))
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
    link.send(data_frame(batch_body([encode("before"), bad, encode("after")])))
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
    await link.attach()
    link.send(data_frame(body), b"\xc1")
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
