"""Long polls, cursors and leases."""

import asyncio
import contextlib
from functools import partial

import pytest

from nexusnotify.security.authority import new_secret
from nexusnotify.security.tokens import issue_token
from nexusnotify_transports.soap import leases
from nexusnotify_transports.soap.reader import SoapReader
from tests.soap.calls import LISTEN, Faulted, caller, texts
from tests.support import PATIENCE_S, acquainted, take_data, until, virtual


async def publish(source, *data: str) -> None:
    for one in data:
        await source.publish("a", one)
    await source.flush()


async def test_a_lost_answer_is_given_again(cluster, node, call) -> None:
    subscribed, source = await call("subscribe", pattern="a"), cluster.source(node)
    await publish(source, "1", "2")
    lost = await call.poll(subscribed)
    await publish(source, "3")
    assert await call.poll(subscribed) == lost
    assert texts(lost) == ["1", "2"]
    assert texts(await call.poll(subscribed, lost["cursor"])) == ["3"]


async def test_a_repeat_with_a_smaller_max_gets_less_and_skips_nothing(cluster, node, call) -> None:
    subscribed = await call("subscribe", pattern="a")
    await publish(cluster.source(node), "1", "2")
    await publish(cluster.source(node), "3", "4", "5")
    assert texts(await call.poll(subscribed)) == list("12345")
    assert texts(await call.poll(subscribed, max=4)) == list("1234")
    first = await call.poll(subscribed, max=1)
    assert await call.poll(subscribed) == first
    second = await call.poll(subscribed, first["cursor"], max=2)
    third = await call.poll(subscribed, second["cursor"])
    assert [texts(page) for page in (first, second, third)] == [["1"], ["2", "3"], ["4", "5"]]
    resumed = await cluster.receiver(node).subscribe("a", start=second["cursor"])
    assert await take_data(resumed, 2) == ["4", "5"]


@virtual
async def test_a_smaller_max_counts_gaps_and_needs_no_log(cluster) -> None:
    node = await cluster.node(retention=10)
    reader = SoapReader(partial(cluster.receiver(node).subscribe, "a"))
    cursor = await reader.open("now")
    for lifetime in (1, 1, None):
        async with cluster.source(node) as source:
            await source.publish("a", "kept", lifetime=lifetime)
    await asyncio.sleep(15)
    assert len(await reader.after(cursor, 10, 1)) == 3
    pages = []
    while page := await reader.after(cursor, 1, 1):
        pages.append((len(page.gaps), [one.data for one in page.notifications]))
        cursor = page.cursor
    assert pages == [(1, []), (1, []), (0, ["kept"])]


async def test_an_earlier_cursor_goes_back(cluster, node, call) -> None:
    subscribed, cursors = await call("subscribe", pattern="a"), [None]
    await publish(cluster.source(node), "1", "2", "3")
    for expected in "123":
        page = await call.poll(subscribed, cursors[-1], max=1)
        assert texts(page) == [expected]
        cursors.append(page["cursor"])
    assert texts(await call.poll(subscribed, cursors[1], max=1)) == ["2"]
    assert texts(await call.poll(subscribed, cursors[2], max=1)) == ["3"]


async def test_another_node_or_python_carries_on_from_the_cursor(cluster, node, call) -> None:
    other = await cluster.node(listen=LISTEN)
    await acquainted([node, other])
    subscribed = await call("subscribe", pattern="a")
    await publish(cluster.source(other), "1", "2")
    cursor = (await call.poll(subscribed, max=1))["cursor"]
    assert texts(await call.poll(subscribed, cursor)) == ["2"]  # and this answer is lost
    await node.close()
    async with caller(other) as call_other:
        with pytest.raises(Faulted, match="UnknownSubscription"):
            await call_other.poll(subscribed, cursor)
        resumed = await call_other("subscribe", pattern="a", start=cursor)
        assert texts(await call_other.poll(resumed)) == ["2"]
    assert await take_data(await cluster.receiver(other).subscribe("a", start=cursor), 1) == ["2"]


async def test_a_gap_is_answered_at_once_and_again_if_lost(cluster, node, call) -> None:
    subscribed, source = await call("subscribe", pattern="a"), cluster.source(node, name="s")
    await source.publish("a", "stale", lifetime=0.001)
    await source.flush()
    await asyncio.sleep(0.01)  # its lifetime
    page = await asyncio.wait_for(call.poll(subscribed, timeout=60), PATIENCE_S)
    (gap,) = page["gap"]
    assert gap.pop("reason").startswith("expired")
    assert gap == {"source": source.id, "sourceName": "s", "first": "1", "last": "1"}
    await publish(source, "fresh")
    assert (await call.poll(subscribed)).keys() == {"gap", "cursor"}
    following = await call.poll(subscribed, page["cursor"])
    assert (texts(following), following.get("gap")) == (["fresh"], None)


