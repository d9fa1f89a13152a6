"""Notifications as rows, and rows as notifications."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from nexusnotify import Gap, InvalidArgument, Notification
from nexusnotify.spark import columns
from nexusnotify.spark.options import writing
from nexusnotify.spark.sink import Sink
from nexusnotify.sync import NotificationNode, NotificationReceiver

TIME = datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)


@pytest.fixture
def published():
    with NotificationNode(listen="tcp://127.0.0.1:0") as node, NotificationReceiver(node) as reader:
        subscription = reader.subscribe("**")

        def publish(types, rows, task="q/0/0", **options):
            sink = Sink(writing({"node": node.urls[0], **options}), list(types))
            sink.publish(rows, task)
            return [subscription.receive(timeout=0) for _ in rows]  # it has flushed

        yield publish


def rows_of(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def test_data_is_json_text_or_bytes_and_a_gap_has_the_same_columns():
    made = [Notification("a", data, time=TIME) for data in ({"n": 1}, "12", b"\xff", None)]
    table = columns.of_notifications(made)
    assert table["data"] == [b'{"n":1}', b'"12"', None, None]
    assert table["data_bytes"] == [None, None, b"\xff", None]
    assert table["time"] == [1_000_000] * 4
    gaps = columns.of_gaps([Gap("s", "name", 1, None, "lost")])
    assert list(table) == list(gaps) == list(columns.TYPES)


def test_other_columns_become_the_data(published):
    types = {"key": "string", "location": "array<double>", "n": "bigint", "more": "struct<…>"}
    more = {
        "sum": Decimal("12"),
        "mean": Decimal("1.5"),
        "times": [TIME, date(2024, 5, 1), TIME.replace(tzinfo=None), timedelta(minutes=1)],
        "map": {1: "12"},
    }
    row = {"key": "k", "location": [1.0, 2.0], "n": 3, "more": more}
    [one] = published(types.items(), [row], event="out")
    assert (one.event, one.key, one.location["coordinates"]) == ("out", "k", [1, 2])
    times = [TIME, "2024-05-01", "1970-01-01T00:00:01", 60]
    assert one.data == {
        "n": 3,
        "more": {"sum": 12, "mean": 1.5, "times": times, "map": {"1": "12"}},
    }


def test_a_repeat_has_the_same_header_in_any_order_and_equal_rows_do_not(published):
    types = [("event", "string"), ("data", "string")]

    def marks(texts, task):
        sent = published(types, [{"event": "a", "data": text} for text in texts], task)
        return {(one.data, one.headers["spark-id"]) for one in sent}

    first = marks("1231", "q/0/0")
    assert len({mark for _, mark in first}) == 4
    assert marks("3112", "q/0/0") == first
    assert not marks("1231", "q/1/0") & first


@pytest.mark.parametrize(
    ("types", "row", "message"),
    [
        ("n:int", {}, "the rows have no event"),
        ("event:string key:int", {}, "key is of type int; cast it to string"),
        ("event:string n:int n:int", {}, "2 columns are named 'n'"),
        ("event:string data:string n:int", {}, "'n' would be left out"),
        ("event:string", {"event": None}, "event is null"),
        ("event:string data:string", {"data": "Tom"}, "'Tom', which is not JSON"),
        ("event:string data:string gap:struct", {"gap": {"first": 1}}, "a row is a gap"),
    ],
)
def test_what_cannot_be_published_is_refused(published, types, row, message):
    with pytest.raises(InvalidArgument, match=message):
        published([one.split(":") for one in types.split()], [{"event": "a", **row}])


def test_units_and_a_bare_nan_pass_through_the_sink(published):
    types = {"data": "string", "units": "map<string,string>"}
    rows = [{"data": '{"t": NaN}', "units": {"t": "degC"}}, {"data": "1", "units": {}}]
    made = published(types.items(), rows, event="a")
    assert repr(made[0].data) == "{'t': nan}"
    assert columns.of_notifications(made)["units"] == [{"t": "degC"}, {}]
    (plain,) = published([("units", "bigint")], [{"units": 3}], event="a")
    assert plain.data == {"units": 3}
