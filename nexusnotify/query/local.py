"""Runs a whole query in the receiver's process."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from nexusnotify.client.intake import Intake
from nexusnotify.model import Gap, Notification
from nexusnotify.processing.splitter import SourceSplitter
from nexusnotify.processing.transformation import Derived, Late, gaps_for
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.flow.messaging import PREFIX
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.rows import Row, RowOperators
from nexusnotify.query.windows.base import ClosedWindow

_STATE_VERSION = 2
LATE = "late: its window is no longer kept (raise max_state to keep more)"


class LocalQuery:
    def __init__(self, plan: Plan, timing: Timing, identity: str, *, yields_late: bool) -> None:
        self.name = f"the query {identity}"
        self.event = f"query/{identity}"
        self.aggregation = Aggregation(plan, timing) if plan.window else None
        self.is_cut_short = False  # `finish` marks the windows that were still open
        self._rows = RowOperators(plan)
        self._splitter = SourceSplitter()
        self._yields_late = yields_late
        self.has_backlog = False

    def step(
        self, batch: Sequence[Notification], gap: Gap | None, intake: Intake
    ) -> Iterator[Derived | Gap]:
        # Its own rows may be republished, and a wildcard may match what deployed tasks say.
        events = {one.event for one in batch}
        if own := {one for one in events if one == self.event or one.startswith(PREFIX)}:
            batch = [one for one in batch if one.event not in own]
        aggregation = self.aggregation
        if aggregation is None:
            for one in self._rows.filtered(batch):
                data, crs = self._rows.data_of(one), one._context.crs
                yield Derived(self.event, data, one.key, one._time_us, one._location, crs)
            return
        if not self.has_backlog:
            yield from self._take(aggregation, batch, gap, intake)
        is_whole = self._splitter.has_reviewed
        yield from self._rows_of(aggregation, aggregation.close(is_whole=is_whole))
        self.has_backlog = aggregation.has_backlog
        if is_whole:  # else the watermark has not had its turn
            aggregation.check_size()

    def finish(self) -> Iterator[Derived]:
        aggregation = self.aggregation
        if aggregation and self.is_cut_short:
            yield from self._all_of(aggregation, aggregation.close_due)
        if aggregation:
            finish = partial(aggregation.finish, is_cut_short=self.is_cut_short)
            yield from self._all_of(aggregation, finish)

    def save(self) -> dict[str, Any]:
        windows = self.aggregation and base64.b64encode(pack(self.aggregation.save())).decode()
        return {"version": _STATE_VERSION, "windows": windows}

    def load(self, state: dict[str, Any]) -> None:
        if state["version"] not in (1, _STATE_VERSION):
            raise ValueError(f"its state is of version {state['version']}, not {_STATE_VERSION}")
        if aggregation := self.aggregation:
            load = aggregation.load_version_1 if state["version"] == 1 else aggregation.load
            load(unpack(base64.b64decode(state["windows"], validate=True)))
            self._splitter.known = dict.fromkeys(aggregation.time.sources)

    def _take(
        self,
        aggregation: Aggregation,
        batch: Sequence[Notification],
        gap: Gap | None,
        intake: Intake,
    ) -> Iterator[Gap]:
        aggregation.listen(intake.listened_s, intake.spell)
        for update in self._splitter.step(batch, gap, intake):
            passed = self._rows.filtered(update.readings)
            if update.readings and not passed and update.source in aggregation.time.sources:
                aggregation.pass_over(update)
                continue
            counted, late = aggregation.admit(update._replace(readings=passed))
            if counted:
                aggregation.windows.add(aggregation.aggregates.readings(counted))
            yield from gaps_for(late, LATE)
            if self._yields_late:
                yield from map(Late.of, late)

    def _all_of(
        self, aggregation: Aggregation, close: Callable[[], list[ClosedWindow]]
    ) -> Iterator[Derived]:
        while True:
            yield from self._rows_of(aggregation, close())
            if not aggregation.has_backlog:
                return

    def _rows_of(
        self, aggregation: Aggregation, closed: Iterable[ClosedWindow]
    ) -> Iterator[Derived]:
        rows = (self._rows.of_window(one, aggregation.slots(one)) for one in closed)
        return map(self._derived, filter(None, rows))

    def _derived(self, row: Row) -> Derived:
        headers = {"revision": str(row.revision)} if row.revision else None
        return Derived(self.event, row.data, row.key, row.time_us, row.location, row.crs, headers)
