"""A query's windows and its cursor are saved together, and a restart gives the same rows."""

import asyncio
import base64
import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from nexusnotify import InvalidCursor, LimitExceeded, sync
from nexusnotify.processing.keeper import _SUMMED, _checksum
from nexusnotify.query.codec import pack, unpack
from tests.observing.watching import Echo
from tests.query.readings import (
    WINDOWS,
    Reading,
    assert_same_rows,
    at,
    batch_rows,
    final,
    publish,
    shuffled,
    some_readings,
    sql_for,
)
from tests.support import PATIENCE_S, TCP, drain, virtual
from tests.surface.stored import SAMPLES

SQL = sql_for("hop")
PATIENT = {"lateness": 20, "idle": 600}
# What the stored samples had been given. They had read no row.
SAMPLED = [Reading(n * 2.5 + 20 * (n // 25), f"k{n % 2}", n % 7 * 1.5) for n in range(60)]
JUNK = (None, True, -1, 2**63, 0.5, float("nan"), "", "x", [], [[]], [0, 0], {}, {"a": 1})


@pytest.fixture
def path(tmp_path) -> Path:
    return tmp_path / "query.checkpoint"


async def saved(cluster, path, sql=SQL, readings=SAMPLED, **options):
    """Leave open windows and unread rows in the file. The source stays."""
    node = await cluster.node()
    receiver, source = cluster.receiver(node), cluster.source(node)
    async with await receiver.query(sql, checkpoint=path, **{**PATIENT, **options}):
        await publish(source, readings)
        await pause()
    return receiver, source


async def pause() -> None:
    await asyncio.sleep(1)


async def to_the_end(query) -> list:
    await pause()
    await query.finish()
    return [row async for row in query]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_many_restarts_give_the_rows_of_none(cluster, path, kind, seed):
    node, rng = await cluster.node(), random.Random(seed)
    receiver, sources = cluster.receiver(node), [cluster.source(node) for _ in range(2)]
    readings = some_readings(seed, 400)
    for source in sources:
        await source.advertise("lab/air")
    coming, got = shuffled(readings, 20, seed), []

    async def send_some():
        await publish(rng.choice(sources), [coming.pop(0) for _ in coming[: rng.randrange(8)]])

    while coming:
        async with await receiver.query(sql_for(kind), checkpoint=path, **PATIENT) as query:
            await send_some()
            await asyncio.sleep(rng.choice([0, 0.01, 1, 1]))
            with suppress(TimeoutError):
                got += await query.receive_many(rng.randint(1, 4), timeout=0)
        await send_some()  # while nothing runs
    got += await to_the_end(await receiver.query(sql_for(kind), checkpoint=path, **PATIENT))
    assert_same_rows([row.data for row in got], batch_rows(kind, readings))
    assert [row.id for row in got] == [f"{got[0].source}-{n + 1}" for n in range(len(got))]


@virtual
async def test_a_copy_is_a_savepoint(cluster, path):
    receiver, source = await saved(cluster, path, readings=SAMPLED[:40])
    copy = shutil.copy(path, path.with_name("copy"))
    await publish(source, SAMPLED[40:])
    first, second = [
        await to_the_end(await receiver.query(SQL, checkpoint=one, **PATIENT))
        for one in (path, copy)
    ]
    assert_same_rows([row.data for row in first], batch_rows("hop", SAMPLED))
    assert [(row.id, row.data) for row in second] == [(row.id, row.data) for row in first]


@pytest.mark.parametrize(
    ("sql", "options"),
    [
        (sql_for("tumble"), {}),
        (SQL.replace("'40'", "'20'"), {}),
        (SQL.replace("max(v)", "max(w)"), {}),
        (SQL.replace("lab/*", "lab/air"), {}),
        (sql_for("hop", where="WHERE v > 0"), {}),
        (SQL, {"area": (1.0, 2.0)}),
        (SQL, {"units": {"v": "degC"}}),
        (SQL, {"shard": (0, 2)}),
        (SQL, {"processing_time": True}),
    ],
)
@virtual
async def test_another_query_refuses_the_file_and_leaves_it_alone(cluster, path, sql, options):
    receiver, _ = await saved(cluster, path)
    before = path.read_bytes()
    with pytest.raises(InvalidCursor, match=r"holds the state of .the query"):
        await receiver.query(sql, checkpoint=path, **options)
    assert path.read_bytes() == before


@virtual
async def test_files_do_not_pass_between_queries_subscriptions_and_observers(cluster, path):
    receiver, _ = await saved(cluster, path)
    for told, opening in [
        ("plain subscription", lambda: receiver.subscribe("lab/*", checkpoint=path)),
        ("detector Echo", lambda: receiver.observe("lab/*", Echo(), checkpoint=path)),
    ]:
        with pytest.raises(InvalidCursor, match=told):
            await opening()
        ours = path.rename(path.with_name("ours"))
        await (await opening()).unsubscribe()
        with pytest.raises(InvalidCursor, match=told):
            await receiver.query(SQL, checkpoint=path)
        ours.replace(path)


@pytest.mark.parametrize("lateness", [0, 500])
@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_spelling_lateness_and_limits_may_change(cluster, path, kind, lateness):
    receiver, source = await saved(cluster, path, sql_for(kind), SAMPLED[:40])
    respelled = sql_for(kind).lower().replace("'60' second", "1 minute") + " -- as before\n;"
    query = await receiver.query(respelled, checkpoint=path, lateness=lateness, max_state=500)
    await publish(source, SAMPLED[40:])
    assert_same_rows([row.data for row in await to_the_end(query)], batch_rows(kind, SAMPLED))


@virtual
async def test_a_query_that_outgrew_its_limit_goes_on_with_a_higher_one(cluster, path, error_log):
    readings = some_readings("wide", 300, keys=40)
    receiver, _ = await saved(cluster, path, readings=readings, max_state=10)
    got = []
    with pytest.raises(LimitExceeded):
        async for row in await receiver.query(SQL, checkpoint=path, max_state=10, **PATIENT):
            got.append(row)
    assert error_log.claim("has ended")
    got += await to_the_end(await receiver.query(SQL, checkpoint=path, **PATIENT))
    assert_same_rows([row.data for row in got], batch_rows("hop", readings))


@virtual
async def test_unread_late_notifications_survive_a_restart(cluster, path):
    late, options = [], {"checkpoint": path, "max_state": 30, "on_gap": id}
    node = await cluster.node()
    receiver, source = cluster.receiver(node), cluster.source(node)
    async with await receiver.query(SQL, on_late=late.append, **options):
        for readings in SAMPLED, [Reading(1, "k0", 99.0)]:
            await publish(source, readings)
            await asyncio.sleep(10)
    assert late == []
    for _ in range(2):  # and come only once
        async with await receiver.query(SQL, on_late=late.append, **options) as query:
            await drain(query, 1)
        assert [(one.event, one.key, one.time, one.data, one.seq) for one in late] == [
            ("lab/air", "k0", at(1), {"v": 99.0}, 61)
        ]
        assert query.late == 1


def mutated(value, rng: random.Random):
    """With one part, at any depth, replaced or left out."""
    if not isinstance(value, list | dict) or not value or rng.random() < 0.1:
        return rng.choice(JUNK)
    copy = value.copy()
    place = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[place]
    else:
        copy[place] = mutated(copy[place], rng)
    return copy


def damaged(whole: bytes, rng: random.Random) -> bytes:
    content, place = json.loads(whole), rng.randrange(len(whole))

    def within(text: str) -> str:
        return base64.b64encode(pack(mutated(unpack(base64.b64decode(text)), rng))).decode()

    match rng.randrange(8):
        case 0:
            return whole[:place]
        case 1 | 2:
            return (
                whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(7)]) + whole[place + 1 :]
            )
        case 3:
            content = mutated(content, rng)
        case 4:
            content["unread"][0] = within(content["unread"][0])
        case _:
            content["state"]["windows"] = within(content["state"]["windows"])
    return json.dumps(content).encode()


@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_a_damaged_file_is_refused_or_gives_the_right_rows(cluster, path, kind):
    receiver, source = await saved(cluster, path, sql_for(kind), SAMPLED[:50])
    await publish(source, SAMPLED[50:])
    whole, rng, refused = path.read_bytes(), random.Random(kind), 0
    for _ in range(150):
        path.write_bytes(damaged(whole, rng))
        try:
            query = await receiver.query(sql_for(kind), checkpoint=path, **PATIENT)
        except InvalidCursor:
            refused += 1
        else:
            rows = [row.data for row in await to_the_end(query)]
            assert_same_rows(rows, batch_rows(kind, SAMPLED))
    assert refused > 100


def change_with_checksum(path, **changes) -> None:
    content = {**json.loads(path.read_bytes()), **changes}
    members = (json.dumps(content[name]) for name in _SUMMED)
    path.write_text(json.dumps({**content, "checksum": _checksum(content["cursor"], members)}))


@pytest.mark.parametrize("seq", [-1, 2**64 - 1])
@virtual
async def test_an_impossible_count_of_rows_is_refused_despite_its_checksum(cluster, path, seq):
    receiver, _ = await saved(cluster, path)
    change_with_checksum(path, seq=seq)
    with pytest.raises(InvalidCursor, match="count of results"):
        await receiver.query(SQL, checkpoint=path, **PATIENT)


@pytest.mark.parametrize(
    ("group", "state"),
    [
        ("k0", [2**64 - 1, 1, 1.5]),
        ("k0", [1, 2**64 - 1, 1.5]),
        ("k0", [-1, 1, 1.5]),
        ("k0", [1, 1, 2**64]),
        (2**64, [1, 1, 1.5]),
    ],
)
@virtual
async def test_a_state_whose_row_could_not_be_saved_is_refused_despite_its_checksum(
    cluster, path, group, state
):
    def forge(group, state) -> None:
        stored = json.loads(path.read_bytes())["state"]
        *rest, _ = unpack(base64.b64decode(stored["windows"]))
        windows = base64.b64encode(pack([*rest, [[[group], 0, 1, state, False, []]]])).decode()
        change_with_checksum(path, state={**stored, "windows": windows})

    sql = 'SELECT key, count(v), max(v) FROM "lab/*" GROUP BY key, SESSION(time, INTERVAL 1 HOUR)'
    receiver, _ = await saved(cluster, path, sql)
    forge("k0", [1, 1, 1.5])
    await (await receiver.query(sql, checkpoint=path, **PATIENT)).unsubscribe()
    forge(group, state)
    with pytest.raises(InvalidCursor, match="cannot load it"):
        await receiver.query(sql, checkpoint=path, **PATIENT)


@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_files_of_version_1_are_still_read(cluster, path, kind):
    shutil.copy(SAMPLES / f"query-1.{kind}.checkpoint", path)
    receiver = cluster.receiver(await cluster.node())
    rows = await to_the_end(await receiver.query(sql_for(kind), checkpoint=path, **PATIENT))
    for row in rows:
        row.data.pop("incomplete", None)  # the cursor is old, and its source is gone
    assert_same_rows([row.data for row in rows], batch_rows(kind, SAMPLED))


@pytest.mark.parametrize("kind", WINDOWS)
@virtual
async def test_files_of_version_2_are_still_read_and_revised(cluster, path, kind):
    shutil.copy(SAMPLES / f"query-2.{kind}.checkpoint", path)
    node, late = await cluster.node(), Reading(1, "k0", 99.0)
    query = await cluster.receiver(node).query(sql_for(kind), checkpoint=path, **PATIENT)
    await publish(cluster.source(node), [late])
    rows = final(await to_the_end(query))
    for row in rows:
        row.pop("incomplete", None)
    assert_same_rows(rows, batch_rows(kind, [*SAMPLED, late]))


def test_the_blocking_twin_carries_on_too(path):
    got = []
    with (
        sync.NotificationNode(listen=TCP) as node,
        sync.NotificationReceiver(node.urls) as receiver,
        sync.NotificationSource(node.urls) as source,
    ):
        for readings in SAMPLED[:30], SAMPLED[30:]:
            with receiver.query(SQL, checkpoint=path, **PATIENT) as query:
                for one in readings:
                    source.publish("lab/air", {"v": one.v}, key=one.key, time=at(one.at_s))
                got.append(query.receive(PATIENCE_S))
        source.close()
        wanted = batch_rows("hop", SAMPLED)
        with receiver.query(SQL, checkpoint=path, **PATIENT) as query:
            got += [query.receive(PATIENCE_S) for _ in wanted[2:]]
    assert_same_rows([row.data for row in got], wanted)
