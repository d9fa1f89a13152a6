"""Conditions: the text that a client parses, and the tree that a node is sent. And units."""

import math

from nexusnotify.errors import InvalidCondition, InvalidUnits, ProtocolError
from nexusnotify.units.conversion import checked_units
from nexusnotify.where import predicate as where
from nexusnotify.where import tree as where_tree
from nexusnotify.where.parser import parse
from tests.fuzz.samples import DATA
from tests.fuzz.target import encoded, text_of

TEXTS = (
    "speed > 30 AND (route IN ('1', '803') OR NOT \"on\" = TRUE)",
    "stops[1].name ILIKE '%l_n%' ESCAPE '!' OR stops[-1] IS NOT NULL -- why",
    "speed NOT BETWEEN -1.5e3 AND .5 AND key <> headers.by",
    "at >= TIMESTAMP '2024-03-21 14:05:00+01:00' /* or */ OR at < DATE '2020-01-01'",
    "CONTAINS(route, 'fast é') AND route NOT LIKE 'it''s%' AND speed NOT IN (1, 2.5)",
)


def _try_on_data(tree):
    holds = where.build(tree)
    for data in DATA:
        assert holds(data, "k", {"by": "depot"}) in (True, False)


def check_text(data):
    try:
        packed = parse(text_of(data))
    except InvalidCondition:
        return False
    tree = where.decode(packed)
    assert where_tree.encode(tree) == packed
    _try_on_data(tree)
    return True


def check_tree(data):
    try:
        tree = where.decode(data)
    except ProtocolError:
        return False
    _try_on_data(tree)
    return True


def check_unit(data):
    try:
        (unit,) = checked_units({"field": text_of(data)})
    except InvalidUnits:
        return False
    assert unit.scale and math.isfinite(unit.scale + unit.offset)
    return True


CHECKS = [
    (check_text, encoded(*TEXTS)),
    (check_tree, lambda: map(parse, TEXTS)),
    (check_unit, encoded("km/h", "°F", "kg*m/(s^2)", "m³", "dB")),
]
