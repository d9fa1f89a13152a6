"""With no secret, a worker may use the nodes on other hosts that its driver knows."""

from nexusnotify.spark.offsets import spans_between
from nexusnotify.spark.options import reading
from tests.spark.test_batches import Query, publish
from tests.support import until
from tests.trust.test_owners import OTHER_HOST, _several_owners, node_of  # noqa: F401


async def test_a_worker_whose_given_node_is_gone_reads_at_the_drivers(cluster, dead_url):
    node = await node_of(OTHER_HOST, cluster)
    async with Query(node) as query:
        await query.batch()
        await publish(cluster.source(node), [1])

        async def has_rows():
            await query.plan()
            spans = spans_between(query.start, query.end).values()
            return any(span.after < span.until for span in spans)

        await until(has_rows)
        query.reading = reading({"node": dead_url, "pattern": "bus/*"})
        assert await query.run() == [1]
