"""Private reads of a whole log, for one subscription that a shared feed does not serve."""

from collections.abc import Collection

from nexusnotify.matching.patterns import select, without
from nexusnotify.stream.history import History
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m

_BATCHES_PER_PAGE = 4096


def read(log: History, fetch: m.Fetch, hidden: Collection[str]) -> m.Page:
    patterns, time = fetch.choice.patterns, now()
    start = log.start_at(fetch.since, patterns) if fetch.after is None else fetch.after
    if fetch.start is m.Start.RETAINED:
        start = min(start, log.floor.seq)
    page = m.Page(
        start, missed(log, patterns, start, fetch.since, hidden), [], max(start, log.floor.seq)
    )
    size_bytes = 0
    for _ in range(_BATCHES_PER_PAGE):
        batch = log.next_after(page.end)
        if batch is None or page.end >= fetch.until or size_bytes >= fetch.budget_bytes:
            break
        shared = without(hidden, batch)
        wanted = shared and select(fetch.choice, shared)
        if wanted is not None:
            ages = m.age_of(wanted.time, time), m.age_of(wanted.born, time)
            page.batches.append((wanted.body, *ages))
            size_bytes += wanted.size
        page.end = batch.last
    return page


def missed(
    log: History,
    patterns: tuple[str, ...],
    position: int,
    since: float,
    hidden: Collection[str] = (),
) -> int:
    """The end of the gap for a reader at `position`, or 0 if nothing evicted was for it."""
    if position >= log.floor.seq:
        return 0
    mark = log.last_evicted(patterns, hidden)
    return min(mark.seq, log.floor.seq) if mark.seq > position and mark.time >= since else 0
