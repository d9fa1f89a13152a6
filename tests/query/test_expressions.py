"""Expressions against DuckDB on well-typed data, and against conditions on any data."""

import math
import random
from datetime import UTC, datetime

import pytest

from nexusnotify.model import Notification
from nexusnotify.query.expressions import of_notification
from nexusnotify.query.spelling import spell
from nexusnotify.query.sql.parser import parse
from nexusnotify.where.predicate import predicate
from nexusnotify.wire.values import encode

NOON = datetime(2024, 5, 17, 12, tzinfo=UTC)
ANYTHING = [
    *(None, True, False, 0, 1, -1, 2, 7, 2**64 - 1, -(2**63), 2**53 + 1),
    *(0.0, 1.0, -2.5, 1e308, 5e-324, math.inf, -math.inf, math.nan),
    *("", "a", "Ab", "1", " 2.5 ", "a b", "9" * 5000, b"a", NOON, [1], [], {"a": 1}),
]


def expression_of(text):
    return parse(f"SELECT {text} AS result FROM a").plan.columns[0][1]


def value_of(text, **data):
    return of_notification(expression_of(text))(Notification("a", data))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7 / 2", 3.5),
        ("4 / 2", 2.0),
        ("1 + 5 % 3 * 2", 5),
        ("-7 % 3", -1),
        ("7.5 % -2", 1.5),
        ("2 * 1.0", 2.0),
        ("+.5e1", 5.0),
        ("1 / 0", None),
        ("1.5 % 0", None),
        ("'a' + 'b'", None),
        ("TRUE + 1", None),
        ("18446744073709551614 + 1", 2**64 - 1),
        ("18446744073709551615 + 1", 2.0**64),
        ("-(18446744073709551615 + 0)", -(2.0**64)),
        ("round(2.5)", 3.0),
        ("round(-2.5)", -3.0),
        ("round(0.49999999999999994)", 0.0),
        ("round(1.25, 1)", 1.3),
        ("round(-1250, -2)", -1300),
        ("round(1.5, 1000)", 1.5),
        ("round(1.5, 0.5)", None),
        ("floor(-1.5)", -2.0),
        ("ceil(3)", 3),
        ("sqrt(-1)", None),
        ("power(2, 10)", 1024.0),
        ("power(-8, 0.5)", None),
        ("power(10, 400)", None),
        ("upper(1)", None),
        ("CAST(' 12 ' AS INT)", 12),
        ("CAST('9007199254740993' AS BIGINT)", 2**53 + 1),
        ("CAST('2.5' AS INTEGER)", 3),
        ("CAST('1e3' AS DOUBLE PRECISION)", 1000.0),
        ("CAST('1_0' AS DOUBLE)", None),
        ("CAST(nan AS INTEGER)", None),
        ("CAST(TRUE AS INTEGER)", 1),
        ("CAST(1.5 AS TEXT)", "1.5"),
        ("CAST(DATE '2024-05-17' AS TEXT)", "2024-05-17T00:00:00+00:00"),
        ("1 = 1.0", True),
        ("1 = TRUE", None),
        ("1 <> '1'", None),
        ("nan <> 1", None),
        ("nan IS NULL", False),
        ("1 IN (TRUE, 2)", None),
        ("1 NOT IN (2, NULL)", None),
        ("1 NOT IN (2, 1 + 2)", True),
        ("absent IS NOT TRUE", True),
        ("one IS NOT TRUE", None),
        ("one AND one", None),
        ("one OR TRUE", True),
        ("CASE WHEN one THEN 'yes' ELSE 'no' END", "no"),
        ("CASE one WHEN TRUE THEN 'a' WHEN 1 THEN 'b' END", "b"),
        ("coalesce(absent, 0, 1)", 0),
        ("CONTAINS(upper('a fire alarm'), 'alarm fire')", True),
    ],
)
def test_values_at_the_edges(text, expected):
    assert repr(value_of(text, nan=math.nan, one=1)) == repr(expected)


