"""Starts and stops what one compute node runs, to match the stored records."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from nexusnotify.environment import current_environment
from nexusnotify.errors import NexusNotifyError
from nexusnotify.log.cursor import from_text
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.deployed.records import Catalogue, Leadership, Record, ResumePoint, Work
from nexusnotify.query.flow.leader import Leader, LeaderConfig
from nexusnotify.query.flow.output_log import OutputLog, Standby
from nexusnotify.query.flow.stored_log import Recovered, State
from nexusnotify.query.flow.task import Task
from nexusnotify.query.flow.worker import TaskContext, Worker
from nexusnotify.query.sql.parser import parse
from nexusnotify.tasks import Tasks, log, now

if TYPE_CHECKING:
    from nexusnotify.query.flow.cells import SharingQuery

T = TypeVar("T")

_ERAS_PER_TERM = 2**32  # two sides of a partition may begin one in the same term


@dataclass
class Supervised(Generic[T]):
    part: T
    running: asyncio.Task[None]
    record: Record  # as last seen


class Supervisor:
    def __init__(self, node: str, context: TaskContext) -> None:
        self.leaders: dict[str, Supervised[Leader]] = {}
        self._node = node
        self._context = context
        self._rng = current_environment().rng
        self._workers: dict[tuple[str, int], Supervised[Worker]] = {}
        self._standbys: dict[str, Supervised[Standby]] = {}
        self._failed: dict[str, str] = {}
        self._told_of_failure: set[str] = set()
        self._tasks = Tasks()

    @property
    def is_starting(self) -> bool:
        workers = (child.part for child in self._workers.values() if not child.running.done())
        leaders = (child.part for child in self.leaders.values() if not child.running.done())
        is_behind = any(worker.serving != list(worker.members) for worker in workers)
        return is_behind or not all(leader.is_ready for leader in leaders)

    def follow(self, catalogue: Catalogue) -> list[Record]:
        """Return the records that this node must change."""
        records = {record.id: record for record in catalogue.records.values()}
        self._follow_tasks(records)
        changed = [
            new for id in list(self.leaders) if (new := self._review_leader(id, records.get(id)))
        ]
        for id, record in records.items():
            if record.leadership.leader == self._node and id not in self.leaders:
                self._become_leader(record, catalogue.progress_of(record, self._context.reach_s()))
            is_news = id in self.leaders and id not in self._told_of_failure
            if is_news and catalogue.failure_of(record):
                self._told_of_failure.add(id)
                self.leaders[id].part.owes_gap = True
        self._follow_standbys(records)
        return changed

    def work(self) -> Work:
        workers = {id: child.part for (id, _), child in self._workers.items()}
        running = {id: one.serving for id, one in workers.items() if one.serving is not None}
        running.update({id: [] for id, child in self.leaders.items() if child.part.is_ready})
        late = {id: worker.late for id, worker in workers.items() if worker.late}
        return Work(running, dict(self._failed), late)

    async def stop(self, *, gently: bool) -> None:
        for child in self.leaders.values():
            child.part.ends_source = gently and not child.part.has_standby
        await self._tasks.stop()

    def _follow_tasks(self, records: dict[str, Record]) -> None:
        wanted: dict[tuple[str, int], tuple[Task, list[Record]]] = {}
        for record in records.values():
            for task in record.tasks:
                if task.node == self._node:
                    wanted.setdefault((task.id, task.rank), (task, []))[1].append(record)
        for key in [key for key in self._workers if key not in wanted]:
            self._workers.pop(key).running.cancel()
        ids = {id for id, _ in wanted} | records.keys()
        self._failed = {id: error for id, error in self._failed.items() if id in ids}
        self._told_of_failure &= ids
        for key, (task, users) in wanted.items():
            if key not in self._workers and task.id not in self._failed:
                self._start_task(key, task, users[0])
            if key in self._workers:
                copies = (one for one in users[0].tasks if one.stream == task.stream)
                is_senior = all(task.seniority <= one.seniority for one in copies)
                self._workers[key].part.outbox.is_senior = is_senior
            if task.is_shared and key in self._workers:
                worker = self._workers[key].part
                known = worker.members
                worker.members = {
                    one.computation: known.get(one.computation) or _member(one) for one in users
                }

    def _start_task(self, key: tuple[str, int], task: Task, record: Record) -> None:
        try:
            plan = parse(record.sql).plan
        except NexusNotifyError as error:  # a later release may have deployed it
            self._fail(task.id, record, error)
            return
        worker = Worker(task, plan, record.selection, record.timing, self._context)
        self._workers[key] = self._spawn(task.id, worker, worker.run(record.start), record)

    def _review_leader(self, id: str, record: Record | None) -> Record | None:
        child = self.leaders[id]
        leader, old = child.part, child.record.leadership
        if record is None:
            leader.ends_source = True
            self.leaders.pop(id).running.cancel()
            return None
        leadership = record.leadership
        if leadership.leader != self._node:
            self.leaders.pop(id).running.cancel()
            was_standby = (leadership.leader, leadership.leader_since) == (
                old.standby,
                old.term + 1,
            )
            if was_standby and not leader.has_acted_alone:
                return None
            # Two have led at once, and may have given one number to different rows.
            term = max(leadership.term, old.term) + 1
            return _with(record, replace(leadership, term=term, first_era=term))
        if leadership.leader_since != old.leader_since or not _may_go_on(leader.output, leadership):
            self.leaders.pop(id).running.cancel()
            self._begin_era(record, resume_point(leader.output))
            return None
        child.record, leader.term, leader.has_standby = (
            record,
            leadership.term,
            leadership.standby is not None,
        )
        if leader.is_stalled:
            return _with(record, replace(leadership, standby=None, term=leadership.term + 1))
        return None

    def _become_leader(self, record: Record, progress: ResumePoint) -> None:
        child = self._standbys.get(record.id)
        if child is None or child.part.output is None:
            leader, leadership = self._begin_era(record, progress), record.leadership
            if leadership.term and self._context.knows_disks():
                leader.on_recovered = partial(_resume, leader, leadership)
            return
        output = child.part.output
        child.running.cancel()
        if child.part.term + 1 == record.leadership.leader_since and _may_go_on(
            output, record.leadership
        ):
            self._start_leader(record, output)
        else:
            self._begin_era(record, resume_point(output))

    def _begin_era(self, record: Record, progress: ResumePoint) -> Leader:
        era = record.leadership.term * _ERAS_PER_TERM + self._rng.randrange(_ERAS_PER_TERM)
        output = OutputLog(era, progress.rows, dict(progress.positions), self._context.retention_s)
        output.apply_tables(unpack(progress.tables) if progress.tables else {})
        leader = self._start_leader(record, output)
        leader.may_have_lost = record.leadership.term > 0 and not progress.is_exact
        return leader

    def _start_leader(self, record: Record, output: OutputLog) -> Leader:
        place, leadership = record.selection.place, record.leadership
        query = record.id, _replication_stream(record), record.sql, record.timing
        rows = record.seed, record.event, place.crs if place else None
        config = LeaderConfig(
            *query, *rows, record.last_streams, record.rows_start, leadership.term
        )
        leader = Leader(config, output, self._context)
        leader.has_standby = leadership.standby is not None
        self.leaders[record.id] = self._spawn(record.id, leader, leader.run(), record)
        return leader

    def _follow_standbys(self, records: dict[str, Record]) -> None:
        wanted = {id: one for id, one in records.items() if one.leadership.standby == self._node}
        for id, child in list(self._standbys.items()):
            if id not in wanted or wanted[id].leadership != child.record.leadership:
                self._standbys.pop(id).running.cancel()
        for id, record in wanted.items():
            if id not in self._standbys:
                standby = Standby(
                    _replication_stream(record), record.leadership.term, self._context
                )
                self._standbys[id] = self._spawn(id, standby, standby.run(), record)

    def _spawn(
        self, id: str, part: T, work: Coroutine[Any, Any, None], record: Record
    ) -> Supervised[T]:
        async def run() -> None:
            try:
                await work
            except Exception as error:
                self._fail(id, record, error)

        running = self._tasks.spawn(run())
        running.add_done_callback(lambda _: work.close())  # it may be cancelled before it begins
        return Supervised(part, running, record)

    def _fail(self, id: str, record: Record, error: Exception) -> None:
        is_ours = isinstance(error, NexusNotifyError)
        self._failed[id] = (str(error) if is_ours else repr(error))[:1000]
        cause = None if is_ours else error
        log.error("the deployed query %s has failed: %s", record.name, error, exc_info=cause)


def resume_point(output: OutputLog, most: int | None = None) -> ResumePoint:
    tables = pack(output.save_tables(most)) if output.tables else b""
    return ResumePoint(output.rows, dict(output.positions), tables=tables)


def _resume(leader: Leader, leadership: Leadership, found: Recovered) -> None:
    """Carry the source on if the disks have all that the last leader did, or else use the rest."""
    output, is_last = found.output, found.is_whole and found.term + 1 == leadership.leader_since
    if is_last and found.state is State.LIVE and _may_go_on(output, leadership):
        leader.output, leader.trail, leader.may_have_lost = output, found.trail, False
    elif output.rows >= leader.output.rows:
        fresh = leader.output
        fresh.rows, fresh.positions, fresh.tables = output.rows, output.positions, output.tables


def _member(record: Record) -> "SharingQuery":
    from nexusnotify.query.flow.cells import SharingQuery

    assert record.selection.place
    places = from_text(record.start, now()).places
    return SharingQuery(record.selection.place, {s.hex(): at.seq for s, at in places.items()})


def _replication_stream(record: Record) -> str:
    return f"{record.id}/{record.leadership.leader[:8]}"


def _may_go_on(output: OutputLog, leadership: Leadership) -> bool:
    return output.era // _ERAS_PER_TERM >= leadership.first_era


def _with(record: Record, leadership: Leadership) -> Record:
    return replace(record, leadership=leadership, revision=record.revision + 1)
