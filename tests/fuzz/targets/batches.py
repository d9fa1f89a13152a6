"""Batches, and all that a node and a receiver do with one that has been let in."""

import struct

import msgpack
import msgspec

from nexusnotify.errors import ProtocolError
from nexusnotify.geo.geometry import encode_place
from nexusnotify.model import Context
from nexusnotify.selectors.filters import new_filter
from nexusnotify.selectors.patterns import wanted_rows
from nexusnotify.wire import values
from nexusnotify.wire.batch import NO_EXTRAS, Batch, Columns, Extras, join
from nexusnotify.wire.jsonform import notification_to_json
from nexusnotify.wire.messages import Selector
from nexusnotify.wire.places import Traits, Unit
from tests.fuzz.mutation import UNREADABLE, unpack
from tests.fuzz.samples import CIRCLE, DATA, LINE, SQUARE

_KNOTS = (Unit("speed", "knot", "[length] / [time]", 0.514, 0.0),)
_SELECTORS = [
    Selector(("bus/*",), (1, 2)),
    Selector(("**",), filter=new_filter(SQUARE, "intersects", None, None, ())),
    Selector(("**",), filter=new_filter(CIRCLE, "within", None, None, ())),
    Selector(("**",), filter=new_filter(None, "intersects", None, "speed > 3", _KNOTS)),
]


def _rows(batch):
    seqs, events, times, encoded, _ = batch.columns()
    return list(zip(seqs, events, times, map(bytes, encoded), strict=True))


def check_batch(data):
    try:
        batch = Batch.parse(data)
    except ProtocolError:
        return False
    rows = _rows(batch)
    assert _rows(Batch.parse(batch.columns().pack(0.0, last=batch.last).body)) == rows
    if batch.count == batch.last - batch.first + 1:
        assert _rows(Batch.parse(join([batch]).body)) == rows
    selected = (batch.take(wanted_rows(selector, batch)) for selector in _SELECTORS)
    for part in (batch.after(batch.first), *selected):
        assert part is None or set(_rows(Batch.parse(part.body))) <= set(rows)
    try:
        notifications = batch.notifications(Context("source", "name"))
    except values.MALFORMED:
        return False
    assert [one.seq for one in notifications] == list(batch.seqs())
    for one in notifications:
        notification_to_json(one)
    return True


def check_columns(data):
    """The lengths are made to agree, so that what is in the columns is reached."""
    try:
        seqs, events, times, items, extras = unpack(data)
        extras = msgspec.convert(extras, Extras)
        batch = Columns(seqs, events, times, [*map(msgpack.packb, items)], extras).pack(0.0)
    except (*UNREADABLE, LookupError, AttributeError, struct.error):
        return False
    return check_batch(batch.body)


def _columns():
    metres = Traits(None, (Unit("speed", "m/s", "[length] / [time]", 1.0, 0.0),))
    extras = Extras(
        ["a", None, "b"],
        [{"by": "depot"}, None, None],
        [1.0, None, None],
        [(1.0, 2.0), *(encode_place(one, None, "location") for one in (LINE, CIRCLE))],
        [msgspec.msgpack.encode(one) for one in (metres, metres, Traits("floor"))],
        [[(1.0, 0.5), None], None, None],
    )
    yield [1, 2, 3], ["bus/1", "bus/2", "tram"], [5, 6, 7], DATA[:3], extras
    yield [4, 9], ["bus/1", "bus/1"], [5, 6], [{"speed": 1}, b"raw"], NO_EXTRAS
    yield [1], ["bus/1"], [0], [None], Extras(locations=[encode_place(SQUARE, None, "location")])


def batches():
    for *head, items, extras in _columns():
        yield Columns(*head, [*map(values.encode, items)], extras).pack(0.0).body
    yield Batch.empty(7, 0.0).body


CHECKS = [(check_batch, batches), (check_columns, lambda: map(msgspec.msgpack.encode, _columns()))]
