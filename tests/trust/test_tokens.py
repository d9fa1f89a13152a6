"""A token's holder gets what it allows, for as long as it allows, within its quota."""

import asyncio
import itertools
import time

import msgspec
import pytest

from nexusnotify import BufferFull, InvalidArgument, LimitExceeded, NodeUnreachable, Refused
from nexusnotify.client.inspection import list_events, node_status
from nexusnotify.security.authority import authorities, new_secret
from nexusnotify.security.credentials import Credentials
from nexusnotify.security.tokens import Quota, _base64, issue_token, read_token, verify_token
from nexusnotify.selectors.patterns import covers, matcher
from nexusnotify.transport.handshake import dial
from nexusnotify.transport.registry import installed_transport
from nexusnotify.wire.hello import Hello
from nexusnotify_overlay.ports import Contact
from tests.support import take_data, until
from tests.surface.stored import SAMPLES

SECRET = new_secret()
# Issued with the secret of 32 zero bytes.
SAMPLE = (SAMPLES / "token-1.txt").read_text().strip()


def token(publish=("bus/*",), subscribe=("bus/*",), ttl_s=600, **quota) -> str:
    return issue_token(
        SECRET, publish=publish, subscribe=subscribe, ttl_s=ttl_s, quota=Quota(**quota)
    )


def dishonest(client):
    """Make a client skip its own checks, so that only the node's are left."""
    connection = getattr(client, "_connection", None) or client._publisher.connection
    honest = connection.seeker.credentials
    connection.seeker.credentials = Credentials(honest.anchors, honest.token)
    return client


@pytest.fixture
async def node(cluster):
    return await cluster.node(secret=SECRET)


async def test_a_token_allows_its_patterns_and_no_others(cluster, node) -> None:
    receiver, source = cluster.receiver(node, token=token()), cluster.source(node, token=token())
    subscription = await receiver.subscribe(["bus/*", "bus/7"])
    for call in (
        receiver.subscribe("bus/**"),
        receiver.subscribe(["bus/1", "*/1"]),
        receiver.presence("tram/1"),
        source.publish("tram/1"),
        source.advertise("bus/1/door"),
        source.has_receivers("tram/1"),
    ):
        with pytest.raises(Refused, match=r"does not allow .* it allows 'bus/\*'"):
            await call
    await source.publish("bus/7", 1)
    assert await take_data(subscription, 1) == [1]


async def test_the_node_does_not_rely_on_the_clients_own_check(cluster, node) -> None:
    subscription = await cluster.receiver(node, secret=SECRET).subscribe("**")
    source = dishonest(cluster.source(node, token=token(), connect_timeout=0.3))
    await source.publish("tram/1", "forged")
    with pytest.raises(NodeUnreachable, match="does not allow"):
        await source.flush()
    await cluster.source(node, secret=SECRET).publish("tram/1", "real")
    assert await take_data(subscription, 1) == ["real"]


async def test_listings_and_status_show_only_what_the_token_covers(cluster, node) -> None:
    other = await cluster.node(secret=SECRET)
    for at, name, event in (
        (node, "bus", "bus/1"),
        (node, "vault", "vault/1"),
        (other, "far", "vault/2"),
        (other, "far-bus", "bus/2"),
    ):
        await cluster.source(at, secret=SECRET, name=name).advertise(event)
    everything = await list_events(node.urls, secret=SECRET)
    assert len(everything.events) == 4
    listing = await list_events(node.urls, token=token())
    assert [entry["event"] for entry in listing.events] == ["bus/1", "bus/2"]
    assert (await list_events(node.urls, "vault/*", token=token())).events == []
    status = await node_status(node.urls, token=token())
    assert ([source["name"] for source in status["sources"]], status["links"]) == (["bus"], [])


async def test_expiry_ends_a_live_connection_and_is_not_retried(
    cluster, node, monkeypatch, error_log
) -> None:
    short, real = token(ttl_s=100), time.time
    subscription = await cluster.receiver(node, token=short).subscribe("bus/*")
    lasting = await cluster.receiver(node, token=token()).subscribe("bus/*")
    source = cluster.source(node, token=short)
    await source.advertise("bus/1")
    monkeypatch.setattr(time, "time", lambda: real() + 101)
    with pytest.raises(Refused, match="expired"):
        await subscription.receive(20)
    assert error_log.claim("has ended")
    with pytest.raises(Refused, match="expired"):
        await source.flush()
    await cluster.source(node, secret=SECRET).publish("bus/1", 1)
    assert await take_data(lasting, 1) == [1]


async def test_a_widened_or_foreign_token_is_refused(cluster, node) -> None:
    real = token()
    claims = msgspec.structs.replace(read_token(real), subscribe=("**",))
    widened = f"nnt1.{_base64(msgspec.json.encode(claims))}.{real.rpartition('.')[2]}"
    foreign = issue_token(new_secret(), subscribe=["**"], ttl_s=600)
    for text, why in (
        (widened, "altered"),
        (foreign, "its secret is not"),
        ("x", "malformed"),
        (real[:-9], "altered"),
    ):
        with pytest.raises(Refused, match=why) as refusal:
            await cluster.receiver(node, token=text, connect_timeout=None).subscribe("bus/1")
        assert real[-20:] not in str(refusal.value)


