"""A gap that names no source is owed after a long absence, and is allowed only in doubt."""

from collections.abc import Iterator, Sequence

from nexusnotify_tools.checker.history import Cluster, Missed, Resumed, Subscribed
from nexusnotify_tools.checker.outages import FAILOVER_S, Outages
from nexusnotify_tools.checker.verdict import Violation

# A cursor is stamped only now and then, and it takes a moment to be subscribed again.
_NEARLY = 0.9


def needless_doubts(
    subscribed: Subscribed, seen: Sequence[Missed | Resumed], outages: Outages, cluster: Cluster
) -> Iterator[Violation]:
    limit_s = _NEARLY * cluster.retention_s - FAILOVER_S
    # `subscribe` may itself have been under way all through an absence.
    spans = [one for one in outages.out_of_touch(subscribed.process) if one.end >= subscribed.time]
    resumed = doubts = 0
    for entry in seen:
        if isinstance(entry, Resumed):
            resumed += 1
            continue
        doubts += 1
        lengths_s = (min(one.end, entry.time) - one.start for one in spans)
        absences = sum(max(0, length_s) // limit_s for length_s in lengths_s)
        absences += outages.unwitnessed_losses(subscribed, entry.time)
        # A process that is new to the cluster has only the nodes' clocks to go by.
        if resumed and outages.may_have_lost_time(entry.time):
            absences += resumed
        # One that dies before it has dealt with the gap gets it again.
        if doubts > absences + (resumed if absences else 0):
            text = f"{subscribed.subscription} was told of unseen sources, but had been in touch"
            yield Violation("needless-gap", entry.time, text, "", subscribed.subscription)


def silent_absences(
    subscribed: Subscribed,
    seen: Sequence[Missed | Resumed],
    outages: Outages,
    cluster: Cluster,
    end: float,
) -> Iterator[Violation]:
    """For a subscription that is open at the `end`."""
    told_at = max((one.time for one in seen if isinstance(one, Missed)), default=subscribed.time)
    for span in outages.absences(subscribed.process):
        if told_at <= span.start and span.length_s > cluster.retention_s and span.end <= end:
            text = f"{subscribed.subscription} was away for {span.length_s:.1f} s, and got no gap"
            yield Violation("silent-absence", end, text, "", subscribed.subscription)
