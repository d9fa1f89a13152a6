"""Private reads of a whole log, for one subscription that a shared feed does not serve."""

from collections.abc import Collection

from nexusnotify.errors import ProtocolError
from nexusnotify.limits import MAX_BATCH_BYTES, quoted
from nexusnotify.log.history import History
from nexusnotify.node.accounts import Account
from nexusnotify.selectors.patterns import matcher, refine, select, without
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.batch import Batch

_BATCHES_PER_PAGE = 4096
# A move's time passes through up to two clocks on its way here, and so does a batch's.
_MOVE_ERROR_S = 4 * m.MAX_TICK_S
# With no number to go by, early is as wrong as late. This much suits clocks of a millisecond.
_USUAL_MOVE_ERROR_S = 0.005


def read(log: History, fetch: m.Fetch, hidden: Collection[str], matters_after: int) -> m.Page:
    patterns, time = fetch.selector.patterns, now()
    start = starting_point(log, fetch) if fetch.after is None else fetch.after
    if fetch.start is m.Start.RETAINED:
        start = min(start, log.floor.seq)
    until = fetch.until
    if fetch.before is not None:
        error_s = _MOVE_ERROR_S if fetch.past else _USUAL_MOVE_ERROR_S
        until = max(log.start_at(fetch.before - error_s, patterns), min(fetch.past, log.head))
        matters_after = min(matters_after, until)
    start = max(start, matters_after)
    if fetch.before is not None and start >= until:
        return m.Page(start, 0, [], start, quiet_s=_age_after(log, start))
    if fetch.before is not None and not fetch.selector.notifications:
        last = min(until, log.last_match(patterns).seq)
        return m.Page(start, last if last > start else 0, [], until, quiet_s=_age_after(log, until))
    page = m.Page(
        start, missed(log, patterns, start, fetch.since, hidden), [], max(start, log.floor.seq)
    )
    size_bytes = 0
    for _ in range(_BATCHES_PER_PAGE):
        batch = log.next_after(page.end)
        if batch is None or page.end >= until or size_bytes >= fetch.budget_bytes:
            break
        shared = without(hidden, batch)
        wanted = shared and select(fetch.selector, shared)
        if wanted is not None:
            ages = m.age_of(wanted.time, time), m.age_of(wanted.born, time)
            page.batches.append((bytes(wanted.body), *ages))
            size_bytes += wanted.size
        page.end = batch.last
    if fetch.before is not None and page.end >= until:
        page.quiet_s = _age_after(log, page.end)
    return page


def starting_point(log: History, fetch: m.Fetch) -> int:
    past = min(fetch.past, log.head) if fetch.before is None else 0
    return max(log.start_at(fetch.since, fetch.selector.patterns), past)


def _age_after(log: History, position: int) -> float:
    """Never too low, since the moves from before that time are passed over."""
    if position < log.floor.seq:
        return m.MAX_AGE_S
    batch = log.next_after(position)
    return m.age_of(batch.time - _MOVE_ERROR_S, now()) if batch else 0.0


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


def checked_latest(
    page: m.Page, request: m.Latest, account: Account, local: Collection[str]
) -> m.Page:
    """A source's latest values pass no log on their way, so they are checked here instead."""
    if len(page.batches) != 1 or not request.after < page.end <= request.until:
        raise ProtocolError("a page of latest values is out of its range")
    body, end_age_s, age_s = page.batches[0]
    batch = Batch.parse(body)
    if batch.first <= request.after or batch.last != page.end or batch.size > MAX_BATCH_BYTES:
        raise ProtocolError("a batch of latest values is out of its range")
    for event in dict.fromkeys(batch.distinct_events()):
        account.check_publish(event)
        if not matcher(request.selector.patterns)(event) or (request.remote and event in local):
            raise ProtocolError(f"the latest value of {quoted(event)} was not asked for")
    body = bytes(refine(request.selector, batch).body)  # a source does not know filters
    return m.Page(0, 0, [(body, end_age_s, age_s)], page.end, request.until)
