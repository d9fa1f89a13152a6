"""Source and receiver processes that put a cluster to work, and record what they see."""

import asyncio
import math
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from nexusnotify.errors import NexusNotifyError, Timeout
from nexusnotify_tools.chaos.jobs import Assignment, Job, SourceJob, event_of
from nexusnotify_tools.checker import History
from nexusnotify_tools.processes import ChildProcess, all_of

_WORKER = "nexusnotify_tools.chaos.worker"
_POLL_S = 0.05
_ANSWER_WITHIN_S = 60.0

# The last number published, or else received or reported missing, by the id of the source.
Positions = dict[str, int]
Series = list[tuple[float, float]]


class Workload:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.processes: dict[str, ChildProcess] = {}
        self._jobs = jobs
        self._sources = {job.name: job for job in jobs if isinstance(job, SourceJob)}
        self._receivers = [job.name for job in jobs if job.name not in self._sources]
        self._folder = tempfile.TemporaryDirectory(prefix="nexusnotify-chaos-")

    async def spawn(
        self, urls: Mapping[str, str], under: Callable[[str], Sequence[str]] = lambda node: ()
    ) -> None:
        """Start the processes, idle. `under` gives the command that puts one beside its node."""
        sizes_bytes = {name: job.size_bytes for name, job in self._sources.items()}
        # Receivers take turns, since ids and patterns find their sources by different records.
        choices = tuple(map(event_of, self._sources)), (event_of("*"),)
        patterns = {name: choices[turn % 2] for turn, name in enumerate(self._receivers)}
        for job in self._jobs:
            assignment = Assignment(
                job, urls[job.node], patterns.get(job.name, ()), sizes_bytes, self._folder.name
            )
            self.processes[job.name] = await ChildProcess.spawn(
                _WORKER, msgspec.json.encode(assignment).decode(), under=under(job.node)
            )
        await self._order_all(self.processes, "report")

    async def begin(self) -> None:
        await self._order_all(self._receivers, "begin")
        await self._order_all(self._sources, "begin")

    async def published(self) -> Positions:
        heads: Positions = {}
        for source in self._sources:
            heads |= await self._order(source, "report")
        return heads

    async def until_caught_up(self, patience_s: float) -> bool:
        """Wait until every receiver is past what has been published so far.

        False if one that is behind has not moved for `patience_s`.
        """
        heads = await self.published()
        for receiver in self._receivers:
            fewest, moved_at = math.inf, 0.0
            while fewest:
                at = await self._order(receiver, "report")
                missing = sum(max(0, head - at.get(source, 0)) for source, head in heads.items())
                if missing < fewest:
                    fewest, moved_at = missing, time.monotonic()
                elif time.monotonic() - moved_at > patience_s:
                    return False
                await asyncio.sleep(_POLL_S)
        return True

    async def finish(self, patience_s: float) -> None:
        """Sources close last, since the promise asks more for a source that is still there."""
        await self._order_all(self.processes, "wind down")
        await self.until_caught_up(patience_s)  # what never came is for the checker to judge
        await self._order_all(self._sources, "close")
        await self._order_all(self._receivers, "close")

    def history(self) -> History:
        return History.merged(map(History.load, Path(self._folder.name).glob("*.history")))

    def latencies(self) -> dict[str, Series]:
        """For each receiver, the worst in each short while."""
        return {
            path.stem: [
                (float(at), float(latency_s))
                for at, latency_s in map(str.split, path.read_text().splitlines())
            ]
            for path in sorted(Path(self._folder.name).glob("*.latency"))
        }

    async def close(self) -> None:
        await all_of(process.kill() for process in self.processes.values())
        self._folder.cleanup()

    async def _order_all(self, names: Iterable[str], order: str) -> None:
        await all_of(self._order(name, order) for name in names)

    async def _order(self, name: str, order: str) -> Positions:
        process = self.processes[name]
        process.tell(order.encode())
        try:
            async with asyncio.timeout(_ANSWER_WITHIN_S):
                answer = await process.hear()
        except TimeoutError:
            raise Timeout(f"{name} did not {order} within {_ANSWER_WITHIN_S:g} s") from None
        if not answer:
            raise NexusNotifyError(f"{name} ended by itself")
        return msgspec.json.decode(answer, type=Positions)
