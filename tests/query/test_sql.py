"""What statements mean: names, windows, aggregates, the split of WHERE, and EXPLAIN."""

import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgpack
import msgspec
import pytest
import sqlglot

from nexusnotify.model import Notification
from nexusnotify.query.explain import explain
from nexusnotify.query.expressions import of_group, of_notification
from nexusnotify.query.plan import KEY, Aggregate, Plan, Window, fingerprint
from nexusnotify.query.sql.parser import parse
from nexusnotify.where.parser import parse as parse_condition
from nexusnotify.where.tree import RESERVED

NOON = datetime(2024, 5, 17, 12, tzinfo=UTC)
SECOND = 1_000_000
EXAMPLE = """
SELECT key, window_start, avg(temperature) AS mean, count(*) AS n
FROM "lab/*" WHERE temperature < 60
GROUP BY key, TUMBLE(time, INTERVAL '10' MINUTE)
"""


def plan_of(sql):
    return parse(sql).plan


def field(*steps):
    return ["field", ["data", *steps]]


def test_a_plan_never_changes_since_checkpoints_hold_its_hash():
    plan, is_explained = parse(EXAMPLE)
    assert not is_explained
    assert plan == Plan(
        patterns=("lab/*",),
        pushed=parse_condition("temperature < 60"),
        condition=None,
        keys=(KEY,),
        window=Window("tumble", 600 * SECOND, 600 * SECOND),
        aggregates=(Aggregate("avg", field("temperature")), Aggregate("count", None)),
        having=None,
        columns=(
            ("key", ["slot", 0]),
            ("window_start", ["slot", 3]),
            ("mean", ["slot", 1]),
            ("n", ["slot", 2]),
        ),
    )
    assert parse(f"explain {EXAMPLE};") == (plan, True)


def test_spelling_does_not_change_a_plan():
    one = plan_of(
        "SELECT key, stddev(t), CEIL(max(t)) AS top FROM 'b', a WHERE x > 1 AND t + 1 <> 2 AND "
        "(u * 2 IN (1, 2) OR v) AND y AND time < TIMESTAMP '2024-05-17 14:00+02:00' "
        "GROUP BY key, HOP(time, INTERVAL '1' HOUR, INTERVAL '10' MINUTE) "
        "HAVING min(t) > 0 AND sum(t) > 0"
    )
    other = plan_of(
        """select key, STDDEV_SAMP( data.t ), ceiling(MAX("t")) top -- a comment
        from "a", "b", a where (y and (v or u*2 in (2, 1))) and /* another */ (t+1) != 2
        and time < timestamp '2024-05-17 12:00' and 1 < x
        group by hop(time, interval '600 seconds', interval 60 minutes), 1
        having sum(t) > 0 and min(t) > 0;"""
    )
    assert one == other
    assert fingerprint(one) == fingerprint(other)
    encoded = msgpack.packb(msgspec.to_builtins(one, builtin_types=[bytes]))
    assert msgspec.msgpack.decode(encoded, type=Plan) == one


def test_names_read_the_notification_and_data_reads_its_fields():
    data = {"time": "t", "key": "k", "seq": "s", "gps": {"fix": [1, 2]}, "window_end": 5}
    notification = Notification(
        "lab/air",
        data,
        key="room",
        time=NOON,
        location=(3.0, 4.0),
        headers={"trace-id": "7"},
        source="abc",
        source_name="probe",
        seq=9,
    )
    plan = plan_of(
        """SELECT *, time, event, source, source_name, seq, key, location.coordinates[1] AS y,
        location, headers."trace-id", data.time AS a, "seq" AS b, data.key AS c, gps.fix,
        gps.fix[-1], window_end, absent, Time, data FROM lab"""
    )
    assert {name: of_notification(one)(notification) for name, one in plan.columns} == {
        "*": data,
        "time": NOON,
        "event": "lab/air",
        "source": "abc",
        "source_name": "probe",
        "seq": 9,
        "key": "room",
        "y": 4.0,
        "location": {"type": "Point", "coordinates": [3.0, 4.0]},
        "trace-id": "7",
        "a": "t",
        "b": "s",
        "c": "k",
        "fix": [1, 2],
        "gps.fix[-1]": 2,
        "window_end": 5,
        "absent": None,
        "Time": None,
        "data": data,
    }


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("AVG( temperature )", "avg(temperature)"),
        ("Count(*)", "count(*)"),
        ('max("max speed")', 'max("max speed")'),
        ("max(data.time)", "max(data.time)"),
        ("sum((a+b)*c)/ -2", "sum((a + b) * c) / -2"),
        ("sum(a-(b-c))", "sum(a - (b - c))"),
        ("last(cast(a as bigint))", "last(CAST(a AS INTEGER))"),
        ("count(case when not a is null then 1 end)", "count(CASE WHEN a IS NOT NULL THEN 1 END)"),
        (f"min({'a' * 200})", f"min({'a' * 200})"),
        ("count(*) AS from", "from"),
        ('count(*) "a b"', "a b"),
        ("incomplete AS incomplete", "incomplete"),
    ],
)
def test_a_column_is_named_by_its_alias_or_normal_spelling(written, name):
    assert plan_of(f"SELECT {written} FROM a GROUP BY COUNT_WINDOW(2)").columns[0][0] == name


