"""An observation as the application reads it."""

from typing import cast

from nexusnotify.processing.subscription import DerivedSubscription
from nexusnotify.spatial.observer import Observer


class Observation(DerivedSubscription):
    """A subscription to what a detector finds. `NotificationReceiver.observe` makes these."""

    @property
    def event(self) -> str:
        """The event id of its notifications."""
        return self._observer.event

    @property
    def skipped(self) -> dict[str, int]:
        """How many notifications the detector was not given, by reason."""
        return dict(self._observer.skips.counts)

    @property
    def _unfinished(self) -> tuple[int, int]:
        return self._observer.unfinished()

    @property
    def _observer(self) -> Observer:
        return cast(Observer, self._consumer.processor.transformation)
