"""The language of `where`: what it means, what it refuses, and its form on the wire."""

import contextlib
import math
import random
import sqlite3
from datetime import UTC, datetime

import msgpack
import pytest
import sqlglot

from nexusnotify import InvalidCondition
from nexusnotify.errors import ProtocolError
from nexusnotify.where import predicate as where
from nexusnotify.where.misses import explainer
from nexusnotify.where.parser import parse
from nexusnotify.where.predicate import decode, predicate
from nexusnotify.where.sql import translate
from nexusnotify.where.tree import encode, spell_path

NOON = datetime(2024, 5, 17, 12, tzinfo=UTC)
DATA = {
    "speed": 31,
    "limit": 30.5,
    "route": "803",
    "late": True,
    "full": False,
    "note": None,
    "gps": {"fix": [3, {"age": -2}]},
    "at": NOON,
    "nan": math.nan,
    "raw": b"803",
    "key": 1,
    "data": 2,
    "from": "A",
    "order": {"in": 1},
    "case": 1,
    "max speed": 50,
    "title": "Fire-alarm in Straße 5, disk_full",
    "path": "50%\\a_b\n",
    "hindi": "आग लगी",
}
ODD = [None, True, 1, math.nan, "a", b"a", NOON, [], [[1], "a"], {}, {"a": {}}, {b"a": 1}]


def holds(text, data=DATA):
    return predicate(parse(text))(data, "bus-7", {"trace-id": "x", "kind": "gps"})


@pytest.mark.parametrize(
    "text",
    [
        "speed > 30 AND route IN ('1', '803')",
        "30 < speed and speed == 31.0 and speed != -31 and speed > limit",
        "speed BETWEEN 31 AND 32 AND speed NOT BETWEEN -1 AND 3e1",
        "late AND NOT full AND late = TRUE AND full IS FALSE AND late <> full",
        "note IS NULL AND absent IS NULL AND gps.fix[9] IS NULL AND gps IS NOT NULL",
        "absent IS NOT TRUE AND full IS NOT TRUE",
        "gps.fix[0] = 3 AND gps['fix'][-1].age = -2",
        "key = 'bus-7' AND data.key = 1 AND \"key\" = 1 AND data.data = 2 AND data.speed = 31",
        "headers.kind = 'gps' AND headers.\"trace-id\" = 'x' AND headers.absent IS NULL",
        "from = 'A' AND order.in = 1 AND case = 1 AND speed < \"max speed\"",
        "at = TIMESTAMP '2024-05-17 14:00+02:00' AND at = TIMESTAMP '2024-05-17T12:00'",
        "at > DATE '2024-05-17'",
        "title LIKE 'Fire%' AND title NOT LIKE 'fire%' AND title ILIKE '%STRA_E%'",
        "path LIKE '50!%\\a!_b_' ESCAPE '!' AND path LIKE '%\\a%'",
        "CONTAINS(title, 'ALARM fire') AND contains(title, 'strasse') AND CONTAINS(title, 'disk')",
        "NOT CONTAINS(title, 'fir') AND NOT CONTAINS(title, 'fire flood')",
        "CONTAINS(hindi, 'लगी') AND NOT CONTAINS(hindi, 'लग')",
        "route IN (803, '803', NULL) AND speed IN (limit, 31)",
        "absent > 1 OR late -- a comment",
        "NOT (absent > 1 AND full) AND 1 = 1 AND TRUE",
    ],
)
def test_what_is_true(text) -> None:
    assert holds(text)
    assert not holds(f"NOT ({text}\n)")


@pytest.mark.parametrize(
    "text",
    [
        *("absent = 1", "absent <> 1", "Speed = 31", "note = 1", "absent", "speed", "gps = 1"),
        *("route = 803", "route <> 803", "route > 1", "route IN (1, 803)", "speed = '31'"),
        *("late = 1", "late > 0", "key = TRUE", "speed = route", "gps = gps", "note = note"),
        *("speed LIKE '3%'", "raw LIKE '%'", "CONTAINS(speed, '31')", "at > '2024-01-01'"),
        *("nan = 1", "nan > 1", "nan <> speed", "speed IN (1, NULL)", "route[0] = '8'"),
    ],
)
def test_what_is_unknown_does_not_match_under_not_either(text) -> None:
    assert not holds(text)
    assert not holds(f"NOT ({text})")


def test_data_that_is_no_dict() -> None:
    assert holds("data > 3", 4)
    assert holds("data[1] = 'b'", ["a", "b"])
    assert holds("CONTAINS(data, 'fire')", "Fire!")
    assert holds("data IS NULL", None)
    assert not holds("speed > 3", 4)


