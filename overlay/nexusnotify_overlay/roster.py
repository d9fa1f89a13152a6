"""A table by name and then by node, for very many names that mostly have one node each."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

V = TypeVar("V")


class Roster(Generic[V]):
    """A name's only entry is kept bare, since a dict around it would take 224 bytes."""

    def __init__(self, node_of: Callable[[V], bytes]) -> None:
        self._node_of = node_of
        self._names: dict[str, V | dict[bytes, V]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def under(self, name: str) -> list[V]:
        """The name's entries, oldest first."""
        held = self._names.get(name)
        if held is None:
            return []
        return list(held.values()) if isinstance(held, dict) else [held]

    def get(self, name: str, node_id: bytes) -> V | None:
        held = self._names.get(name)
        if isinstance(held, dict):
            return held.get(node_id)
        return held if held is not None and self._node_of(held) == node_id else None

    def put(self, name: str, entry: V) -> None:
        """Add the entry, or replace that of the same node."""
        held, node_id = self._names.get(name), self._node_of(entry)
        if isinstance(held, dict):
            held[node_id] = entry
        elif held is None or self._node_of(held) == node_id:
            self._names[name] = entry
        else:
            self._names[name] = {self._node_of(held): held, node_id: entry}

    def remove(self, name: str, node_id: bytes) -> None:
        """The node must have an entry under the name."""
        held = self._names[name]
        if isinstance(held, dict):
            del held[node_id]
            if len(held) == 1:
                [self._names[name]] = held.values()
        else:
            assert self._node_of(held) == node_id
            del self._names[name]

    def forget(self, name: str) -> None:
        self._names.pop(name, None)
