"""From the arguments of `NotificationReceiver.query` to a subscription."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from nexusnotify.client.consumer import Callback, GapCallback, Table
from nexusnotify.model import Notification
from nexusnotify.processing.consumer import DerivedConsumer
from nexusnotify.query.explain import explain
from nexusnotify.query.local import LocalQuery
from nexusnotify.query.options import InputOptions, Timing, checked_selection, checked_timing
from nexusnotify.query.plan import fingerprint
from nexusnotify.query.sql.parser import Statement, parse
from nexusnotify.query.subscription import Query
from nexusnotify.wire.messages import Selector


class Prepared(NamedTuple):
    statement: Statement
    selection: InputOptions
    timing: Timing
    selector: Selector

    async def open(
        self,
        callback: Callback | None,
        start: str,
        checkpoint: object,
        on_gap: GapCallback | None,
        on_late: Callback | None,
        table: Table,
    ) -> Query:
        plan, is_explained = self.statement
        local = LocalQuery(plan, self.timing, self._identity(), yields_late=on_late is not None)
        checkpoint = None if is_explained else checkpoint
        name, units = f"Query {' '.join(plan.patterns)}", self.selection.units
        consumer = DerivedConsumer(name, local, units, start, checkpoint, on_gap, table)
        consumer.on_late = on_late
        if is_explained:
            time, source = datetime.now(UTC), consumer.processor.source
            consumer.processor.results.put(
                Notification(local.event, {"plan": line}, time=time, source=source, seq=seq)
                for seq, line in enumerate(explain(plan), 1)
            )
            consumer.processor.results.end_with(consumer.end)
        else:
            await consumer.place(self.selector)
        return Query(consumer, callback)

    def _identity(self) -> str:
        """Of all that gives saved windows their meaning. Lateness and limits may be changed."""
        place = self.selection.place
        area = place and (place.area, place.relation, place.crs)
        units = [(unit.field, unit.name) for unit in self.selection.units]
        rest = self.selector.shard, self.timing.processing_time
        return fingerprint(self.statement.plan, area, units, *rest)


def prepare(
    sql: object,
    place_and_units: tuple[Any, Any, Any, Any],
    timing: tuple[Any, Any, Any, Any],
    shard: tuple[int, int] | None,
) -> Prepared:
    statement, selection = parse(sql), checked_selection(*place_and_units)
    selector = selection.selector(statement.plan, shard)
    return Prepared(statement, selection, checked_timing(*timing), selector)
