"""The sample receiver of docker-compose.yml. It checks the source's count, and prints totals."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

from nexusnotify import Timeout
from nexusnotify.sync import NotificationReceiver

REPORT_EVERY_S = 2.0


@dataclass
class Tally:
    """It goes by the data alone, so it would also show a loss that no gap reported."""

    received: int = 0
    missing: int = 0
    repeated: int = 0
    highest: dict[str, int] = field(default_factory=dict)

    def add(self, source: str, number: int) -> None:
        highest = self.highest.get(source, number - 1)  # the source may be older than we are
        self.received += 1
        if number > highest:
            self.missing += number - highest - 1
            self.highest[source] = number
        else:
            self.repeated += 1

    def __str__(self) -> str:
        return f"received {self.received}, missing {self.missing}, repeated {self.repeated}"


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # gaps, and changes of node
    tally = Tally()
    with NotificationReceiver(connect_timeout=None) as receiver:
        counts = receiver.subscribe("sample/count")
        while True:
            time.sleep(REPORT_EVERY_S)
            with suppress(Timeout):  # totals that stand still are how a partition shows
                for notification in counts.receive_many(100_000, timeout=0):
                    tally.add(notification.source, notification.data)
            print(tally)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
