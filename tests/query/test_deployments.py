"""Deploying, listing and stopping queries, and what they share."""

import asyncio
import random
from dataclasses import replace

import pytest
import shapely

from nexusnotify import InvalidArgument, LimitExceeded, NexusNotifyError, Refused
from nexusnotify.query import Deployments, Stage
from nexusnotify.security.authority import new_secret
from nexusnotify.spatial import Circle
from tests.query.readings import (
    Reading,
    assert_same_rows,
    at,
    batch_rows,
    final,
    publish,
    some_readings,
    sql_for,
)
from tests.support import drain, link_bytes, take, until, virtual

TUMBLE = sql_for("tumble")
PLAIN = 'SELECT v FROM "lab/*"'


async def deployed(node, sql=TUMBLE, **options):
    async with Deployments(node) as deployments:
        return await deployments.deploy(sql, **options)


async def listed(node):
    async with Deployments(node) as deployments:
        return await deployments.list()


def hosts(deployment):
    return [task["node"] for task in deployment.tasks]


async def rows_for(subscription, source, readings):
    await publish(source, readings)
    await source.close()
    return final(await drain(subscription, 4))


async def test_a_query_runs_over_tls_and_outlives_its_client(cluster):
    secret = new_secret()
    nodes = await cluster.nodes(2, compute=True, secret=secret)
    async with Deployments(nodes[0].urls, secret=secret) as deployments:
        deployment = await deployments.deploy(PLAIN, name="all", replicas=2)
    assert (deployment.event, deployment.state) == ("query/all", "running")
    rows = await cluster.receiver(nodes[1], secret=secret).subscribe("query/all")
    await publish(cluster.source(nodes[0], secret=secret), [Reading(5, "a", 1.5, (3.0, 4.0))])
    (row,) = await take(rows, 1)
    assert (row.data, row.key, row.time) == ({"v": 1.5}, "a", at(5))
    assert row.location["coordinates"] == [3, 4]
    with pytest.raises(Refused):
        await listed(nodes[0].urls)


@pytest.mark.parametrize("sql", [TUMBLE, PLAIN])
@virtual
async def test_fragments_whose_numbers_do_not_sort_as_text_give_the_same_rows(cluster, sql):
    (node,) = await cluster.nodes(1, compute=True)
    for name in "first", "twin":
        await deployed(node, sql, name=name, fragments=12)
    subscription = await cluster.receiver(node).subscribe("query/twin")
    readings = [Reading(number, f"k{number}", float(number)) for number in range(40)]
    rows = await rows_for(subscription, cluster.source(node), readings)
    if sql == PLAIN:
        assert sorted(row["v"] for row in rows) == list(range(40))
    else:
        assert_same_rows(rows, batch_rows("tumble", readings))


@virtual
async def test_the_list_has_counts_and_stop_ends_the_source(cluster):
    (node,) = await cluster.nodes(1, compute=True)
    deployment = await deployed(node, name="means")
    presence = await cluster.receiver(node).presence(deployment.event)
    await publish(cluster.source(node), [Reading(second, "a", 1) for second in (1, 61, 2, 121)])
    await asyncio.sleep(5)
    (found,) = await listed(node)
    assert (found.name, found.sql, found.rows, found.late) == ("means", TUMBLE, 2, 0)
    async with Deployments(node) as deployments:
        await deployments.stop("means")
        with pytest.raises(InvalidArgument, match="no query is deployed as 'means'"):
            await deployments.stop("means")
    assert [one.data["kind"] for one in await take(presence, 2)] == ["appeared", "left"]
    assert await listed(node) == []
    assert (await deployed(node, PLAIN, name="means")).sql == PLAIN


@virtual
async def test_equal_queries_share_one_computation(cluster):
    nodes, readings = await cluster.nodes(3, compute=True), some_readings("equal", 300)
    receiver, source = cluster.receiver(nodes[0]), cluster.source(nodes[1])
    first = await deployed(nodes[0], name="first")
    assert await deployed(nodes[1], name="first") == first
    await publish(source, readings[:150])
    await asyncio.sleep(2)
    gaps, respelled = [], TUMBLE.replace("'60' SECOND", "'1' minute").replace("SELECT", "select")
    rows = await receiver.subscribe("other/means", on_gap=gaps.append)
    second = await deployed(nodes[2], respelled, name="second", event="other/means")
    assert second.tasks == first.tasks
    async with Deployments(nodes[0]) as deployments:
        await deployments.stop("first")
    await asyncio.sleep(2)
    later = [
        row for row in batch_rows("tumble", readings) if row["window_end"] > at(readings[149][0])
    ]
    assert_same_rows(await rows_for(rows, source, readings[150:]), later)
    assert gaps == []