def test_every_word_that_sqlglot_knows_is_a_name_where_that_is_unambiguous():
    source = (Path(sqlglot.__file__).parent / "parser.py").read_text()
    words = {*re.findall(r'"([A-Z_]+)"', source), *sqlglot.Tokenizer.KEYWORDS} - RESERVED
    others = {"time", "data", "key", "location", "source", "event"}
    others |= {"current_date", "current_time", "current_timestamp"}
    names = sorted({word.lower() for word in words if word.isidentifier()} - others)
    assert {"order", "end", "value", "values", "date", "count", "first", "case"} < set(names)
    template = "SELECT @, sum(@) AS z FROM a WHERE 1 IN (@, (@) * 2) AND @.@ > 1 GROUP BY (@), "
    template += "SESSION(time, INTERVAL 1 SECOND)"
    expected = repr(plan_of(template.replace("@", "NAME")).columns)
    for name in [*names, "session", "tumble"]:
        plan = plan_of(template.replace("@", name))
        assert repr(plan.columns) == expected.replace("NAME", name)
        assert plan.keys == (field(name),) == (plan.aggregates[0].argument,)
        assert plan.pushed == parse_condition(f'"{name}"."{name}" > 1')


def test_keywords_and_names_stand_side_by_side():
    bare = "SELECT from, CASE else WHEN when THEN then ELSE end END AS end FROM a WHERE where"
    marked = 'SELECT "from", CASE "else" WHEN data.when THEN "then" ELSE "end" END AS "end" FROM a'
    assert plan_of(bare) == plan_of(marked + ' WHERE "where"')
    assert plan_of("SELECT end - start, case - 1 FROM a").columns == (
        ("end - start", ["-", field("end"), field("start")]),
        ("case - 1", ["-", field("case"), ["value", 1]]),
    )


