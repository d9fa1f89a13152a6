"""How long a source waits for its slowest reader, when that could read from the disk instead."""

from nexusnotify.delivery.view import NOWHERE
from nexusnotify.tasks import now

_PATIENCE_S = 1.0


class Patience:
    __slots__ = ("_position", "_since")

    def __init__(self) -> None:
        self._position, self._since = NOWHERE, 0.0

    def waits_for(self, position: int, cached_after: int) -> int:
        """That position while the reader moves on through what is in memory, or else NOWHERE.

        At the position 0 it has yet to say where it is.
        """
        if position != self._position:
            self._position, self._since = position, now()
        is_near = position >= cached_after or not position
        return position if is_near and now() - self._since < _PATIENCE_S else NOWHERE
