"""Counts and times what a receiver gets."""

from dataclasses import dataclass
from time import perf_counter

from nexusnotify_tools.bench.workload import HEADER, Workload


@dataclass(frozen=True)
class Delivery:
    """The outcome of one trial."""

    sent: int
    received: int  # whole, in order and for the first time
    faulty: int  # any other arrival
    seconds: float  # from sending the first that arrived to receiving the last
    delays_s: list[float]  # of a paced workload only

    @property
    def rate(self) -> float:
        return self.received / self.seconds if self.received else 0


class Tally:
    def __init__(self, workload: Workload) -> None:
        self._count = workload.count
        self._size_bytes = workload.size_bytes
        self._paced = bool(workload.interval_s)
        self._latest = self._faulty = 0
        self._first_sent = self._last_received = 0.0
        self._delays_s: list[float] = []
        self.received = 0

    @property
    def complete(self) -> bool:
        """Whether the workload's last payload has arrived."""
        return self._latest == self._count

    def add(self, payload: bytes) -> None:
        if len(payload) != self._size_bytes:
            self._faulty += 1
            return
        sent, number = HEADER.unpack_from(payload)
        if number <= self._latest:
            self._faulty += 1
            return
        if not self._latest:
            self._first_sent = sent
        self._latest = number
        self.received += 1
        self._last_received = perf_counter()
        if self._paced:
            self._delays_s.append(self._last_received - sent)

    def delivery(self) -> Delivery:
        seconds = self._last_received - self._first_sent
        return Delivery(self._count, self.received, self._faulty, seconds, self._delays_s)