@pytest.mark.parametrize("gently", [True, False])
@virtual
async def test_a_query_waits_for_a_compute_node_to_come_back(cluster, gently):
    plain, only = await cluster.node(), await cluster.node(compute=True)
    gaps, source = [], cluster.source(plain)
    rows = await cluster.receiver(plain).subscribe("query/q", on_gap=gaps.append)
    await deployed(plain, PLAIN, name="q")
    await publish(source, [Reading(1, "a", 1)])
    await asyncio.sleep(3)
    await (only.close() if gently else only._crash())
    await publish(source, [Reading(2, "a", 2)])
    await asyncio.sleep(60)
    assert (await listed(plain))[0].state == "waiting"
    await cluster.node(compute=True)
    assert [row.data["v"] for row in await drain(rows, 10)] == [1, 2]
    assert bool(gaps) != gently


@virtual
async def test_a_failed_query_says_so_to_the_list_and_to_every_subscriber(cluster, error_log):
    nodes, gaps = await cluster.nodes(2, compute=True), []
    choices = [{}, {"where": "n > 99"}, {"shard": (0, 2)}, {"shard": (1, 2)}, {"area": (1, 2)}]
    for node in nodes:
        for choice in choices:
            await cluster.receiver(node).subscribe("query/q", id, on_gap=gaps.append, **choice)
    await deployed(nodes[0], name="q", max_state=2)
    await publish(cluster.source(nodes[0]), [Reading(1, key, 1) for key in "abc"])
    await until(lambda: len(gaps) == 10)
    (found,) = await listed(nodes[1])
    assert found.state == "failed"
    assert "the limit is 2" in found.error
    assert error_log.claim("the deployed query q has failed")
    with pytest.raises(NexusNotifyError, match="has failed"):
        await deployed(nodes[0], name="q", max_state=2)


@pytest.mark.parametrize("partition", ["whole", "stateful"])
@virtual
async def test_a_late_reading_revises_its_row_or_is_a_late_gap(cluster, partition):
    (node,), gaps = await cluster.nodes(1, compute=True), []
    rows = await cluster.receiver(node).subscribe("query/q", on_gap=gaps.append)
    await deployed(node, name="q", partition=partition, max_state=20)
    source, got = cluster.source(node), []
    for minute in [*range(40), 38]:
        await publish(source, [Reading(60 * minute, "a", 1)])
        got += await drain(rows, 0.5)
    got += await drain(rows, 10)
    assert [row["n"] for row in final(got)] == [1] * 38 + [2, 1]
    assert gaps == []
    await publish(source, [Reading(0, "a", 1)])
    assert await drain(rows, 10) == []
    assert [gap.reason.partition(":")[0] for gap in gaps] == ["late"]
    assert (await listed(node))[0].late == 1


@virtual
async def test_a_local_query_of_everything_leaves_out_what_tasks_say(cluster):
    nodes = await cluster.nodes(2, compute=True)
    query = await cluster.receiver(nodes[0]).query('SELECT event FROM "**"')
    await deployed(nodes[0], PLAIN, name="q")
    await publish(cluster.source(nodes[1]), [Reading(1, "a", 1)])
    assert [row.data["event"] for row in await drain(query, 3)] == ["lab/air", "query/q"]


@virtual
async def test_the_largest_notifications_pass_between_tasks(cluster):
    nodes, gaps = await cluster.nodes(2, compute=True), []
    rows = await cluster.receiver(nodes[0]).subscribe("query/q", on_gap=gaps.append)
    await deployed(
        nodes[0], 'SELECT v, w AS a, w AS b FROM "lab/*"', name="q", partition="operators"
    )
    source = cluster.source(nodes[1])
    for data in ({"v": bytes(1_040_000)}, {"w": bytes(600_000)}, {"v": 3}):
        await source.publish("lab/air", data)
    assert [row.data["v"] for row in await take(rows, 2)] == [bytes(1_040_000), 3]
    assert len(gaps) == 1


