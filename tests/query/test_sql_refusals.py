"""What is refused, where the error points, and that nothing else is ever raised."""

import random
import re

import msgspec
import pytest

from nexusnotify.errors import InvalidQuery
from nexusnotify.model import Notification
from nexusnotify.query.explain import explain
from nexusnotify.query.expressions import of_group, of_notification
from nexusnotify.query.plan import Plan
from nexusnotify.query.sql.parser import parse
from nexusnotify.where.predicate import predicate

BY = "FROM a GROUP BY COUNT_WINDOW(2)"
COUNT = "SELECT count(*) FROM a GROUP BY"

# A § marks where the error must point.
REFUSED = [
    ("§", "SELECT"),
    ("§DELETE FROM a", "SELECT"),
    ("§WITH b AS (SELECT 1) SELECT * FROM b", "no WITH"),
    ("EXPLAIN §ANALYZE SELECT * FROM a", "SELECT"),
    ("SELECT x§", "FROM"),
    ("SELECT x, §FROM a", "missing before FROM"),
    ("SELECT * FROM a §JOIN b ON x = y", "no JOIN"),
    ("SELECT * FROM a §LEFT JOIN b ON x = y", "no JOIN"),
    ("SELECT * FROM §(SELECT * FROM a)", "no subqueries"),
    ("SELECT * FROM a WHERE x IN (§SELECT y FROM b)", "no subqueries"),
    ("SELECT (§SELECT * FROM b) FROM a", "no subqueries"),
    ("SELECT * FROM a WHERE §EXISTS (SELECT 1)", "no subqueries"),
    ("SELECT * FROM a\nWHERE x\n  §ORDER BY x", "no ORDER BY"),
    ("SELECT * FROM a §LIMIT 5", "no LIMIT"),
    ("SELECT §TOP 5 x FROM a", "no TOP"),
    ("SELECT §DISTINCT x FROM a", "no DISTINCT"),
    ("SELECT §DISTINCT * FROM a", "no DISTINCT"),
    ("SELECT §DISTINCT -x FROM a", "no DISTINCT"),
    ("SELECT §DISTINCT end FROM a", "no DISTINCT"),
    ("SELECT §ALL x FROM a", "leave ALL out"),
    (f"SELECT count(§DISTINCT x) {BY}", "no DISTINCT"),
    ("SELECT * FROM a §UNION SELECT * FROM b", "no UNION"),
    ("SELECT * §EXCEPT (x) FROM a", "no EXCEPT"),
    ("SELECT sum(x) §OVER (PARTITION BY y) FROM a", "no OVER"),
    ("SELECT sum(x) §OVER w FROM a", "no OVER"),
    (f"SELECT sum(x) §FILTER (WHERE y) {BY}", "no FILTER"),
    (f"SELECT first(x §ORDER BY y) {BY}", "no ORDER BY"),
    (f"SELECT first(x §IGNORE NULLS) {BY}", "IGNORE"),
    ("SELECT x §ISNULL FROM a", "IS NULL"),
    ("SELECT * FROM a; §SELECT * FROM b", "one statement"),
    (f"SELECT count(*) {BY} §WHERE x", "in the order"),
    ("SELECT * FROM a §AS b", "no alias"),
    ("SELECT * FROM §lab/air", "in quotes"),
    ("SELECT * FROM lab§/*", "in quotes"),
    ("SELECT * FROM a, §'lab/**/air'", "lab/**/air"),
    ("SELECT * FROM §WHERE x", "a pattern"),
    ("SELECT §median(x) FROM a", "no function 'median'"),
    ("SELECT §now() FROM a", "no function"),
    ("SELECT * FROM a WHERE time < §CURRENT_TIMESTAMP", "no clock"),
    ("SELECT §round(x, 1, 2) FROM a", "round(x, digits)"),
    (f"SELECT §sum(*) {BY}", "sum(x)"),
    (f"SELECT §count() {BY}", "count(*)"),
    (f"SELECT §max(x, y) {BY}", "max(x)"),
    ("SELECT CAST(x AS §DATE) FROM a", "INTEGER, DOUBLE or TEXT"),
    ("SELECT CAST(x AS §VARCHAR(3)) FROM a", "no length"),
    ("SELECT x§::int FROM a", "CAST"),
    ("SELECT x §|| y FROM a", "cannot join text"),
    ("SELECT §avg(x) FROM a", "needs a window"),
    ("SELECT avg(x) FROM a §GROUP BY key", "needs a window"),
    ("SELECT x FROM a §HAVING x > 1", "GROUP BY"),
    (f"SELECT sum(x) + §x {BY}", "x is neither grouped nor aggregated"),
    (f"SELECT §time {BY}", "window_start"),
    (f"SELECT sum(x) {BY} HAVING §y > 1", "neither grouped"),
    (f"SELECT §* {BY}", "no *"),
    (f"SELECT sum(1 + §max(x)) {BY}", "another aggregate"),
    ("SELECT 1 FROM a WHERE §sum(x) > 1 GROUP BY COUNT_WINDOW(2)", "HAVING"),
    ("SELECT 1 FROM a WHERE §incomplete GROUP BY COUNT_WINDOW(2)", "data.incomplete"),
    (f"SELECT §sum(x) AS s {BY}, s", "cannot stand in GROUP BY"),
    (f"SELECT x {BY}, §2", "from 1 to 1"),
    (f"SELECT x {BY}, §'x'", "double quotes"),
    (f"SELECT x {BY}, §ALL", "list the keys"),
    (f"SELECT x {BY}, §COUNT_WINDOW(3)", "one window"),
    ("SELECT x, §b.x FROM a", "two columns are called 'x'"),
    ("SELECT *, §* FROM a", "two columns"),
    ('SELECT §x AS "*" FROM a', "all fields"),
    ("SELECT §x AS incomplete FROM a", "incomplete"),
    (f"SELECT §data.incomplete {BY}, data.incomplete", "incomplete"),
    (f"SELECT §TUMBLE(time, INTERVAL 1 DAY) {BY}", "window_start"),
    (f"{COUNT} §TUMBLING(time, INTERVAL 1 DAY)", "COUNT_WINDOW(100)"),
    (f"{COUNT} TUMBLE(§ts, INTERVAL 1 DAY)", "publish with time="),
    (f"{COUNT} TUMBLE(§data.time, INTERVAL 1 DAY)", "publish with time="),
    (f"{COUNT} TUMBLE(time, §600)", "INTERVAL '10' MINUTE"),
    (f"{COUNT} TUMBLE(time, §INTERVAL '10')", "a unit"),
    (f"{COUNT} TUMBLE(time, §INTERVAL '-1' DAY)", "positive"),
    (f"{COUNT} TUMBLE(time, §INTERVAL '1 day' HOUR)", "a unit"),
    (f"{COUNT} TUMBLE(time, §INTERVAL 1 MONTH)", "months and years"),
    (f"{COUNT} TUMBLE(time, §INTERVAL '2 years')", "months and years"),
    (f"{COUNT} TUMBLE(time, §INTERVAL 0 SECOND)", "from 1 millisecond"),
    (f"{COUNT} TUMBLE(time, §INTERVAL 3661 DAYS)", "3,660 days"),
    (f"{COUNT} TUMBLE(time, §INTERVAL 1.0000001 SECOND)", "whole microseconds"),
    (f"{COUNT} TUMBLE(time, INTERVAL 1 DAY§, INTERVAL 1 HOUR)", "the ) of TUMBLE"),
    (f"{COUNT} HOP(time, INTERVAL 1 DAY§)", "a length"),
    (f"{COUNT} §HOP(time, INTERVAL 10001 SECOND, INTERVAL 10 SECOND)", "10,001 panes of 1 second"),
    (f"{COUNT} COUNT_WINDOW(§0)", "from 1 to"),
    (f"{COUNT} COUNT_WINDOW(§1.5)", "whole number"),
    ("SELECT * FROM a WHERE §x = NULL", "IS [NOT] NULL"),
    ("SELECT * FROM a WHERE §x + 1 <> NULL", "IS [NOT] NULL"),
    ('SELECT * FROM a WHERE route = §"803"', "double quotes name a field"),
    ('SELECT * FROM a WHERE event IN (§"b")', "double quotes name a field"),
    ('SELECT * FROM a WHERE lower(route) = §"b"', "double quotes name a field"),
    ("SELECT * FROM a WHERE §x + 1", "a test is needed"),
    ("SELECT * FROM a WHERE §time > '2024-05-17'", "TIMESTAMP"),
    ("SELECT §time - 1 FROM a", "no arithmetic"),
    ("SELECT * FROM a WHERE x > time - §INTERVAL 1 DAY", "only in a window"),
    ("SELECT * FROM a WHERE §source.ip = 'x'", "data.source"),
    ("SELECT * FROM a WHERE 1 < x §< 3", "parentheses"),
    ("SELECT * FROM a WHERE x = y §IS NULL", "parentheses"),
    ("SELECT * FROM a WHERE x IS §DISTINCT FROM y", "IS takes"),
    ("SELECT * FROM a WHERE x BETWEEN §SYMMETRIC -1 AND 2", "lower end first"),
    ("SELECT * FROM a WHERE x IN (1, §)", "a value"),
    ("SELECT * FROM a WHERE (§x, y) = (1, 2)", "is needed"),
    ("SELECT * FROM a WHERE x LIKE §y", "single quotes"),
    ("SELECT * FROM a WHERE x = 'a' §'b'", "an operator"),
    ("SELECT * FROM a WHERE x = §'a", "never closed"),
    ("SELECT * FROM a WHERE (x = 1§", "an operator or )"),
    ("SELECT * FROM a WHERE x §{# AND y #}", "no meaning"),
    ("SELECT §in FROM a", 'double quotes here: "in"'),
    ("SELECT §order o FROM a", 'double quotes here: "order"'),
    ("SELECT CASE WHEN x THEN 1 §FROM a", "END"),
    ("SELECT 10§x FROM a", "'10x' is no number"),
    ("SELECT pm2.§5 FROM a", '"pm2.5"'),
    ("SELECT §1e999 FROM a", "too large"),
]