@pytest.mark.parametrize(
    ("interval", "length"),
    [
        ("'10' MINUTE", 600 * SECOND),
        ("10 MINUTES", 600 * SECOND),
        ("'10 minutes'", 600 * SECOND),
        ("'10min'", 600 * SECOND),
        ("'0.5' SECOND", SECOND // 2),
        (".5 second", SECOND // 2),
        ("1.1 seconds", 1_100_000),
        ("'1' MILLISECOND", 1000),
        ("'1 hour 30 minutes'", 5400 * SECOND),
        ("1 DAY", 86_400 * SECOND),
        ("'2 Weeks'", 14 * 86_400 * SECOND),
    ],
)
def test_intervals_are_read_as_people_write_them(interval, length):
    plan = plan_of(f"SELECT count(*) FROM a GROUP BY SESSION(time, INTERVAL {interval})")
    assert plan.window == Window("session", length, length)


def test_the_longer_interval_of_a_hop_is_its_size():
    for lengths in ("10000 SECOND, INTERVAL 3 SECOND", "3 SECOND, INTERVAL 10000 SECOND"):
        plan = plan_of(f"SELECT count(*) FROM a GROUP BY HOP(time, INTERVAL {lengths})")
        assert plan.window == Window("hop", 10_000 * SECOND, 3 * SECOND)


def test_groups_are_read_by_slots_and_each_aggregate_is_listed_once():
    plan = plan_of(
        """SELECT floor(t / 10) AS t, key AS k, sum(x) / count(*) AS mean, sum(x), sum(1),
        sum(TRUE), window_end, incomplete FROM a GROUP BY t, 2, key, COUNT_WINDOW(5)
        HAVING mean > 2 AND max(t) < 50 AND floor(t / 10) = 3 AND t = 3 AND NOT incomplete"""
    )
    assert plan.window == Window("count", 5, 5)
    assert plan.keys == (["floor", ["/", field("t"), ["value", 10]]], KEY)
    assert [one.function for one in plan.aggregates] == ["sum", "count", "sum", "sum", "max"]
    assert plan.aggregates[-1].argument == field("t")
    group = [3, "room", 10, 4, 4, None, 35, None, NOON, False]
    row = [of_group(one)(group) for _, one in plan.columns]
    assert row == [3, "room", 2.5, 10, 4, None, NOON, False]
    assert of_group(plan.having)(group) is True
    assert of_group(plan.having)([*group[:-1], True]) is False


def test_a_key_is_the_field_beside_an_aggregate_of_its_name():
    assert plan_of("SELECT avg(t) AS t FROM a GROUP BY t, COUNT_WINDOW(2)").keys == (field("t"),)


def test_a_constant_key_leaves_patterns_alone():
    plan = plan_of("SELECT 'a', last(s) LIKE 'a' FROM a GROUP BY 1, COUNT_WINDOW(2)")
    assert [of_group(one)(["a", "a", None, None, False]) for _, one in plan.columns] == ["a", True]


@pytest.mark.parametrize(
    ("where", "pushed", "rest"),
    [
        ("a > 1 AND (key = 'k' AND a + 1 > 2)", "a > 1 AND key = 'k'", "a + 1 > 2"),
        ("a > 1 OR a + 1 > 2", None, "a > 1 OR a + 1 > 2"),
        ("seq > 1 AND data.seq > 2 AND \"event\" = 'e'", "seq > 2 AND event = 'e'", "seq > 1"),
        ("a > 1 OR source = 's'", None, "a > 1 OR source = 's'"),
        ("location.type = 'Point'", None, "location.type = 'Point'"),
        ("a IN (1, seq)", None, "a IN (1, seq)"),
        ("NOT (a OR b) AND CONTAINS(c, 'x')", "NOT a AND NOT b AND CONTAINS(c, 'x')", None),
        ("TRUE", None, None),
        ("1 = 2", "FALSE", None),
    ],
)
def test_what_a_condition_can_say_goes_to_the_source(where, pushed, rest):
    plan = plan_of(f"SELECT * FROM a WHERE {where}")
    assert plan.pushed == (pushed and parse_condition(pushed))
    assert plan.condition == (rest and plan_of(f"SELECT {rest} AS x FROM a").columns[0][1])


def test_explain_follows_the_flow():
    assert explain(
        plan_of(
            """SELECT key, (a + b) * 2 AS twice, avg(t) AS "the mean" FROM 'lab/*', hall
            WHERE t < 60 AND data.seq NOT IN (1, 2) AND t * 2 > seq AND note <> 'a\nb'
            GROUP BY key, a + b, HOP(time, INTERVAL 90 SECONDS, INTERVAL 1 HOUR)
            HAVING count(*) > 1"""
        )
    ) == [
        'scan "hall", "lab/*", filtered at the source\'s node by '
        "t < 60 AND data.seq NOT IN (1, 2) AND note <> 'a\\nb'",
        "filter t * 2 > seq",
        "window hopping, of 1 hour every 90 seconds, by key, a + b: avg(t), count(*)",
        "having count(*) > 1",
        'project key, (a + b) * 2 AS twice, avg(t) AS "the mean"',
    ]
    assert explain(plan_of("SELECT * FROM a")) == ['scan "a"', "project *"]


def test_running_and_explaining_a_plan_need_no_parser():
    code = "import sys, nexusnotify.query.explain; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_manual_shows_what_explain_gives():
    page = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    first, explained = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert plan_of(first).having == [">=", ["slot", 2], ["value", 3]]
    assert "```text\n" + "\n".join(explain(plan_of(explained))) + "\n```" in page
