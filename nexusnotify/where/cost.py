"""An estimate of how long a condition can take to judge one row.

Text is taken to have a few hundred characters. A longer one costs more in proportion, as it does
to receive and decode.
"""

from datetime import datetime

from nexusnotify.where.predicate import split
from nexusnotify.where.text import like_cost
from nexusnotify.where.tree import JOINS, KEYWORDS, KINDS, LIKES, Tree

_TEST_US = 0.2
_STEP_US = 0.1  # of a path
_BISECTION_US = 1.0
_SEARCH_US = 0.5  # for one part of a LIKE pattern, or one character of a part that has a _
_LOWERING_US = 1.0
_TIME_US = 1.5  # to read a time or a number from text
_WORDS_US = 8.0  # to split a text into words


def cost_us(tree: Tree) -> float:
    """With no test skipped. The tree must have been checked."""
    if tree[0] in JOINS:
        bisected, others = split(tree)
        reading_us = sum(
            _STEP_US * len(path) + _TIME_US * (kind == KINDS[datetime]) for path, kind in bisected
        )
        return _TEST_US + reading_us + _BISECTION_US * len(bisected) + sum(map(cost_us, others))
    operation, path, argument = tree
    cost = _TEST_US + _STEP_US * (len(path) - 1)
    if operation in LIKES:
        searches: int = 1 + argument.count("%") + like_cost(argument)
        cost += _SEARCH_US * searches
        return cost + (_LOWERING_US if operation.endswith("ilike") else 0)
    if operation in KEYWORDS:
        return cost + _WORDS_US
    is_pair = type(argument) is list and operation not in ("in", "not in")
    if is_pair:
        return cost + _TEST_US + _STEP_US * len(argument) + _TIME_US
    is_time = type(argument[0] if type(argument) is list else argument) is datetime
    return cost + _TIME_US * is_time
