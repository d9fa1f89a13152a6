"""Gives a time to the points of a recording that have none.

Published without one, they would get the present time, and so outdate every recorded point.
"""

from collections.abc import Iterable, Iterator

from nexusnotify_tools.files.model import MAX_HELD_POINTS, BadRow, Row, Warn
from nexusnotify_tools.files.records import Batch, batch_of, rows_of


def with_times(batches: Iterable[Batch], warn: Warn) -> Iterator[Batch]:
    """The same rows in the same order. If no point has a time, none is given one."""
    held: list[Row | BadRow] = []
    last = None
    filled = unfilled = 0
    for batch in batches:
        ready: list[Row | BadRow] = []
        for item in rows_of(batch):
            if isinstance(item, Row) and item.time:
                ready += *_between(last, held, item), item
                held, last = [], item
            elif isinstance(item, BadRow) and not held:
                ready.append(item)
            else:
                held.append(item)
                filled += isinstance(item, Row)
                if len(held) > MAX_HELD_POINTS:
                    ready += _between(last, held, None)
                    held, unfilled = [], unfilled if last else filled
        yield batch_of(ready)
    yield batch_of(_between(last, held, None))
    if last and unfilled:
        warn(
            f"the first {unfilled:,} points have no time and got the present one; the limit for "
            f"taking a later point's time is {MAX_HELD_POINTS:,} points (publish them apart)"
        )
    if last and filled > unfilled:
        warn(f"{filled - unfilled:,} of the points have no time, and take it from their neighbours")


def _between(
    before: Row | None, held: list[Row | BadRow], after: Row | None
) -> Iterator[Row | BadRow]:
    for number, item in enumerate(held, 1):
        if isinstance(item, BadRow):
            yield item
            continue
        own = [row.time for row in (before, after) if row and row.time and _same_leg(row, item)]
        if len(own) == 2:
            yield item._replace(time=own[0] + (own[1] - own[0]) * (number / (len(held) + 1)))
        elif own:
            yield item._replace(time=own[0])
        else:
            nearest = after if after and after.key == item.key else before or after
            yield item._replace(time=nearest.time if nearest else None)


def _same_leg(one: Row, other: Row) -> bool:
    """Whether two points are in one segment of a track, or in one route."""
    return one.data["track"] is not None and all(
        one.data.get(name) == other.data.get(name) for name in ("kind", "track", "segment")
    )
