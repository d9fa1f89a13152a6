"""A watcher's view when news is lost, leases lapse or replicas go out of sight."""

import asyncio
from typing import Any

from nexusnotify_overlay.ids import key_of
from nexusnotify_overlay.messages import Nudge
from tests.overlay.fakes import LEASE_S, SILENCE_S, Cluster, Host, in_virtual_time, until


async def owner_and_watcher() -> tuple[Cluster, Host, Host]:
    """Neither is a replica of the name that they share."""
    cluster = await Cluster.of(8)
    owner, watcher = cluster.outsiders("door")[:2]
    owner.register.put("door", b"1")
    await owner.register.placed(["door"])
    watcher.register.watch("door")
    await watcher.register.watching(["door"])
    return cluster, owner, watcher


@in_virtual_time
async def test_news_whose_nudge_was_lost_comes_with_a_renewal_or_a_refresh() -> None:
    cluster, owner, watcher = await owner_and_watcher()
    cluster.drops = lambda source, target, request: isinstance(request, Nudge)
    owner.register.put("door", b"2")
    await asyncio.sleep(1)
    assert watcher.owners("door") == {owner.contact.id: b"1"}
    await watcher.register.refresh(["door", "not watched"])
    assert watcher.owners("door") == {owner.contact.id: b"2"}
    owner.register.remove("door")
    await until(lambda: not watcher.owners("door"), LEASE_S / 3 + 0.1)


@in_virtual_time
async def test_replicas_that_lost_their_leases_are_filled_again() -> None:
    cluster, owner, watcher = await owner_and_watcher()
    for host in cluster.nearest("door"):
        for tenant in (owner, watcher):
            host.register._parts.replica.evict(tenant.contact.id)
    await until(lambda: cluster.stores_exactly([]), 0.1)
    await asyncio.sleep(LEASE_S / 3)
    assert cluster.stores_exactly(["door"])
    assert cluster.total("watches") == 5
    assert cluster.all_acquainted()
    await asyncio.sleep(2 * LEASE_S)
    assert watcher.owners("door") == {owner.contact.id: b"1"}


@in_virtual_time
async def test_an_isolated_watcher_keeps_an_owner_for_one_lease() -> None:
    cluster, owner, watcher = await owner_and_watcher()
    cluster.partition([watcher])
    await asyncio.sleep(LEASE_S)
    assert len(watcher.views) == 1
    await until(lambda: not watcher.owners("door"), 2 * SILENCE_S + 1)
    cluster.heal()
    await until(lambda: watcher.owners("door") == {owner.contact.id: b"1"}, 5)


@in_virtual_time
async def test_a_removal_is_not_undone_by_the_loss_of_a_replica_that_missed_it() -> None:
    cluster, owner, watcher = await owner_and_watcher()
    cluster.partition(cluster.nearest("door")[:1])
    owner.register.remove("door")
    await until(lambda: not watcher.owners("door"), SILENCE_S + 0.5)


@in_virtual_time
async def test_a_failing_callback_is_reported_and_the_watch_goes_on() -> None:
    _, owner, watcher = await owner_and_watcher()
    reports: list[dict[str, Any]] = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: reports.append(context))
    watcher.views = None  # type: ignore[assignment]
    for value in (b"2", b"3"):
        owner.register.put("door", value)
        await asyncio.sleep(0.1)
    assert [report["message"] for report in reports] == ["on_owners failed"] * 2
    assert watcher.owners("door") == {owner.contact.id: b"3"}


@in_virtual_time
async def test_an_owner_that_moves_before_the_watch_does_not_flicker() -> None:
    cluster, owner, watcher = await owner_and_watcher()
    nearer = [
        cluster.create(owner.contact.urls, node_id=(key_of("door") ^ distance).to_bytes(20))
        for distance in range(5)
    ]
    cluster.drops = lambda source, target, _: source is watcher and target in nearer
    await asyncio.gather(*(host.register.start() for host in nearer))
    await asyncio.sleep(2)
    assert cluster.stores_exactly(["door"])
    cluster.drops = None
    await asyncio.sleep(2 * LEASE_S)
    assert len(watcher.views) == 1
