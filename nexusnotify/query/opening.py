"""From the arguments of `NotificationReceiver.query` to a subscription."""

from datetime import UTC, datetime

from nexusnotify.client.consumer import Callback, GapCallback, Table
from nexusnotify.client.reading.times import Start
from nexusnotify.model import Notification
from nexusnotify.processing.consumer import DerivedConsumer
from nexusnotify.query.explain import explain
from nexusnotify.query.local import LocalQuery
from nexusnotify.query.options import InputOptions, Timing
from nexusnotify.query.plan import fingerprint
from nexusnotify.query.sql.parser import Statement
from nexusnotify.wire.places import Filter


async def open_query(
    statement: Statement,
    options: InputOptions,
    place: Filter | None,
    timing: Timing,
    shard: tuple[int, int] | None,
    start: Start,
    checkpoint: object,
    on_gap: GapCallback | None,
    on_late: Callback | None,
    table: Table,
) -> DerivedConsumer:
    plan, is_explained = statement
    # Of all that gives saved windows their meaning. Lateness and limits may be changed.
    units = [(unit.field, unit.name) for unit in options.units]
    area = place and (place.area, place.relation, place.crs)
    identity = fingerprint(plan, area, units, shard, timing.processing_time)
    local = LocalQuery(plan, timing, identity, yields_late=on_late is not None)
    name, checkpoint = f"Query {' '.join(plan.patterns)}", None if is_explained else checkpoint
    consumer = DerivedConsumer(name, local, options.units, start, checkpoint, on_gap, table)
    consumer.on_late = on_late
    if is_explained:
        time, source = datetime.now(UTC), consumer.processor.source
        consumer.processor.results.put(
            Notification(local.event, {"plan": line}, time=time, source=source, seq=seq)
            for seq, line in enumerate(explain(plan), 1)
        )
        consumer.processor.results.end_with(consumer.end)
    else:
        await consumer.place(options.selector(plan, shard))
    return consumer
