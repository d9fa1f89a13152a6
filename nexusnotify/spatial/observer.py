"""Gives a detector its positions in order, and moves its clock."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from nexusnotify.client.intake import Intake
from nexusnotify.errors import InvalidArgument
from nexusnotify.events import event_id
from nexusnotify.geo.geometry import normal_crs
from nexusnotify.limits import MAX_LATENESS_S, check_seconds, quoted
from nexusnotify.model import FIRST_US, LAST_US, Gap, Notification, time_at
from nexusnotify.processing.leaps import Leaps
from nexusnotify.processing.packing import packed, unpacked
from nexusnotify.processing.stream_time import StreamTime
from nexusnotify.processing.times import SECOND_US, wall_us
from nexusnotify.processing.transformation import Derived
from nexusnotify.spatial.detector import Detection, Detector, Position
from nexusnotify.spatial.positions import Skips, position_of
from nexusnotify.tasks import log
from nexusnotify.wire.places import Units

MAX_HELD = 1_000_000
MAX_OBJECTS = 2_000_000
# How long a lull must last to be taken for the end of what was being sent.
_LULL_S = 1.0

Timed = tuple[int, Position]


class Observer:
    """Times here are microseconds since the epoch."""

    has_backlog = False

    def __init__(
        self,
        detector: Detector,
        patterns: Sequence[str],
        where: str | None,
        units: Units,
        lateness: float,
    ) -> None:
        if not isinstance(detector, Detector):
            raise InvalidArgument(
                f"detector is {quoted(detector)}; give an instance of a nexusnotify.spatial."
                "Detector, such as Zones(fences)"
            )
        self._lateness = round(check_seconds("lateness", lateness, 0, MAX_LATENESS_S) * SECOND_US)
        description = detector.describe()
        kind = description.get("kind", type(detector).__name__)
        self.name = f"the detector {kind}"
        # The units give the numbers in `where` their meaning.
        given = {"units": {unit.field: unit.name for unit in units}} if units else {}
        self.event = event_id(
            kind, detector=description, patterns=sorted(patterns), where=where, **given
        )
        self.skips = Skips(self.name)
        self._detector = detector
        self._crs = normal_crs(detector.crs)
        self._leaps = Leaps[Position](self._lateness, partial(self.skips.add, "ahead"))
        self._stream_time = StreamTime()
        self._clock = FIRST_US
        self._last: dict[str, int] = {}
        self._held: list[tuple[int, str, int, Position]] = []
        self._arrivals = itertools.count()
        self._packed: dict[int, str] = {}
        self._arrived_s = 0.0
        self._has_overflowed = False

    def step(
        self, batch: Sequence[Notification], gap: Gap | None, intake: Intake
    ) -> Iterator[Derived]:
        leaps, stream_time = self._leaps, self._stream_time
        arrived, lone = leaps.sift(self._positions(batch)), list[Timed]()
        if batch:
            self._arrived_s = intake.listened_s
        elif leaps.doubted and intake.listened_s - self._arrived_s >= _LULL_S:
            arrived, lone = leaps.settle()
        reached = stream_time.update(self._newest(arrived), intake)
        limit = FIRST_US if reached is None else min(reached - self._lateness, LAST_US)
        if self._lateness or self._held:
            self._hold(arrived)
            arrived = self._release(max(limit, self._overdue()))
            yield from self._feed(arrived, LAST_US)
        else:
            yield from self._feed(_merged(arrived), limit)
        yield from self._feed_lone(lone)
        if limit > self._clock:
            self._clock = limit
            yield from self._derived(self._detector.advance(time_at(limit)))
        if leaps.newest is not None:
            leaps.newest = max(leaps.newest, self._clock)

    def finish(self) -> Iterator[Derived]:
        believed, lone = self._leaps.settle()
        self._hold(believed)
        yield from self._feed(self._release(math.inf), LAST_US)
        yield from self._feed_lone(lone)
        yield from self._derived(self._detector.finish())

    def save(self) -> dict[str, Any]:
        return {
            "detector": self._detector.save(),
            "clock": self._clock,
            "newest": self._leaps.newest,
            **self._stream_time.save(),
            "last": self._last,
            "held": self._packed_held(),
            "doubted": [packed(one.notification) for _, one in self._leaps.doubted.values()],
            "skipped": self.skips.counts,
        }

    def load(self, state: dict[str, Any]) -> None:
        self._detector.load(state["detector"])
        self._clock = int(state["clock"])
        self._leaps.newest = None if state["newest"] is None else int(state["newest"])
        self._stream_time.load(state)
        self._last = {key: int(at) for key, at in state["last"].items()}
        self.skips.counts.update(state["skipped"])
        self._hold(self._restored(state["held"]))
        self._leaps.doubted = {one[1].key: one for one in self._restored(state["doubted"])}

    def _packed_held(self) -> list[str]:
        """In order of arrival. Each is encoded once, though it may be held for many saves."""
        known = self._packed
        self._packed = {
            number: known.get(number) or packed(position.notification)
            for _, _, number, position in self._held
        }
        return [self._packed[number] for number in sorted(self._packed)]

    def _restored(self, texts: list[str]) -> list[Timed]:
        return self._positions(one for one in map(unpacked, texts) if isinstance(one, Notification))

    def _positions(self, batch: Iterable[Notification]) -> list[Timed]:
        made, crs, own = [], self._crs, self.event
        for one in batch:
            position = position_of(one, crs)
            if isinstance(position, str):
                self.skips.add(position, one)
            elif one.event != own:  # or what is republished would come round for ever
                made.append((one._time_us, position))
        return made

    def _newest(self, arrived: list[Timed]) -> dict[str, int]:
        """By source. A position that only repeats its object's time is no sign of life."""
        newest: dict[str, int] = {}
        last = self._last
        for at, position in arrived:
            source = position.notification._context.source
            if at > newest.get(source, FIRST_US) and at > last.get(position.key, FIRST_US):
                newest[source] = at
        return newest

    def _hold(self, arrived: list[Timed]) -> None:
        for at, position in arrived:
            heapq.heappush(self._held, (at, position.key, next(self._arrivals), position))

    def _overdue(self) -> float:
        """The time before which held positions have nothing more to wait for."""
        stream_time = self._stream_time
        if not stream_time.is_silent or stream_time.quiet_s < _LULL_S:
            return -math.inf
        return wall_us() - self._lateness if stream_time.has_live_source else math.inf

    def _release(self, before: float) -> list[Timed]:
        held, due = self._held, []
        while held and (held[0][0] < before or len(held) > MAX_HELD):
            at, _, _, position = heapq.heappop(held)
            due.append((at, position))
        if due and due[-1][0] >= before and not self._has_overflowed:
            self._has_overflowed = True
            log.warning(
                "%s holds %d positions, which is the limit, so the oldest go on before their "
                "lateness is over (give a shorter one, or use shards)",
                *(self.name, MAX_HELD),
            )
        return due

    def _feed(self, arrived: list[Timed], limit: int) -> Iterator[Derived]:
        """The clock moves with each position, so results do not depend on where batches end."""
        detector, due = self._detector, self._in_order(arrived)
        if due:
            detector.prepare([position for _, position in due])
        for at, position in due:
            if self._clock < at <= limit:
                self._clock = at
                if found := detector.advance(position.time):
                    yield from self._derived(found)
            if found := detector.update(position):
                yield from self._derived(found)

    def _feed_lone(self, lone: list[Timed]) -> Iterator[Derived]:
        """Nothing bore their times out, so they move neither the clock nor their objects' last."""
        for at, position in lone:
            yield from self._feed(self._release(at), LAST_US)
            yield from self._derived(self._detector.update(position))

    def _in_order(self, arrived: list[Timed]) -> list[Timed]:
        last, due = self._last, []
        for one in arrived:
            at, position = one
            if at < last.get(position.key, at):
                self.skips.add("late", position.notification)
            else:
                last[position.key] = at
                due.append(one)
        if len(last) > MAX_OBJECTS:
            recent = sorted(last, key=last.__getitem__)[-MAX_OBJECTS // 2 :]
            self._last = {key: last[key] for key in recent}
        return due

    def _derived(self, found: Iterable[Detection]) -> Iterator[Derived]:
        for one in found or ():
            if not isinstance(one, Detection):
                raise TypeError(f"it returned {quoted(one)}, which is not a Detection")
            data = {"kind": one.kind, **one.data}
            location = tuple(one.location) if isinstance(one.location, list) else one.location
            yield Derived(self.event, data, one.key, one.time, location, self._crs)


def _merged(arrived: list[Timed]) -> list[Timed]:
    """Each source's keep their order, but none moves the clock past another's in the batch."""
    runs: dict[str, list[Timed]] = {}
    for one in arrived:
        runs.setdefault(one[1].notification._context.source, []).append(one)
    return list(heapq.merge(*runs.values(), key=itemgetter(0))) if len(runs) > 1 else arrived
