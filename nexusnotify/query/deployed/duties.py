"""What one compute node runs. It is started and stopped to match the stored records."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from nexusnotify.environment import current_environment
from nexusnotify.errors import NexusNotifyError
from nexusnotify.log.cursor import from_text
from nexusnotify.query.deployed.records import Catalogue, Outlet, Progress, Record, Work
from nexusnotify.query.flow.journal import Deputy, Journal
from nexusnotify.query.flow.lead import Lead, Mandate
from nexusnotify.query.flow.task import Task
from nexusnotify.query.flow.worker import Ground, Worker
from nexusnotify.query.sql.parser import parse
from nexusnotify.tasks import Tasks, log, now

if TYPE_CHECKING:
    from nexusnotify.query.flow.cells import Member

T = TypeVar("T")

_ERAS_PER_TERM = 2**32  # two sides of a partition may begin one in the same term


@dataclass
class Duty(Generic[T]):
    part: T
    running: asyncio.Task[None]
    record: Record  # as last seen


class Duties:
    def __init__(self, node: str, ground: Ground) -> None:
        self.leads: dict[str, Duty[Lead]] = {}
        self._node = node
        self._ground = ground
        self._rng = current_environment().rng
        self._workers: dict[tuple[str, int], Duty[Worker]] = {}
        self._deputies: dict[str, Duty[Deputy]] = {}
        self._failed: dict[str, str] = {}
        self._told_of_failure: set[str] = set()
        self._tasks = Tasks()

    @property
    def is_starting(self) -> bool:
        workers = (duty.part for duty in self._workers.values() if not duty.running.done())
        leads = (duty.part for duty in self.leads.values() if not duty.running.done())
        is_behind = any(worker.serving != list(worker.members) for worker in workers)
        return is_behind or not all(lead.is_ready for lead in leads)

    def follow(self, catalogue: Catalogue) -> list[Record]:
        """Return the records that this node must change."""
        records = {record.id: record for record in catalogue.records.values()}
        self._follow_tasks(records)
        changed = [
            new for id in list(self.leads) if (new := self._review_lead(id, records.get(id)))
        ]
        for id, record in records.items():
            if record.outlet.lead == self._node and id not in self.leads:
                self._take_the_lead(record, catalogue.progress_of(record, self._ground.retention_s))
            is_news = id in self.leads and id not in self._told_of_failure
            if is_news and catalogue.failure_of(record):
                self._told_of_failure.add(id)
                self.leads[id].part.owes_gap = True
        self._follow_deputies(records)
        return changed

    def work(self) -> Work:
        workers = {id: duty.part for (id, _), duty in self._workers.items()}
        running = {id: one.serving for id, one in workers.items() if one.serving is not None}
        running.update({id: [] for id, duty in self.leads.items() if duty.part.is_ready})
        late = {id: worker.late for id, worker in workers.items() if worker.late}
        return Work(running, dict(self._failed), late)

    async def stop(self, *, gently: bool) -> None:
        for duty in self.leads.values():
            duty.part.ends_source = gently and not duty.part.has_deputy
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
        worker = Worker(task, plan, record.selection, record.timing, self._ground)
        self._workers[key] = self._duty(task.id, worker, worker.run(record.start), record)

    def _review_lead(self, id: str, record: Record | None) -> Record | None:
        duty = self.leads[id]
        lead, old = duty.part, duty.record.outlet
        if record is None:
            lead.ends_source = True
            self.leads.pop(id).running.cancel()
            return None
        outlet = record.outlet
        if outlet.lead != self._node:
            self.leads.pop(id).running.cancel()
            is_heir = (outlet.lead, outlet.lead_since) == (old.deputy, old.term + 1)
            if is_heir and not lead.has_acted_alone:
                return None
            # Two have led at once, and may have given one number to different rows.
            term = max(outlet.term, old.term) + 1
            return _with(record, replace(outlet, term=term, first_era=term))
        if outlet.lead_since != old.lead_since or not _may_go_on(lead.journal, outlet):
            self.leads.pop(id).running.cancel()
            self._begin_era(record, Progress(lead.journal.rows, dict(lead.journal.positions)))
            return None
        duty.record, lead.term, lead.has_deputy = record, outlet.term, outlet.deputy is not None
        if lead.is_stalled:
            return _with(record, replace(outlet, deputy=None, term=outlet.term + 1))
        return None

    def _take_the_lead(self, record: Record, progress: Progress) -> None:
        duty = self._deputies.get(record.id)
        if duty is None or duty.part.journal is None:
            self._begin_era(record, progress)
            return
        journal = duty.part.journal
        duty.running.cancel()
        if duty.part.term + 1 == record.outlet.lead_since and _may_go_on(journal, record.outlet):
            self._lead(record, journal)
        else:
            self._begin_era(record, Progress(journal.rows, journal.positions))

    def _begin_era(self, record: Record, progress: Progress) -> None:
        era = record.outlet.term * _ERAS_PER_TERM + self._rng.randrange(_ERAS_PER_TERM)
        journal = Journal(era, progress.rows, dict(progress.positions), self._ground.retention_s)
        self._lead(record, journal).owes_gap = record.outlet.term > 0 and not progress.is_exact

    def _lead(self, record: Record, journal: Journal) -> Lead:
        place, outlet = record.selection.place, record.outlet
        about = _line(record), record.seed, record.event, place.crs if place else None
        mandate = Mandate(*about, record.last_streams, record.rows_start, outlet.term)
        lead = Lead(mandate, journal, self._ground)
        lead.has_deputy = outlet.deputy is not None
        self.leads[record.id] = self._duty(record.id, lead, lead.run(), record)
        return lead

    def _follow_deputies(self, records: dict[str, Record]) -> None:
        wanted = {id: one for id, one in records.items() if one.outlet.deputy == self._node}
        for id, duty in list(self._deputies.items()):
            if id not in wanted or wanted[id].outlet != duty.record.outlet:
                self._deputies.pop(id).running.cancel()
        for id, record in wanted.items():
            if id not in self._deputies:
                deputy = Deputy(_line(record), record.outlet.term, self._ground)
                self._deputies[id] = self._duty(id, deputy, deputy.run(), record)

    def _duty(self, id: str, part: T, work: Coroutine[Any, Any, None], record: Record) -> Duty[T]:
        async def run() -> None:
            try:
                await work
            except Exception as error:
                self._fail(id, record, error)

        running = self._tasks.spawn(run())
        running.add_done_callback(lambda _: work.close())  # it may be cancelled before it begins
        return Duty(part, running, record)

    def _fail(self, id: str, record: Record, error: Exception) -> None:
        is_ours = isinstance(error, NexusNotifyError)
        self._failed[id] = (str(error) if is_ours else repr(error))[:1000]
        cause = None if is_ours else error
        log.error("the deployed query %s has failed: %s", record.name, error, exc_info=cause)


def _member(record: Record) -> "Member":
    from nexusnotify.query.flow.cells import Member

    assert record.selection.place
    places = from_text(record.start, now()).places
    return Member(record.selection.place, {s.hex(): at.seq for s, at in places.items()})


def _line(record: Record) -> str:
    return f"{record.id}/{record.outlet.lead[:8]}"


def _may_go_on(journal: Journal, outlet: Outlet) -> bool:
    return journal.era // _ERAS_PER_TERM >= outlet.first_era


def _with(record: Record, outlet: Outlet) -> Record:
    return replace(record, outlet=outlet, revision=record.revision + 1)
