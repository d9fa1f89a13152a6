"""Counts and times what a receiver gets. Order is judged afterwards, outside the trial's time."""

import asyncio
from array import array
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter
from typing import Any

from nexusnotify_tools.bench.workload import HEADER, NUMBER, Workload, reading_data

Add = Callable[[Any], None]

DAMAGED = -1  # in place of a number
_SAMPLE_EVERY = 61
_read_number = NUMBER.unpack_from


@dataclass(frozen=True)
class Arrivals:
    owed: int
    received: int  # whole, in order and for the first time
    faulty: int  # any other arrival
    ended: float  # when the last came, by `perf_counter`
    delays_s: list[float]  # of a paced workload only


class Tally:
    """The numbers of the messages that arrive, each of which should come once."""

    def __init__(self, size_bytes: int | None, sampled: set[int]) -> None:
        self._sampled = sampled
        self._size_bytes = size_bytes
        self.numbers = array("q")
        self.delays_s: list[float] = []
        self.ended = 0.0

    def add(self, number: int) -> None:
        self.numbers.append(number)
        self.ended = perf_counter()

    def add_payload(self, payload: bytes) -> None:
        whole = len(payload) == self._size_bytes
        self.numbers.append(_read_number(payload)[0] if whole else DAMAGED)
        self.ended = perf_counter()

    def add_paced(self, payload: bytes) -> None:
        self.add_payload(payload)
        if self.numbers[-1] != DAMAGED:
            self.delays_s.append(self.ended - HEADER.unpack_from(payload)[1])

    def add_reading(self, data: dict[str, Any]) -> None:
        number = data["number"]
        # To check and time every one would cost as much as the fastest systems take to deliver it.
        if number in self._sampled:
            self.add(number if data == reading_data(number) else DAMAGED)
        else:
            self.numbers.append(number)

    def in_order(self, owed: int, lanes: int) -> int:
        """How many came whole and in turn. Only numbers equal modulo `lanes` have an order."""
        newest, count = [-1] * lanes, 0
        for number in self.numbers:
            if newest[number % lanes] < number < owed:
                newest[number % lanes] = number
                count += 1
        return count


class Inbox:
    """All that one receiver gets: a tally for each copy of the stream."""

    def __init__(self, workload: Workload, ready: Callable[[], None] = lambda: None) -> None:
        self.workload = workload
        self.ready = ready  # to be called, from any thread, once it has subscribed
        count = workload.count or 1
        # The last to arrive is the last of some event.
        sampled = {*range(0, count, _SAMPLE_EVERY), *range(count - workload.events, count)}
        self.tallies = [Tally(workload.size_bytes, sampled) for _ in range(workload.wildcards or 1)]
        self.lanes = workload.sources if workload.wildcards else workload.events
        self._answers: int | None = None

    def subscriptions(self) -> list[tuple[str, Add]]:
        """Each pattern, with the function that takes its notifications' data."""
        adds = map(self._adder, cycle(self.tallies))
        return list(zip(self.workload.patterns(), adds, strict=False))

    def expect(self, answers: Iterable[Hashable]) -> Add:
        """Be owed these, in any order, in place of what is sent. The function takes each."""
        numbers = {answer: number for number, answer in enumerate(answers)}
        self.lanes = self._answers = len(numbers)
        return lambda answer: self.tallies[0].add(numbers.get(answer, DAMAGED))

    async def stay(self) -> None:
        """Say that it has subscribed, and wait for as long as the process lives."""
        self.ready()
        await asyncio.Event().wait()

    @property
    def ended(self) -> float:
        return max(tally.ended for tally in self.tallies)

    def has_all(self, sent: int) -> bool:
        return all(len(tally.numbers) >= (self._answers or sent) for tally in self.tallies)

    def arrivals(self, sent: int) -> Arrivals:
        owed = self._answers or sent
        received = sum(tally.in_order(owed, self.lanes) for tally in self.tallies)
        faulty = sum(len(tally.numbers) for tally in self.tallies) - received
        delays_s = self.tallies[0].delays_s
        return Arrivals(owed * len(self.tallies), received, faulty, self.ended, delays_s)

    def _adder(self, tally: Tally) -> Add:
        if not self.workload.size_bytes:
            return tally.add_reading
        return tally.add_paced if self.workload.interval_s else tally.add_payload
