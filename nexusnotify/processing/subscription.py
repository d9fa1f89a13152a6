"""What an observation and a query have in common, as the application reads them."""

from nexusnotify.client.subscription import Subscription
from nexusnotify.processing.consumer import DerivedConsumer


class DerivedSubscription(Subscription):
    _consumer: DerivedConsumer

    async def finish(self) -> None:
        """End for good: take no more in, and close what is open. Reading ends after the last.

        With a callback, this waits until that has had everything. Cancelling does not undo it.
        """
        await self._consumer.finish()
