"""Between a node with a disk and the nodes that keep copies of its journal."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from nexusnotify.wire.messages.common import Count, Message, Part
from nexusnotify_overlay.ports import NodeId

FileName = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-z]{1,32}(\.[a-z]{1,8})?\Z")]


class Keep(Message, tag=64):
    """Keep a copy of my journal. The answer gives the files that the copy has, with their sizes."""


class Piece(Part):
    """Of a file that is being replaced, unless it `extends` one. The last `ends` that."""

    name: FileName
    offset: Count
    data: bytes
    extends: bool = False
    ends: bool = False


class Copy(Message, tag=65):
    """It is answered once all this is synced. `clock` is the time by the journal's own."""

    clock: float
    pieces: Sequence[Piece] = ()
    removed: Sequence[FileName] = ()


class IsStale(Message, tag=68):
    """To a stand-in: may a node that is out of reach have a fuller copy than yours?"""


class IsRival(Message, tag=69):
    """Do you have a copy of this stand-in's journal, which you have not given up for its?"""

    stand_in: NodeId


class Serving(Message, tag=66):
    """I serve my journal up to `head`. With `is_spare`, any copy that you keep of it can go."""

    head: Count
    is_stand_in: bool
    is_spare: bool = False
