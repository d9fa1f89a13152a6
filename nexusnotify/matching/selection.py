"""What several subscriptions want together, as when they share one feed between two nodes."""

from collections.abc import Collection, Iterable
from itertools import compress

from nexusnotify.events import has_wildcard
from nexusnotify.matching.index import PatternIndex
from nexusnotify.matching.patterns import covers
from nexusnotify.wire.batch import Batch
from nexusnotify.wire.messages import Choice


class Selection:
    """Numbered choices. Shards are left to the receiver's node, which usually has them all."""

    def __init__(self) -> None:
        self._index: PatternIndex[int] = PatternIndex()
        self.match = self._index.match

    def add(self, number: int, choice: Choice) -> None:
        self._index.add(choice.patterns, number)

    def remove(self, number: int, choice: Choice) -> None:
        self._index.remove(choice.patterns, number)

    def select(self, batch: Batch) -> Batch | None:
        if batch.only_event is not None:
            return batch if self.match(batch.only_event) else None
        matches = self._index.match_each(batch.events())
        if all(matches):
            return batch
        return batch.take(list(compress(range(batch.count), matches)))


class Wishes:
    """Tells whether one feed has all that another needs."""

    def __init__(self, choices: Iterable[Choice]) -> None:
        self._patterns = {p for choice in choices if choice.notifications for p in choice.patterns}
        self._wildcards = list(filter(has_wildcard, self._patterns))

    def __len__(self) -> int:
        return len(self._patterns)

    def include(self, other: "Wishes") -> bool:
        return all(_any_covers(self._wildcards, one) for one in other._patterns - self._patterns)


def _any_covers(wide: Collection[str], narrow: str) -> bool:
    return any(covers(one, narrow) for one in wide)
