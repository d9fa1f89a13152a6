"""Tries filters on a node's recent notifications, and counts why those that fail do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from nexusnotify.errors import InvalidUnits
from nexusnotify.limits import MIB, quoted
from nexusnotify.node.sources.source import LocalSource
from nexusnotify.selectors.boxes import may_match
from nexusnotify.selectors.filters import Rows
from nexusnotify.selectors.patterns import in_shard, matcher
from nexusnotify.units.conversion import converter
from nexusnotify.where.misses import Cause, advice, explainer
from nexusnotify.where.predicate import decode
from nexusnotify.where.tree import tests_of
from nexusnotify.wire import values
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter, traits_of
from nexusnotify.wire.survey import Miss, Verdict

# These keep the time that one survey takes from the loop short. Its trials share them.
_MAX_TESTS = 20_000
_MAX_BYTES = 4 * MIB
_TESTS_PER_ROW = 5  # what reading and placing a notification is worth
_MAX_MISSES = 5

_BEYOND = Cause("advertised-area", "the area that the source advertised lies outside it")


Sample = tuple[LocalSource, frozenset[str], list[Batch]]


class _Row(NamedTuple):
    value: Any
    key: str | None
    headers: Any
    traits: bytes | None


def verdicts(samples: list[Sample], selectors: Sequence[Selector]) -> list[Verdict]:
    return [_Trial(selector).run(samples, len(selectors) * len(samples)) for selector in selectors]


class _Trial:
    def __init__(self, selector: Selector) -> None:
        self._selector, self._filter = selector, selector.filter or Filter()
        tree = ["and"] if self._filter.where is None else decode(self._filter.where)
        self._explain = explainer(tree)
        self._cost = _TESTS_PER_ROW + sum(1 for _ in tests_of(tree))
        self._verdict = Verdict()
        self._counts: Counter[Cause] = Counter()
        self._examples: dict[Cause, _Row] = {}

    def run(self, samples: list[Sample], shares: int) -> Verdict:
        verdict, wants = self._verdict, matcher(self._selector.patterns)
        for source, events, batches in samples:
            wanted = set(filter(wants, events))
            beyond = {
                one for one in wanted if not may_match(self._selector, source.reaches.of(one))
            }
            verdict.events += len(wanted)
            verdict.beyond += len(beyond)
            if verdict.tried * self._cost < _MAX_TESTS:
                count = max(1, _MAX_TESTS // shares // self._cost)
                for batch in self._newest(batches, wanted, count, _MAX_BYTES // shares):
                    self._try(batch, beyond)
        for cause, count in sorted(self._counts.items(), key=_by_count)[:_MAX_MISSES]:
            example = self._examples[cause]
            hint = advice(cause, example.value, example.headers)
            verdict.misses.append(Miss(cause.kind, cause.text, count, hint))
        return verdict

    def _newest(
        self, batches: list[Batch], wanted: set[str], count: int, room_bytes: int
    ) -> Iterator[Batch]:
        shard = self._selector.shard
        for batch in reversed(batches):
            if count <= 0 or room_bytes <= 0:
                return
            events, keys = batch.events(), batch.extras().keys
            rows = (
                row
                for row in reversed(range(len(events)))
                if events[row] in wanted
                and (shard is None or in_shard(shard, events[row], keys[row] if keys else None))
            )
            chosen = sorted(islice(rows, count))
            if part := batch.take(chosen):
                count, room_bytes = count - len(chosen), room_bytes - part.size
                yield part

    def _try(self, batch: Batch, beyond: set[str]) -> None:
        events, extras, filter = batch.events(), batch.extras(), self._filter
        everything = range(len(events))
        only_area = Filter(filter.area, filter.relation, filter.crs)
        inside = set(Rows(batch).passing(only_area, everything))
        for at, encoded in enumerate(batch.columns().values):
            key, headers, traits, location = (
                column[at] if column else None
                for column in (extras.keys, extras.headers, extras.traits, extras.locations)
            )
            row, causes = self._judged(_Row(encoded, key, headers, traits))  # type: ignore[arg-type]
            if at not in inside:
                causes.add(self._misplaced(row, location, events[at] in beyond))
            self._verdict.tried += 1
            self._verdict.passed += not causes
            self._counts.update(causes)
            for cause in causes:
                self._examples.setdefault(cause, row)

    def _judged(self, row: _Row) -> tuple[_Row, set[Cause]]:
        """The row with its value decoded, and what keeps it from meeting the condition."""
        try:
            value = converter(row.traits, self._filter.units)(values.decode(row.value))
        except InvalidUnits as error:
            return row, {Cause("units", str(error))}
        except values.MALFORMED:
            return row, {Cause("type", "the data is malformed")}
        return row._replace(value=value), self._explain(value, row.key, row.headers)

    def _misplaced(self, row: _Row, location: object, is_beyond: bool) -> Cause:
        theirs, ours = traits_of(row.traits).crs, self._filter.crs
        if location is None:
            return Cause("no-location", "there is no location")
        if theirs != ours:
            return Cause("frame", f"the location is {_frame(theirs)}, and the area {_frame(ours)}")
        if is_beyond:
            return _BEYOND
        if self._filter.relation == "intersects":
            return Cause("area", "the location is outside the area")
        return Cause("area", f"'location {self._filter.relation} area' is false")


def _frame(crs: str | None) -> str:
    return "in longitude and latitude" if crs is None else f"on the plane {quoted(crs)}"


def _by_count(item: tuple[Cause, int]) -> tuple[int, bool, str]:
    return -item[1], item[0].kind == "condition", item[0].text
