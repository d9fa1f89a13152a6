"""The cost of catching up follows the rows, and not the subscriptions."""

import asyncio

from nexusnotify.client.reading import table
from nexusnotify.delivery.interests import InterestIndex
from nexusnotify.node.subscriptions.table import SubscriptionRegister
from tests.place.test_subscribing import box
from tests.support import link_bytes, take, take_data, virtual


@virtual
async def test_subscriptions_that_replay_together_share_one_copy(cluster) -> None:
    here, there = await cluster.nodes(2)
    source, receiver = cluster.source(here), cluster.receiver(there)
    for _ in range(500):
        await source.publish("e", bytes(1000))
    await source.flush()
    replays = (receiver.subscribe("e", start="retained") for _ in range(100))
    for subscription in await asyncio.gather(*replays):
        assert [one.seq for one in await take(subscription, 500)] == list(range(1, 501))
    assert 500_000 < link_bytes(here, "sent", there) < 1_100_000


@virtual
async def test_a_renewal_that_outlasts_the_lease_loses_no_source(cluster, monkeypatch) -> None:
    here, there = await cluster.nodes(2, lease=3)
    source, receiver, gaps = cluster.source(here), cluster.receiver(there), []
    await source.advertise("e/599")
    for number in range(600):
        await receiver.subscribe(f"e/{number}", id, on_gap=gaps.append)
    established = SubscriptionRegister.established

    async def slowly(register, interest) -> None:
        await asyncio.sleep(2)
        await established(register, interest)

    monkeypatch.setattr(SubscriptionRegister, "established", slowly)
    monkeypatch.setattr(table, "_RENEWALS_AT_ONCE", 50)
    for link in list(there._core.subscriptions.sessions):
        link.channel.abort("starved")
    await asyncio.sleep(60)
    assert gaps == []


@virtual
async def test_many_areas_search_a_backlog_of_small_batches_together(cluster, monkeypatch) -> None:
    (node,) = await cluster.nodes(1)
    source, receiver = cluster.source(node), cluster.receiver(node)
    for number in range(600):
        await source.publish("e", number, location=(number % 60 + 0.5, 0.5))
        await asyncio.sleep(0.01)
    searches, route = [], InterestIndex.route
    monkeypatch.setattr(
        InterestIndex, "route", lambda *given, **named: searches.append(1) or route(*given, **named)
    )
    areas = (box(x, 0, x + 1, 1) for x in range(60))
    fences = await asyncio.gather(
        *(receiver.subscribe("e", area=a, start="retained") for a in areas)
    )
    for x, fence in enumerate(fences):
        assert await take_data(fence, 10) == list(range(x, 600, 60))
    assert 0 < len(searches) < 30


@virtual
async def test_a_mirror_that_was_dropped_takes_back_no_acknowledgement(cluster) -> None:
    here, there = await cluster.nodes(2)
    source, receiver = cluster.source(here), cluster.receiver(there)
    for number in range(5):
        subscription = await receiver.subscribe("e")
        await source.publish("e", number)
        assert await take_data(subscription, 1) == [number]
        if number < 4:
            await subscription.unsubscribe()
            await asyncio.sleep(0.001)
    await asyncio.sleep(1)
    assert (await source.flush(5)).delivered == 1
