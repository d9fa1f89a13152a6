"""Runs one task: takes pieces in, passes them through its operators, and publishes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from nexusnotify.client.inner import open_intake
from nexusnotify.client.intake import Intake
from nexusnotify.client.receiver import Receiver
from nexusnotify.client.subscription import Subscription
from nexusnotify.client.successor import Successor
from nexusnotify.geo.geometry import encode_place
from nexusnotify.query.flow import messaging
from nexusnotify.query.flow.inputs import UNSEEN, FromSources, FromTasks, Input
from nexusnotify.query.flow.merger import Merger
from nexusnotify.query.flow.outbox import ResultOutbox
from nexusnotify.query.flow.partials import Combining, Partials
from nexusnotify.query.flow.pieces import Piece, to_data
from nexusnotify.query.flow.task import Task
from nexusnotify.query.flow.windowing import Windowing
from nexusnotify.query.options import InputOptions, Timing
from nexusnotify.query.plan import Plan
from nexusnotify.query.rows import RowOperators
from nexusnotify.tasks import now
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter

if TYPE_CHECKING:
    from nexusnotify.query.flow.cells import Cells, SharingQuery

_BEAT_S = 0.4
_LONGEST_WAIT_S = 60.0  # for a source that is cut off


@dataclass(frozen=True)
class TaskContext:
    """What a compute node gives its tasks."""

    receiver: Receiver
    # From a private value, a term, a head and an event.
    new_source: Callable[[bytes | None, int, int, str], Successor]
    retention_s: float  # of what is kept in memory
    has_disk: bool
    knows_disks: Callable[[], bool]  # at any node
    reach_s: Callable[[], float]  # how far back a task that starts again may read


class Worker:
    """`members` are the queries that share the task, if it is one that can be shared."""

    def __init__(
        self, task: Task, plan: Plan, selection: InputOptions, timing: Timing, context: TaskContext
    ) -> None:
        self.members: Mapping[str, SharingQuery] = {}
        self.serving: list[str] | None = None  # once it has subscribed: the members that it has
        self._task, self._plan, self._selection, self._context = task, plan, selection, context
        self._rows = RowOperators(plan)
        # Two copies may close a window that far apart.
        keep_s = context.retention_s + 2 * timing.idle_s + _LONGEST_WAIT_S
        self.outbox = ResultOutbox(timing.max_state, keep_s)
        self._cells: Cells | None = None
        self._stateful: Windowing | Partials | None = None
        self._input: Input
        if task.reads is None:
            fragment = None if plan.window else task.fragment
            self._input = FromSources(is_scoped=task.scope is not None, fragment=fragment)
        else:
            reads, merger = task.reads, Merger({}, is_replay=task.rank > 0)
            spans_s = context.retention_s, context.reach_s
            self._input = FromTasks(merger, plan, reads.operator, reads.shares, *spans_s)
        if task.is_shared:
            from nexusnotify.query.flow import cells

            crs = selection.place.crs if selection.place else None
            self._stateful = self._cells = cells.Cells(plan, timing, task, self.outbox, crs)
        elif "partial" in task.operators:
            self._stateful = Partials(plan, timing)
        elif "aggregate" in task.operators:
            kind = Combining if task.reads and task.reads.operator == "partial" else Windowing
            self._stateful = kind(plan, timing, task, self.outbox)

    @property
    def late(self) -> int:
        return self._stateful.aggregation.late if self._stateful else 0

    @property
    def _has_backlog(self) -> bool:
        return self._stateful is not None and self._stateful.aggregation.has_backlog

    async def run(self, start: str) -> None:
        """It ends only by an error, or by being cancelled."""
        receiver, members = self._context.receiver, self.members
        if reads := self._task.reads:
            listening = open_intake(receiver, messaging.selector_of([reads.stream]), "retained")
        else:
            listening = open_intake(receiver, self._selector(), start, self._selection.units)
        subscription, intake = await listening
        source = self._context.new_source(None, 0, 0, messaging.PREFIX + self._task.stream)
        try:
            async with subscription:
                self._serve(members)
                await self._work(subscription, intake, source)
        finally:
            await source.abandon()

    async def _work(self, subscription: Subscription, intake: Intake, source: Successor) -> None:
        beat_at = 0.0
        while intake.open:
            if self._cells and list(self.members) != self.serving:
                members = self.members
                await subscription.move(self._cover())
                for name in [name for name in self.serving or () if name not in members]:
                    await source.unadvertise(self._event_of(name))
                self._serve(members)
            intake.listen()
            pieces = self._operate([] if self._has_backlog else self._input.take(intake), intake)
            if pieces or (self._task.beats and now() >= beat_at):
                beat_at = now() + _BEAT_S
                await self._send(source, pieces)
            await intake.pause(is_busy=self._has_backlog or self.outbox.has_backlog)
        await subscription.receive()  # raises what ended it

    def _operate(self, pieces: list[Piece], intake: Intake) -> list[Piece]:
        rows, task, stateful = self._rows, self._task, self._stateful
        if "filter" in task.operators:
            pieces = [piece.where(rows.passes) for piece in pieces]
        if isinstance(stateful, Partials):
            pieces = stateful.run(pieces, self._input)
        elif stateful:
            stateful.run(pieces, self._input)
            members = (self.serving or ()) if task.is_shared else [""]
            pieces = self.outbox.take(members, intake.heartbeat_s)
        elif not self._plan.window and task.rank:
            # Whoever reads on has heard of those sources, or they are in the logs.
            pieces = [piece for piece in pieces if piece.lane != UNSEEN]
        for piece in pieces:
            if "having" in task.operators:  # a refused result may retract a row
                piece.items = [r._replace(is_wanted=rows.is_wanted(r.content)) for r in piece.items]
            if "project" in task.operators:
                if self._plan.window:
                    piece.items = [
                        r._replace(content=rows.of_group(r.content)) for r in piece.items
                    ]
                else:
                    piece.items = [rows.of_reading(one) for one in piece.items]
                piece.lane = f"{task.fragment[0] if task.fragment else 0}/{piece.lane}"
        return pieces

    async def _send(self, source: Successor, pieces: list[Piece]) -> None:
        task = self._task
        by_member: dict[str, list[object]] = {} if task.is_shared else {"": []}
        for piece in pieces:
            by_member.setdefault(piece.member, []).append(to_data(piece, task.operators[-1]))
        shares = task.shares if self._input.is_whole else ()
        for member, data in by_member.items():
            await messaging.send(source, self._event_of(member), (task.rank, shares, data))

    def _event_of(self, member: str) -> str:
        return messaging.PREFIX + self._task.stream + (member and f"/{member}")

    def _serve(self, members: "Mapping[str, SharingQuery]") -> None:
        self.serving = list(members)
        if self._cells:
            self._cells.set_members(members)

    def _selector(self) -> Selector:
        selection = self._selection
        if selection.place and self._cells:
            crs = selection.place.crs
            place = Filter(encode_place(self._cover(), crs, "area"), crs=crs)
            selection = InputOptions(place, selection.units)
        return msgspec.structs.replace(selection.selector(self._plan), scope=self._task.scope)

    def _cover(self) -> object:
        from nexusnotify.query.flow.cells import cover

        return cover([member.place for member in self.members.values()])
