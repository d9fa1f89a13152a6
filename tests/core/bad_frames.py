"""Frames of a feed that are malformed whoever gets them, each with a part of the error."""

from nexusnotify.wire import messages as m
from tests.core.raw import FAR, NIL, batch_body, encode, feed_frame

JOURNAL = m.journal_id(b"j" * 7)
BODY = batch_body([NIL])


def rows(position: int = 1, size_bytes: int = len(BODY), **fields) -> m.Item:
    return m.Item(position, FAR, size_bytes=size_bytes, **fields)


def frame_of(*items: m.Item, body: bytes = BODY, position: int = 9, **fields) -> bytes:
    return feed_frame(m.Frame(JOURNAL, position, items, **fields), body)


BAD_FRAMES = {
    "a header cut short": (b"\x01\x05", "malformed"),
    "a size past the end": (m.FRAME_HEADER.pack(1, 999) + encode(m.Frame(JOURNAL, 1)), "malformed"),
    "garbage": (feed_frame(b"\xc1"), "malformed"),
    "a negative position": (feed_frame([JOURNAL, -1]), "malformed"),
    "a lying list of items": (feed_frame(b"\x93\x01\x01\xdd\xff\xff\xff\xff"), "malformed"),
    "a deep extra field": (
        feed_frame(b"\x99" + encode(m.Frame(JOURNAL, 1))[1:] + b"\x91" * 200_000),
        "malformed",
    ),
    "a note of an unknown kind": (
        feed_frame([JOURNAL, 1, [[1, FAR, 0.0, 0.0, 0, [99]]]]),
        "malformed",
    ),
    "a broken batch": (frame_of(rows(size_bytes=len(BODY) - 1), body=BODY[:-1]), "malformed"),
    "a missing batch": (frame_of(rows(1), rows(2)), "malformed"),
    "a batch of no item": (frame_of(), "malformed"),
    "a batch too many": (frame_of(rows(1), rows(2), body=3 * BODY), "malformed"),
    "rows of no source": (frame_of(m.Item(1, None, size_bytes=len(BODY))), "malformed"),
    "an item that is nothing": (frame_of(m.Item(1, None), body=b""), "malformed"),
}