# N is a number, I an integer, T text and B a boolean. Operators meet with no parentheses too.
TYPED = {
    "I": (
        ["i", "j", "2", "-3", "0"],
        ["I + I", "I - I", "(I) * I", "I % divisor(I, zero)", "abs(I)", "-(I)"],
    ),
    "N": (
        ["x", "y", "i", "5e-1", "2"],
        [
            *("I", "N + N", "N - N", "N * N", "(N)", "-(N)", "abs(N)"),
            *("N / divisor(N, zero)", "N % divisor(N, zero)"),
            *("floor(N)", "ceil(N)", "round(N)", "round(N, 1)", "sqrt(abs(N))", "power(N, 2)"),
            *("coalesce(N, N)", "CASE WHEN B THEN N WHEN B THEN N END", "CAST(I AS DOUBLE)"),
            *("CASE T WHEN T THEN N ELSE N END", "CAST(CAST(I AS TEXT) AS BIGINT)"),
        ],
    ),
    "T": (["s", "t", "'a'", "'Ab'"], ["lower(T)", "upper(T)", "coalesce(T, T)", "CAST(I AS TEXT)"]),
    "B": (
        ["b", "c", "TRUE"],
        [
            *("N < N", "N >= N", "N = N", "N <> N", "T <= T", "T = T", "(B) = (B)", "(B)"),
            *("B AND B", "B OR B", "NOT B", "N IS NULL", "T IS NOT NULL", "(B) IS NOT TRUE"),
            *("(B) IS FALSE", "N BETWEEN N AND N", "N NOT BETWEEN N AND N", "I IN (1, I, 2)"),
            *("I NOT IN (1, NULL)", "T NOT IN ('a', T)", "T LIKE 'a%'", "T NOT ILIKE '_b'"),
        ],
    ),
}
COLUMNS = {
    **dict.fromkeys("ij", ("BIGINT", [None, 0, 1, 2, -3, 7, 10])),
    **dict.fromkeys("xy", ("DOUBLE", [None, 0.0, 0.5, -1.5, 2.0, 2.5, 10.25])),
    **dict.fromkeys("st", ("TEXT", [None, "", "a", "Ab", "ab", "2"])),
    **dict.fromkeys("bc", ("BOOLEAN", [None, True, False])),
}
# V is what a condition can compare, F a field, and B a test.
CONDITIONS = {
    "F": (["x", "y", "z", "key", "g.x", "headers.h", "data.seq"], []),
    "V": (["1", "1.0", "-2.5", "'a'", "'1'", "TRUE", "FALSE", "DATE '2024-05-17'", "x"], ["F"]),
    "B": (
        ["x", "y", "TRUE", "FALSE"],
        [
            *("B AND B", "B OR B", "NOT B", "NOT (B)", "(B)") * 3,
            *(f"F {sign} V" for sign in ("=", "<>", "<", "<=", ">", ">=")),
            *("V = V", "V < F", "F IN (V, V)", "F NOT IN (V, V)", "F NOT IN (V, NULL)"),
            *("F BETWEEN V AND V", "F NOT BETWEEN V AND V", "F IS NULL", "F IS NOT NULL"),
            *("F IS TRUE", "F IS NOT TRUE", "F IS FALSE", "F IS NOT FALSE", "F LIKE 'a%'"),
            *("F NOT ILIKE 'A!_' ESCAPE '!'", "CONTAINS(F, 'b a')", "x + 1 > V", "seq = V"),
        ],
    ),
}


def written(chance, grammar, kind, depth):
    leaves, forms = grammar[kind]
    if not depth or not forms or chance.random() < 0.2:
        return chance.choice(leaves)
    parts = chance.choice(forms).replace("(", "( ").replace(")", " )").replace(",", " ,").split()
    return " ".join(
        written(chance, grammar, part, depth - 1) if part in grammar else part for part in parts
    )


