"""Times and numbers in text, in conditions, their index and queries; and the hints of slips."""

import pickle
from datetime import UTC, datetime

import pytest

from nexusnotify import Notification, hints
from nexusnotify.query.expressions import of_notification
from nexusnotify.query.sql.parser import parse as parse_query
from nexusnotify.spatial import Updates
from nexusnotify.where.index import ConditionIndex
from nexusnotify.where.misses import explainer
from nexusnotify.where.numeric import widened
from nexusnotify.where.parser import parse
from nexusnotify.where.predicate import decode, predicate
from tests.support import take, virtual

FOUR = "TIMESTAMP '2024-05-14T06:00:00+02:00'"
DAYS = " OR ".join(
    f"a BETWEEN DATE '2024-05-{n}' AND DATE '2024-05-{n + 1}'" for n in range(10, 20, 2)
)


@pytest.fixture(autouse=True)
def no_hint_given(monkeypatch):
    monkeypatch.setattr(hints, "_given", set())


@pytest.mark.parametrize(
    ("condition", "a", "b", "holds"),
    [
        (f"a > {FOUR}", "2024-05-14T05:00:00Z", None, True),
        (f"a > {FOUR}", "2024-05-14T07:00:00+05:00", None, False),
        (f"a > {FOUR}", "2024-05-14 04:00:00.000001234", None, True),
        (f"a > {FOUR}", "2024-12-31t23:59:60z", None, True),
        (f"a > {FOUR}", "9999-12-31T23:59:59-23:00", None, True),
        (f"a > {FOUR}", "20240515", None, False),
        (f"NOT a > {FOUR}", "2024-13-01", None, False),
        (f"a = {FOUR}", "2024-05-13T23:00-05:00", None, True),
        (f"a <> {FOUR}", "soon", None, False),
        (f"a IN ('x', {FOUR})", "2024-05-14T04:00Z", None, True),
        (f"a NOT IN ('x', {FOUR})", "2024-05-14", None, True),
        (DAYS, "2024-05-14T12:00Z", None, True),
        (DAYS, "2024-05-15T12:00Z", None, False),
        ("a = '2024-05-14'", datetime(2024, 5, 14, tzinfo=UTC), None, False),
        ("a = b", "2024-05-14", datetime(2024, 5, 14, tzinfo=UTC), True),
        ("a < b", "2024-05-14T06:00+02:00", "2024-05-14T05:00Z", True),
        ("a < b", "9", "10", True),
        ("a = b", "007", "7", False),
        ("a > 5", "9", None, False),
    ],
)
def test_conditions_their_index_and_queries_read_text_alike(condition, a, b, holds):
    data, encoded = {"a": a, "b": b}, parse(condition)
    assert predicate(encoded)(data, None, None) is holds
    assert bool(explainer(decode(encoded))(data, None, None)) is not holds
    index = ConditionIndex()
    for item, one in enumerate([parse("x = 1"), parse("x = 2"), encoded]):  # the root is full
        index.add(item, one)
    assert index.match({0: (data, None, None)}) == ({2: [0]} if holds else {})
    expression = parse_query(f"SELECT {condition} AS r FROM a").plan.columns[0][1]
    assert (of_notification(expression)(Notification("a", data)) is True) is holds


def test_a_time_in_text_that_is_too_early_is_not_said_to_be_of_another_type():
    (cause,) = explainer(decode(parse(f"a > {FOUR}")))({"a": "2020-01-01"}, None, None)
    assert cause.kind == "condition"


def test_widened_conditions_take_numbers_in_text_through_the_index():
    index = ConditionIndex()
    for number in range(9):
        index.add(number, widened(parse(f"id = {number} AND gps.speed > 30")))
    pairs = [(7, 40), ("8", "40"), (6, "20"), (5, "fast")]
    rows = [({"id": one, "gps": {"speed": speed}}, None, None) for one, speed in pairs]
    assert index.match(dict(enumerate(rows))) == {7: [0], 8: [1]}


def test_a_number_in_quotes_is_not_ordered_in_silence(caplog):
    parse("route = '311' AND speed > '312'")
    parse_query("SELECT lower(a) BETWEEN '313' AND 'z' AS r FROM a")
    assert [record.getMessage()[:5] for record in caplog.records] == ["'312'", "'313'"]


@virtual
async def test_mqtt_wildcards_get_a_hint_and_match_themselves(cluster, caplog):
    node = await cluster.node()
    receiver = cluster.receiver(node)
    subscription = await receiver.subscribe(["c++/a#", "a/#"])
    await receiver.subscribe("a/#")
    await receiver.presence("b/+/x")
    await receiver.observe("c/+", Updates(distance=1))
    await receiver.query("SELECT * FROM 'd/#'")
    meant = [one.getMessage().split("did you mean ")[-1] for one in caplog.records]
    assert meant == ["'a/**'?)", "'b/*/x'?)", "'c/*'?)", "'d/**'?)"]
    await cluster.source(node).publish("a/#", 1)
    assert (await take(subscription, 1))[0].event == "a/#"


@virtual
async def test_a_notification_tells_its_units(cluster):
    node = await cluster.node()
    source, receiver = cluster.source(node), cluster.receiver(node)
    await source.advertise("a", units={"t": "degC", "p": "hPa"})
    plain, converted = (
        await receiver.subscribe("a"),
        await receiver.subscribe("a", units={"t": "degF"}),
    )
    await source.publish("a", {"t": "20"}, headers={"h": "v"})
    (one,), (other,) = await take(plain, 1), await take(converted, 1)
    assert (one.data, one.units) == ({"t": "20"}, {"t": "degC", "p": "hPa"})
    assert (other.data, other.units) == ({"t": 68}, {"t": "degF", "p": "hPa"})
    assert pickle.loads(pickle.dumps(other)).units == other.units
