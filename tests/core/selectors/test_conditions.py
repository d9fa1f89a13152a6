"""The index of conditions and their bisection, against judging each test by itself."""

import math
import random
from datetime import UTC, datetime

import msgpack
import pytest

from nexusnotify.selectors.filters import is_costly, new_filter
from nexusnotify.selectors.router import Router
from nexusnotify.units.conversion import checked_units
from nexusnotify.where import index, predicate, requirements
from nexusnotify.where.tree import JOINS, ORDERS, encode
from nexusnotify.wire.batch import Columns, Extras
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter, Traits
from nexusnotify.wire.terms import SKIPPED
from nexusnotify.wire.values import encode_plain
from tests.core.reference import batch_of

NUMBERS = [*range(-2, 7), -0.0, 1.0, 2.5, 2**53 + 1, 2.0**53, math.inf, -math.inf, math.nan]
TEXTS = ["", "1", "a", "ab", "b"]
TIMES = [datetime(2024, 5, day, tzinfo=UTC) for day in (1, 2, 3)]
KINDS = [*[NUMBERS] * 5, TEXTS, TEXTS, [False, True], TIMES, [b"", b"a"]]
PATHS = [*[["data", "a"]] * 4, ["data", "b"], ["data", "c", 0], ["data"], ["key"], ["headers", "h"]]
UNDECODABLE = b"\xd4\x05\x00"  # an extension that nobody knows
METRES, CENTIMETRES = checked_units({"a": "m"}), checked_units({"a": "cm"})


def random_tree(rng, depth=3, field=None):
    if field is None and (not depth or rng.random() < 0.4):
        field = rng.choice(PATHS), rng.choice(KINDS)
    if depth and rng.random() < 0.65:
        parts = rng.choice([0, 1, 2, 2, 2, 3, 5, 6])
        return [rng.choice(JOINS), *(random_tree(rng, depth - 1, field) for _ in range(parts))]
    path, kind = field or (rng.choice(PATHS), rng.choice(KINDS))
    if rng.random() < 0.1:
        others = [("null", None), ("not null", None), ("like", "a%"), ("<", ["data", "b"])]
        operation, argument = rng.choice(others)
        return [operation, path, argument]
    if rng.random() < 0.5:
        return [rng.choice(ORDERS), path, rng.choice(kind)]
    return [rng.choice(["in", "in", "in", "not in"]), path, rng.choices(kind, k=rng.randint(1, 3))]


def random_roots(rng):
    def value():
        return rng.choice(rng.choice([*KINDS, [None, [], {}]]))

    fields = {"a": value(), "b": value(), "c": [value()]}
    data = {name: one for name, one in fields.items() if rng.random() < 0.85}
    headers = rng.choice([None, {}, {"h": rng.choice(TEXTS)}])
    return data if rng.random() < 0.85 else value(), rng.choice([None, *TEXTS]), headers


def plain(tree):
    if tree[0] not in JOINS:
        return predicate.build(tree)
    join, parts = all if tree[0] == "and" else any, [plain(part) for part in tree[1:]]
    return lambda *roots: join(part(*roots) for part in parts)


def packed(data):
    return msgpack.packb(data, datetime=True)


def batch_with(encoded, **extras):
    count = len(encoded)
    seqs = range(1, count + 1)
    return Columns(seqs, ["e"] * count, [0] * count, encoded, Extras(**extras)).pack(0)


def selector_of(tree, units=()):
    return Selector(("e",), filter=Filter(where=encode(tree), units=units))


def written(where, units=()):
    return Selector(("e",), filter=new_filter(None, "intersects", None, where, units))


def routed(router, batch):
    return {item: list(rows) for item, rows in router.route(batch).items()}


@pytest.mark.parametrize("seed", range(5))
def test_bisection_agrees_with_judging_each_test(seed) -> None:
    rng = random.Random(seed)
    rows = [random_roots(rng) for _ in range(100)]
    for _ in range(200):
        tree = predicate.decode(encode(random_tree(rng)))
        quick, slow = predicate.build(tree), plain(tree)
        assert [quick(*row) for row in rows] == [slow(*row) for row in rows], tree


@pytest.mark.parametrize("seed", range(8))
def test_the_router_agrees_with_judging_each_condition_as_they_come_and_go(seed, monkeypatch):
    if seed % 4 == 3:
        monkeypatch.setattr(requirements, "MAX_VALUES", 2)
        monkeypatch.setattr(requirements, "MAX_RANGES", 1)
    rng, router, present = random.Random(seed), Router(), {}
    pool = [random_tree(rng, rng.randrange(3)) for _ in range(40)]
    pool += [[rng.choice(JOINS), *rng.choices(pool, k=rng.randint(2, 3))] for _ in range(300)]
    for _ in range(8):
        for item in rng.sample(range(400), 150):
            if item in present:
                router.remove(item, present.pop(item))
            else:
                present[item] = selector_of(rng.choice(pool))
                router.add(item, present[item])
        rows = [random_roots(rng) for _ in range(40)]
        data, keys, headers = map(list, zip(*rows, strict=True))
        encoded, lifetimes_s = list(map(packed, data)), [None] * len(rows)
        always = rng.sample(range(len(rows)), rng.choice([0, 0, 1, 2]))
        for row in always[:1]:
            encoded[row] = UNDECODABLE
        for row in always[1:]:
            lifetimes_s[row] = SKIPPED
        batch = batch_with(encoded, keys=keys, headers=headers, lifetimes_s=lifetimes_s)
        expected = {}
        for item, selector in present.items():
            holds = plain(predicate.decode(selector.filter.where))
            if hits := [at for at, row in enumerate(rows) if at in always or holds(*row)]:
                expected[item] = hits
        assert routed(router, batch) == expected
        wanted = sorted({row + 1 for hits in expected.values() for row in hits})
        assert list(router.select(batch).seqs()) == wanted


