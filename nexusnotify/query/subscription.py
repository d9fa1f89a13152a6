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
        """How many notifications came too late to be in any row."""
        aggregation = self._query.aggregation
        return aggregation.late if aggregation else 0

    @property
    def _query(self) -> LocalQuery:
        return cast(LocalQuery, self._consumer.processor.transformation)
