"""The inbox of a subscription that has a tolerance. It knows the last reading of each series."""

import math
from collections import Counter, deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from nexusnotify.client.reading.inbox import Inbox
from nexusnotify.client.reading.unpacking import Item
from nexusnotify.errors import InvalidArgument, LimitExceeded
from nexusnotify.limits import quoted
from nexusnotify.model import microseconds
from nexusnotify.predict.predictors import predictor_named
from nexusnotify.predict.tolerances import MAX_SERIES, number_at
from nexusnotify.tasks import now
from nexusnotify.wire.batch import Batch, Parameters
from nexusnotify.wire.messages import State
from nexusnotify.wire.places import Bounds
from nexusnotify.wire.plain_forms import plain_form

_SWEEP_EVERY_S = 1.0


class _Reading(NamedTuple):
    source: bytes
    seq: int
    event: str
    key: str | None
    time_us: int
    values: list[float | None]
    parameters: Parameters | None


class EstimatingInbox(Inbox):
    """Readings are noted as they are decoded, and count once the cursor has passed them."""

    is_plain = False

    def __init__(self, number: int, on_progress: Callable[[Inbox], None], bounds: Bounds) -> None:
        super().__init__(number, on_progress)
        self._fields = [bound.field for bound in bounds]
        self._models = [predictor_named(bound.model) for bound in bounds]
        self._decoded: deque[_Reading] = deque()
        # By key, event and source. The source that was heard last comes last.
        self._last: dict[str | None, dict[str, dict[bytes, _Reading]]] = {}
        self._series: Counter[bytes] = Counter()
        self._count = 0
        self._overflowed = False
        self._swept_at = -math.inf

    def estimate(
        self, field: str, key: str | None, event: str | None, source: str | None, time: object
    ) -> float | None:
        if field not in self._fields:
            known = ", ".join(map(quoted, self._fields))
            raise InvalidArgument(f"field is {quoted(field)}; those with a tolerance are {known}")
        for name, given in (("key", key), ("event", event), ("source", source)):
            if not isinstance(given, str | None):
                raise InvalidArgument(f"{name} is {quoted(given)}; it must be text")
        time_us = microseconds(datetime.now(UTC) if time is None else time)
        self._catch_up()
        reading = self._find(key, event, source)
        if reading is None:
            if self._overflowed:
                raise LimitExceeded(
                    f"the subscription has had over {MAX_SERIES:,} series, which is its limit, and "
                    "may have left this one out (use shards, or several subscriptions)"
                )
            return None
        at = self._fields.index(field)
        value = reading.values[at]
        parameters = reading.parameters[at] if reading.parameters else None
        if value is None or parameters is None:
            return value
        return self._models[at].predict(value, parameters, (time_us - reading.time_us) / 1e6)

    def _find(self, key: str | None, event: str | None, source: str | None) -> _Reading | None:
        events = self._last.get(key, {})
        if event is None and len(events) > 1:
            some = " and ".join(map(quoted, list(events)[:2]))
            raise InvalidArgument(f"the key {quoted(key)} has series in {some}; give event=")
        sources = next(iter(events.values()), {}) if event is None else events.get(event, {})
        readings = reversed(sources.values())
        return next((one for one in readings if source in (None, one.source.hex())), None)

    def _unpack(self, item: Item, batch: Batch) -> list[Item]:
        self._catch_up()
        parts = super()._unpack(item, batch)
        parameters = dict(zip(batch.seqs(), batch.extras().parameters or (), strict=False))
        for part in parts:
            for one in part.content if isinstance(part.content, list) else ():
                data = plain_form(one.data) if self.read else one.data
                values = [number_at(data, field) for field in self._fields]
                about = item.source, one.seq, one.event, one.key, one._time_us
                self._decoded.append(_Reading(*about, values, parameters.get(one.seq)))
        return parts

    def _catch_up(self) -> None:
        """An expired reading counts too, since those after it were judged by it."""
        upcoming = self.ready[-1:]  # another thread may be taking them
        while self._decoded:
            reading = self._decoded[0]
            backlog, place = self._backlogs.get(reading.source), self.arrived.get(reading.source)
            handed = backlog.handed if backlog else place.seq if place else reading.seq
            if upcoming and upcoming[0].source == reading.source.hex():
                handed = upcoming[0].seq - 1
            if reading.seq > handed:
                return
            self._note(self._decoded.popleft())

    def _note(self, reading: _Reading) -> None:
        sources = self._last.get(reading.key, {}).get(reading.event, {})
        if sources.pop(reading.source, None) is None:
            if self._count >= MAX_SERIES:
                self._overflowed = True
                if not self._make_room():
                    return
            sources = self._last.setdefault(reading.key, {}).setdefault(reading.event, {})
            self._series[reading.source] += 1
            self._count += 1
        sources[reading.source] = reading

    def _make_room(self) -> bool:
        """Drop the series of sources that have gone."""
        if now() - self._swept_at < _SWEEP_EVERY_S:
            return False
        self._swept_at = now()
        live = {source for source, place in self.arrived.items() if place.state is State.LIVE}
        gone = self._series.keys() - live - self._backlogs.keys()
        if gone:
            self._count -= sum(self._series.pop(source) for source in gone)
            old, self._last = self._last, {}
            for key, events in old.items():
                for event, sources in events.items():
                    if kept := {one: last for one, last in sources.items() if one not in gone}:
                        self._last.setdefault(key, {})[event] = kept
        return bool(gone)