@pytest.mark.parametrize(("marked", "advice"), REFUSED)
def test_a_refusal_has_its_place_and_remedy(marked, advice):
    lines = marked.partition("§")[0].split("\n")
    with pytest.raises(InvalidQuery) as caught:
        parse(marked.replace("§", ""))
    place, _, problem = str(caught.value).partition(">>>")
    assert place.startswith(f"query, line {len(lines)}, column {len(lines[-1]) + 1}, at ")
    assert advice in re.split("['\"]: ", problem, maxsplit=1)[1]


@pytest.mark.parametrize("sql", [None, b"SELECT * FROM a", "SELECT '\ud800' FROM a", " " * 2**20])
def test_only_text_of_a_sane_size_is_read(sql):
    with pytest.raises(InvalidQuery, match="the query"):
        parse(sql)


def listed(form, count, between=", "):
    return between.join(form.format(number) for number in range(count))


def nested(opening, count, closing):
    return f"SELECT {opening * count}x{closing * count} AS y FROM a"


LIMITS = {
    "columns": (1000, lambda n: f"SELECT {listed('x{}', n)} FROM a"),
    "patterns": (1000, lambda n: f"SELECT * FROM {listed('a{}', n)}"),
    "keys": (32, lambda n: f"SELECT 1 {BY}, {listed('x{}', n)}"),
    "aggregates": (256, lambda n: f"SELECT {listed('sum(x{})', n)} {BY}"),
    "name": (1000, lambda n: f"SELECT x AS {'y' * n} FROM a"),
    "parentheses": (24, lambda n: nested("(", n, ")")),
    "calls": (24, lambda n: nested("abs(", n, ")")),
    "cases": (24, lambda n: nested("CASE WHEN b THEN ", n, " END")),
    "lists": (24, lambda n: nested("b IN (", n, ")")),
    "negations": (24, lambda n: nested("NOT ", n, "")),
    "signs": (24, lambda n: nested("- ", n, "")),
    "terms": (100, lambda n: f"SELECT {listed('x{}', n, ' + ')} AS y FROM a"),
    "pattern": (1000, lambda n: f"SELECT lower(x) LIKE '{'a' * n}' AS y FROM a"),
    "tests": (5000, lambda n: f"SELECT * FROM a WHERE {listed('x{}', n, ' AND ')}"),
}


