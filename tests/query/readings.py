"""Readings for queries, and the rows that a plain batch calculation gives for them."""

import math
import random
import statistics
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

BASE = datetime(2004, 3, 1, tzinfo=UTC)
COLUMNS = (
    "key, window_start, window_end, count(*) AS n, sum(v) AS total, avg(v) AS mean, min(v) AS low, "
    "max(v) AS high, stddev(v) AS spread, first(v) AS earliest, last(v) AS latest"
)
WINDOWS = {
    "tumble": "TUMBLE(time, INTERVAL '60' SECOND)",
    "hop": "HOP(time, INTERVAL '40' SECOND, INTERVAL '100' SECOND)",
    "session": "SESSION(time, INTERVAL '12' SECOND)",
    "count": "COUNT_WINDOW(7)",
}


class Reading(NamedTuple):
    at_s: float
    key: str
    v: float
    place: tuple[float, float] = (0.0, 0.0)


def at(seconds: float) -> datetime:
    return BASE + timedelta(seconds=seconds)


def sql_for(kind: str, where: str = "", having: str = "") -> str:
    return f'SELECT {COLUMNS} FROM "lab/*" {where} GROUP BY key, {WINDOWS[kind]} {having}'


def some_readings(seed: object, count: int, keys: int = 4) -> list[Reading]:
    """In order, and no two at one time."""
    rng, made, time_s = random.Random(str(seed)), [], 0.0
    for _ in range(count):
        time_s += rng.choice([0.25, 0.5, 1, 2, 2, 3, 30 * (rng.random() < 0.1) + 1])
        place = rng.uniform(0, 100), rng.uniform(0, 80)
        made.append(Reading(time_s, f"k{rng.randrange(keys)}", rng.uniform(-10, 50), place))
    return made


def shuffled(readings: list[Reading], within_s: float, seed: object = 0) -> list[Reading]:
    rng = random.Random(str(seed))
    return sorted(readings, key=lambda one: one.at_s + rng.uniform(0, within_s))


async def publish(source, readings, event: str = "lab/air") -> None:
    for one in readings:
        await source.publish(
            event, {"v": one.v}, key=one.key, time=at(one.at_s), location=one.place
        )


def batch_rows(kind: str, readings: list[Reading]) -> list[dict]:
    rows = []
    for key in sorted({one.key for one in readings}):
        own = sorted(one for one in readings if one.key == key)
        for start_s, end_s, inside in _windows(kind, own):
            values = [one.v for one in inside]
            rows.append(
                {
                    "key": key,
                    "window_start": at(start_s),
                    "window_end": at(end_s),
                    "n": len(values),
                    "total": math.fsum(values),
                    "mean": statistics.fmean(values),
                    "low": min(values),
                    "high": max(values),
                    "spread": statistics.stdev(values) if len(values) > 1 else None,
                    "earliest": values[0],
                    "latest": values[-1],
                }
            )
    return rows


def _windows(kind: str, own: list[Reading]):
    if kind == "count":
        runs = [own[start : start + 7] for start in range(0, len(own), 7)]
        return [(run[0].at_s, run[-1].at_s, run) for run in runs]
    if kind == "session":
        runs = [[own[0]]]
        for one in own[1:]:
            if one.at_s - runs[-1][-1].at_s >= 12:
                runs.append([])
            runs[-1].append(one)
        return [(run[0].at_s, run[-1].at_s + 12, run) for run in runs]
    slide, size = (60, 60) if kind == "tumble" else (40, 100)
    starts = range(-3 * slide, int(own[-1].at_s) + 1, slide)
    found = ((s, s + size, [one for one in own if s <= one.at_s < s + size]) for s in starts)
    return [window for window in found if window[2]]


def assert_same_rows(got: list[dict], wanted: list[dict]) -> None:
    def in_order(rows):
        return sorted(rows, key=lambda row: (row["key"], row["window_start"]))

    assert wanted
    assert [(r["key"], r["window_start"]) for r in in_order(got)] == [
        (r["key"], r["window_start"]) for r in in_order(wanted)
    ]
    for one, other in zip(in_order(got), in_order(wanted), strict=True):
        assert one.keys() == other.keys(), (one, other)
        for name, value in other.items():
            is_close = isinstance(value, float) and math.isclose(one[name], value, rel_tol=1e-9)
            assert is_close or one[name] == value, (name, one, other)


def final(rows) -> list[dict]:
    """The last row of each window, having checked that its revisions are numbered from 1."""
    last, counts = {}, Counter()
    for row in rows:
        name = row.key, row.time
        assert row.headers == ({"revision": str(counts[name])} if counts[name] else {})
        last[name], counts[name] = row.data, counts[name] + 1
    return [data for data in last.values() if not data.get("retracted")]
