"""What aggregating tasks say of closed windows, and the table by which a leader makes rows of it.

A task that takes over from another says again much that is known. The table tells what is news.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec

from nexusnotify.processing.times import MIN_TIME
from nexusnotify.query.aggregation import Aggregation
from nexusnotify.query.groups import Group, restored
from nexusnotify.query.options import Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.rows import Row, RowOperators, next_row
from nexusnotify.query.windows.base import ClosedWindow, Given

# The reasons of gaps, which take the place of rows.
LOST, LATE = "lost", "late"

_NAME = attrgetter("end", "tie")
_END = itemgetter(0)


class Result(NamedTuple):
    """One group's closed window. With no readings, it has been replaced by one of other bounds."""

    group: Group
    start: int
    end: int
    tie: int
    readings: int
    version: int
    is_incomplete: bool
    content: Any  # its slots, and after `project` its row
    author: int  # the seniority of the task that aggregated it
    is_adrift: bool = False  # that task's count windows need not line up with another's
    is_old: bool = False  # it closed while an earlier task was still known to be alive
    is_wanted: bool = True  # by HAVING


class Entry(msgspec.Struct, array_like=True, gc=False):
    """The result that stands under one group and time."""

    start: int
    end: int
    tie: int
    readings: int
    author: int
    given: Given

    def save(self) -> tuple[Any, ...]:
        return self.start, self.end, self.tie, self.readings, self.author, *self.given.save()


class ResultTable:
    """The windows of one fragment. What ended before `horizon` has been forgotten."""

    def __init__(self) -> None:
        self.horizon = MIN_TIME
        self._groups: dict[Group, list[Entry]] = {}
        self._names: list[tuple[int, int, Group]] = []  # in the order of their ends

    def find(self, group: Group, end: int, tie: int) -> Entry | None:
        entries = self._groups.get(group, [])
        at = bisect_left(entries, (end, tie), key=_NAME)
        return entries[at] if at < len(entries) and _NAME(entries[at]) == (end, tie) else None

    def touching(self, group: Group, start: int, end: int) -> Iterator[Entry]:
        """Of windows that do not overlap each other. Both ends are included."""
        entries = self._groups.get(group, [])
        for at in range(bisect_left(entries, (start, 0), key=_NAME), len(entries)):
            if entries[at].readings:
                if entries[at].start > end:
                    return
                yield entries[at]

    def put(self, group: Group, entry: Entry) -> None:
        entries = self._groups.setdefault(group, [])
        at = bisect_left(entries, _NAME(entry), key=_NAME)
        is_known = at < len(entries) and _NAME(entries[at]) == _NAME(entry)
        entries[at : at + is_known] = [entry]
        if not is_known:
            insort(self._names, (entry.end, entry.tie, group), key=_END)

    def save(self, most: int | None = None) -> Any:
        """A change, as `apply` takes it, which gives an empty table all or the latest entries."""
        names, horizon = self._names, self.horizon
        if most is not None and len(names) > most:
            horizon = names[-most - 1][0] + 1
        kept = names[bisect_left(names, horizon, key=_END) :]
        return horizon, [(g, *one.save()) for end, n, g in kept if (one := self.find(g, end, n))]

    def apply(self, horizon: int, entries: list[Any]) -> None:
        for group, start, end, tie, readings, author, *given in entries:
            self.put(restored(group), Entry(start, end, tie, readings, author, Given.load(given)))
        self._forget(horizon)

    def trim(self, limit: int) -> None:
        """Windows with one end stay or go together, since more of them may be on their way."""
        if len(self._names) > limit + limit // 64:
            self._forget(self._names[-limit][0])

    def _forget(self, horizon: int) -> None:
        self.horizon = max(self.horizon, horizon)
        count = bisect_left(self._names, horizon, key=_END)
        for group in {group for _, _, group in self._names[:count]}:
            entries = self._groups[group]
            del entries[: bisect_left(entries, (horizon, 0), key=_NAME)]
            if not entries:
                del self._groups[group]
        del self._names[:count]


class Reviser:
    """Turns the results of one fragment into rows and gaps, and keeps its table up to date."""

    def __init__(self, plan: Plan, timing: Timing, table: ResultTable) -> None:
        assert plan.window
        self._window, self._table = plan.window, table
        self._aggregation, self._rows = Aggregation(plan, timing), RowOperators(plan)
        self._limit = timing.max_state // 2 + 1
        self._changed: list[Any] = []

    def take(self, result: Result) -> list[Row | str | None]:
        own = self._table.find(result.group, result.end, result.tie)
        if own is None and result.end < self._table.horizon:
            return [] if result.is_old else [LATE]
        if own is None and not result.readings:
            return []
        replaced = [one for one in self._overlapped(result) if one is not own]
        rivals = [one for one in (own, *replaced) if one and one.author != result.author]
        same = result.start, result.version
        if own and rivals == [own] and (own.start, own.given.version) == same:
            # A task that lacks some input may have as many readings, and yet others.
            if result.is_incomplete > own.given.is_incomplete:
                return [] if result.is_old else [LOST]
        elif rivals and not self._wins(result, rivals):
            # It may have a reading that the rows lack, unless it is only catching up.
            is_doubt = result.is_incomplete or self._window.kind == "count"
            return [LOST] if is_doubt and not result.is_old else []
        rows: list[Row | str | None] = [self._retract(result.group, one) for one in replaced]
        given = own.given if own else Given()
        if (given.version, given.is_incomplete) != (result.version, result.is_incomplete):
            given.version, given.is_incomplete = result.version, result.is_incomplete
            is_wanted = result.is_wanted and result.readings > 0
            rows.append(next_row(given, lambda: Row(*result.content), is_wanted=is_wanted))
        bounds = result.start, result.end, result.tie
        self._put(result.group, Entry(*bounds, result.readings, result.author, given))
        return rows

    def changes(self) -> Any:
        """What the standby's table lacks."""
        changed, self._changed = self._changed, []
        self._table.trim(self._limit)
        return self._table.horizon, changed

    def _overlapped(self, result: Result) -> Iterator[Entry]:
        """A task retracts its own windows, but cannot know those of an earlier one."""
        if self._window.kind in ("session", "count") and result.readings:
            for one in self._table.touching(result.group, result.start, result.end):
                has_grown = one.start == result.start and one.readings < result.readings
                overlaps = one.start < result.end and result.start < one.end
                if one.author != result.author and (overlaps or has_grown):
                    yield one

    def _wins(self, result: Result, rivals: list[Entry]) -> bool:
        """Against the windows of other tasks. A count window may change and be no larger."""
        if self._window.kind == "count":
            return not result.is_adrift and all(one.author < result.author for one in rivals)
        return result.readings > sum(one.readings for one in rivals)

    def _retract(self, group: Group, entry: Entry) -> Row | None:
        entry.readings, entry.given.version, entry.given.is_incomplete = 0, 0, False
        state = self._aggregation.aggregates.new()
        closed = ClosedWindow(entry.start, entry.end, group, state, entry.given, 0)
        row = self._rows.of_window(closed, self._aggregation.slots(closed))
        self._put(group, entry)
        return row

    def _put(self, group: Group, entry: Entry) -> None:
        self._table.put(group, entry)
        self._changed.append((group, *entry.save()))
