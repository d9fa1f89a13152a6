"""An aggregate converts its readings' units to one, and a wrong type marks its row."""

import itertools
import math
import random

import pytest

from nexusnotify import Notification
from nexusnotify.query import Deployments, Stage
from nexusnotify.query.aggregates import MAX_PARTS, Aggregates
from nexusnotify.query.codec import pack, unpack
from nexusnotify.query.sql.parser import parse
from nexusnotify.units.conversion import checked_units
from tests.query.readings import at
from tests.support import drain, virtual

MINUTE = "GROUP BY TUMBLE(time, INTERVAL '1' MINUTE)"
ALL = "sum(v), avg(v), stddev(v), min(v), max(v), first(v), last(v), count(v), unit(v)"


def aggregates_of(columns):
    return Aggregates(parse(f"SELECT {columns} FROM a {MINUTE}").plan)


def notifications(values):
    """A tuple is a value and its unit."""
    made = []
    for second, given in enumerate(values):
        value, unit = given if type(given) is tuple else (given, None)
        made.append(one := Notification("a", {"v": value}, time=at(second)))
        one._context = one._context._replace(units=checked_units(unit and {"v": unit}))
    return made


def state_of(aggregates, given):
    state = aggregates.new()
    aggregates.add([state] * len(given), unpack(pack(aggregates.readings(given))))
    return aggregates.checked(unpack(pack(state)))


def answer(columns, values):
    """It is the same in every order, and however the readings are split among states."""
    aggregates, answers = aggregates_of(columns), []
    for order in itertools.permutations(notifications(values)):
        for cut in range(len(order) + 1):
            halves = (state_of(aggregates, half) for half in (order[:cut], order[cut:]))
            state = aggregates.merge(*halves)
            answers.append([*aggregates.results(state), aggregates.is_doubtful(state)])
    assert all(one == pytest.approx(answers[0]) for one in answers)
    return answers[0]


def test_every_aggregate_converts_declared_units_to_one():
    found = answer(ALL, [(50, "degF"), (20, "degC"), (86, "degF"), (None, "kg")])
    assert found == [60, 20, pytest.approx(10), 10, 30, 10, 30, 3, "degC", False]


@pytest.mark.parametrize(
    ("columns", "values", "expected"),
    [
        ("max(v), unit(v)", [(68, "degF"), (50, "degF"), None], [68, "degF", False]),
        ("avg(v), unit(v)", [(36, "km/h"), (20, "m/s")], [15, "m/s", False]),
        ("avg(v), unit(v)", [1, 2], [1.5, None, False]),
        ("avg(v), count(v), unit(v)", [(20, "degC"), (1, "kg")], [None, 2, None, True]),
        ("avg(v)", [(20, "degC"), (1, "K"), (1, "delta_degC")], [None, True]),
        ("count(v)", [(20, "degC"), (1, "kg")], [2, False]),
        ("avg(v), unit(v)", [(20, "degC"), 22], [21, "degC", True]),
        ("avg(CAST(v AS DOUBLE))", [("20", "degC"), ("68", "degF")], [20, False]),
        ("avg(CASE WHEN seq = 1 THEN v END)", [(20, "degC"), (68, "degF")], [20, False]),
        ("avg(v * 2)", [(20, "degC"), (68, "degF")], [None, True]),
        ("avg(v * 2)", [(20, "degC"), (30, "°C")], [50, False]),
        ("sum(v)", [10, "20", 30], [40, True]),
        ("stddev(v)", [1, True, 1], [0, True]),
        ("sum(v), max(v)", [10, None, math.nan], [10, 10, False]),
        ("sum(v * 2)", [10, "20"], [20, True]),
        ("sum(1 / v)", [1, 0, None], [1, False]),
        ("sum(CASE WHEN v > 5 THEN 1 ELSE 0 END)", [10, "20"], [1, True]),
        ("sum(CASE WHEN v IN (10, 20) THEN 1 END)", [10, "20"], [1, True]),
        ("sum(CASE WHEN v BETWEEN 1 AND 30 THEN 1 END)", [10, "20"], [1, True]),
        ("sum(CAST(v AS DOUBLE))", [10, "20"], [30, False]),
        ("sum(CAST(v AS DOUBLE))", [10, "n/a"], [10, True]),
        ("max(v)", ["9", "10", "100"], ["9", True]),
        ("min(v)", ["9", "10"], ["10", True]),
        ("max(v)", ["9", "n/a"], ["n/a", True]),
        ("min(v), max(v)", ["007", "010"], ["007", "010", False]),
        ("max(v)", ["ant", "bee"], ["bee", False]),
        ("max(v)", [1, "ant"], [1, True]),
        ("max(v)", [1, [2]], [1, True]),
        (
            "max(v)",
            ["2024-05-14T06:00+02:00", "2024-05-14T05:00Z"],
            ["2024-05-14T06:00+02:00", True],
        ),
        ("count(v), last(v)", [1, "ant"], [2, "ant", False]),
    ],
)
def test_an_answer_is_right_or_marked(columns, values, expected):
    assert answer(columns, values) == expected