def unguarded(text):
    return text.replace("divisor(", "(").replace(", zero )", ")")


@pytest.mark.parametrize("seed", range(3))
def test_well_typed_expressions_agree_with_duckdb(seed):
    duckdb = pytest.importorskip("duckdb")
    chance = random.Random(seed)
    rows = [{name: chance.choice(some) for name, (_, some) in COLUMNS.items()} for _ in range(30)]
    with duckdb.connect(config={"threads": 1}) as database:
        declared = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
        database.execute(f"CREATE TABLE a ({declared})")
        marks = ", ".join("?" * len(COLUMNS))
        database.executemany(f"INSERT INTO a VALUES ({marks})", [[*row.values()] for row in rows])
        for _ in range(200):
            text = written(chance, TYPED, chance.choice("NNBBT"), 4)
            # What DuckDB makes of a division by zero depends on its release.
            theirs = text.replace("divisor(", "nullif (").replace(", zero )", ", 0 )")
            text = unguarded(text)
            expected = [one for (one,) in database.execute(f"SELECT {theirs} FROM a").fetchall()]
            compute = of_notification(expression_of(text))
            found = [compute(Notification("a", row)) for row in rows]
            close = [
                pytest.approx(one, rel=1e-9) if type(one) is float else one for one in expected
            ]
            assert found == close, text


def anything(chance, names):
    data = {name: chance.choice(ANYTHING) for name in names if chance.random() < 0.9}
    return Notification(
        "a",
        {**data, "g": data} if chance.random() < 0.95 else chance.choice(ANYTHING),
        key=chance.choice([None, "a", "1"]),
        headers=chance.choice([None, {"h": "a"}]),
        seq=chance.randint(1, 2),
    )


@pytest.mark.parametrize("seed", range(3))
def test_pushing_a_test_down_never_changes_the_result(seed):
    chance = random.Random(seed)
    notifications = [anything(chance, ["x", "y", "z", "seq"]) for _ in range(150)]
    pushed = held = 0
    for _ in range(300):
        text = written(chance, CONDITIONS, "B", 4)
        plan = parse(f"SELECT * FROM a WHERE {text}").plan
        whole = of_notification(expression_of(text))
        at_source = predicate(plan.pushed) if plan.pushed else lambda *_: True
        rest = of_notification(plan.condition or ["value", True])
        pushed += bool(plan.pushed)
        for one in notifications:
            passes = at_source(one.data, one.key, one.headers) and rest(one) is True
            assert passes == (whole(one) is True), (text, one)
            held += passes
    assert pushed > 150
    assert held > 5000


@pytest.mark.parametrize("seed", range(3))
def test_any_data_gives_valid_data_and_the_normal_spelling_means_the_same(seed):
    chance = random.Random(seed)
    notifications = [anything(chance, COLUMNS) for _ in range(100)]
    for _ in range(200):
        expression = expression_of(unguarded(written(chance, TYPED, chance.choice("NBT"), 3)))
        assert expression_of(spell(expression)) == expression
        encode(list(map(of_notification(expression), notifications)))


@pytest.mark.parametrize(
    "text",
    [
        *(f"x {sign} y" for sign in "+-*/%<="),
        *(f"{name}(x)" for name in ("abs", "floor", "ceil", "sqrt", "lower", "upper", "-")),
        *(f"CAST(x AS {kind})" for kind in ("INTEGER", "DOUBLE", "TEXT")),
        *("round(x, y)", "power(x, y)", "x IN (1, y)", "x BETWEEN y AND y"),
    ],
)
def test_no_pair_of_values_makes_an_operation_fail(text):
    compute = of_notification(expression_of(text))
    results = [compute(Notification("a", {"x": x, "y": y})) for x in ANYTHING for y in ANYTHING]
    assert encode(results)
    assert any(result is not None for result in results)