@virtual
async def test_each_allocation_goes_by_its_own_rule(cluster):
    nodes = sorted(await cluster.nodes(3, compute=True), key=lambda node: node.id)
    ids = [node.id for node in nodes]
    await cluster.source(nodes[2]).advertise("lab/air")
    numbers = iter(range(100, 200))

    async def placed(**options):
        return hosts(await deployed(nodes[0], max_state=next(numbers), **options))

    assert await placed(partition="operators", allocate="round-robin") == ids
    assert await placed(allocate=[ids[1][:8]]) == [ids[1]]
    assert await placed(allocate=[nodes[0].urls[0]]) == [ids[0]]
    assert await placed(allocate="least-load") == [ids[2]]
    assert await placed(allocate=lambda job, offered: offered[1]) == [ids[1]]
    assert len(set(await placed(replicas=3))) == 3


@virtual
async def test_the_lowest_bid_is_that_of_the_sources_node(cluster, monkeypatch):
    monkeypatch.setattr("time.process_time", lambda: 0.0)
    nodes = await cluster.nodes(3, compute=True)
    await cluster.source(nodes[2]).advertise("lab/air")
    assert hosts(await deployed(nodes[0], allocate="bids")) == [nodes[2].id]


@virtual
async def test_strategies_of_ones_own(cluster):
    nodes, readings = await cluster.nodes(2, compute=True), some_readings("own", 100)
    rows = await cluster.receiver(nodes[0]).subscribe("query/q")
    deployment = await deployed(
        nodes[0],
        name="q",
        partition=lambda operators: [Stage(operators[:-1]), Stage(operators[-1:])],
        modify=lambda stages: [replace(stages[0], replicas=2), stages[1]],
    )
    operators = [" ".join(task["operators"]) for task in deployment.tasks]
    assert operators == ["scan aggregate", "scan aggregate", "project"]
    got = await rows_for(rows, cluster.source(nodes[1]), readings)
    assert_same_rows(got, batch_rows("tumble", readings))


@virtual
async def test_partial_aggregates_keep_readings_at_the_sources_node(cluster):
    home, other = await cluster.nodes(2, compute=True)
    rows = await cluster.receiver(other).subscribe("query/q")
    await deployed(other, name="q", partition="stateful", allocate=[other.id, home.id])
    readings = [Reading(number / 100, f"k{number % 4}", number / 7) for number in range(20_000)]
    before = link_bytes(home, "sent")
    got = await rows_for(rows, cluster.source(home), readings)
    assert_same_rows(got, batch_rows("tumble", readings))
    assert link_bytes(home, "sent") - before < 2 * len(readings)


@virtual
async def test_a_hundred_areas_cost_their_sources_node_little_more_than_their_union(cluster):
    home, plain = await cluster.nodes(2)
    computing = await cluster.nodes(3, compute=True)
    rng = random.Random(8)
    corners = [(rng.uniform(0, 50), rng.uniform(0, 40)) for _ in range(100)]
    areas = [shapely.box(x, y, x + 25, y + 25) for x, y in corners]
    readings = [
        Reading(number / 100, "k", rng.random(), (rng.uniform(0, 100), rng.uniform(0, 80)))
        for number in range(24_000)
    ]

    async def bytes_to_publish():
        before, source = link_bytes(home, "sent"), cluster.source(home)
        await publish(source, readings)
        await source.close()
        await asyncio.sleep(3)
        return link_bytes(home, "sent") - before

    async with await cluster.receiver(plain).subscribe("lab/*", area=shapely.union_all(areas)):
        union_bytes = await bytes_to_publish()
    rows = await cluster.receiver(plain).subscribe("query/*")
    async with Deployments(plain) as deployments:
        made = await asyncio.gather(
            *(
                deployments.deploy(TUMBLE, name=f"{number}", area=area, allocate="round-robin")
                for number, area in enumerate(areas)
            )
        )
    assert len({one.tasks[0]["id"] for one in made}) == 1
    assert {node for one in made for node in hosts(one)} == {node.id for node in computing}
    assert await bytes_to_publish() <= 1.2 * union_bytes
    got = await drain(rows, 1)
    for number in range(0, 100, 9):
        left, low, right, high = areas[number].bounds
        inside = [r for r in readings if left <= r.place[0] <= right and low <= r.place[1] <= high]
        own = [row.data for row in got if row.event == f"query/{number}"]
        assert_same_rows(own, batch_rows("tumble", inside))


