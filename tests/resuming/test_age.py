"""A subscription that was away past the retention is told so, whatever the wall clocks say."""

import asyncio
import signal
import sys

import pytest

from nexusnotify.environment import Environment, current_environment
from tests.support import Transcript, drain, until, virtual

YEAR_S = 365 * 86400


def host(wall_s):
    """What is made in here has a wall clock that stands at this time."""
    return Environment(rng=current_environment().rng, wall_time=lambda: wall_s).active()


async def doubts(seen):
    await drain(seen.subscription, 1)
    return [gap.reason for gap in seen.gaps if not gap.source]


@pytest.mark.parametrize("wall_s", [0, 57 * YEAR_S, 90 * YEAR_S], ids=["1970", "restored", "ahead"])
@pytest.mark.parametrize(("away_s", "count"), [(250, 0), (700, 1)])
@virtual
async def test_a_cursor_is_judged_by_the_clusters_clock(cluster, wall_s, away_s, count):
    with host(1):
        first = await cluster.node()
    with host(57 * YEAR_S):
        second = await cluster.node()
        cursor = (await cluster.receiver(first).subscribe("e")).cursor
    await asyncio.sleep(away_s)
    with host(wall_s):
        seen = await Transcript.of(cluster.receiver(second), "e", start=cursor)
    reason = (
        "expired: the cursor is 700 s old and logs are kept for 300 s, "
        "so sources may have come and gone unseen"
    )
    assert await doubts(seen) == [reason] * count


@virtual
async def test_the_gap_comes_again_until_it_has_been_handed_over(cluster):
    receiver = cluster.receiver(await cluster.node())
    cursor = (await receiver.subscribe("e")).cursor
    await asyncio.sleep(700)
    unread = await receiver.subscribe("e", start=cursor)
    await asyncio.sleep(30)
    seen = await Transcript.of(receiver, "e", start=unread.cursor)
    assert len(await doubts(seen)) == 1
    assert await doubts(await Transcript.of(receiver, "e", start=seen.subscription.cursor)) == []


@virtual
async def test_the_cursor_of_an_ended_subscription_grows_old(cluster):
    receiver = cluster.receiver(await cluster.node())
    async with await receiver.subscribe("e") as ended:
        running = await receiver.subscribe("e")
    await asyncio.sleep(700)
    assert len(await doubts(await Transcript.of(receiver, "e", start=ended.cursor))) == 1
    assert await doubts(await Transcript.of(receiver, "e", start=running.cursor)) == []


@virtual
async def test_a_cursor_from_the_future_is_in_doubt(cluster):
    with host(57 * YEAR_S):
        cursor = (await cluster.receiver(await cluster.node()).subscribe("e")).cursor
    with host(1):
        receiver = cluster.receiver(await cluster.node(join=()))
    unread = await receiver.subscribe("e", start=cursor)
    (reason,) = await doubts(await Transcript.of(receiver, "e", start=unread.cursor))
    assert reason.startswith("expired: the cursor's age cannot be told")


@pytest.mark.parametrize("wall_s", [1, 57 * YEAR_S, 90 * YEAR_S], ids=["1970", "restored", "ahead"])
@pytest.mark.parametrize(("away_s", "count"), [(2, 0), (400, 1)])
@virtual
async def test_a_running_subscription_is_judged_when_it_is_back(cluster, wall_s, away_s, count):
    with host(57 * YEAR_S):
        node = await cluster.node(listen="memory://one")
        receiver = cluster.receiver("memory://one")
    seen, presence = await Transcript.of(receiver, "e"), await receiver.presence("e")
    await asyncio.sleep(1000)
    await node.close()
    await asyncio.sleep(away_s)
    with host(wall_s):
        await cluster.node(listen="memory://one", join=())
    await until(lambda: receiver.connected)
    assert len(await doubts(seen)) == count
    assert not presence._consumer.inbox.has_queue


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGSTOP")
async def test_a_frozen_process_is_told_when_it_wakes(cluster, tmp_path):
    node = await cluster.node(retention=1, heartbeat=0.3)
    program = (
        "import sys; from nexusnotify.sync import NotificationReceiver as R\n"
        "report = lambda gap: print(repr(gap.source), gap.reason, flush=True)\n"
        "with R(sys.argv[1]).subscribe('e', on_gap=report, checkpoint=sys.argv[2]) as one:\n"
        "    print('subscribed', flush=True); one.receive()"
    )
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, node.urls[0], tmp_path / "at", stdout=asyncio.subprocess.PIPE
    )
    try:
        await child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        await until(lambda: not node.status()["links"])
        async with cluster.source(node, hold=0) as source:
            await source.publish("e")
        await until(lambda: not node.status()["sources"])
        child.send_signal(signal.SIGCONT)
        assert (await child.stdout.readline()).startswith(b"'' expired: the cursor is")
    finally:
        child.kill()
        await child.communicate()
