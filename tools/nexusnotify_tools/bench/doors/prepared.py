"""A source whose notifications are made beforehand, as its yardstick's input is."""

import gc
from abc import abstractmethod
from datetime import datetime
from typing import Any

from nexusnotify import NotificationSource
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.workload import Supply, Workload

Row = tuple[str, datetime | None, tuple[float, float] | None, Any]  # key, time, location, data


class NexusPrepared(Nexus):
    @abstractmethod
    def _rows(self, workload: Workload) -> list[Row]: ...

    async def _publish(self, sources: list[NotificationSource], supply: Supply) -> None:
        (source,), (event,) = sources, supply.workload.event_ids()
        rows = self._rows(supply.workload)
        gc.freeze()  # or the collector would walk the rows again and again
        supply.start()
        for key, time, location, data in rows:
            await source.publish(event, data, key=key, time=time, location=location)
