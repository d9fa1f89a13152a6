"""What a subscription wanted before each of its moves.

A source's log is read by the area of its time, also when that is long after: the subscription may
lag, or the source may have been cut off.
"""

from msgspec.structs import replace

from nexusnotify.limits import KIB, MAX_REMEMBERED_MOVES
from nexusnotify.selectors.boxes import wanted_by
from nexusnotify.selectors.patterns import weight
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Filter

Moves = tuple[tuple[float, Selector], ...]  # each with the loop time until which it held

MAX_WEIGHT = 3500  # of all a subscription's selectors together, so that they fit a frame


def remembered(moves: Moves, present: Filter) -> Moves:
    """The newest that fit. The rest become one, of which only the reach is kept."""
    room, count = MAX_WEIGHT - present.size_bytes // KIB, 0
    for _, selector in reversed(moves):
        room -= weight(selector)
        if room < 0 or count == MAX_REMEMBERED_MOVES - 1:
            break
        count += 1
    if count == len(moves):
        return moves
    until, selector = moves[-count - 1]
    assert selector.filter
    vague = Filter(been=wanted_by(selector.filter))
    forgotten = replace(selector, notifications=False, filter=vague)
    return ((until, forgotten), *moves[len(moves) - count :])
