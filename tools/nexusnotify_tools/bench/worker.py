"""The source's or the receiver's process. It takes a `Job`, and answers in lines of JSON."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

import msgspec

from nexusnotify_tools.bench.children import when_released
from nexusnotify_tools.bench.systems import BY_NAME
from nexusnotify_tools.bench.tally import Tally
from nexusnotify_tools.bench.workload import Workload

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
    await BY_NAME[job.system].send(job.url, job.event, job.workload)
    _answer(sent=True)


async def _receive(job: Job) -> None:
    tally = Tally(job.workload)
    receiving = asyncio.create_task(
        BY_NAME[job.system].receive(job.url, job.event, tally, lambda: _answer(subscribed=True))
    )
    # Polled, so that no system pays for a timer or a test on every message.
    quiet_s = 0.0
    while not (tally.complete or receiving.done() or quiet_s > QUIET_S):
        before = tally.received
        await asyncio.sleep(_CHECK_EVERY_S)
        quiet_s = quiet_s + _CHECK_EVERY_S if tally.received == before else 0
    receiving.cancel()
    with suppress(asyncio.CancelledError):
        await receiving
    _answer(**asdict(tally.delivery()))


if __name__ == "__main__":
    from nexusnotify_tools.cli.running import run

    when_released(lambda: os._exit(0))
    with suppress(KeyboardInterrupt):
        run(_work(msgspec.json.decode(sys.argv[1], type=Job)))