def test_large_integers_are_exact() -> None:
    assert holds("data = 18446744073709551615", 2**64 - 1)
    assert not holds("data = 9007199254740993", 2**53)
    assert holds("data < 100000000000000000000000", 2**64 - 1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a > 1 AND b = 'x'", "(\"b\"='x') and 1.0 < data.a"),
        ("a IN (2, 1, 1)", "a = 1 OR a = 2"),
        ("NOT (a < 1 OR a > 2)", "a BETWEEN 1 AND 2"),
        ("a < b", "b > a"),
        ("a", "a <> FALSE"),
        ("a LIKE 'x!%' ESCAPE '!'", "a LIKE 'x#%' ESCAPE '#'"),
        ("CONTAINS(a, 'x Y')", "CONTAINS(a, 'y, x')"),
    ],
)
def test_equal_conditions_are_equal_bytes(one, other) -> None:
    assert parse(one) == parse(other)


def test_the_where_of_a_statement_translates_alike() -> None:
    text = "a.b[0] > -1 AND NOT c IN ('x', 'y') OR d NOT LIKE 'e%'"
    statement = sqlglot.parse_one(f'SELECT a FROM "lab/*" WHERE {text}')
    assert encode(translate(statement.args["where"].this)) == parse(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" ", "is empty"),
        (5, "it must be text"),
        ("speed >", "line 1, column 7, .* something must follow '>'"),
        ("a = 1 AND\n  b ~ 2", "line 2, column 5, at '  b >>>~ 2'"),
        ("a > AND b", "column 5, .* missing or amiss at 'AND'"),
        ("a = 1 b = 2", "column 7, .* AND or OR is missing"),
        ("a = 'x' OR b = 'y", "column 16, .* never closed"),
        ("a AND (b OR c", r"column 7, .* \( is never closed"),
        ("a = 1)", "column 6, .* closes nothing"),
        ('route = "803"', "column 9, .* write '803' for text"),
        ('route IN ("1")', "column 11, .* write '1' for text"),
        ("route = \u2018803\u2019", "column 9, .* is not a name"),
        ("a AND b = NULL", "column 7, .* write IS"),
        ("a + 1 > 2", "column 3, .* no arithmetic"),
        ("a && b", "write AND"),
        ("pm2.5 > 1", 'as in "pm2.5"'),
        ("a IN [1]", "lists stand in parentheses"),
        ("a IN (1,)", "a value is missing"),
        ("a = 1; DROP TABLE b", "column 6"),
        ("__import__('os')", "there is no function"),
        ("1 < a < 3", "column 1"),
        ("a LIKE b", "column 8, .* single quotes"),
        ("a LIKE 'x!' ESCAPE '!'", "ends in its escape"),
        ("CONTAINS(a, '?')", "takes a field and words"),
        ("a > TIMESTAMP 'noon'", "column 15, .* not a time"),
        ("a > 1e999", "too large"),
        ("key.id = 1", "data.key"),
        ("headers = 'x'", "headers.NAME"),
        ("a /* sqlglot.meta start=x */ < b < c", "column 1"),
    ],
)
def test_a_fault_is_pointed_at(text, said, caplog) -> None:
    with pytest.raises(InvalidCondition, match=said):
        parse(text)
    assert not caplog.records


