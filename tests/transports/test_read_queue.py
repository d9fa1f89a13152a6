"""A loop with more to read than it can handle still runs its other work."""

import asyncio
import time

import pytest

from nexusnotify import NotificationReceiver
from nexusnotify_transports.tcp import TcpTransport
from tests.support import until
from tests.transports.links import Bench


async def turns(counts: list[int]) -> None:
    while True:
        await asyncio.sleep(0)
        counts.append(0)


@pytest.mark.parametrize("size", [1, 100_000])
async def test_many_busy_links_share_the_loop_and_lose_nothing(size) -> None:
    bench, per_turn = Bench("tcp://127.0.0.1:0"), [0]
    listener = await bench.listen()
    pairs = [await bench.pair(listener) for _ in range(60)]
    recorders = [bench.record(far) for _, far in pairs]

    def handle(_) -> None:
        time.sleep(0.002)
        per_turn[-1] += 1

    for recorder in recorders:
        recorder.on_frame = handle
    counting = asyncio.create_task(turns(per_turn))
    frames = [bytes([number]) * size for number in range(2)]
    for near, _ in pairs:
        for frame in frames:
            near.send(frame)
        near.close()
    await until(lambda: all(one.reasons for one in recorders))
    counting.cancel()
    assert all(one.frames == frames and not one.late_calls for one in recorders)
    assert max(per_turn) < len(pairs)
    await bench.close()


async def test_a_crowd_of_clients_dials_a_few_at_a_time(monkeypatch) -> None:
    per_turn = [0]

    async def refuse(*_, **__):
        per_turn[-1] += 1
        raise ConnectionRefusedError

    monkeypatch.setattr(TcpTransport, "dial", refuse)
    counting = asyncio.create_task(turns(per_turn))
    receivers = [NotificationReceiver("tcp://127.0.0.1:1", connect_timeout=0.2) for _ in range(200)]
    await asyncio.gather(*(one.subscribe("a") for one in receivers), return_exceptions=True)
    await until(lambda: sum(per_turn) >= len(receivers))
    counting.cancel()
    most = max(per_turn)  # they dial again while they close, when turns are no longer counted
    await asyncio.gather(*(one.close() for one in receivers))
    assert most == 32
