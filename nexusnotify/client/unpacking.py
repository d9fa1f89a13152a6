"""Cuts a batch into the items that a subscription hands over."""

import math
from typing import NamedTuple

from nexusnotify.model import Context, Gap, Notification
from nexusnotify.wire import values
from nexusnotify.wire.batch import Batch

# Progress is reported after each run, so this is the grain at which a receiver's pace is seen.
_RUN_LENGTH = 128
_UNDECODABLE = "undecodable: the source sent a malformed value"


class Item(NamedTuple):
    """Handing it over moves the source's cursor to `last`, and frees `size_bytes` of credit."""

    source: bytes
    content: Batch | Gap | list[Notification]
    last: int
    size_bytes: int = 0
    born: float = 0.0
    expires_at: float = math.inf


def unpack(whole: Item, batch: Batch, context: Context, *, one_by_one: bool) -> list[Item]:
    """A notification whose age matters is an item of its own, so that it is checked when taken."""
    source, born = whole.source, batch.born
    extras = batch.extras()
    lifetimes_s = extras.lifetimes_s
    singles: list[Notification | Gap]
    try:
        made = batch.notifications(context, extras)
    except values.MALFORMED:
        singles = _decode_singly(batch, context)
    else:
        if not lifetimes_s and not one_by_one:
            if len(made) <= _RUN_LENGTH:
                return [Item(source, made, whole.last, whole.size_bytes, born)]
            runs = (made[at : at + _RUN_LENGTH] for at in range(0, len(made), _RUN_LENGTH))
            return _ending_as(whole, [Item(source, run, run[-1].seq, 0, born) for run in runs])
        singles = list(made)
    items = []
    for row, one in enumerate(singles):
        if isinstance(one, Gap):
            items.append(Item(source, one, one.first))
        else:
            lifetime_s = lifetimes_s[row] if lifetimes_s else None
            expires_at = math.inf if lifetime_s is None else born + lifetime_s
            items.append(Item(source, [one], one.seq, 0, born, expires_at))
    return _ending_as(whole, items)


def _ending_as(whole: Item, items: list[Item]) -> list[Item]:
    items[-1] = items[-1]._replace(last=whole.last, size_bytes=whole.size_bytes)
    return items


def _decode_singly(batch: Batch, context: Context) -> list[Notification | Gap]:
    """One malformed value becomes a gap, and does not take its neighbours with it."""
    columns = batch.columns()
    singles: list[Notification | Gap] = []
    for row, seq in enumerate(columns.seqs):
        try:
            singles += columns.take([row]).pack(batch.time).notifications(context)
        except values.MALFORMED:
            singles.append(Gap(context.source, context.source_name, seq, seq, _UNDECODABLE))
    return singles