@pytest.mark.parametrize("what", LIMITS)
def test_each_limit_can_be_reached_and_not_passed(what):
    limit, statement = LIMITS[what]
    use(parse(statement(limit)).plan)
    with pytest.raises(InvalidQuery, match=f"the limit is {limit:,}"):
        parse(statement(limit + 1))


def test_a_long_statement_and_one_that_aliases_multiply_are_refused():
    with pytest.raises(InvalidQuery, match="the limit is 60,000"):
        parse(f"SELECT * FROM a WHERE x IN ({listed('{}', 30_000)})")
    with pytest.raises(InvalidQuery, match="aliases written out"):
        parse(
            f"SELECT count(*) IN ({listed('{}', 300)}) AS y {BY} "
            f"HAVING coalesce({listed('y', 300)})"
        )


def use(plan):
    """All that the engine does with a plan."""
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(plan), type=Plan) == plan
    assert all(line.isprintable() for line in explain(plan))
    notification = Notification("a", {"x": 1, "s": "text", "b": True})
    columns = [one for _, one in plan.columns]
    singly = [plan.condition, *plan.keys, *(one.argument for one in plan.aggregates)]
    for one in filter(None, singly + ([] if plan.window else columns)):
        of_notification(one)(notification)
    for one in filter(None, [plan.having, *columns] if plan.window else []):
        of_group(one)([1] * (len(plan.keys) + len(plan.aggregates) + 3))
    if plan.pushed:
        predicate(plan.pushed)


