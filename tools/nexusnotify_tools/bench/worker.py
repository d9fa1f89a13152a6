"""The source's or the receiver's process. It takes a `Job`, and answers in lines of JSON."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Literal

import msgspec

from nexusnotify.errors import NexusNotifyError
from nexusnotify_tools.bench.children import when_released
from nexusnotify_tools.bench.systems import BY_NAME
from nexusnotify_tools.bench.tally import tally_for
from nexusnotify_tools.bench.workload import Supply, Workload

# After this long without an arrival the rest count as lost. It is well above the default `hold`.
QUIET_S = 15
_CHECK_EVERY_S = 0.05

Role = Literal["source", "receiver"]


@dataclass(frozen=True)
class Job:
    role: Role
    system: str
    url: str
    event: str
    workload: Workload


def _answer(**fields: object) -> None:
    try:
        print(json.dumps(fields), flush=True)
    except BrokenPipeError:
        os._exit(1)  # the parent has died


async def _work(job: Job) -> None:
    try:
        await (_send(job) if job.role == "source" else _receive(job))
    except Exception as error:  # each peer has its own errors
        _answer(error=str(error) or repr(error))
    # Exiting takes processor time, which the other end may still need.
    await asyncio.Event().wait()


async def _send(job: Job) -> None:
    supply = Supply(job.workload, lambda: _answer(started=True))
    await BY_NAME[job.system].send(job.url, job.event, supply)
    _answer(sent=supply.sent, began=supply.began)


async def _receive(job: Job) -> None:
    tally = tally_for(job.workload)
    receiving = asyncio.create_task(
        BY_NAME[job.system].receive(job.url, job.event, tally, lambda: _answer(subscribed=True))
    )
    # Polled, so that no system pays for a timer or a test on every message.
    received, last_seen = 0, perf_counter()
    while not (tally.ended or receiving.done() or perf_counter() - last_seen > QUIET_S):
        await asyncio.sleep(_CHECK_EVERY_S)
        if tally.received != received:
            received, last_seen = tally.received, perf_counter()
    if not receiving.done():
        _answer(**asdict(tally.arrivals(last_seen)))
    await receiving  # it stays, since the source may still be waiting for its acknowledgement
    raise NexusNotifyError("its subscription ended")


if __name__ == "__main__":
    from nexusnotify_tools.running import run

    when_released(lambda: os._exit(0))
    with suppress(KeyboardInterrupt):
        run(_work(msgspec.json.decode(sys.argv[1], type=Job)))
