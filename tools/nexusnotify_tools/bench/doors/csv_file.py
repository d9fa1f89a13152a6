"""`nexusnotify pub --file`, beside a `csv.DictReader` loop."""

import csv
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from nexusnotify import InvalidArgument, Notification, NotificationReceiver
from nexusnotify_tools.bench.systems.base import Loop
from nexusnotify_tools.bench.systems.nexus import Nexus
from nexusnotify_tools.bench.systems.programs import python_module
from nexusnotify_tools.bench.tally import DAMAGED, Inbox
from nexusnotify_tools.bench.workload import Supply, Workload

_FLAGS = {"--key": "vehicle_id", "--time": "timestamp", "--lon": "longitude", "--lat": "latitude"}


class PubFile(Nexus):
    """The time is that of the whole command, from its start."""

    metered = ("servers", "receiver")  # the command has ended by then

    async def send(self, url: str, supply: Supply) -> None:
        (event,) = supply.workload.event_ids()
        flags = [f"{flag}={column}" for flag, column in _FLAGS.items()]
        with _written(supply.workload) as path:
            supply.start()
            words = "pub", event, f"--node={url}", f"--file={path}", *flags
            async with python_module("nexusnotify_tools.launchers.plain", *words) as command:
                await command.hear()

    async def _read(self, receiver: NotificationReceiver, inbox: Inbox) -> None:
        (tally,), rows = inbox.tallies, _parsed(_lines(inbox.workload))
        owed = enumerate(cycle([(key.strip(), time) for key, time, _ in rows]))

        def count(notification: Notification) -> None:
            number, row = next(owed)
            tally.add(number if (notification.key, notification.time) == row else DAMAGED)

        await receiver.subscribe(inbox.workload.patterns(), count)
        await inbox.stay()


class CsvLoop(Loop):
    name = "csv.DictReader loop"

    def seconds(self, workload: Workload) -> float:
        with _written(workload) as path, path.open(encoding="utf-8", newline="") as file:
            began = perf_counter()
            for _ in _parsed(file):
                pass
            return perf_counter() - began


def check_csv(path: Path) -> None:
    try:
        rows = list(_parsed(_lines(Workload(csv=path))))
        if not rows or not all(key.strip() and time.tzinfo for key, time, _ in rows):
            raise ValueError("it has no rows, a blank key or a time with no zone")
    except (KeyError, ValueError, TypeError, AttributeError, OSError, EOFError, csv.Error) as error:
        raise InvalidArgument(
            f"{path} cannot be used ({type(error).__name__}: {str(error)[:200]}); it needs commas, "
            f"UTF-8, and in every row {', '.join(_FLAGS.values())}, with times as in RFC 3339"
        ) from None


def _parsed(lines: Iterable[str]) -> Iterator[tuple[str, datetime, tuple[float, float]]]:
    for row in csv.DictReader(lines):
        location = float(row["longitude"]), float(row["latitude"])
        yield row["vehicle_id"], datetime.fromisoformat(row["timestamp"]), location


@contextmanager
def _written(workload: Workload) -> Iterator[Path]:
    """A file of the rows, repeated as often as the count needs."""
    header, *rows = _lines(workload)
    with TemporaryDirectory(prefix="nexusnotify-bench-") as folder:
        path = Path(folder, "rows.csv")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in (header, *islice(cycle(rows), workload.count)))
        yield path


def _lines(workload: Workload) -> list[str]:
    if not workload.csv:
        return list(islice(_day_of_buses(), (workload.count or 0) + 1))
    from xopen import xopen

    with xopen(workload.csv, encoding="utf-8-sig", threads=0) as file:
        return [text for line in file if (text := line.strip())]


def _day_of_buses() -> Iterator[str]:
    rng = random.Random(1)
    yield "vehicle_id,timestamp,speed,route_id,trip_id,latitude,longitude,trip_headsign"
    for bus in range(2200, 2360):
        time = datetime.fromisoformat("2024-02-07T06:00:00-06:00")
        y, x, route = rng.uniform(30.2, 30.4), rng.uniform(-97.8, -97.7), rng.randrange(1, 900)
        for step in range(300):
            time += timedelta(seconds=rng.randrange(20, 130))
            y, x = y + rng.gauss(0, 0.002), x + rng.gauss(0, 0.002)
            speed, trip = max(0.0, rng.gauss(6, 6)), 1_500_000 + bus * 10 + step // 40
            sign = ("", "NORTHBOUND", "SOUTHBOUND")[trip % 3]
            yield f"{bus},{time.isoformat()},{speed:.5f},{route},{trip},{y:.6f},{x:.6f},{sign}"
