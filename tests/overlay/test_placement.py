"""Claims follow the membership: joins, crashes, stragglers, partitions and seeded churn."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nexusnotify_overlay.tasks import now
from tests.overlay.fakes import LEASE_S, SILENCE_S, Cluster, Host, in_virtual_time, until

NAMES = [f"bus/{number}" for number in range(40)]


async def advertise_and_watch(owner: Host, watcher: Host) -> None:
    for name in NAMES:
        owner.register.put(name)
        watcher.register.watch(name)
    await owner.register.placed(NAMES)
    await until(lambda: all(map(watcher.owners, NAMES)), 0.1)


def in_place(cluster: Cluster) -> bool:
    return cluster.stores_exactly(NAMES) and cluster.total("watches") == 5 * len(NAMES)


@pytest.mark.parametrize("size", [5, 15, 45])
@in_virtual_time
async def test_claims_move_at_once_on_joins_and_crashes(size: int) -> None:
    cluster = await Cluster.of(size)
    owner, watcher = cluster.hosts[:2]
    await advertise_and_watch(owner, watcher)
    for _ in range(8):
        await cluster.join()
        await until(lambda: in_place(cluster), 0.1)
    for host in cluster.hosts[2:10]:
        cluster.crash(host)
        await until(lambda: in_place(cluster), 0.1)
    await asyncio.sleep(2 * LEASE_S)
    assert in_place(cluster)
    assert len(watcher.views) == len(NAMES), "an owner flickered"


@in_virtual_time
async def test_a_dead_nodes_claims_stay_until_its_lease_lapses() -> None:
    cluster = await Cluster.of(8)
    owner, watcher = cluster.hosts[:2]
    owner.register.watch("other")
    await advertise_and_watch(owner, watcher)
    cluster.crash(owner)
    await asyncio.sleep(LEASE_S - 1)
    assert all(map(watcher.owners, NAMES))
    watcher.register.put("other")
    assert await watcher.register.placed(["other"]) == [owner.contact]
    await asyncio.sleep(1.1)
    assert not any(map(watcher.owners, NAMES))
    assert cluster.stores_exactly(["other"])
    assert cluster.total("watches") == 5 * len(NAMES)


@pytest.mark.parametrize(("frozen", "bound_s"), [(1, 0.3), (4, 1.1)])
@in_virtual_time
async def test_frozen_replicas_delay_a_placement_briefly_and_once(
    frozen: int, bound_s: float
) -> None:
    cluster = await Cluster.of(9)
    register = cluster.outsiders("door")[0].register
    cluster.partition(cluster.nearest("door")[:frozen])
    began = now()
    register.put("door")
    await register.placed(["door"])
    assert bound_s / 2 < now() - began < bound_s
    began = now()
    register.watch("door")
    await register.watching(["door"])
    assert register.owners("door")
    assert now() - began < 0.01
    assert await asyncio.wait_for(register.read("door"), 0.3)


@in_virtual_time
async def test_a_placement_outlasts_the_silence_of_all_its_replicas() -> None:
    cluster = await Cluster.of(12)
    rest = cluster.outsiders("door")
    cluster.partition(rest)
    rest[0].register.put("door")
    await asyncio.wait_for(rest[0].register.placed(["door"]), SILENCE_S + 0.1)
    assert all(host.register.stored() for host in cluster.nearest("door", rest))


@pytest.mark.parametrize(
    ("size", "minority", "outage_s"), [(12, 2, 6), (12, 2, 30), (12, 6, 6), (42, 21, 30)]
)
@in_virtual_time
async def test_a_side_works_through_a_partition_and_the_halves_merge(
    size: int, minority: int, outage_s: float
) -> None:
    cluster = await Cluster.of(size)
    owner, watcher = cluster.hosts[:2]
    await advertise_and_watch(owner, watcher)
    owner.register.put("removed meanwhile")
    await owner.register.placed(["removed meanwhile"])
    cluster.partition(cluster.hosts[:minority])
    owner.register.remove("removed meanwhile")
    owner.register.put(NAMES[0], b"new")
    await asyncio.sleep(outage_s)
    if outage_s > LEASE_S:
        assert watcher.owners(NAMES[0]) == {owner.contact.id: b"new"}
    cluster.heal()
    await until(lambda: in_place(cluster), 6)
    await asyncio.sleep(LEASE_S + 1)
    assert in_place(cluster)
    assert len(watcher.views) == len(NAMES) + 1, "an owner flickered"


@in_virtual_time
async def test_a_removal_during_a_partition_does_not_wait_for_the_lease_after_it() -> None:
    cluster = await Cluster.of(4)
    register = cluster.hosts[0].register
    register.put("door")
    await register.placed(["door"])
    cluster.partition(cluster.hosts[:1])
    register.remove("door")
    await asyncio.sleep(SILENCE_S + 1)
    assert cluster.total("records") == 3
    cluster.heal()
    await until(lambda: cluster.stores_exactly([]), SILENCE_S)


@in_virtual_time
async def test_an_idle_node_sends_a_few_requests_a_second_however_much_it_owns() -> None:
    cluster = await Cluster.of(6)
    for number in range(2000):
        cluster.hosts[number % 6].register.put(str(number))
    await asyncio.sleep(1)
    sent = cluster.sent()
    await asyncio.sleep(60)
    assert (cluster.sent() - sent) / 60 / 6 < 1.5
    assert cluster.total("records") == 5 * 2000


async def churn(seed: int, size: int) -> int:
    """Random faults and calls, then healing: everything must converge. Returns the trace."""
    cluster = await Cluster.of(size, seed)
    rng = cluster.rng
    cluster.latency_s = lambda: rng.uniform(0, 0.03)
    values: dict[tuple[Host, str], bytes] = {}
    watches: dict[tuple[Host, str], None] = {}
    for _ in range(25):
        for _ in range(10):
            host, name = at = rng.choice(cluster.hosts), rng.choice(NAMES[:12])
            action = rng.choice(["put", "put", "remove", "watch", "watch", "unwatch"])
            if action == "put":
                values[at] = rng.randbytes(1)
                host.register.put(name, values[at])
            elif action == "remove":
                values.pop(at, None)
                host.register.remove(name)
            elif action == "watch":
                watches[at] = None
                host.register.watch(name)
            else:
                watches.pop(at, None)
                host.register.unwatch(name)
            await asyncio.sleep(rng.choice([0, 0, 0.01]))
        # The first node stays, so that no newcomer is left with only a dead seed.
        first, victim = cluster.hosts[0], rng.choice(cluster.hosts[1:])
        other = rng.choice([host for host in cluster.hosts if host is not victim])
        fault = rng.choice(["restart", "replace", "partition", "cut", "alarm", "heal"])
        if fault in ("restart", "replace"):
            if fault == "restart":
                cluster.crash(victim)
            else:
                await cluster.leave(victim)
            urls = victim.contact.urls if fault == "restart" else None
            await cluster.create(first.contact.urls, urls).register.start()
        elif fault == "partition":
            cluster.partition(rng.sample(cluster.hosts, rng.randrange(1, size)))
        elif fault == "cut":
            cluster.cut(victim, other)
        elif fault == "alarm":
            victim.register.peer_lost(other.contact.id)
        else:
            cluster.heal()
        await asyncio.sleep(rng.choice([0, 0.02, 0.5, 5]))
    cluster.heal()
    await asyncio.sleep(2 * LEASE_S + 5)
    values = {at: value for at, value in values.items() if at[0].alive}
    watched = [at for at in watches if at[0].alive]
    assert size > 20 or cluster.all_acquainted()
    assert cluster.stores_exactly(name for _, name in values)
    assert cluster.total("records") == min(size, 5) * len(values)
    assert cluster.total("watches") == min(size, 5) * len(watched)
    for host, name in watched:
        expected = {at[0].contact.id: value for at, value in values.items() if at[1] == name}
        assert host.owners(name) == expected
        assert not expected or dict(host.views)[name] == expected
    return cluster.trace


@pytest.mark.parametrize(("seed", "size"), list(enumerate([2, 3, 4, 6, 6, 7, 8, 22])))
@in_virtual_time
async def test_everything_converges_after_seeded_churn(seed: int, size: int) -> None:
    await churn(seed, size)


def test_a_seed_replays_exactly_in_another_process() -> None:
    program = (
        "import asyncio; from tests.overlay.fakes import VirtualLoop\n"
        "from tests.overlay.test_placement import churn\n"
        "with asyncio.Runner(loop_factory=VirtualLoop) as runner: print(runner.run(churn(1, 7)))"
    )
    traces = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
        )
        for hash_seed in ("1", "2")
    }
    assert len(traces) == 1
