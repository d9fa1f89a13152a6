"""From a batch to the rows that each of many selectors wants. Shards are left to the caller."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from nexusnotify.selectors.filters import Rows
from nexusnotify.selectors.index import PatternIndex
from nexusnotify.where.index import ConditionIndex
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter, Units

if TYPE_CHECKING:
    from nexusnotify.geo.areas import AreaIndex

T = TypeVar("T", bound=Hashable)

_ALONE = [(row,) for row in range(4096)]


class _Conditions(ConditionIndex[T]):
    """The selectors whose filters differ only in their conditions."""

    __slots__ = ("units",)

    def __init__(self, units: Units) -> None:
        super().__init__()
        self.units = units

    def passing(self, view: Rows, rows: Sequence[int]) -> dict[T, list[int]]:
        roots, unreadable = view.roots(self.units, rows)
        met = self.match(roots)
        if unreadable:  # they pass, so that each receiver reports them as a gap
            return {item: sorted([*met.get(item, ()), *unreadable]) for item in self}
        return met


class _Sieve(Generic[T]):
    """The selectors that have the same patterns, and each a filter."""

    def __init__(self) -> None:
        self.filters: dict[T, Filter] = {}
        self._conditions: dict[Filter, _Conditions[T]] = {}
        self._areas: dict[str | None, AreaIndex[T | _Conditions[T]]] = {}
        self._anywhere: dict[T | _Conditions[T], None] = {}

    def add(self, item: T, filter: Filter) -> None:
        self.filters[item] = filter
        if filter.bounds:
            return  # its rows are fetched privately, so it is only told how far the log has got
        if filter.where is None:
            self._place(item, filter)
            return
        rest = replace(filter, where=None, been=())
        if rest not in self._conditions:
            self._conditions[rest] = _Conditions(filter.units)
            self._place(self._conditions[rest], filter)
        self._conditions[rest].add(item, filter.where)

    def remove(self, item: T) -> None:
        filter = self.filters.pop(item)
        if filter.bounds:
            return
        if filter.where is None:
            self._unplace(item, filter)
            return
        rest = replace(filter, where=None, been=())
        self._conditions[rest].remove(item, filter.where)
        if not self._conditions[rest]:
            self._unplace(self._conditions.pop(rest), filter)

    def sift(self, view: Rows, rows: Sequence[int]) -> dict[T, Sequence[int]]:
        """The rows of each item that has any."""
        found = self._inside(view, rows)
        if self._conditions:
            for one in [one for one in found if isinstance(one, _Conditions)]:
                found.update(one.passing(view, found.pop(one)))
        if skipped := view.skipped(rows):
            return {item: sorted({*found.get(item, ()), *skipped}) for item in self.filters}
        return found

    def _inside(self, view: Rows, rows: Sequence[int]) -> dict[Any, Sequence[int]]:
        """By item, or by the `_Conditions` that have yet to judge them."""
        found = dict.fromkeys(self._anywhere, rows)
        for crs, areas in self._areas.items():
            placed, places = view.placed(rows, crs)
            hits = areas.match(places) if places else {}
            if not isinstance(placed, range):
                hits = {one: [placed[at] for at in its] for one, its in hits.items()}
            found.update(hits)
        return found

    def _place(self, one: T | _Conditions[T], filter: Filter) -> None:
        if filter.area is None:
            self._anywhere[one] = None
            return
        if filter.crs not in self._areas:
            from nexusnotify.geo.areas import AreaIndex

            self._areas[filter.crs] = AreaIndex(filter.crs)
        self._areas[filter.crs].add(one, filter.area, filter.relation)

    def _unplace(self, one: T | _Conditions[T], filter: Filter) -> None:
        if filter.area is None:
            del self._anywhere[one]
            return
        self._areas[filter.crs].remove(one)
        if not len(self._areas[filter.crs]):
            del self._areas[filter.crs]


class Router(Generic[T]):
    def __init__(self) -> None:
        self._plain: PatternIndex[T] = PatternIndex()
        # One entry stands for a million areas, so that adding one costs the pattern index nothing.
        self._sifted: PatternIndex[_Sieve[T]] = PatternIndex()
        self._sieves: dict[tuple[str, ...], _Sieve[T]] = {}

    def add(self, item: T, selector: Selector) -> None:
        if selector.filter is None:
            self._plain.add(selector.patterns, item)
            return
        if selector.patterns not in self._sieves:
            self._sieves[selector.patterns] = _Sieve()
            self._sifted.add(selector.patterns, self._sieves[selector.patterns])
        self._sieves[selector.patterns].add(item, selector.filter)

    def remove(self, item: T, selector: Selector) -> None:
        if selector.filter is None:
            self._plain.remove(selector.patterns, item)
            return
        self._sieves[selector.patterns].remove(item)
        if not self._sieves[selector.patterns].filters:
            self._sifted.remove(selector.patterns, self._sieves.pop(selector.patterns))

    def has_match(self, event: str) -> bool:
        return bool(self._plain.match(event) or self._sifted.match(event))

    def matching(self, events: Iterable[str]) -> dict[T, None]:
        """Those whose patterns match one of the events, whatever their filters."""
        found: dict[T, None] = {}
        sieves: dict[_Sieve[T], None] = {}
        for event in events:
            found.update(dict.fromkeys(self._plain.match(event)))
            if self._sieves:
                sieves.update(dict.fromkeys(self._sifted.match(event)))
        for sieve in sieves:
            found.update(dict.fromkeys(sieve.filters))
        return found

    def naming(self, event: str) -> Iterator[T]:
        """Those that have this very id among their patterns."""
        return chain(self._plain.naming(event), *(s.filters for s in self._sifted.naming(event)))

    def route(self, batch: Batch) -> dict[T, Sequence[int]]:
        """The rows, ascending, of each item that has any. Items may share one sequence."""
        found = _rows_by_item(self._plain, batch)
        if self._sieves:
            found.update(self._sift(batch, _rows_by_item(self._sifted, batch)))
        return found

    def select(self, batch: Batch) -> Batch | None:
        """What any of them wants. It has no rows if a filter was all that kept them out."""
        rows: Sequence[int]
        if batch.only_event is not None:
            rows = range(batch.count if self._plain.match(batch.only_event) else 0)
        else:
            matches = self._plain.match_each(batch.events())
            rows = range(batch.count)
            rows = rows if all(matches) else list(compress(rows, matches))
        may_add = self._sieves and len(rows) < batch.count
        if may_add and (sieves := _rows_by_item(self._sifted, batch)):
            rows = sorted({*rows}.union(*self._sift(batch, sieves).values()))
            return batch.take(rows) or batch.emptied()
        return batch.take(rows) if rows else None

    @staticmethod
    def _sift(batch: Batch, sieves: dict[_Sieve[T], Sequence[int]]) -> dict[T, Sequence[int]]:
        if not sieves:
            return {}
        view, found = Rows(batch), dict[T, Sequence[int]]()
        for sieve, rows in sieves.items():
            if rows:
                found.update(sieve.sift(view, rows))
        return found


def _rows_by_item(index: PatternIndex[T], batch: Batch) -> dict[T, Sequence[int]]:
    if batch.only_event is not None:
        return dict.fromkeys(index.match(batch.only_event), range(batch.count))
    matches = index.match_each(batch.events())
    if not matches or matches.count(matches[0]) == len(matches):
        return dict.fromkeys(matches[0] if matches else (), range(batch.count))
    found: dict[T, Sequence[int]] = {}
    several: dict[T, list[int]] = {}
    # Where each row has its own event, making a list for each item would be most of the cost.
    for alone, items in zip(chain(_ALONE, zip(count(len(_ALONE)))), matches, strict=False):
        for item in items:
            if item not in found:
                found[item] = alone
            elif item in several:
                several[item].append(alone[0])
            else:
                several[item] = [found[item][0], alone[0]]
    found.update(several)
    return found
