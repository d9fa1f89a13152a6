"""Pushing a subscription to its callback: a page at a time, each until it has been taken."""

import asyncio
import itertools
import random
from typing import Any

from nexusnotify import NexusNotifyError
from nexusnotify.tasks import backoff_s, log
from nexusnotify_transports.soap.callbacks import Callback
from nexusnotify_transports.soap.contract import RECEIVER, action
from nexusnotify_transports.soap.faults import SOAP_11, Version
from nexusnotify_transports.soap.items import page_fields
from nexusnotify_transports.soap.reader import SoapReader

PUSH_COUNT = 100
LONGEST_PAUSE_S = 5.0
_OPERATION = "receiveNotifications"
_READ_S = 60.0


class Push:
    def __init__(self, callback: Callback, version: Version) -> None:
        self.error: str | None = None  # why the latest attempt failed
        self._callback = callback
        self._version = version
        self._rng = random.Random()
        content_type = f"{version.content_type}; charset=utf-8"
        self._headers = (
            {"Content-Type": content_type, "SOAPAction": f'"{action(_OPERATION)}"'}
            if version is SOAP_11
            else {"Content-Type": f'{content_type}; action="{action(_OPERATION)}"'}
        )

    async def run(self, subscription_id: str, reader: SoapReader, cursor: str) -> None:
        """Until it is cancelled, or the subscription ends."""
        batches = itertools.count(1)
        try:
            while True:
                page = await reader.after(cursor, PUSH_COUNT, _READ_S)
                if page:
                    await self._deliver(subscription_id, next(batches), page_fields(page))
                cursor = page.cursor
        except NexusNotifyError as error:
            log.info("a SOAP subscription with a callback has ended: %s", error)
        finally:
            await self._callback.close()

    async def _deliver(self, subscription_id: str, batch: int, page: dict[str, Any]) -> None:
        fields = {"subscriptionId": subscription_id, "batch": batch, **page}
        body = self._version.envelope(RECEIVER.request(_OPERATION, fields))
        for failures in itertools.count(1):
            self.error = await self._callback.post(body, self._headers)
            if self.error is None:
                return
            if failures == 1:
                log.info("a SOAP callback failed, and will be tried again: %s", self.error)
            await asyncio.sleep(backoff_s(failures, self._rng, LONGEST_PAUSE_S))
