"""A token works until it expires, and from then on `publish` raises."""

import math
from collections.abc import Iterable, Iterator

from nexusnotify_tools.checker.history import Cluster, Declined, Granted, History, Raised
from nexusnotify_tools.checker.ledger import Ledger
from nexusnotify_tools.checker.outages import FAILOVER_S, Outages
from nexusnotify_tools.checker.verdict import Violation

# A client learns from its node how long its token has left, and that takes a moment.
_MOMENT_S = 0.1
# A source stops this long before, so that what it has accepted still gets to its node.
EARLY_STOP_S = 0.3


def needless_declines(history: History, outages: Outages, recovery_s: float) -> Iterator[Violation]:
    copies = history.of(Cluster)[0].copies
    for one in history.of(Declined):
        lately = one.time - recovery_s, one.time
        if not (outages.disk_failed(*lately) or (copies > 1 and outages.nodes_disturbed(*lately))):
            text = f"{one.process} got a StorageError, though the disks were well"
            yield Violation("needless-refusal", one.time, text)


def wrong_refusals(
    history: History, ledgers: Iterable[Ledger], outages: Outages
) -> Iterator[Violation]:
    expiries = {one.process: one.expires for one in history.of(Granted)}
    refused_at: dict[str, float] = {}
    for raised in history.of(Raised):
        refused_at.setdefault(raised.process, raised.time)
        if raised.time < expiries.get(raised.process, math.inf) - EARLY_STOP_S:
            text = f"{raised.process} was refused, though no token of its had expired"
            yield Violation("needless-refusal", raised.time, text)
    for ledger in ledgers:
        opened, process = ledger.opened, ledger.opened.process
        if process not in expiries:
            continue
        # Until it has reached a node it cannot know, since its own wall clock may be wrong.
        knows_at = opened.time + FAILOVER_S
        for span in outages.out_of_touch(process):
            if span.start <= knows_at:
                knows_at = max(knows_at, span.end)
        deadline = max(expiries[process] + _MOMENT_S, knows_at)
        deadline = min(deadline, refused_at.get(process, deadline))
        if late := next((run for run in ledger.runs if run.until > deadline), None):
            text = f"{process} published {late.last} after its token had expired"
            yield Violation("false-success", late.until, text, opened.source)
