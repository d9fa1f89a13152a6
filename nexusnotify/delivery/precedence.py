"""Keeps a source's order when it has moved, and its earlier rows are only on another node's disk.

Its new journal begins with a gap. A subscription stops before that until it has read the old one.
"""

from collections.abc import Callable
from itertools import chain

from nexusnotify.delivery.interests import Member
from nexusnotify.delivery.scanning import Scan
from nexusnotify.delivery.view import is_later
from nexusnotify.log.journal import Entry
from nexusnotify.settings import DEFAULT_HOLD_S
from nexusnotify.tasks import now
from nexusnotify.wire import messages as m

RECHECK_S = 0.1


class Precedence:
    def __init__(
        self,
        positions_of: Callable[[Member], dict[int, int]],
        is_reading: Callable[[Member, int], bool],
    ) -> None:
        """`is_reading` says whether a subscription is on its way through a journal."""
        self._positions_of, self._is_reading = positions_of, is_reading

    def must_wait(self, member: Member, position: int, notes: list[Entry], waited_s: float) -> bool:
        """A journal that it does not read gets a few seconds in which to turn up."""
        for entry in notes:
            note, source, group = entry.note, entry.source, member.interest.group
            if not (note and source and note.kind is m.Kind.GAP and entry.position > position):
                continue
            if not is_later(entry.time, member.began, now()):
                continue
            for journal, at, seq in source.trail:
                if (
                    m.is_on_disk(journal)
                    and seq > note.after
                    and (waited_s < DEFAULT_HOLD_S or self._is_reading(member, journal))
                    and self._positions_of(member).get(journal, -1) < at
                    and any(one.group == group for one in note.groups)
                ):
                    return True
        return False


def leading_gaps(scan: Scan) -> tuple[Scan, list[Entry]]:
    """The same scan, and those of its gaps that are of a source which has moved."""
    entries, taken = iter(scan.entries), []
    for entry in entries:
        taken.append(entry)
        if not (entry.note and entry.note.kind is m.Kind.GAP):
            break
    moved = [one for one in taken if one.note and one.source and one.source.trail]
    return scan._replace(entries=chain(taken, entries)), moved
