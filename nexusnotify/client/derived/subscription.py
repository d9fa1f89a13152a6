"""A subscription that hands over what a transformation makes of the notifications that match."""

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from nexusnotify.client.closing import is_current
from nexusnotify.client.derived.intake import Intake
from nexusnotify.client.derived.keeper import StateKeeper
from nexusnotify.client.derived.outlet import Outlet
from nexusnotify.client.derived.pump import Pump
from nexusnotify.client.derived.transformation import Aside, Transformation
from nexusnotify.client.reading.bookmark import Bookmark
from nexusnotify.client.reading.checkpoint import WITH_STATE, CheckpointFile
from nexusnotify.client.reading.orders import Orders
from nexusnotify.client.reading.selection import Selection
from nexusnotify.client.subscription import Callback, GapCallback, Subscription
from nexusnotify.errors import InvalidArgument, LimitExceeded, NexusNotifyError
from nexusnotify.model import Gap
from nexusnotify.tasks import Tasks


class DerivedSubscription(Subscription):
    _keeper: StateKeeper | None
    _on_aside: Callback | None = None

    def __init__(
        self,
        patterns: tuple[str, ...],
        transformation: Transformation,
        start: str,
        checkpoint: object,
        on_gap: GapCallback | None,
        orders: Orders,
        selection: Selection | None = None,
    ) -> None:
        intake, outlet = Intake(next(orders.numbers), orders.progressed), Outlet()
        bookmark = Bookmark(intake, start)
        source = f"{orders.new_id():016x}{orders.new_id():016x}"
        self._pump = Pump(transformation, intake, outlet, source)
        self._tasks = Tasks()
        keeper = None
        if checkpoint is not None:
            file = CheckpointFile(checkpoint, orders.new_id(), WITH_STATE, selection)
            keeper = StateKeeper(file, self._pump, bookmark)
        super().__init__(patterns, outlet, bookmark, keeper, on_gap, orders)
        self._ordered = intake

    async def finish(self) -> None:
        """End for good: take no more in, and close what is open. Reading ends after the last.

        With a callback, this waits until that has had everything. Cancelling does not undo it.
        """
        self._check_open()
        self._pump.finishes |= self._ordered.open
        self._orders.detach(self._ordered)
        self._ordered.stop_taking()
        if self._caller and not is_current(self._caller):
            await asyncio.wait([self._caller])

    async def move(self, area: Any) -> None:
        raise InvalidArgument(f"{self!r} cannot move; only a plain subscription can (open another)")

    def _report_of(self, gap: Gap) -> tuple[Callable[[Any], object], Any]:
        if isinstance(gap, Aside):
            return self._on_aside or (lambda _: None), gap.notification
        return super()._report_of(gap)

    def _begin(self) -> None:
        self._tasks.spawn(self._derive())

    def _stop_taking(self) -> None:
        """The pump ends it. Unless it was finished, what is still open stays in the checkpoint."""

    def _unread(self) -> Counter[str]:
        return super()._unread() + self._ordered.unread()

    async def _derive(self) -> None:
        ending = self._end
        try:
            await self._pump.run(self._orders.connection, self._pass_on)
        except Exception as error:
            failure = NexusNotifyError(
                f"{self._pump.transformation.name} failed with {error!r}, so the subscription has "
                "stopped (mend it; with a checkpoint, it then goes on from before the failure)"
            )
            failure.__cause__ = error
            ending = partial(self._fail, error if isinstance(error, LimitExceeded) else failure)
            if self._keeper:
                self._keeper.spoilt = True
            self._orders.detach(self._ordered)
            self._ordered.clear()
            self._orders.withdraw(self._ordered)
        if self._keeper:
            self._keeper._save_when_due()
        else:
            self._pass_on()
        self._pump.outlet.end_with(ending)

    def _pass_on(self) -> None:
        if self._keeper:
            self._keeper.save_soon()
        else:
            made, self._pump.made = self._pump.made, []
            self._pump.outlet.put(made)

    def _stop(self, error: NexusNotifyError | None) -> None:
        super()._stop(error)
        self._tasks.cancel()
        self._ordered.clear()
