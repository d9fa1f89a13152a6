"""What many claims, and many introductions, may cost."""

import asyncio
import gc
import tracemalloc

import pytest

from nexusnotify_overlay.register import AdvertisementRegister
from tests.overlay.fakes import Cluster, in_virtual_time

NAMES = [f"floor/cell/{number}" for number in range(3000)]


@pytest.mark.parametrize("claim", [AdvertisementRegister.watch, AdvertisementRegister.put])
@in_virtual_time
async def test_a_claim_at_its_own_replica_takes_under_600_bytes(claim) -> None:
    register = (await Cluster().join()).register
    tracemalloc.start()
    try:
        for name in NAMES:
            claim(register, name)
        await asyncio.sleep(1)
        size_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert register.stats()["records"] + register.stats()["watches"] == len(NAMES)
    assert size_bytes / len(NAMES) < 600


@in_virtual_time
async def test_the_collector_tracks_one_object_for_a_claim_and_none_for_its_copies() -> None:
    cluster = await Cluster.of(6)
    owner, watcher = cluster.hosts[:2]
    gc.collect()
    before = len(gc.get_objects())
    for name in NAMES:
        owner.register.put(name)
        watcher.register.watch(name)
    await asyncio.sleep(1)
    assert all(map(watcher.owners, NAMES))
    watcher.views.clear()
    gc.collect()
    assert (len(gc.get_objects()) - before) / (2 * len(NAMES)) < 1.2  # leases add a few hundred


@in_virtual_time
async def test_nodes_that_are_all_introduced_at_once_do_not_each_explore_for_each() -> None:
    cluster = Cluster()
    hosts = [cluster.create() for _ in range(20)]
    for host in hosts:
        await host.register.start()
    pairs = [(one, other) for one in hosts for other in hosts if one is not other]
    cluster.latency_s = lambda: cluster.rng.uniform(0, 0.2)
    await asyncio.gather(*(one.register.introduce(other.contact) for one, other in pairs))
    await asyncio.sleep(2)
    assert cluster.all_acquainted()
    assert cluster.total("requests") < 4 * len(pairs)
