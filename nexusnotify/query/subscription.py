"""A query as the application reads it."""

from typing import cast

from nexusnotify.processing.subscription import DerivedSubscription
from nexusnotify.query.local import LocalQuery


class Query(DerivedSubscription):
    """A subscription to a query's rows. `NotificationReceiver.query` makes these."""

    @property
    def event(self) -> str:
        """The event id of its rows."""
        return self._query.event

    @property
    def late(self) -> int:
        """How many notifications came after their windows had been forgotten."""
        aggregation = self._query.aggregation
        return aggregation.late if aggregation else 0

    async def finish(self, *, incomplete: bool = False) -> None:
        """End for good: take no more in, and close the open windows. Reading ends after their rows.

        With `incomplete`, those rows are marked so. With a callback, this waits until that has had
        everything. Cancelling does not undo it.
        """
        self._query.is_cut_short = incomplete
        await super().finish()

    @property
    def _query(self) -> LocalQuery:
        return cast(LocalQuery, self._consumer.processor.transformation)