SOUND = [
    "SELECT key , avg ( x ) AS m , count ( * ) FROM 'a/*' , b WHERE x < 60 AND s NOT LIKE 'a!%' "
    "ESCAPE '!' GROUP BY key , TUMBLE ( time , INTERVAL '10' MINUTE ) HAVING m > 1 ;",
    "EXPLAIN SELECT * , - x % 2 , g . h [ 0 ] , CASE WHEN b THEN 1.5 ELSE NULL END c FROM a "
    "WHERE NOT ( x BETWEEN 1 AND 2 OR s IN ( 'a' , NULL ) ) AND time > DATE '2024-05-17'",
    "SELECT CAST ( x AS DOUBLE ) y , CASE last ( s ) WHEN 'a' THEN round ( sum ( x ) , 1 ) END "
    "FROM a WHERE CONTAINS ( s , 'a' ) AND b IS NOT TRUE GROUP BY 1 , COUNT_WINDOW ( 3 )",
    "SELECT x FROM a WHERE x + 1 > 2",
]
ODD = [*"{}?@$#\\`'\"~&|!^:é²\0\n", "/*", "*/", "--", "1e", "0x1F", "1_0", '""', "''", "N'a'", "->"]
ODD += ["<=>", "{#", "#}", "{{", "values", "DISTINCT", "9" * 30, "\u0131n", "window_end", "+", "="]


@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_statement_gives_a_plan_or_a_refusal(seed, caplog):
    chance = random.Random(seed)
    words = [*" ".join(SOUND).split(), *ODD]
    accepted = 0
    for _ in range(1000):
        parts = chance.choice(SOUND).split()
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(parts) + 1)
            parts[at : at + chance.randint(0, 2)] = chance.choices(words, k=chance.randint(0, 2))
        sql = "".join(part + chance.choices([" ", ""], [50, 1])[0] for part in parts)
        try:
            plan = parse(sql).plan
        except InvalidQuery as error:
            assert re.match(r"query, line \d+, column \d+, at ", str(error)), sql
        else:
            use(plan)
            accepted += 1
    assert accepted > 50
    assert not caplog.records
