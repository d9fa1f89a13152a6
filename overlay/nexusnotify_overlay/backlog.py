"""Dicts that serve as queues of work."""

import itertools
from typing import Any, TypeVar

from nexusnotify_overlay.limits import BATCH_ITEMS

K = TypeVar("K")


def release_if_empty(backlog: dict[Any, Any]) -> None:
    """A drained dict keeps the room that it had at its longest, and iterating walks all of it."""
    if not backlog:
        backlog.clear()


def take_batch(backlog: dict[K, None]) -> list[K]:
    batch = list(itertools.islice(backlog, BATCH_ITEMS))
    for item in batch:
        del backlog[item]
    release_if_empty(backlog)
    return batch
