"""Tells whether one node's feed has all that another's needs, so that it can relay it."""

from collections.abc import Iterable

from nexusnotify.events import has_wildcard
from nexusnotify.selectors.patterns import covers, weight
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter


class SelectorSet:
    def __init__(self, selectors: Iterable[Selector]) -> None:
        wanted = [selector for selector in selectors if selector.notifications]
        self.weight = sum(map(weight, wanted))
        self._entries = {(pattern, one.filter) for one in wanted for pattern in one.patterns}
        self._wildcards = [entry for entry in self._entries if has_wildcard(entry[0])]

    def __bool__(self) -> bool:
        return bool(self._entries)

    def include(self, other: "SelectorSet") -> bool:
        return all(self._include(*entry) for entry in other._entries - self._entries)

    def _include(self, pattern: str, filter: Filter | None) -> bool:
        return (pattern, None) in self._entries or any(
            ours in (None, filter) and covers(wide, pattern) for wide, ours in self._wildcards
        )
