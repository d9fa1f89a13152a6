"""Joining, noticing failures, and the lookups that rest on them."""

import asyncio

import pytest

from nexusnotify_overlay.routing import Peer
from nexusnotify_overlay.tasks import now
from tests.overlay.fakes import SILENCE_S, Cluster, in_virtual_time, until


@pytest.mark.parametrize("gap_s", [0, 0.7])
@in_virtual_time
async def test_a_chain_of_seeds_joins_in_any_start_order(gap_s: float) -> None:
    cluster = Cluster()
    starts = []
    for number in cluster.rng.sample(range(12), 12):
        host = cluster.create([f"fake://n{max(number - 1, 0)}"], (f"fake://n{number}",))
        starts.append(asyncio.create_task(host.register.start()))
        await asyncio.sleep(gap_s)
    await until(cluster.all_acquainted, 2)
    await asyncio.gather(*starts)


@in_virtual_time
async def test_start_is_not_held_up_by_refusing_or_silent_seeds() -> None:
    cluster = await Cluster.of(2)
    silent, live = cluster.hosts

    async def seconds_to_start(*seeds: str) -> float:
        host = cluster.create(seeds)
        cluster.cut(host, silent)
        began = now()
        await host.register.start()
        return now() - began

    assert await seconds_to_start("fake://nobody") < 0.01
    assert await seconds_to_start(*silent.contact.urls) == pytest.approx(2)
    assert await seconds_to_start(*silent.contact.urls, *live.contact.urls) < 0.3
    assert live.contact in cluster.hosts[-1].register.peers()


@in_virtual_time
async def test_added_seeds_merge_clusters_and_are_bounded() -> None:
    cluster = await Cluster.of(3)
    stranger = cluster.create()
    await stranger.register.start()
    for number in range(1000):
        stranger.register.add_seed(f"fake://nobody{number}")
    stranger.register.add_seed(cluster.hosts[0].contact.urls[0])
    await until(cluster.all_acquainted, 0.1)
    assert len(asyncio.all_tasks()) < 100


@in_virtual_time
async def test_a_node_restarted_without_seeds_is_found_at_its_old_url() -> None:
    cluster = await Cluster.of(4)
    old = cluster.hosts[-1]  # nobody's seed
    cluster.crash(old)
    assert cluster.all_acquainted()
    await asyncio.sleep(600)
    await cluster.create(urls=old.contact.urls).register.start()
    await until(cluster.all_acquainted, 2)
    await until(lambda: cluster.total("lost_peers") == 0, 2)


@in_virtual_time
async def test_a_frozen_node_drops_out_of_an_idle_cluster() -> None:
    cluster = await Cluster.of(8)
    await asyncio.sleep(100)  # longer than hosts keep an unused link
    frozen, *rest = cluster.hosts
    cluster.partition([frozen])
    await asyncio.sleep(SILENCE_S + 0.1)
    assert all(frozen.contact not in host.register.peers() for host in rest)


@in_virtual_time
async def test_halves_merge_through_lost_peers_when_the_only_seed_is_dead() -> None:
    cluster = Cluster()
    for _ in range(11):
        await cluster.create(["fake://1"]).register.start()
    cluster.crash(cluster.hosts[0])
    cluster.partition(cluster.hosts[:5])
    await asyncio.sleep(300)
    assert [len(host.register.peers()) for host in cluster.hosts] == [4] * 10
    cluster.heal()
    await until(cluster.all_acquainted, 5)


@pytest.mark.parametrize("fault", ["one-way", "flapping"])
@in_virtual_time
async def test_a_bad_link_causes_no_storm(fault: str) -> None:
    cluster = await Cluster.of(7)
    one, other = cluster.hosts[:2]
    for number in range(100):
        cluster.hosts[number % 2].register.put(str(number))
    if fault == "one-way":  # refused at once, so no timeout slows a storm down
        cluster.drops = lambda source, target, _: (source, target) == (one, other)
    sent = one.sent
    for _ in range(1200):
        await asyncio.sleep(0.05)
        one.register.peer_seen(other.contact)
        if fault == "flapping":
            one.register.peer_lost(other.contact.id)
    assert (one.sent - sent) / 60 < 8
    cluster.drops = None
    await until(lambda: cluster.stores_exactly(map(str, range(100))), 5)


@in_virtual_time
async def test_a_large_cluster_fills_far_buckets_and_finds_exact_replicas() -> None:
    cluster = await Cluster.of(100)
    # A lookup of its own id alone would leave a late joiner blind to the far half.
    for host in cluster.hosts[-20:]:
        mine = Peer(host.contact)
        distances = {Peer(peer).distance_to(mine).bit_length() for peer in host.register.peers()}
        assert {160, 159, 158} <= distances
    names = [f"n/{number}" for number in range(300)]
    register = cluster.hosts[-1].register
    for dead in ([], cluster.hosts[:25]):
        for host in dead:
            cluster.crash(host)
        lookups = register.stats()["lookups"]
        found = await register.replicas(names)
        assert found == [[host.contact for host in cluster.nearest(name)] for name in names]
        assert register.stats()["lookups"] - lookups < 30, "one lookup should serve many names"


@in_virtual_time
async def test_a_frozen_node_delays_a_lookup_only_briefly() -> None:
    cluster = await Cluster.of(30)
    frozen = cluster.nearest("door")[0]
    asker = cluster.outsiders("door")[0]
    cluster.partition([frozen])
    [found] = await asyncio.wait_for(asker.register.replicas(["door"]), 0.3)
    rest = [host for host in cluster.hosts if host is not frozen]
    assert found == [host.contact for host in cluster.nearest("door", rest)]


@in_virtual_time
async def test_on_a_slow_network_nobody_is_taken_for_a_straggler() -> None:
    cluster = Cluster()
    cluster.latency_s = lambda: 0.3
    for _ in range(25):
        await cluster.join()
    await asyncio.sleep(5)
    register = cluster.outsiders("door")[0].register
    register.put("door")
    await register.placed(["door"])
    assert cluster.stores_exactly(["door"])
