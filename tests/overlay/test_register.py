"""The register's interface, on a healthy cluster."""

import asyncio

import pytest

from nexusnotify_overlay.tasks import now
from tests.overlay.fakes import LATENCY_S, LEASE_S, Cluster, in_virtual_time, until


@in_virtual_time
async def test_a_lone_node_without_urls_sees_its_own_record() -> None:
    host = await Cluster().join(urls=())
    host.register.watch("door")
    await host.register.watching(["door"])
    host.register.put("door", b"open")
    assert await host.register.placed(["door"]) == [host.contact]
    await asyncio.sleep(10 * LEASE_S)
    assert host.views == [("door", {host.contact.id: b"open"})]
    assert host.register.stored() == ["door"]
    assert host.sent == 0


@in_virtual_time
async def test_1000_names_sit_on_exactly_their_five_nearest_of_20_nodes() -> None:
    cluster = await Cluster.of(20)
    assert cluster.all_acquainted()
    names = [f"bus/{number}" for number in range(1000)]
    owner = cluster.hosts[3].register
    lookups = cluster.total("lookups")
    for name in names:
        owner.put(name)
    await owner.placed(names)
    assert cluster.stores_exactly(names)
    assert cluster.total("lookups") == lookups
    listed = await cluster.hosts[9].register.replicas(names)
    assert listed == [[host.contact for host in cluster.nearest(name)] for name in names]
    for name in names:
        owner.remove(name)
    await until(lambda: cluster.stores_exactly([]), 0.1)


@in_virtual_time
async def test_a_watcher_is_told_of_real_changes_only() -> None:
    cluster = await Cluster.of(9)
    first, second, watcher = cluster.hosts[:3]
    first.register.put("door", b"1")
    await first.register.placed(["door"])
    watcher.register.watch("door")
    await watcher.register.watching(["door"])
    assert watcher.views == [("door", {first.contact.id: b"1"})]
    for step in (
        lambda: first.register.put("door", b"1"),
        lambda: second.register.put("door", b"2"),
        lambda: first.register.put("door", b"3"),
        lambda: second.register.remove("door"),
        lambda: watcher.register.unwatch("door"),
        lambda: first.register.remove("door"),
    ):
        step()
        await asyncio.sleep(0.01)
    assert [view for _, view in watcher.views[1:]] == [
        {first.contact.id: b"1", second.contact.id: b"2"},
        {first.contact.id: b"3", second.contact.id: b"2"},
        {first.contact.id: b"3"},
    ]
    assert watcher.owners("door") == {}
    assert cluster.total("watches") == 0


@pytest.mark.parametrize("size", [2, 8, 30])
@in_virtual_time
async def test_a_racing_put_and_watch_never_miss_each_other(size: int) -> None:
    cluster = await Cluster.of(size)
    cluster.latency_s = lambda: cluster.rng.uniform(0, 0.02)

    async def race(name: str) -> bool:
        owner, watcher = cluster.rng.sample(cluster.hosts, 2)

        async def put() -> bool:
            await asyncio.sleep(cluster.latency_s())
            owner.register.put(name)
            return watcher.contact in await owner.register.placed([name])

        async def watch() -> bool:
            await asyncio.sleep(cluster.latency_s())
            watcher.register.watch(name)
            await watcher.register.watching([name])
            return owner.contact.id in watcher.owners(name)

        return any(await asyncio.gather(put(), watch()))

    assert all(await asyncio.gather(*(race(f"race/{number}") for number in range(100))))


@in_virtual_time
async def test_placing_takes_one_round_trip() -> None:
    register = (await Cluster.of(12)).hosts[0].register
    await asyncio.sleep(1)
    began = now()
    register.put("a")
    register.watch("b")
    await register.placed(["a"])
    await register.watching(["b"])
    assert now() - began == pytest.approx(2 * LATENCY_S)


@in_virtual_time
async def test_watching_does_not_suspend_once_the_watch_is_placed() -> None:
    register = (await Cluster.of(3)).hosts[0].register
    register.watch("door")
    await register.watching(["door"])
    with pytest.raises(StopIteration):
        register.watching(["door", "not watched"]).send(None)


