"""Tells whether one node's feed has all that another's needs, so that it can relay it."""

from collections.abc import Iterable

from nexusnotify.events import has_wildcard
from nexusnotify.matching.patterns import covers, weight
from nexusnotify.wire.messages import Choice
from nexusnotify.wire.places import Filter


class Wishes:
    def __init__(self, choices: Iterable[Choice]) -> None:
        wanted = [choice for choice in choices if choice.notifications]
        self.weight = sum(map(weight, wanted))
        self._wishes = {(pattern, one.filter) for one in wanted for pattern in one.patterns}
        self._wildcards = [wish for wish in self._wishes if has_wildcard(wish[0])]

    def __bool__(self) -> bool:
        return bool(self._wishes)

    def include(self, other: "Wishes") -> bool:
        return all(self._include(*wish) for wish in other._wishes - self._wishes)

    def _include(self, pattern: str, filter: Filter | None) -> bool:
        return (pattern, None) in self._wishes or any(
            ours in (None, filter) and covers(wide, pattern) for wide, ours in self._wildcards
        )
