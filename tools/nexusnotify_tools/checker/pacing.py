"""Receivers pace a source, but cannot stop it."""

from collections.abc import Iterator, Sequence

from nexusnotify.limits import MIN_PACE_BYTES, MIN_PACE_COUNT
from nexusnotify_tools.checker.history import Waited
from nexusnotify_tools.checker.ledger import Ledger, room_bytes
from nexusnotify_tools.checker.outages import FAILOVER_S, Outages, Span, calm, joined
from nexusnotify_tools.checker.verdict import Violation

# A source that waits again this soon has been held up all along.
_BREATH_S = 0.01
# Pace is sampled, and the judgement has to travel to the source.
_SAMPLING = 1.25


def stoppages(
    ledger: Ledger,
    waits: Sequence[Waited],
    ledgers: Sequence[Ledger],
    outages: Outages,
    memory_bytes: int,
) -> Iterator[Violation]:
    """Find where a source that had a node was held below the pace for longer than `hold`."""
    opened = ledger.opened
    hold_s = 0 if ledger.never_waits else opened.hold_s
    if hold_s and sum(one.opened.buffer_bytes for one in ledgers) > memory_bytes:
        # A full node takes nothing more from anyone, until some source's hold is over.
        hold_s = max(one.opened.hold_s for one in ledgers)
    # A slow reader's hold starts when its queue is full, which may be when another's has ended.
    limit_s = _SAMPLING * hold_s * max(1, outages.most_slow_readers()) + FAILOVER_S
    # A receiver that falters has a `hold` of its own, and so has whoever may want a new event.
    news, reliefs = list(ledger.debuts()), []
    for time in outages.node_onsets():
        # An event stays new while it is held for, so the next node to die may have watched it too.
        if any(0 <= time - earlier <= hold_s + FAILOVER_S for earlier in news):
            news.append(time)
            if outages.most_slow_readers():
                reliefs.append(time + hold_s)  # only then may the slow reader's queue fill
    # The same goes for the end of the hold of a receiver that has vanished.
    reliefs += filter(outages.slow_at, (time + hold_s for time in outages.vanishings()))
    onsets = [Span(time, time) for time in (*outages.client_onsets(), *news, *reliefs)]
    excused = outages.between(opened.process)
    for held in joined((Span(wait.time, wait.until) for wait in waits), _BREATH_S):
        for stretch in calm(onsets, *held):
            for window in _windows(stretch, excused, limit_s):
                if ledger.never_waits or not _paced(ledger, window, ledgers):
                    text = (
                        f"{opened.process} was held up for {limit_s:.1f} s or more, "
                        f"with a hold of {hold_s:g} s"
                    )
                    yield Violation("source-stopped", window.end, text, opened.source)
                    return


def _windows(stretch: Span, excused: Sequence[Span], length_s: float) -> Iterator[Span]:
    """Overlapping parts of the stretch, each with `length_s` outside of the excused spans."""
    start = stretch.start
    while True:
        left_s = length_s
        for part in calm(excused, start, stretch.end):
            if part.length_s > left_s:
                yield Span(start, part.start + left_s)
                break
            left_s -= part.length_s
        else:
            return
        start += length_s / 4


def _paced(ledger: Ledger, window: Span, ledgers: Sequence[Ledger]) -> bool:
    """A receiver's pace is over all of its sources, and buffers take up some of it."""
    runs = [run for one in ledgers for run in one.between(*window)]
    count = sum(len(run.numbers) for run in runs)
    size_bytes = sum(len(run.numbers) * room_bytes(run) for run in runs)
    pace = max(count / MIN_PACE_COUNT, size_bytes / MIN_PACE_BYTES)
    return pace >= ledger.opened.hold_s / 2 and bool(ledger.between(*window))
