"""Ordered sets that are small for one item, since most of a node's hold only one."""

from collections.abc import Collection
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")

_FEW = 4  # up to so many are a tuple, which takes a fifth of a dict's memory


def plus(items: Collection[T], item: T) -> Collection[T]:
    """Begin with `()`. It may change what it is given, as `minus` may."""
    if isinstance(items, dict):
        items[item] = None
    elif item not in items:
        return (*items, item) if len(items) < _FEW else dict.fromkeys((*items, item))
    return items


def minus(items: Collection[T], item: T) -> Collection[T]:
    if isinstance(items, dict):
        items.pop(item, None)
        return items
    return tuple([one for one in items if one != item])


class MultiMap(dict[K, Collection[T]]):
    """A key is there for as long as it has items."""

    def add(self, key: K, item: T) -> None:
        self[key] = plus(self.get(key, ()), item)

    def discard(self, key: K, item: T) -> None:
        if rest := minus(self.get(key, ()), item):
            self[key] = rest
        else:
            self.pop(key, None)
