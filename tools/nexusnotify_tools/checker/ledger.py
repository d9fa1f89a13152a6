"""All that one source published, with a byte for each number so that millions are cheap."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter

from nexusnotify.client.publishing.outbox import BATCH_BYTES, ROW_BYTES
from nexusnotify_tools.checker.history import Closed, Flushed, Opened, Published, Subscribed

_first = attrgetter("first")


def matches(pattern: Sequence[str], event: Sequence[str]) -> bool:
    """By segments. It is not the library's matcher, so that a fault in that one is seen."""
    if pattern[-1] == "**":
        pattern, event = pattern[:-1], event[: len(pattern) - 1]
    return len(pattern) == len(event) and all(
        wanted in ("*", given) for wanted, given in zip(pattern, event, strict=True)
    )


class Ledger:
    def __init__(
        self,
        opened: Opened,
        closed: Closed | None,
        runs: Iterable[Published],
        flushes: Sequence[Flushed],
    ) -> None:
        self.flushes = flushes
        self.opened = opened
        self.closed = closed
        self.runs = sorted(runs, key=_first)
        self.head = max((run.last for run in self.runs), default=0)
        self._by_event: dict[str, list[Published]] = {}
        for run in self.runs:
            self._by_event.setdefault(run.event, []).append(run)

    @property
    def never_waits(self) -> bool:
        return self.opened.drops_oldest or not self.opened.hold_s

    @property
    def gone_at(self) -> float:
        return self.closed.time if self.closed else math.inf

    def matching(self, subscribed: Subscribed, after: float = -math.inf) -> bytearray:
        """A 1 at each number that matches, and was surely published later than `after`."""
        marks = bytearray(self.head + 1)
        for event, runs in self._by_event.items():
            if any(
                matches(pattern.split("/"), event.split("/")) for pattern in subscribed.patterns
            ):
                for run in runs:
                    if run.time > after:
                        marks[run.first : run.last + 1 : run.step] = b"\1" * len(run.numbers)
        for rest in range(1, subscribed.every):
            marks[rest :: subscribed.every] = bytes(len(marks[rest :: subscribed.every]))
        return marks

    def run_of(self, seq: int) -> Published:
        for runs in self._by_event.values():
            run = runs[bisect_right(runs, seq, key=_first) - 1]
            if seq in run.numbers:
                return run
        raise KeyError(seq)

    def debuts(self) -> list[float]:
        """When each event was first published."""
        return [runs[0].time for runs in self._by_event.values()]

    def between(self, start: float, end: float) -> list[Published]:
        return [run for run in self.runs if run.until >= start and run.time <= end]

    def bytes_from(self, seq: int, end: float) -> int:
        """The most room that `seq` and its successors up to the time `end` can have taken."""
        return sum(
            len(range(run.last, max(run.first, seq) - 1, -run.step)) * room_bytes(run)
            for run in self.runs
            if run.last >= seq and run.time <= end
        )


def room_bytes(run: Published) -> int:
    """The most that one takes in a buffer, which is when it has a batch to itself."""
    return run.size_bytes + len(run.event) + ROW_BYTES + BATCH_BYTES