def test_a_copy_of_a_state_does_not_change_with_it():
    aggregates, given = aggregates_of("sum(v)"), notifications([(1, "m"), (1, "km")])
    state = state_of(aggregates, given)
    copy, merged = state.copy(), aggregates.merge(aggregates.new(), state)
    aggregates.add([state] * 2, aggregates.readings(given))
    assert [aggregates.results(one) for one in (state, copy, merged)] == [[2002], [1001], [1001]]


def test_a_state_holds_only_so_many_units():
    aggregates = aggregates_of("sum(v), count(v)")
    given = notifications([(1, "m" + " " * count) for count in range(MAX_PARTS + 5)])
    random.Random(0).shuffle(given)
    state = aggregates.merge(state_of(aggregates, given[5:]), state_of(aggregates, given[:5]))
    assert aggregates.results(state) == [None, len(given)]
    assert aggregates.is_doubtful(state)
    assert len(pack(state)) < 100


def test_a_state_of_the_first_version_goes_on():
    aggregates = aggregates_of("sum(v), max(v)")
    assert not aggregates.is_doubtful(aggregates.checked([1, 0, 0, "9"]))
    state = aggregates.checked([2, 2, 30, 20])
    aggregates.merge(state, state_of(aggregates, notifications([25])))
    assert aggregates.results(state) == [55, 25]


async def rows_of(cluster, sql, values, how="local", **options):
    nodes = await cluster.nodes(2, compute=True)
    if how == "local":
        rows = await cluster.receiver(nodes[0]).query(sql, **options)
    else:
        async with Deployments(nodes[0]) as deployments:
            await deployments.deploy(sql, name="q", **PLACINGS[how], **options)
        rows = await cluster.receiver(nodes[0]).subscribe("query/q")
    async with cluster.source(nodes[1]) as source:
        for second, given in enumerate(values):
            value, unit = given if type(given) is tuple else (given, None)
            await source.advertise("a", units=unit and {"v": unit})
            await source.publish("a", {"v": value}, time=at(second))
    return [row.data for row in await drain(rows, 4)]


PLACINGS = {
    "whole": {},
    "replicas": {"replicas": 2},
    "readings travel": {"partition": lambda names: [Stage(names[:1]), Stage(names[-2:])]},
    "partials travel": {"partition": "stateful"},
}


@pytest.mark.parametrize("how", ["local", *PLACINGS])
@virtual
async def test_local_and_deployed_queries_convert_and_mark(cluster, how):
    sql = f"SELECT count(*) AS n, avg(v) AS mean, unit(v) AS unit FROM a WHERE v > 5 {MINUTE}"
    values = [(68, "degF"), (20, "degC"), "3", "warm", *[None] * 56, 10, "20", 30]
    assert await rows_of(cluster, sql, values, how) == [
        {"n": 2, "mean": 20, "unit": "degC"},
        {"n": 2, "mean": 20, "unit": None, "incomplete": True},
    ]


@virtual
async def test_the_units_of_a_query_are_those_of_its_rows(cluster):
    sql = "SELECT avg(v) AS mean, unit(v) AS unit FROM a GROUP BY COUNT_WINDOW(2)"
    rows = await rows_of(cluster, sql, [("20", "degC"), (68, "degF")], units={"v": "degF"})
    assert rows == [{"mean": 68, "unit": "degF"}]


@virtual
async def test_rows_in_different_units_are_warned_of(cluster, caplog):
    sql = "SELECT max(v) AS top FROM a GROUP BY COUNT_WINDOW(1)"
    assert await rows_of(cluster, sql, [(20, "degC"), (68, "degF")]) == [{"top": 20}, {"top": 68}]
    assert caplog.text.count("in several units") == 1


@virtual
async def test_a_key_of_the_wrong_type_marks_its_row(cluster):
    rows = await rows_of(cluster, f"SELECT floor(v) AS k FROM a {MINUTE}, k", [1.5, "1.5"])
    assert rows == [{"k": None, "incomplete": True}, {"k": 1}]


@pytest.mark.parametrize("how", ["local", "whole"])
@pytest.mark.parametrize(
    ("rest", "rows"), [("", [{"high": 20, "incomplete": True}]), ("AND NOT incomplete", [])]
)
@virtual
async def test_having_lets_a_row_through_that_it_cannot_judge(cluster, how, rest, rows):
    sql = f"SELECT max(v) AS high FROM a {MINUTE} HAVING max(v) > 80 {rest}"
    assert await rows_of(cluster, sql, [20, "95"], how) == rows


@virtual
async def test_text_becomes_a_number_also_in_the_unit_that_was_asked_for(cluster):
    sql = f"SELECT sum(v) AS total FROM a WHERE v > 30 {MINUTE}"
    rows = await rows_of(cluster, sql, [("40", "m"), ("1", "km")], units={"v": "m"})
    assert rows == [{"total": 1040}]


@virtual
async def test_a_field_of_data_that_is_text_marks_its_row(cluster):
    node = await cluster.node()
    query = await cluster.receiver(node).query(f"SELECT avg(v) AS mean FROM a {MINUTE}")
    async with cluster.source(node) as source:
        for second, data in ((0, {"v": 10}), (1, '{"v": 50}'), (60, {"v": 10}), (61, None)):
            await source.publish("a", data, time=at(second))
    rows = [row.data for row in await drain(query, 4)]
    assert rows == [{"mean": 10, "incomplete": True}, {"mean": 10}]