@in_virtual_time
async def test_waiting_survives_cancellation_removal_and_abort() -> None:
    cluster = await Cluster.of(7)
    register = cluster.hosts[0].register
    register.put("kept")
    register.put("removed")
    cancelled, kept, removed = (
        asyncio.create_task(register.placed([name])) for name in ("kept", "kept", "removed")
    )
    await asyncio.sleep(0)
    cancelled.cancel()
    register.remove("removed")
    assert await asyncio.gather(kept, removed) == [[], []]
    await until(lambda: cluster.stores_exactly(["kept"]), 0.1)
    register.watch("never")
    waiting = asyncio.gather(register.watching(["never"]), register.read("kept"))
    await asyncio.sleep(0)
    register.abort()
    await asyncio.wait_for(waiting, LATENCY_S)


@in_virtual_time
async def test_read_gives_every_owner_and_leaves_no_watch() -> None:
    cluster = await Cluster.of(20)
    # Together these pass the payload limit.
    values = {host.contact.id: host.contact.id * 3000 for host in cluster.hosts}
    for host in cluster.hosts:
        host.register.put("**", values[host.contact.id])
        await host.register.placed(["**"])
    reader = cluster.outsiders("**")[0]
    assert {r.owner.id: r.value for r in await reader.register.read("**")} == values
    assert cluster.total("watches") == 0
    reader.register.watch("**")
    await reader.register.watching(["**"])
    assert reader.owners("**") == values


@in_virtual_time
async def test_long_names_are_split_into_payloads_that_fit() -> None:
    cluster = await Cluster.of(2)
    owner, watcher = cluster.hosts
    names = [f"{number}/" + "é" * 510 for number in range(1500)]
    for name in names:
        watcher.register.watch(name)
    await watcher.register.watching(names)
    for name in names:
        owner.register.put(name, name.encode())
    assert await owner.register.placed(names) == [watcher.contact]
    await until(lambda: len(watcher.views) == len(names), 0.2)
    for name in names:
        owner.register.remove(name)
    await until(lambda: not any(map(watcher.owners, names)), 0.2)


@in_virtual_time
async def test_a_node_without_urls_uses_the_register_but_is_no_replica() -> None:
    cluster = await Cluster.of(7)
    hidden = await cluster.join(urls=())
    names = [f"n/{number}" for number in range(50)]
    for name in names:
        hidden.register.put(name)
    await hidden.register.placed(names)
    assert cluster.stores_exactly(names)
    assert all(hidden.contact not in host.register.peers() for host in cluster.hosts)


@in_virtual_time
async def test_close_withdraws_hands_over_and_leaves_nothing_running() -> None:
    cluster = await Cluster.of(8)
    leaver, owner, watcher = cluster.hosts[:3]
    names = [f"n/{number}" for number in range(50)]
    for name in names:
        owner.register.put(name)
    leaver.register.put("mine")
    leaver.register.watch("n/0")
    watcher.register.watch("mine")
    await until(lambda: watcher.owners("mine"), 0.1)
    await cluster.leave(leaver)
    await until(lambda: cluster.stores_exactly(names) and not watcher.owners("mine"), 0.02)
    assert cluster.all_acquainted()
    assert cluster.total("watches") > 5
    await until(lambda: cluster.total("watches") == 5, LEASE_S + 1)
    await asyncio.gather(*(host.register.close() for host in cluster.hosts))
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert all(timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)  # type: ignore[attr-defined]


@in_virtual_time
async def test_close_is_bounded_when_peers_are_frozen() -> None:
    cluster = await Cluster.of(4)
    cluster.partition(cluster.hosts[:1])
    began = now()
    await cluster.hosts[0].register.close()
    assert now() - began <= 1


@in_virtual_time
async def test_abort_sends_nothing_and_cancels_everything() -> None:
    cluster = await Cluster.of(4)
    for host in cluster.hosts:
        host.register.put("door")
    await asyncio.sleep(LATENCY_S)
    sent = cluster.sent()
    for host in cluster.hosts:
        host.register.abort()
    await asyncio.sleep(LATENCY_S / 10)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert cluster.sent() == sent


@in_virtual_time
async def test_limits_are_refused_before_anything_changes() -> None:
    register = (await Cluster().join()).register
    with pytest.raises(ValueError, match="65537 bytes; the limit is 65536"):
        register.put("door", bytes(65537))
    with pytest.raises(ValueError, match="2049 characters; the limit is 2048"):
        register.watch("x" * 2049)
    value = bytes(65536)
    with pytest.raises(ValueError, match="spread them over more nodes"):
        for number in range(5000):
            register.put(str(number), value)
    register.remove("0")
    register.put("x", value)
    assert register.stats()["watched"] == 0
