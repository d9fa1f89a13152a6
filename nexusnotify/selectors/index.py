"""From an event id to everything whose patterns match it."""

from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

from nexusnotify.events import RESERVED, has_wildcard
from nexusnotify.multimap import MultiMap

T = TypeVar("T", bound=Hashable)

_CACHE_ENTRIES = 200_000


class _Branch(Generic[T]):
    __slots__ = ("children", "items")

    def __init__(self) -> None:
        self.children: dict[str, _Branch[T]] = {}
        self.items: dict[T, None] = {}


class PatternIndex(Generic[T]):
    """A hash table of exact ids and a tree of wildcard patterns, behind a cache of answers."""

    def __init__(self) -> None:
        self._exact: MultiMap[str, T] = MultiMap()
        self._root: _Branch[T] = _Branch()
        self._cache: dict[str, tuple[T, ...]] = {}

    def add(self, patterns: Iterable[str], item: T) -> None:
        for pattern in patterns:
            if has_wildcard(pattern):
                self._path(pattern)[-1].items[item] = None
                self._cache.clear()
            else:
                self._exact.add(pattern, item)
                self._cache.pop(pattern, None)

    def remove(self, patterns: Iterable[str], item: T) -> None:
        for pattern in patterns:
            if has_wildcard(pattern):
                self._remove_wildcard(pattern, item)
                self._cache.clear()
            else:
                self._exact.discard(pattern, item)
                self._cache.pop(pattern, None)

    def match(self, event: str) -> tuple[T, ...]:
        """Each item once, in an order that depends only on how the index was filled."""
        found = self._cache.get(event)
        if found is None:
            if len(self._cache) >= _CACHE_ENTRIES:
                self._cache.clear()
            found = self._cache[event] = self._search(event)
        return found

    def naming(self, event: str) -> Collection[T]:
        """The items that have this very id among their patterns."""
        return self._exact.get(event, ())

    def match_each(self, events: list[str]) -> list[tuple[T, ...]]:
        try:
            return list(map(self._cache.__getitem__, events))
        except KeyError:
            return list(map(self.match, events))

    def _search(self, event: str) -> tuple[T, ...]:
        found = dict.fromkeys(self._exact.get(event, ()))
        branches, segments = [self._root], event.split("/")
        if event.startswith(RESERVED):
            named = self._root.children.get(segments.pop(0))
            branches = [named] if named else []
        for segment in [*segments, None]:
            deeper = []
            for branch in branches:
                if "**" in branch.children:
                    found.update(branch.children["**"].items)
                if segment is None:
                    found.update(branch.items)
                else:
                    deeper += [branch.children[s] for s in (segment, "*") if s in branch.children]
            if not deeper:
                break
            branches = deeper
        return tuple(found)

    def _path(self, pattern: str) -> list[_Branch[T]]:
        path = [self._root]
        for segment in pattern.split("/"):
            if segment not in path[-1].children:
                path[-1].children[segment] = _Branch()
            path.append(path[-1].children[segment])
        return path

    def _remove_wildcard(self, pattern: str, item: T) -> None:
        path = self._path(pattern)
        del path[-1].items[item]
        for segment in reversed(pattern.split("/")):
            branch = path.pop()
            if branch.items or branch.children:
                break
            del path[-1].children[segment]
