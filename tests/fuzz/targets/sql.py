"""Queries: parsed, explained, and run on a few readings."""

import msgspec

from nexusnotify.errors import InvalidQuery
from nexusnotify.model import Notification
from nexusnotify.query.explain import explain
from nexusnotify.query.plan import Plan, fingerprint
from nexusnotify.query.rows import RowOperators
from nexusnotify.query.sql.parser import parse
from tests.fuzz.samples import DATA, TIME
from tests.fuzz.target import encoded, text_of
from tests.fuzz.targets.conditions import TEXTS

_READINGS = [
    Notification(
        event="bus/1", data=data, key="k", time=TIME, source="00" * 16, source_name="", seq=1
    )
    for data in DATA
]
_QUERIES = (
    *(f'SELECT * FROM "bus/*" WHERE {text}' for text in TEXTS),
    "SELECT -speed * 2 / 3 % 5 + 1 AS v, round(abs(speed), 1), coalesce(route, 'none') FROM bus",
    "SELECT CASE WHEN speed > 1 THEN lower(route) ELSE NULL END AS c, stops[0] FROM a, b;",
    'EXPLAIN SELECT key, window_start, avg(speed) AS mean, count(*) AS n FROM "bus/*" '
    "WHERE floor(speed) < 60 GROUP BY key, TUMBLE(time, INTERVAL '10' MINUTE) HAVING n >= 3",
    "SELECT route, max(speed) FROM a GROUP BY 1, HOP(time, INTERVAL 1 HOUR, INTERVAL 2 HOURS)",
    "SELECT first(speed), stddev(speed) FROM a GROUP BY SESSION(time, INTERVAL '1.5 seconds')",
    "SELECT sum(speed) FROM a GROUP BY key, COUNT_WINDOW(10)",
)


def check_query(data):
    try:
        plan = parse(text_of(data)).plan
    except InvalidQuery:
        return False
    again = msgspec.msgpack.decode(msgspec.msgpack.encode(plan), type=Plan)
    assert fingerprint(again) == fingerprint(plan)
    assert explain(plan)
    rows = RowOperators(plan)
    for reading in rows.filtered(_READINGS):
        if plan.window is None:
            rows.of_reading(reading)
    return True


CHECKS = [(check_query, encoded(*_QUERIES))]