@virtual
async def test_area_queries_join_and_leave_a_shared_task_under_way(cluster):
    nodes, readings = await cluster.nodes(3, compute=True), some_readings("join", 900)
    receiver, source = cluster.receiver(nodes[0]), cluster.source(nodes[0])
    await source.advertise("lab/air", crs="floor")
    rows, gaps = {}, []
    circles = {"a": (30, 40, 30), "b": (60, 40, 35), "c": (50, 20, 20)}

    async def join(name):
        x, y, radius = circles[name]
        rows[name] = await receiver.subscribe(f"query/{name}", on_gap=gaps.append)
        area = {"area": Circle((x, y), radius), "crs": "floor"}
        return await deployed(nodes[1], sql_for("hop"), name=name, **area)

    first, _ = await join("a"), await join("c")
    await publish(source, readings[:300])
    await source.flush()
    assert (await join("b")).tasks[0] == first.tasks[0]
    async with Deployments(nodes[0]) as deployments:
        await deployments.stop("c")
    await publish(source, readings[300:600])
    await asyncio.sleep(1)
    if hosts(first)[0] != nodes[0].id:
        await next(node for node in nodes if node.id == hosts(first)[0])._crash()
    await publish(source, readings[600:])
    await source.close()
    for name, own in (("a", readings), ("b", readings[300:])):
        x, y, radius = circles[name]
        inside = [
            one for one in own if (one.place[0] - x) ** 2 + (one.place[1] - y) ** 2 <= radius**2
        ]
        assert_same_rows([r.data for r in await drain(rows[name], 15)], batch_rows("hop", inside))
    assert gaps == []


@virtual
async def test_area_queries_that_cannot_share_windows_read_at_one_node(cluster):
    nodes = await cluster.nodes(3, compute=True)
    area = shapely.box(0, 0, 10, 10)
    made = [
        await deployed(nodes[0], sql_for(kind), area=area) for kind in ("session", "count", "hop")
    ]
    assert len({hosts(one)[0] for one in made}) == 1


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"name": "a/b"}, InvalidArgument, "letters, digits"),
        ({"event": "lab/means"}, InvalidArgument, "come round again"),
        ({"sql": 'SELECT v FROM "nexusnotify/*/a"'}, InvalidArgument, "leave those out"),
        ({"start": "last"}, InvalidArgument, "'now', 'retained', a time"),
        ({"partition": "halves"}, InvalidArgument, "'whole', 'operators', 'stateful', or a"),
        ({"partition": lambda operators: []}, InvalidArgument, "must hold scan"),
        ({"modify": lambda stages: None}, InvalidArgument, "list of Stage"),
        ({"allocate": ["tcp://127.0.0.1:1"]}, InvalidArgument, "not the URL or id"),
        ({"allocate": lambda job, nodes: 0}, InvalidArgument, "one of its nodes"),
        ({"replicas": 0}, InvalidArgument, "from 1 to 5"),
        ({"replicas": 2}, LimitExceeded, "need as many compute nodes"),
        ({"fragments": 65}, InvalidArgument, "from 1 to 64"),
        ({"sql": f"EXPLAIN {PLAIN}"}, InvalidArgument, "cannot be deployed"),
        ({"name": "taken"}, InvalidArgument, "another query is deployed"),
    ],
)
@virtual
async def test_what_cannot_be_deployed_is_refused_with_the_cause(cluster, options, error, words):
    (node,) = await cluster.nodes(1, compute=True)
    await deployed(node, PLAIN, name="taken")
    with pytest.raises(error, match=words):
        await deployed(node, **options)
    assert [one.name for one in await listed(node)] == ["taken"]


@virtual
async def test_a_cluster_with_no_compute_node_says_how_to_get_one(cluster):
    with pytest.raises(LimitExceeded, match="--compute"):
        await deployed(await cluster.node())
