"""A scan: a stretch of a journal that is read for those who are behind."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from nexusnotify.delivery.traffic import Traffic
from nexusnotify.limits import KIB
from nexusnotify.log.journal import Entry
from nexusnotify.tasks import Soon, now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch, join

T = TypeVar("T")
Route = Callable[[Batch], Mapping[T, Sequence[int]]]

STEP_S = 0.01
_LONGEST_SHARE_S = 0.25
_MAX_ENTRIES = 2048
# A step costs something for each subscription, so with thousands it must get further. That is
# counted in rows, since on a starved node a longer time would get it no further.
_READERS_PER_ROW = 8
_RUN_ROWS = 128
_RUN_BYTES = 32 * KIB


class Scan(NamedTuple):
    """Entries after `start` up to `end`. Those of a private read are filtered already."""

    start: int
    end: int
    entries: Iterable[Entry]
    at_head: bool = False
    ticket: int = 0
    withheld: int = 0
    passed: Mapping[int, int] = {}

    def page(self, traffic: Traffic, head: int = 0) -> m.Page:
        entries, time = list(self.entries), now()
        for batch in (one.batch for one in entries if one.batch):
            traffic.add(batch.count, len(batch.body))
        items = [one.item(time, one.batch) for one in entries]
        bodies = [bytes(one.batch.body) if one.batch else b"" for one in entries]
        return m.Page(self.start, self.end, items, bodies, *self[3:-1], dict(self.passed), head)


class Share:
    """Paces work that goes on from turn to turn of the loop.

    On a starved node turns are long, and one step in each would never catch up.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._soon = Soon(action)
        self._left_at: float | None = None

    def deadline(self) -> float:
        """It gets half as long as everything else has just had."""
        time, left_at, self._left_at = now(), self._left_at, None
        return time + (0 if left_at is None else min((time - left_at) / 2, _LONGEST_SHARE_S))

    def go_on(self) -> None:
        self._left_at = now()
        self._soon()

    def cancel(self) -> None:
        self._soon.cancel()


class Step:
    """Says where one turn of a scan ends. It always takes one entry."""

    def __init__(self, readers: int = 1) -> None:
        self._due = now() + STEP_S
        self._owed_rows = readers // _READERS_PER_ROW
        self._entries = 0

    def ends_before(self, entry: Entry, *, is_full: bool) -> bool:
        if self._entries and (
            is_full
            or (self._owed_rows <= 0 and (self._entries >= _MAX_ENTRIES or now() > self._due))
        ):
            return True
        self._entries += 1
        self._owed_rows -= entry.batch.count if entry.batch else 1
        return False


def routed(
    entries: Iterable[Entry], route: Route[T] | None
) -> Iterator[tuple[Entry, Mapping[T, Sequence[int]] | None]]:
    """Each entry, with the rows that each taker wants. Small batches are matched together,
    since a spatial search costs as much for one row as for a hundred.
    """
    run: list[Entry] = []
    count = size_bytes = 0
    for entry in entries:
        batch = entry.batch
        is_small = batch is not None and batch.count < _RUN_ROWS // 4 and batch.size < _RUN_BYTES
        if route and batch and is_small and batch.extras().locations:
            run.append(entry)
            count, size_bytes = count + batch.count, size_bytes + batch.size
            if count < _RUN_ROWS and size_bytes < _RUN_BYTES:
                continue
        if route and run:
            yield from _together(run, route)
        if not run or run[-1] is not entry:
            yield entry, route(batch) if route and batch else None
        run, count, size_bytes = [], 0, 0
    if route and run:
        yield from _together(run, route)


def _together(
    run: list[Entry], route: Route[T]
) -> Iterable[tuple[Entry, Mapping[T, Sequence[int]]]]:
    batches = [one.batch for one in run if one.batch]
    starts = list(accumulate((one.count for one in batches), initial=0))
    found: list[dict[T, list[int]]] = [{} for _ in run]
    for taker, rows in route(join(batches)).items():
        for row in rows:
            at = bisect_right(starts, row) - 1
            found[at].setdefault(taker, []).append(row - starts[at])
    return zip(run, found, strict=True)
