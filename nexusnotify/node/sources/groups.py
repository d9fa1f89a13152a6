"""The distinct sets of patterns among some selectors. News of sources is addressed to these."""

from collections import Counter
from collections.abc import Iterable

from nexusnotify.selectors.index import PatternIndex


class Groups:
    def __init__(self) -> None:
        self.patterns: dict[bytes, tuple[str, ...]] = {}
        self.index: PatternIndex[bytes] = PatternIndex()
        self._uses: Counter[bytes] = Counter()

    def add(self, group: bytes, patterns: tuple[str, ...]) -> bool:
        """Return whether it is new."""
        self._uses[group] += 1
        if group in self.patterns:
            return False
        self.patterns[group] = patterns
        self.index.add(patterns, group)
        return True

    def remove(self, group: bytes) -> bool:
        """Return whether that was its last use."""
        self._uses[group] -= 1
        if self._uses[group]:
            return False
        del self._uses[group]
        self.index.remove(self.patterns.pop(group), group)
        return True

    def matching(self, events: Iterable[str]) -> dict[bytes, None]:
        return {group: None for event in events for group in self.index.match(event)}
