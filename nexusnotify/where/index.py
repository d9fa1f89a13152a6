"""From rows to the conditions that they meet, without judging each row by each condition.

The index is a tree, whose every edge is one requirement. A condition goes down by its own
requirements until it finds a branch with room, and is judged only on the rows that get that far.
So `kind = 'bus' AND id = N` is told apart by `id` once the branch of the buses is full.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

from nexusnotify.where.intervals import IntervalTree
from nexusnotify.where.predicate import decode, predicate, typed_reader
from nexusnotify.where.ranges import Field, position
from nexusnotify.where.requirements import Requirement, remainder, requirements
from nexusnotify.where.tree import pack

T = TypeVar("T", bound=Hashable)
Roots = tuple[Any, Any, Any]  # a row's data, key and headers

_ROOM = 2  # so few conditions are judged as quickly as they are looked up
_MAX_DEPTH = 8
_NOTHING_LEFT = pack(["and"])


class ConditionIndex(Generic[T]):
    __slots__ = ("_branches", "_root")

    def __init__(self) -> None:
        self._root = _Branch(None, Requirement())
        self._branches: dict[bytes, _Branch] = {}

    def __bool__(self) -> bool:
        return bool(self._branches)

    def __iter__(self) -> Iterator[T]:
        return (item for one, at in self._branches.items() for item in at.conditions[one][1])

    def add(self, item: T, condition: bytes) -> None:
        if condition not in self._branches:
            branch, rest = self._branch_for(condition)
            self._branches[condition], branch.conditions[condition] = branch, (rest, {})
        self._branches[condition].conditions[condition][1][item] = None

    def remove(self, item: T, condition: bytes) -> None:
        branch = self._branches[condition]
        _, items = branch.conditions[condition]
        del items[item]
        if items:
            return
        del self._branches[condition], branch.conditions[condition]
        while branch.parent and not branch.conditions and not branch.children:
            branch.parent.remove(branch)
            branch = branch.parent

    def match(self, rows: Mapping[int, Roots]) -> dict[T, list[int]]:
        """The rows of each item that has any. They must be given in ascending order."""
        found: dict[T, list[int]] = {}
        waiting = [{self._root: list(rows)}]
        for shares in waiting:
            for branch, hits in shares.items():
                if branch.children:
                    waiting.append(branch.share_out(rows, hits))
                for rest, items in branch.conditions.values():
                    met = hits
                    if rest != _NOTHING_LEFT:
                        holds = predicate(rest)
                        met = [row for row in hits if holds(*rows[row])]
                    if met:
                        for item in items:
                            found[item] = met
        return found

    def _branch_for(self, condition: bytes) -> tuple["_Branch", bytes]:
        """Also what is left of the condition there, which thousands may have in common."""
        branch, met = self._root, []
        if len(branch.conditions) < _ROOM:
            return branch, condition
        tree = decode(condition)
        for requirement in requirements(tree)[:_MAX_DEPTH]:
            branch = branch.child(requirement)
            met.append(requirement)
            if len(branch.conditions) < _ROOM:
                break
        return branch, pack(remainder(tree, met)) if met else condition


class _Branch:
    __slots__ = ("_tables", "children", "conditions", "parent", "requirement")

    def __init__(self, parent: "_Branch | None", requirement: Requirement) -> None:
        self.parent = parent
        self.requirement = requirement
        self.conditions: dict[bytes, tuple[bytes, dict[Any, None]]] = {}
        self.children: dict[Requirement, _Branch] = {}
        self._tables: dict[Field, _Table] = {}

    def child(self, requirement: Requirement) -> "_Branch":
        child = self.children.get(requirement)
        if child is None:
            child = self.children[requirement] = _Branch(self, requirement)
            for field, value in requirement.values:
                self._table(field).values.setdefault(value, {})[child] = None
            for field, low, high in requirement.ranges:
                self._table(field).ranges.add(low, high, child)
        return child

    def remove(self, child: "_Branch") -> None:
        values, ranges = child.requirement
        del self.children[child.requirement]
        for field, value in values:
            by_value = self._tables[field].values
            del by_value[value][child]
            if not by_value[value]:
                del by_value[value]
        for field, low, high in ranges:
            self._tables[field].ranges.remove(low, high, child)
        for field in {term[0] for term in (*values, *ranges)}:
            if not self._tables[field].values and not self._tables[field].ranges:
                del self._tables[field]

    def share_out(
        self, rows: Mapping[int, Roots], candidates: Sequence[int]
    ) -> dict["_Branch", list[int]]:
        """The candidates that meet the requirement of each child."""
        shares: dict[_Branch, list[int]] = {}
        several: dict[_Branch, set[int]] = {}  # an OR has several values, ranges or fields
        for table in self._tables.values():
            for child, share in table.look_up(rows, candidates):
                if child not in shares:
                    shares[child] = share
                elif child in several:
                    several[child].update(share)
                else:
                    several[child] = {*shares[child], *share}
        for child, together in several.items():
            shares[child] = sorted(together)
        return shares

    def _table(self, field: Field) -> "_Table":
        if field not in self._tables:
            self._tables[field] = _Table(field)
        return self._tables[field]


class _Table:
    """The children of one branch, by what they require of one field."""

    __slots__ = ("_read", "_types", "ranges", "values")

    def __init__(self, field: Field) -> None:
        self._read, self._types = typed_reader(field)
        self.values: dict[Any, dict[_Branch, None]] = {}
        self.ranges: IntervalTree[_Branch] = IntervalTree()

    def look_up(
        self, rows: Mapping[int, Roots], candidates: Sequence[int]
    ) -> list[tuple[_Branch, list[int]]]:
        """For each value and range of a child that some rows have, those rows, ascending."""
        read, types = self._read, self._types
        by_value: dict[Any, list[int]] = {}
        for row in candidates:
            if type(value := read(*rows[row])) in types and value == value:
                by_value.setdefault(value, []).append(row)
        found = []
        if values := self.values:
            found = [(one, by_value[v]) for v in by_value if v in values for one in values[v]]
        if self.ranges:
            ordered = sorted(by_value)
            shares = list(map(by_value.__getitem__, ordered))
            for child, held in self.ranges.holding(list(map(position, ordered))):
                found.append((child, sorted(chain.from_iterable(shares[held]))))
        return found