PAST_LIMITS = {
    "parentheses": ("(" * 33 + "a" + ")" * 33, "limit is 32"),
    "negated parentheses": ("NOT (" * 17 + "a" + ")" * 17, "34 deep; the limit is 32"),
    "signs": ("a" + ",a" * 30_000, "limit is 60,000"),
    "negations": ("NOT " * 5000 + "a", "limit is 32"),
    "tests": (" OR ".join(f"a{n}" for n in range(5001)), "5,001 tests; the limit is 5,000"),
    "pattern": (f"a LIKE '{'x' * 1001}'", "limit is 1,000"),
    "wildcards": (f"a LIKE '%{'x_' * 200}%'", "limit is 256"),
    "path": ("a" + ".a" * 255, "limit is 255"),
    "encoded": (f"a = '{'x' * 300_000}'", "limit is 256 KiB"),
    "text": (" " * 600_000, "limit is 524,288"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_limit_is_named(name) -> None:
    text, said = PAST_LIMITS[name]
    with pytest.raises(InvalidCondition, match=said):
        parse(text)


def test_long_and_deep_conditions_are_ordinary() -> None:
    assert holds(" OR ".join(f"speed > {n} AND a{n} IS NULL" for n in range(1029, 29, -1)))
    assert holds(f"speed IN ({', '.join(map(str, range(10_000)))})")
    assert holds("full OR late AND (" * 32 + "speed BETWEEN 1 AND 99" + ")" * 32)


def test_like_does_not_backtrack() -> None:
    assert not holds(f"data LIKE '{'%a_' * 100}%b%'", "a" * 100_000)


def nested(depth):
    return ["null", ["data"], None] if not depth else ["and", nested(depth - 1)]


MALFORMED = [
    *(None, [], [[]], ["and", 1], ["eval", ["data"], "x"], ["<", ["data"]], ["<", [], 1]),
    *(["<", ["globals"], 1], ["<", ["data", 1.5], 1], ["<", ["data"], None], ["<", [{}], 1]),
    *(["in", ["data"], []], ["in", ["data"], [1, True]], ["in", ["data"], [[1]]]),
    *(["like", ["data"], 1], ["null", ["data"], 1], nested(200), ["or", *[["or"]] * 6000]),
]


def test_a_malformed_tree_is_the_senders_fault() -> None:
    for encoded in (b"", b"\xc1", b"\x91" * 5000, *map(msgpack.packb, MALFORMED)):
        with pytest.raises(ProtocolError):
            predicate(encoded)


def test_a_damaged_tree_is_refused_or_runs_on_any_data() -> None:
    rng = random.Random(1)
    whole = parse("a[0] > 1 OR a.a = key OR a LIKE '_%b' OR a NOT IN (1) OR CONTAINS(data, 'a')")
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        with contextlib.suppress(ProtocolError):
            test = predicate(bytes(damaged))
            for value in ODD:
                assert {test(value, None, None), test({"a": value}, "k", {})} <= {True, False}


def test_the_cache_is_bounded(monkeypatch) -> None:
    monkeypatch.setattr(where, "_CACHE_BYTES", 20_000)
    for number in range(100):
        assert predicate(encode([">", ["data"], number]))(100, None, None)
    assert len(where._cache) < 30


def test_any_text_is_parsed_or_refused(caplog) -> None:
    rng = random.Random(2)
    words = [
        "a",
        "a",
        "a",
        "key",
        "data",
        "headers",
        "1",
        "1.5",
        "'x'",
        "'x'",
        '"y"',
        "(",
        ")",
        "(",
        ")",
        "[",
        "]",
        ",",
        ".",
        "-",
        "+",
        "=",
        "=",
        "<",
        "<>",
        "AND",
        "OR",
        "NOT",
        "IN",
        "IS",
        "NULL",
        "TRUE",
        "LIKE",
        "ILIKE",
        "ESCAPE",
        "BETWEEN",
        "CONTAINS(",
        "DATE",
        "TIMESTAMP",
        "select",
        "*",
        "'",
        "/*",
        "*/",
        "{#",
        "1e",
        "::",
    ]
    for _ in range(4000):
        text = " ".join(rng.choices(words, k=rng.randint(1, 7)))
        with contextlib.suppress(InvalidCondition):
            predicate(parse(text))(DATA, None, None)
    assert not caplog.records


def test_a_spelt_path_reads_back() -> None:
    for path in (["data"], ["key"], ["data", "key"], ["data", 0, "in"], ["headers", 'a "b".c']):
        assert decode(parse(f"{spell_path(path)} IS NULL"))[1] == path


def random_text(rng, letters):
    return "".join(rng.choices(letters, k=rng.randint(0, 4)))


def random_condition(rng, depth):
    if depth and rng.random() < 0.75:
        left, right = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        form = rng.choice(["{} AND {}", "{} OR {}", "({}) AND ({})", "NOT ({} OR {})", "NOT {}"])
        return form.format(left, right)
    is_text = rng.random() < 0.5
    fields, maybe = "st" if is_text else "mn", rng.choice(["", "NOT "])

    def value():
        if rng.random() < 0.2:
            return rng.choice(fields)
        return f"'{random_text(rng, 'ab')}'" if is_text else str(rng.randint(-4, 4) / 2)

    field, sign = rng.choice(fields), rng.choice(["<", "<=", ">", ">=", "=", "<>"])
    pattern = "".join(rng.choices(["a", "b", "%", "%", "_", "!%", "\\"], k=rng.randint(0, 5)))
    escape = rng.choice(["", " ESCAPE '!'"])
    return rng.choice(
        [
            f"{value()} {sign} {value()}",
            f"{field} {sign} {value()}",
            f"{field} {maybe}BETWEEN {value()} AND {value()}",
            f"{field} {maybe}IN ({value()}, {rng.choice([value(), value(), 'NULL'])})",
            f"{field} IS {maybe}NULL",
            f"{rng.choice('st')} {maybe}LIKE '{pattern}'{escape}",
            rng.choice(["flag", f"flag IS {maybe}TRUE", "flag = FALSE"]),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_conditions_agree_with_sqlite(seed) -> None:
    rng = random.Random(seed)
    rows = [
        {
            **{name: rng.choice([None, -1, 0, 0.5, 1, 2.0]) for name in "mn"},
            **{name: rng.choice([None, *[random_text(rng, "aab%\\")] * 4]) for name in "st"},
            "flag": rng.choice([None, True, False]),
        }
        for _ in range(40)
    ]
    sparse = [{name: one for name, one in row.items() if one is not None} for row in rows]
    with contextlib.closing(sqlite3.connect(":memory:")) as oracle:
        oracle.execute("CREATE TABLE rows (m, n, s, t, flag)")
        oracle.executemany("INSERT INTO rows VALUES (:m, :n, :s, :t, :flag)", rows)
        for _ in range(200):
            text = random_condition(rng, 3)
            expected = [bool(one) for (one,) in oracle.execute(f"SELECT {text} FROM rows")]
            test, explain = predicate(parse(text)), explainer(decode(parse(text)))
            assert [test(row, None, None) for row in rows] == expected, text
            assert [test(row, None, None) for row in sparse] == expected, text
            assert [not explain(row, None, None) for row in sparse] == expected, text
