"""Runs a whole query in the receiver's process."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nexusnotify.client.intake import Intake
from nexusnotify.model import Gap, Notification, time_at
from nexusnotify.processing.transformation import Derived, Late
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.flow.messaging import PREFIX
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.rows import Row, RowOperators
from nexusnotify.query.splitter import SourceSplitter
from nexusnotify.query.windows.base import ClosedWindow

_STATE_VERSION = 1


class LocalQuery:
    def __init__(self, plan: Plan, timing: Timing, identity: str, *, yields_late: bool) -> None:
        self.name = f"the query {identity}"
        self.event = f"query/{identity}"
        self.aggregation = Aggregation(plan, timing) if plan.window else None
        self._rows = RowOperators(plan)
        self._splitter = SourceSplitter()
        self._yields_late = yields_late
        self._spell = 0

    @property
    def has_backlog(self) -> bool:
        return self.aggregation is not None and self.aggregation.has_backlog

    def step(
        self, batch: Sequence[Notification], gap: Gap | None, intake: Intake
    ) -> Iterator[Derived | Late]:
        # Its own rows may be republished, and a wildcard may match what deployed tasks say.
        batch = [n for n in batch if n.event != self.event and not n.event.startswith(PREFIX)]
        aggregation = self.aggregation
        if aggregation is None:
            yield from map(self._derived, map(self._rows.of_reading, self._rows.filtered(batch)))
            return
        if not aggregation.has_backlog:
            yield from self._take(aggregation, batch, gap, intake)
        yield from self._rows_of(aggregation, aggregation.close(eagerly=True))
        if self._splitter.has_reviewed:  # else the watermark has not had its turn
            aggregation.check_size()

    def finish(self) -> Iterator[Derived]:
        while aggregation := self.aggregation:
            yield from self._rows_of(aggregation, aggregation.close(for_good=True))
            if not aggregation.has_backlog:
                return

    def save(self) -> dict[str, Any]:
        windows = self.aggregation and base64.b64encode(pack(self.aggregation.save())).decode()
        return {"version": _STATE_VERSION, "windows": windows}

    def load(self, state: dict[str, Any]) -> None:
        if state["version"] != _STATE_VERSION:
            raise ValueError(f"its state is of version {state['version']}, not {_STATE_VERSION}")
        if self.aggregation:
            self.aggregation.load(unpack(base64.b64decode(state["windows"], validate=True)))
            self._splitter.known = dict.fromkeys(self.aggregation.marks.lanes)

    def _take(
        self,
        aggregation: Aggregation,
        batch: Sequence[Notification],
        gap: Gap | None,
        intake: Intake,
    ) -> Iterator[Late]:
        marks = aggregation.marks
        marks.now_s = intake.listened_s
        if intake.spell != self._spell:
            self._spell = intake.spell
            marks.wait_again()
        for update in self._splitter.step(batch, gap, intake):
            passed = self._rows.filtered(update.readings)
            if update.readings and not passed and marks.is_current and update.source in marks.lanes:
                continue  # a live source is as silent as if its node had applied the filter
            on_time, late = aggregation.admit(update._replace(readings=passed))
            if on_time:
                aggregation.add(aggregation.aggregates.readings(on_time))
            if self._yields_late:
                yield from map(Late.of, late)
            else:
                aggregation.warn_of(late, self.name)
        if self._splitter.has_reviewed:
            marks.advance()

    def _rows_of(
        self, aggregation: Aggregation, closed: Iterable[ClosedWindow]
    ) -> Iterator[Derived]:
        groups = filter(self._rows.is_wanted, map(aggregation.slots, closed))
        return map(self._derived, map(self._rows.of_group, groups))

    def _derived(self, row: Row) -> Derived:
        return Derived(self.event, row.data, row.key, time_at(row.time_us), row.location, row.crs)
