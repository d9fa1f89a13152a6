"""A subscription that hands over what a transformation makes of the notifications that match."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from nexusnotify.client.consumer import Callback, Consumer, GapCallback, Table, is_current
from nexusnotify.client.intake import Intake
from nexusnotify.client.reading.checkpoint import WITH_STATE, CheckpointFile
from nexusnotify.client.reading.selection import Selection
from nexusnotify.client.reading.times import Start
from nexusnotify.client.reading.tracker import CursorTracker
from nexusnotify.errors import InvalidArgument, LimitExceeded, NexusNotifyError
from nexusnotify.model import Gap
from nexusnotify.processing.keeper import StateKeeper
from nexusnotify.processing.processor import Processor
from nexusnotify.processing.results import ResultQueue
from nexusnotify.processing.transformation import Late, Transformation
from nexusnotify.tasks import Tasks
from nexusnotify.wire.places import Units


class DerivedConsumer(Consumer):
    keeper: StateKeeper | None
    on_late: Callback | None = None

    def __init__(
        self,
        name: str,
        transformation: Transformation,
        units: Units,
        start: Start,
        checkpoint: object,
        on_gap: GapCallback | None,
        table: Table,
        selection: Selection | None = None,
    ) -> None:
        intake, results = Intake(table, units), ResultQueue()
        tracker = CursorTracker(intake, start)
        source = f"{table.new_id():016x}{table.new_id():016x}"
        self.processor = Processor(transformation, intake, results, source)
        self._tasks = Tasks()
        keeper = None
        if checkpoint is not None:
            file = CheckpointFile(checkpoint, table.new_id(), WITH_STATE, selection)
            keeper = StateKeeper(file, self.processor, tracker)
        super().__init__(name, results, tracker, keeper, on_gap, table)
        self.intake = intake

    async def finish(self) -> None:
        self.check_open()
        self.processor.finishes |= self.intake.open
        self.table.detach(self.intake)
        if self.caller and not is_current(self.caller):
            await asyncio.wait([self.caller])

    async def move(self, area: Any) -> None:
        raise InvalidArgument(f"{self!r} cannot move; only a plain subscription can (open another)")

    def report_of(self, gap: Gap) -> tuple[Callable[[Any], object], Any]:
        if isinstance(gap, Late):
            return self.on_late or (lambda _: None), gap.notification
        return super().report_of(gap)

    def _begin(self) -> None:
        self._tasks.spawn(self._derive())

    def _end_after_queue(self) -> None:
        """The processor ends it. Unless finished, what is still open stays in the checkpoint."""

    async def _derive(self) -> None:
        ending: Callable[[], None] = self.end
        try:
            await self.processor.run(self._pass_on)
        except Exception as error:
            failure = NexusNotifyError(
                f"{self.processor.transformation.name} failed with {error!r}, so the subscription "
                "has stopped (mend it; with a checkpoint, it then goes on from before the failure)"
            )
            failure.__cause__ = error
            ending = partial(self.fail, error if isinstance(error, LimitExceeded) else failure)
            if self.keeper:
                self.keeper.spoilt = True
            self.table.withdraw(self.intake)
            self.intake.clear()
        if self.keeper:
            self.keeper._save_when_due()
        else:
            self._pass_on()
        self.processor.results.end_with(ending)

    def _pass_on(self) -> None:
        if self.keeper:
            self.keeper.save_soon()
        else:
            made, self.processor.made = self.processor.made, []
            self.processor.results.put(made)

    def stop(self, error: NexusNotifyError | None = None) -> None:
        super().stop(error)
        self._tasks.cancel()
        self.intake.clear()