def test_no_single_change_to_a_token_goes_unnoticed() -> None:
    real, held = token(), authorities(SECRET)
    assert verify_token(real, held).publish == ("bus/*",)
    for at, new in itertools.product(range(len(real)), "AB.é"):
        if real[at] != new:
            with pytest.raises(Refused):
                verify_token(real[:at] + new + real[at + 1 :], held)
    for at in range(0, len(real), 5):  # and its holder gets a refusal or a token, never a crash
        try:
            assert Credentials.of_client(None, real[:at] + "A" + real[at + 1 :]).grant
        except Refused as error:
            assert "altered" in str(error)


def test_a_token_and_a_secret_of_the_first_format_still_work() -> None:
    (authority,) = held = authorities("nns1_" + "0" * 64)
    grant = verify_token(SAMPLE, held)
    assert (grant.publish, grant.subscribe) == (("bus/*",), ("depot/**",))
    assert Credentials.of_client(None, SAMPLE).anchors[0].id == authority.id


async def test_a_token_holder_cannot_join_as_a_node(node) -> None:
    credentials, url = Credentials.of_client(None, token(("**",), ("**",))), node.urls[0]
    me = Contact(bytes(20), ("tcp://127.0.0.1:1",))
    for shown in (credentials.token, None):
        with pytest.raises(Refused, match="only a node that has the cluster's secret"):
            await dial(
                installed_transport(url),
                url,
                Hello("node", "default", me, token=shown),
                credentials,
                5,
            )


async def test_a_token_holder_cannot_pass_for_a_node_to_another(cluster) -> None:
    """All that it has is the authority's certificate, which signs nothing."""
    impostor = await cluster.node(secret=new_secret())
    with pytest.raises(Refused):
        await node_status(impostor.urls, token=token())
    with pytest.raises(InvalidArgument):
        Credentials.of_client(None, token()).keys("default")[0].sign(b"an answer")


async def test_connections_are_limited_per_token_and_given_back(cluster, node) -> None:
    limited = token(connections=2)
    first, second = (cluster.receiver(node, token=limited) for _ in range(2))
    for receiver in (first, second):
        await receiver.subscribe("bus/1")
    third = cluster.receiver(node, token=limited, connect_timeout=1)
    with pytest.raises(LimitExceeded, match="quota is 2"):
        await third.subscribe("bus/1")
    await cluster.receiver(node, token=token(connections=2)).subscribe("bus/1")
    await first.close()
    await until(lambda: third.connected)


async def test_subscriptions_are_limited_by_their_patterns(cluster, node) -> None:
    limited = token(subscriptions=3)
    first = await cluster.receiver(node, token=limited).subscribe(["bus/1", "bus/2"])
    receiver = cluster.receiver(node, token=limited)
    await receiver.subscribe("bus/3")
    with pytest.raises(LimitExceeded, match="quota is 3"):
        await receiver.subscribe("bus/4")
    await first.unsubscribe()
    await receiver.subscribe(["bus/4", "bus/5"])


async def test_advertisements_are_limited_across_a_tokens_sources(cluster, node) -> None:
    limited = token(advertisements=2)
    first, second = (cluster.source(node, token=limited) for _ in range(2))
    await first.advertise("bus/1")
    await second.advertise("bus/2")
    with pytest.raises(LimitExceeded, match="quota is 2"):
        await second.advertise("bus/3")
    await first.unadvertise("bus/1")
    await second.advertise("bus/3")


async def test_a_tokens_sources_share_its_memory_and_leave_the_rest_alone(cluster, node) -> None:
    limited, mib = token(memory_bytes=2**20), 2**20
    await cluster.receiver(node, secret=SECRET, buffer_bytes=1024).subscribe("bus/*")
    for number in range(3):
        source = cluster.source(node, token=limited, buffer_bytes=2 * mib, hold=600)
        with pytest.raises(BufferFull):
            for _ in range(1000):
                await source.publish(f"bus/{number}", bytes(10_000), timeout=0.2)
    await until(lambda: node.status()["memory"]["used_bytes"] > mib // 2)
    assert node.status()["memory"]["used_bytes"] < 1.1 * mib
    subscription = await cluster.receiver(node, secret=SECRET).subscribe("other")
    await cluster.source(node, secret=SECRET).publish("other", bytes(mib))
    assert await take_data(subscription, 1) == [bytes(mib)]


async def test_a_receiver_cannot_hold_a_source_by_claiming_a_pace(cluster, node) -> None:
    receiver = cluster.receiver(node, token=token(), buffer_bytes=1024)
    inbox = (await receiver.subscribe("bus/*"))._consumer.inbox
    source = cluster.source(node, secret=SECRET, buffer_bytes=4096, hold=0.3)

    async def lie() -> None:
        for claim in itertools.count(10**9, 10**9):
            report = msgspec.structs.replace(inbox.report(), kept=0, taken=claim, count=claim)
            receiver._connection.channel.send(report)
            await asyncio.sleep(0.005)

    inbox.saved = {}, 0  # it never says that anything is safe to evict
    lying = asyncio.create_task(lie())
    for _ in range(200):
        await source.publish("bus/1", bytes(100), timeout=10)
    lying.cancel()
    assert source._outbox.log.floor.seq > 100


def test_one_pattern_covers_another_only_if_it_matches_all_that_the_other_does() -> None:
    def paths(segments, longest):
        return [
            "/".join(p)
            for n in range(1, longest + 1)
            for p in itertools.product(segments, repeat=n)
        ]

    events, stems = paths("abc", 4), paths("ab*", 2)
    patterns = ["**", *stems, *(f"{stem}/**" for stem in stems)]
    matched = {one: set(filter(matcher((one,)), events)) for one in patterns}
    for wide, narrow in itertools.product(patterns, repeat=2):
        assert covers(wide, narrow) == (matched[wide] >= matched[narrow]), (wide, narrow)
