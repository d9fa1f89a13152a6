"""What a case has its sources and receivers do. Times are seconds from the start of play."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

# A notification's data is its number in the script, and padding.
NUMBER = struct.Struct("<I")
SIZE_BYTES = 1243


class Client(NamedTuple):
    """A source and the events that it advertises, or a receiver and its subscriptions."""

    node: int
    names: list[str]


class Change(NamedTuple):
    due_s: float
    receiver: int
    old: str
    new: str


@dataclass(frozen=True)
class Script:
    sources: list[Client]
    receivers: list[Client]
    # The source and the event of each notification.
    notifications: list[tuple[int, str]]
    interval_s: float = 0
    changes: list[Change] = field(default_factory=list)
