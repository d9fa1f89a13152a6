"""What a subscription does first if it starts with the latest values, or at a time."""

from msgspec.structs import replace

from nexusnotify.client.connection import Connection
from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.latest import Snapshot, take_snapshot
from nexusnotify.client.reading.tracker import CursorTracker
from nexusnotify.client.reading.unpacking import Part
from nexusnotify.log.cursor import Place
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m
from nexusnotify.wire.value_batches import batches_of


async def begin_in_the_past(
    connection: Connection, inbox: Inbox, tracker: CursorTracker, selector: m.Selector
) -> None:
    filter_ = selector.filter and replace(selector.filter, bounds=())
    selector = replace(selector, filter=filter_, tally=False)
    if tracker.start is m.Start.LAST:
        snapshot = await take_snapshot(connection, m.Lookup(selector, wants_sources=True))
        for reason in snapshot.doubts:
            tracker.add_doubt(reason)
        _queue_values(snapshot, inbox, tracker)
        tracker.start = m.Start.BY_ARRIVAL
    elif not tracker.is_resumed:
        question = m.Locate(selector, tracker.since_us)
        for reason in (await connection.ask(question, m.Located, connection.timeout_s)).doubts:
            tracker.add_doubt(reason)


def _queue_values(snapshot: Snapshot, inbox: Inbox, tracker: CursorTracker) -> None:
    """The stream goes on from the snapshot's positions, so that nothing is repeated or left out."""
    places, found = inbox.arrived, snapshot.values.values()
    if tracker.is_resumed:  # its cursor lists the sources whose values it has yet to hand over
        values = [
            one
            for journal, one in found
            if one.position <= inbox.positions.get(journal, -1)
            and one.source.id in places
            and one.seq > places[one.source.id].seq
        ]
    else:
        values = [one for _, one in found]
        inbox.positions = dict(snapshot.heads)
        inbox.closed_at = dict.fromkeys(snapshot.heads, now())
    for source, batch in batches_of(values, 0):
        Inbox.add_rows(Part(0, 0, source, batch), [(inbox, None)])
        tracker.last_value = source.id, batch.last
    for source, head in () if tracker.is_resumed else snapshot.sources:
        place = places.setdefault(source.id, Place(0, name=source.name))
        place.seq = max(place.seq, head)
    live = {source.id for source, _ in snapshot.sources}
    for ended in [one for one in places if one not in live]:
        inbox.source_gone(ended, m.State.ENDED, is_sealed=True)
