"""Real queries, on a Spark cluster of two workers. One session serves them all."""

import csv
import gzip
import json
import os
import sys
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nexusnotify.security.authority import new_secret
from nexusnotify.sync import NotificationNode, NotificationReceiver, NotificationSource
from tests.cli.commands import running_node

# PySpark leaves sockets to the garbage collector, and warns of its own deprecations.
pytestmark = [pytest.mark.spark, pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore")]

BUSES = Path(__file__).parents[3] / "shared" / "data" / "austin-buses" / "2016-02-07.csv.gz"
NOON = datetime(2024, 5, 1, 12, 0, 0, 123456, tzinfo=UTC)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    import pyspark
    from pyspark.sql import SparkSession

    import nexusnotify.spark

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_HOME", str(Path(pyspark.__file__).parent))
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
            "spark.executorEnv.PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        }
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        with builder.getOrCreate() as session:
            nexusnotify.spark.register(session)
            yield session


@pytest.fixture
def node():
    with NotificationNode(listen="tcp://127.0.0.1:0") as made:
        yield made


def stream(spark, **options):
    return spark.readStream.format("nexusnotify").options(**options).load()


def once(writer, checkpoint):
    query = writer.option("checkpointLocation", str(checkpoint)).trigger(availableNow=True).start()
    query.awaitTermination()


def collected(frame, checkpoint):
    rows = []
    once(frame.writeStream.foreachBatch(lambda batch, _: rows.extend(batch.collect())), checkpoint)
    return rows


@pytest.mark.skipif(not BUSES.exists(), reason="the public data is not beside the checkout")
def test_the_austin_buses_are_counted_across_a_restart_and_a_killed_node(spark, tmp_path):
    with gzip.open(BUSES, "rt") as file:
        positions = list(csv.DictReader(file))
    counts, batches = {}, []

    def publish(part):
        for row in part:
            source.publish("bus/position", row, key=row["vehicle_id"])
        source.flush()

    def note(batch, number):
        batches.append(number)
        counts.update((row.key, row["count"]) for row in batch.collect())

    def await_total(total):
        while sum(dict(counts).values()) < total:
            assert not query.awaitTermination(0.2)
        query.processAllAvailable()

    def start():
        buses = stream(spark, node=urls, pattern="bus/*", start="retained", shards=2)
        writer = buses.groupBy("key").count().writeStream.outputMode("update").foreachBatch(note)
        return writer.option("checkpointLocation", str(tmp_path)).start()

    with ExitStack() as stack:
        first, url = stack.enter_context(running_node())
        urls = [url, stack.enter_context(running_node("--join", url))[1]]
        source = stack.enter_context(NotificationSource(urls))
        publish(positions[:10_000])
        query = start()
        await_total(10_000)
        publish(positions[10_000:20_000])
        await_total(20_000)
        query.stop()
        assert sum(counts.values()) == 20_000
        # As if the driver had died before its last commit, so that Spark reads that batch again.
        last = max(int(path.name) for path in (tmp_path / "commits").glob("[0-9]*"))
        for name in (f"{last}", f".{last}.crc"):
            (tmp_path / "commits" / name).unlink(missing_ok=True)
        publish(positions[20_000:30_000])
        query = start()
        await_total(30_000)
        publish(positions[30_000:40_000])
        first.kill()
        publish(positions[40_000:])
        await_total(len(positions))
        query.stop()
    assert batches.count(last) == 2
    assert counts == Counter(row["vehicle_id"] for row in positions)
    assert (len(counts), sum(counts.values())) == (163, 49_081)
    assert spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3  # with the driver


def test_every_field_passes_through_spark_and_no_secret_is_stored_or_shown(spark, tmp_path):
    from pyspark.errors import StreamingQueryException

    secret = new_secret()
    with (
        NotificationNode(listen="tcp://127.0.0.1:0", secret=secret) as node,
        NotificationReceiver(node.urls, secret=secret) as receiver,
        NotificationSource(node.urls, secret=secret) as source,
    ):
        access = {"node": node.urls, "secret": secret}
        sent, copied = receiver.subscribe("in/*"), receiver.subscribe("out")
        source.advertise("in/plan", crs="floor-2", units={"t": "degC"})
        source.publish("in/a", {"é": [1, 2.5]}, key="k", time=NOON, headers={"h": "v"})
        source.publish("in/plan", b"\x00\xff", location=(3, 4))
        source.publish("in/a", "12")
        source.publish("in/a")
        frame = stream(spark, **access, pattern="in/*", start="retained")
        writer = frame.writeStream.format("nexusnotify").options(**access, event="out")
        once(writer, tmp_path / "a")
        for _ in range(4):
            one, copy = sent.receive(timeout=5), copied.receive(timeout=5)
            for name in ("data", "key", "time", "location", "crs", "units"):
                assert getattr(copy, name) == getattr(one, name)
            query = json.loads((tmp_path / "a" / "metadata").read_text())["id"]
            assert copy.headers.pop("spark-id").startswith(f"{query}/0/0/")
            assert copy.headers == one.headers
        with pytest.raises(StreamingQueryException, match="did you mean event") as refused:
            once(writer.option("evnt", "x"), tmp_path / "b")
    assert secret not in str(refused.value)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_an_empty_stream_then_a_gap_that_fails_or_is_a_row(spark, node, tmp_path, error_log):
    from pyspark.errors import StreamingQueryException

    options = {"node": node.urls[0], "pattern": "n"}
    assert collected(stream(spark, **options), tmp_path) == []
    with NotificationSource(node, buffer_bytes=4096, hold=0) as source:
        for number in range(1, 1001):
            source.publish("n", number)
            source.flush()
    with pytest.raises(StreamingQueryException, match="the stream has a gap: numbers 1 to"):
        collected(stream(spark, **options), tmp_path)
    error_log.claim("the stream has a gap")  # py4j logs what `foreachBatch` raises
    rows = collected(stream(spark, **options, allow_gaps=True), tmp_path)
    [gap] = [row.gap for row in rows if row.gap]
    assert (gap.first, gap.reason[:7]) == (1, "overrun")
    assert [int(row.data) for row in rows if not row.gap] == list(range(gap.last + 1, 1001))


def test_a_bad_option_is_refused_on_loading(spark):
    with pytest.raises(Exception, match="did you mean pattern"):
        stream(spark, patern="bus/*")


def test_a_query_starts_at_a_time_in_what_a_restarted_node_has_stored(spark, tmp_path):
    with NotificationNode(data_dir=tmp_path / "node") as node, NotificationSource(node) as source:
        for hour in (9, 13, 10, 14):
            source.publish("bus", hour, time=NOON.replace(hour=hour))
    with NotificationNode(listen="tcp://127.0.0.1:0", data_dir=tmp_path / "node") as node:
        frame = stream(spark, node=node.urls, pattern="bus", start=NOON)
        assert [row.data for row in collected(frame, tmp_path / "checkpoint")] == ["13", "14"]
