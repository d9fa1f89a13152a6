"""Counts and times what a receiver gets."""

from dataclasses import dataclass
from datetime import datetime
from time import perf_counter
from typing import Any

from nexusnotify_tools.bench.workload import HEADER, NUMBER, Workload

_read_number = NUMBER.unpack_from


@dataclass(frozen=True)
class Arrivals:
    received: int  # whole, in order and for the first time
    faulty: int  # any other arrival
    ended: float  # when the last came, by `perf_counter`
    delays_s: list[float]  # of a paced workload only


class Tally:
    """The expected message costs two comparisons and a sum. Any other takes the slow path."""

    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._expected = 1
        self._skipped = self._faulty = 0
        self._delays_s: list[float] = []
        self.ended: float | None = None  # set by the message that is marked as the last

    @property
    def received(self) -> int:
        return self._expected - 1 - self._skipped

    def add(self, payload: bytes | bytearray) -> None:
        if len(payload) != self._size_bytes:
            self._faulty += 1
        elif _read_number(payload)[0] == self._expected:
            self._expected += 1
        else:
            self._unexpected(_read_number(payload)[0])

    def add_record(self, event: str, key: object, time: datetime, data: dict[str, Any]) -> None:
        """It takes every field, so that no system gains by leaving one undecoded."""
        if key != data["vehicle"]:
            self._faulty += 1
        elif data["number"] == self._expected:
            self._expected += 1
        else:
            self._unexpected(data["number"])

    def arrivals(self, last_seen: float) -> Arrivals:
        """`last_seen` stands for the end if the last message never came."""
        return Arrivals(self.received, self._faulty, self.ended or last_seen, self._delays_s)

    def _unexpected(self, number: int) -> None:
        if abs(number) < self._expected:
            self._faulty += 1
            return
        self._skipped += abs(number) - self._expected
        self._expected = abs(number) + 1
        if number < 0:
            self.ended = perf_counter()


class _TimingTally(Tally):
    def add(self, payload: bytes | bytearray) -> None:
        now = perf_counter()
        if len(payload) == self._size_bytes:
            self._delays_s.append(now - HEADER.unpack_from(payload)[1])
        super().add(payload)


def tally_for(workload: Workload) -> Tally:
    return (_TimingTally if workload.interval_s else Tally)(workload.size_bytes)
