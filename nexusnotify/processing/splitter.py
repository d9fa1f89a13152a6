"""Sorts what a subscription yields into updates of each source."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from nexusnotify.client.intake import Intake
from nexusnotify.model import Gap, Notification
from nexusnotify.tasks import now

_SOURCE = attrgetter("_context.source")
_REVIEW_S_PER_SOURCE = 20e-6  # so that looking at all of them takes a small share of the time


class SourceUpdate(NamedTuple):
    """With nothing in it, it says that the source is there and may have more."""

    source: str
    name: str
    readings: Sequence[Notification] = ()
    gap: Gap | None = None  # after the readings
    is_gone: bool = False
    is_cut_off: bool = False  # it cannot be reached, and has yet to be reported lost


class SourceSplitter:
    def __init__(self) -> None:
        self.known: dict[str, None] = {}
        self.has_reviewed = False  # only then has every source that there is been told of
        self._review_at = 0.0
        self._cut_off: set[str] = set()

    def step(
        self, batch: Sequence[Notification], gap: Gap | None, intake: Intake
    ) -> list[SourceUpdate]:
        runs = (list(run) for _, run in groupby(batch, _SOURCE))
        updates = [SourceUpdate(run[0].source, run[0].source_name, run) for run in runs]
        if gap:
            updates.append(SourceUpdate(gap.source, gap.source_name, gap=gap))
        self.known.update((one.source, None) for one in updates if one.source)
        self.has_reviewed = not batch or now() >= self._review_at
        if self.has_reviewed:
            self._review_at = now() + len(intake.arrived) * _REVIEW_S_PER_SOURCE
            updates += self._review(intake)
        return updates

    def _review(self, intake: Intake) -> list[SourceUpdate]:
        unfinished = intake.unfinished()
        gone = [source for source in self.known if source not in unfinished]
        cut_off, self._cut_off = self._cut_off, intake.cut_off()
        updates = [
            SourceUpdate(source, name, is_cut_off=source in self._cut_off)
            for source, name in unfinished.items()
            if source not in self.known
            or intake.has_queued(source)
            or source in cut_off
            or source in self._cut_off
        ]
        self.known = dict.fromkeys(unfinished)
        return updates + [SourceUpdate(source, "", is_gone=True) for source in gone]