async def test_start_and_shard_choose_what_comes(cluster, node, call) -> None:
    source = cluster.source(node)
    for key in "abcdefgh":
        await source.publish("a", key, key=key)
    await source.flush()
    shares = []
    for index in range(2):
        shard = {"index": index, "count": 2}
        subscribed = await call("subscribe", pattern=["a", "b"], start="retained", shard=shard)
        shares += texts(await call.poll(subscribed))
    assert sorted(shares) == list("abcdefgh")


@virtual
async def test_polls_that_were_given_up_on_lose_nothing(cluster) -> None:
    node = await cluster.node()
    reader, source = (
        SoapReader(partial(cluster.receiver(node).subscribe, "a")),
        cluster.source(node),
    )
    cursor = await reader.open("now")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(reader.after(cursor, 10, 60), 1)
    abandoned = asyncio.create_task(reader.after(cursor, 10, 60))
    await asyncio.sleep(1)
    assert not await reader.after(cursor, 10, 1)
    retried = asyncio.create_task(reader.after(cursor, 10, 60))
    await publish(source, "1")
    assert [one.data for one in (await retried).notifications] == ["1"]
    assert await abandoned == await retried


@virtual
async def test_a_lease_lasts_while_it_is_renewed_or_polled(cluster) -> None:
    node, table = await cluster.node(), leases.Leases()
    lease = leases.Lease("", SoapReader(partial(cluster.receiver(node).subscribe, "a")), None, 10)
    await table.open(lease, "now")
    await asyncio.sleep(9)
    lease.renew()
    await asyncio.sleep(9)
    with lease.held():
        await asyncio.sleep(60)
    await asyncio.sleep(9)
    assert table.find("", lease.id) is lease
    await asyncio.sleep(2)
    assert not await cluster.source(node).has_receivers("a")
    await table.close()


async def test_a_lease_is_cut_to_the_limit_and_lapses(cluster, node, call) -> None:
    subscribed, source = await call("subscribe", pattern="a", lease="INF"), cluster.source(node)
    assert subscribed["lease"] == "3600.0"
    assert (await call.poll(subscribed, timeout=0)).keys() == {"cursor"}
    renewed = await call("renew", subscriptionId=subscribed["subscriptionId"], lease=1)
    assert renewed == {"lease": "1.0"}

    async def has_lapsed() -> bool:
        return not await source.has_receivers("a")

    await until(has_lapsed)
    with pytest.raises(Faulted, match="UnknownSubscription"):
        await call.poll(subscribed)


async def test_unsubscribing_ends_a_poll_and_frees_its_place(node, call, monkeypatch) -> None:
    monkeypatch.setattr(leases, "MAX_SUBSCRIPTIONS", 1)
    with pytest.raises(Faulted, match="InvalidEvent"):
        await call("subscribe", pattern="**/a")
    subscribed = await call("subscribe", pattern="a")
    polling = asyncio.create_task(call.poll(subscribed, timeout=60))
    with pytest.raises(Faulted, match="LimitExceeded"):
        await call("subscribe", pattern="a")
    await call("unsubscribe", subscriptionId=subscribed["subscriptionId"])
    with pytest.raises(Faulted, match="UnknownSubscription"):
        await asyncio.wait_for(polling, PATIENCE_S)
    await call("subscribe", pattern="a")


async def test_a_subscription_belongs_to_its_token(cluster, monkeypatch) -> None:
    monkeypatch.setattr(leases, "MAX_TOKEN_SUBSCRIPTIONS", 1)
    secret = new_secret()
    node = await cluster.node(listen=LISTEN, secret=secret)
    mine, yours = (issue_token(secret, publish=[p], subscribe=[p], ttl_s=600) for p in ("a", "**"))
    async with (
        caller(node, token=mine) as call,
        caller(node, token=yours) as other,
        caller(node, "1.2") as nobody,
    ):
        for operation, fields in [
            ("subscribe", {"pattern": "b"}),
            ("advertise", {"event": "b"}),
            ("deliverNotification", {"notification": {"event": "b"}}),
        ]:
            with pytest.raises(Faulted, match="Refused"):
                await call(operation, **fields)
        subscribed = await call("subscribe", pattern="a")
        with pytest.raises(Faulted, match="LimitExceeded: this token"):
            await call("subscribe", pattern="a")
        await other("subscribe", pattern="a")
        for operation in ("renew", "unsubscribe"):
            with pytest.raises(Faulted, match="UnknownSubscription"):
                await other(operation, subscriptionId=subscribed["subscriptionId"])
        with pytest.raises(Faulted, match="UnknownSubscription"):
            await other.poll(subscribed)
        with pytest.raises(Faulted, match="Unauthorized") as refusal:
            await nobody.poll(subscribed)
        assert refusal.value.status == 401
        async with nobody.session.get(f"{nobody.url}?wsdl") as response:
            assert response.status == 200
        await other("deliverNotification", notification={"event": "a", "text": "1"})
        assert texts(await call.poll(subscribed)) == ["1"]
