"""The sample source of docker-compose.yml. It publishes 1, 2, 3 and so on, so that loss shows."""

import itertools
import logging
import time
from contextlib import suppress

from nexusnotify.sync import NotificationSource

PAUSE_S = 0.02


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # to show each change of node
    with NotificationSource(name="sample") as source:
        for number in itertools.count(1):
            source.publish("sample/count", number)
            time.sleep(PAUSE_S)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
