"""Gives tasks to nodes: when a query is deployed, and again when one of its nodes has gone."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.query.deployed.records import Catalogue, Leadership, Record
from nexusnotify.query.deployed.strategies import (
    ALLOCATIONS,
    Allocate,
    ComputeNode,
    Job,
    least_load,
)
from nexusnotify.query.flow.task import Task
from nexusnotify.wire.node_ids import shown_id

_PRICE_OF_A_TASK = 0.05


class Placer:
    def __init__(self, catalogue: Catalogue) -> None:
        self._alive = catalogue.nodes
        self._placed: dict[str, Task] = {}
        self._ranks: Counter[str] = Counter()
        self._load: Counter[str] = Counter()
        self._scanning: dict[object, str] = {}
        for record in catalogue.records.values():
            for task in record.tasks:
                self._ranks[task.stream] = max(self._ranks[task.stream], task.rank)
                known = self._placed.get(task.id)
                if task.node in self._alive and (known is None or task.rank > known.rank):
                    self._note(record, task)

    def named(self, names: Iterable[str]) -> list[str]:
        """The live nodes that have these URLs, or whose ids begin so."""
        found = (
            node
            for name in names
            for node, beat in self._alive.items()
            if name in beat.urls or (len(name) >= 4 and shown_id(node).startswith(name))
        )
        return list(dict.fromkeys(found))

    def place(self, record: Record, allocate: Allocate | None = None) -> Record:
        """Whatever has no live node gets one, if one is left that holds no other copy of it."""
        tasks = [self._placed.get(task.id, task) for task in record.tasks]
        for at, task in enumerate(tasks):
            if task.node not in self._alive and (
                node := self._choose(record, task, tasks, allocate)
            ):
                rank = self._ranks[task.stream] + 1 if task.node else 0
                tasks[at] = replace(task, node=node, rank=rank)
                self._note(record, tasks[at])
        tasks = [self._demoted(task, tasks) for task in tasks]
        return replace(record, tasks=tuple(tasks), leadership=self._leadership(record, tasks))

    def _demoted(self, task: Task, tasks: Sequence[Task]) -> Task:
        """Only the senior copy sends results, so a dead one that found no node must give way."""
        if task.node in self._alive or "aggregate" not in task.operators:
            return task
        live = [one for one in tasks if one.stream == task.stream and one.node in self._alive]
        if live and all(task.seniority < one.seniority for one in live):
            return replace(task, rank=max(one.rank for one in live) + 1)
        return task

    def _choose(
        self, record: Record, task: Task, tasks: Sequence[Task], allocate: Allocate | None
    ) -> str | None:
        homes = task.scope.nodes[:1] if task.scope and not task.scope.outside else ()
        if at_home := self.named(one.hex() for one in homes):
            return at_home[0]
        copies = (one for one in tasks if one.stream == task.stream and one.copy != task.copy)
        taken = {one.node for one in copies if not one.scope or one.scope.outside}
        free = [node for node in self._alive if node not in taken or task.scope]
        free = [node for node in free if node not in taken] or free
        turn = len(self._placed)
        if not isinstance(record.allocation, str):
            wanted = self.named(record.allocation)
            turn = sum(one.node in self._alive for one in tasks) % (len(wanted) or 1)
            if wanted := [node for node in wanted[turn:] + wanted[:turn] if node in free]:
                return wanted[0]
        elif (beside := self._scanning.get(_scan_key(record, task))) in free:
            return beside
        if not free:
            return None
        reads = task.reads
        feeding = (
            shown_id(one.node) for one in tasks if reads and reads.stream.startswith(one.stream)
        )
        job = Job(task.operators, turn, Counter(feeding) if reads else record.sources_at)
        nodes = [self._described(node) for node in free]
        chosen = (allocate or ALLOCATIONS.get(str(record.allocation), least_load))(job, nodes)
        if chosen not in nodes:
            raise InvalidArgument(f"allocate returned {quoted(chosen)}; return one of its nodes")
        return free[nodes.index(chosen)]

    def _leadership(self, record: Record, tasks: Sequence[Task]) -> Leadership:
        old, alive = record.leadership, self._alive
        last = [task.node for task in tasks if "project" in task.operators and task.node in alive]
        wanted = [] if isinstance(record.allocation, str) else self.named(record.allocation)
        others = sorted(alive, key=self._load.__getitem__)
        nodes = [one for one in (old.leader, old.standby, *last, *wanted, *others) if one in alive]
        leader, standby = [*dict.fromkeys(nodes), None][:2]
        assert leader
        if (leader, standby) == (old.leader, old.standby):
            return old
        term = old.term + 1 if old.leader else 0
        return Leadership(
            leader, standby, term, old.leader_since if leader == old.leader else term, old.first_era
        )

    def _described(self, node: str) -> ComputeNode:
        beat, load = self._alive[node], self._load[node]
        return ComputeNode(shown_id(node), beat.urls, load, beat.price + _PRICE_OF_A_TASK * load)

    def _note(self, record: Record, task: Task) -> None:
        if task.id in self._placed:
            self._load[self._placed[task.id].node] -= 1
        self._placed[task.id] = task
        self._load[task.node] += 1
        if key := _scan_key(record, task):
            self._scanning.setdefault(key, task.node)


def _scan_key(record: Record, task: Task) -> object:
    """Area queries of the same events read them at one node, so that one copy is sent for all."""
    if task.reads or not record.selection.place or (task.scope and not task.scope.outside):
        return None
    return record.patterns, task.copy, task.fragment
