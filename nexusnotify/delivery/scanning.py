"""Matches the entries of a scan. A spatial search costs as much for one row as for a hundred."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

from nexusnotify.limits import KIB
from nexusnotify.log.journal import Entry
from nexusnotify.wire.batch import Batch, join

T = TypeVar("T")
Route = Callable[[Batch], Mapping[T, Sequence[int]]]

_RUN_ROWS = 128
_RUN_BYTES = 32 * KIB


def routed(
    entries: Iterable[Entry], route: Route[T] | None
) -> Iterator[tuple[Entry, Mapping[T, Sequence[int]] | None]]:
    """Each entry, with the rows that each taker wants. Small batches are matched together."""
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
