"""Tells whether a subscription was away for so long that a source may have come and gone unseen.

It goes by the cluster's clock, which is the one that logs expire by. The subscriber's own wall
clock may have been reset, and its loop's clock stands still while its machine sleeps.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from nexusnotify.wire.messages import Departure

# It takes a moment to be subscribed again, and logs go on expiring meanwhile.
_MARGIN = 0.05
_SKEW_S = 1.0  # nodes that have just met may still differ by this much


class Stamp(NamedTuple):
    """An instant by the cluster's clock. Within one process, by that process's clocks too."""

    cluster_time: float
    epoch: int | None = None
    loop_time: float = 0.0
    wall_time: float = 0.0

    def at(self, loop_time: float) -> "Stamp":
        passed_s = loop_time - self.loop_time
        return Stamp(self.cluster_time + passed_s, self.epoch, loop_time, self.wall_time + passed_s)


UNKNOWN = Stamp(0.0)  # too old for any cluster


@dataclass(slots=True)
class LinkClock:
    """The latest reading on one link, which all of its subscriptions share."""

    retention_s: float
    memory_retention_s: float
    stamp: Stamp | None = None
    born: float = 0.0
    running: float = 0.0
    departures: list[Departure] = field(default_factory=list)


def doubt(then: Stamp, present: Stamp, retention_s: float) -> str | None:
    """The reason for a gap, or None if every log that was begun since `then` still exists."""
    limit_s = retention_s * (1 - _MARGIN)
    age_s = present.cluster_time - then.cluster_time
    is_plausible = then != UNKNOWN and age_s >= -_SKEW_S
    if then.epoch not in (None, present.epoch):
        # The cluster's clock has jumped or restarted. Our own can still speak for a short absence.
        away_s = present.loop_time - then.loop_time
        if not is_plausible or age_s > limit_s:
            away_s = max(away_s, present.wall_time - then.wall_time)
        age_s, is_plausible = away_s, True
    if not is_plausible:
        cause = "the cursor's age cannot be told by the cluster's clock"
    elif age_s > limit_s:
        cause = f"the cursor is {age_s:.0f} s old and logs are kept for {retention_s:g} s"
    else:
        return None
    return f"expired: {cause}, so sources may have come and gone unseen"