def test_a_row_that_meets_both_sides_of_an_or_is_routed_once() -> None:
    router = Router()
    for n in range(5):
        router.add(n, written(f"a > {n} OR (a = 9 AND b IS NULL)"))
    assert routed(router, batch_with([packed({"a": 9})])) == {n: [0] for n in range(5)}


def test_an_index_that_was_emptied_keeps_nothing() -> None:
    rng, conditions = random.Random(1), index.ConditionIndex()
    added = list(enumerate(encode(random_tree(rng)) for _ in range(500)))
    for item, condition in added:
        conditions.add(item, condition)
    rng.shuffle(added)
    for item, condition in added:
        conditions.remove(item, condition)
    assert not conditions
    assert not conditions._root.children
    assert not conditions._root._tables


def test_conditions_are_indexed_in_their_own_units() -> None:
    router = Router()
    for n in range(10):
        router.add(("m", n), written(f"a = {n}", METRES))
        router.add(("cm", n), written(f"a BETWEEN {100 * n} AND {100 * n + 60}", CENTIMETRES))
        router.add(("raw", n), written(f"a = {n}"))
    metres, centimetres = (encode_plain(Traits(None, one)) for one in (METRES, CENTIMETRES))
    encoded = [packed({"a": a}) for a in (7, 500, 8.5)]
    assert routed(router, batch_with(encoded, traits=[metres, centimetres, metres])) == {
        **{(name, 7): [0] for name in ("m", "cm", "raw")},
        **{(name, 5): [1] for name in ("m", "cm")},
        ("cm", 8): [2],
    }
    with_no_unit = routed(router, batch_with(encoded[:1]))
    assert with_no_unit == {(name, n): [0] for name in ("m", "cm") for n in range(10)} | {
        ("raw", 7): [0]
    }


@pytest.mark.parametrize(
    "where",
    [
        "id = {n} AND speed > {n} ",
        "kind = 'bus' AND id IN ({n}, -{n})",
        "kind = 'bus' AND speed > 0 AND id BETWEEN {n} AND {n}.5",
        "id BETWEEN {n} AND {n}.5 OR key = 'k{n}'",
        "headers.h = 'h{n}' AND kind LIKE 'b%'",
        "speed > 1000{n} OR id = {n}",
    ],
)
def test_a_row_is_judged_by_few_of_many_conditions(where, monkeypatch) -> None:
    router, judged = Router(), []
    for n in range(200):
        router.add(n, written(where.format(n=n)))
    monkeypatch.setattr(index, "predicate", lambda one: judged.append(one) or predicate._cache[one])
    row = packed({"id": 150, "speed": 500, "kind": "bus"})
    assert routed(router, batch_with([row], headers=[{"h": "h150"}])) == {150: [0]}
    assert len(judged) < 10


def test_conditions_that_share_an_area_are_indexed_within_it() -> None:
    def selector(n):
        area = {"type": "Point", "coordinates": [n % 4, 0]}
        return Selector(("e",), filter=new_filter(area, "intersects", None, f"id = {n}", ()))

    router = Router()
    for n in range(40):
        router.add(n, selector(n))
    router.remove(9, selector(9))
    encoded = [packed({"id": n}) for n in (21, 22, 9, 22, 23)]
    batch = batch_with(encoded, locations=[(1.0, 0.0), (1.0, 0.0), (1.0, 0.0), (2.0, 0.0), None])
    assert routed(router, batch) == {21: [0], 22: [3]}
    for n in range(1, 40, 4):
        if n != 9:
            router.remove(n, selector(n))
    assert routed(router, batch) == {22: [3]}


def test_only_what_no_look_up_can_judge_is_costly() -> None:
    def costly(part, count, join=" OR "):
        return is_costly(written(join.join(part.format(n=n) for n in range(count))))

    assert not is_costly(Selector(("e",)))
    assert not costly("id = {n} AND speed > 3 AND name ILIKE '%a%' AND CONTAINS(note, 'x')", 1)
    assert not costly("id = {n}", 500)
    assert not costly("id BETWEEN {n} AND {n}.5", 200)
    assert not costly("id NOT BETWEEN {n} AND {n}.5", 200, " AND ")
    assert costly("field{n} > 0", 200)
    assert costly("(id = {n} AND speed > {n})", 200)
    assert costly("name LIKE '%{n}%'", 50)
    assert costly("name LIKE '%" + "a_" * 50 + "%'", 1)


@pytest.mark.parametrize("count", [5, 300, 3000])
def test_rows_with_their_own_events_reach_their_own_items(count) -> None:
    rng, router = random.Random(count), Router()
    for n in range(2000):
        router.add(n, Selector((f"e/{n}",)))
    router.add("all", Selector(("e/*",)))
    numbers = [rng.randrange(2100) for _ in range(count)]
    expected = {"all": list(range(count))}
    for row, n in enumerate(numbers):
        if n < 2000:
            expected.setdefault(n, []).append(row)
    assert routed(router, batch_of(1, [f"e/{n}" for n in numbers])) == expected
