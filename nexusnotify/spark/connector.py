"""The classes that PySpark calls. It makes them anew in several processes, and pickles them."""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow
from pyspark import TaskContext
from pyspark.sql import datasource
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow

from nexusnotify.errors import InvalidArgument
from nexusnotify.spark import columns, options
from nexusnotify.spark.offsets import Offset
from nexusnotify.spark.planner import BatchPlanner
from nexusnotify.spark.share import ShareReader, shares
from nexusnotify.spark.sink import Sink
from nexusnotify.sync import runner

Stored = dict[str, Any]


class NexusNotify(datasource.DataSource):
    @classmethod
    def name(cls) -> str:
        return "nexusnotify"

    def schema(self) -> str:
        options.reading(self.options)  # so that `load` refuses bad ones, and not the running query
        return ", ".join(f"{name} {kind}" for name, kind in columns.TYPES.items())

    def streamReader(self, schema: Any) -> "_StreamReader":
        if _described(schema) != list(columns.TYPES.items()):
            raise InvalidArgument(
                "the nexusnotify source has a fixed schema; give none, and read the column data "
                "with from_json"
            )
        return _StreamReader(options.reading(self.options), schema)

    def streamWriter(self, schema: Any, overwrite: bool) -> "_Writer":
        return _Writer(Sink(options.writing(self.options), _described(schema)))


class _StreamReader(datasource.DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, reading: options.ReadOptions, schema: Any) -> None:
        self._reading = reading
        self._schema = schema
        self._planner: BatchPlanner | None = None  # only the process that plans batches has one
        self._is_finite = False
        self._final: Offset | None = None

    def initialOffset(self) -> Stored:
        return Offset().stored()

    def prepareForTriggerAvailableNow(self) -> None:
        self._is_finite = True

    def latestOffset(self, start: Stored, limit: object) -> Stored:
        """Spark asks once it has committed `start`. It calls `commit` only when there is more."""
        before = Offset.parse(start)
        end = self._final or runner.run(
            self._started_planner().latest(before, thorough=self._is_finite)
        )
        if self._is_finite:
            self._final = end
        return end.stored()

    def partitions(self, start: Stored, end: Stored) -> list[Any]:
        planner, bounds = self._started_planner(), (Offset.parse(start), Offset.parse(end))
        runner.run(planner.hold_batch(*bounds))
        found = shares(*bounds, self._reading.shards, planner.neighbours)
        return [datasource.InputPartition(share) for share in found]

    def read(self, partition: Any) -> Iterator[Any]:
        schema = to_arrow_schema(self._schema, timezone="UTC")
        reader = runner.call(lambda: ShareReader(self._reading, partition.value))
        try:
            while any(found := runner.run(reader.read())):
                rows, gaps = found
                if rows:
                    yield pyarrow.RecordBatch.from_pydict(columns.of_notifications(rows), schema)
                if gaps:
                    yield pyarrow.RecordBatch.from_pydict(columns.of_gaps(gaps), schema)
        finally:
            runner.run(reader.close())

    def stop(self) -> None:
        if self._planner:
            runner.run(self._planner.close())

    def _started_planner(self) -> BatchPlanner:
        self._planner = self._planner or runner.call(lambda: BatchPlanner(self._reading))
        return self._planner


class _Writer(datasource.DataSourceStreamArrowWriter):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, iterator: Iterator[Any]) -> Any:
        context = TaskContext.get()
        query = context.getLocalProperty("sql.streaming.queryId")
        batch = context.getLocalProperty("streaming.sql.batchId")
        rows = (row for part in iterator for row in part.to_pylist(maps_as_pydicts="strict"))
        if (first := next(rows, None)) is not None:  # an empty task needs no source
            task = f"{query}/{batch}/{context.partitionId()}"
            self._sink.publish(itertools.chain([first], rows), task)
        return datasource.WriterCommitMessage()


def _described(schema: Any) -> list[tuple[str, str]]:
    return [(field.name, field.dataType.simpleString()) for field in schema.fields]
