"""Tells the user, through the log, where a place was not taken exactly as it was given."""

import logging
import threading
import time

MAX_NOTES = 100  # in a minute, since a source may publish a faulty polygon with every row
_PERIOD_S = 60

_log = logging.getLogger("nexusnotify")


class Notes:
    """A place is checked more than once on its way, so a note is not repeated within a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: set[str] = set()
        self._ends_at = 0.0

    def add(self, text: str, now: float) -> None:
        with self._lock:
            if now >= self._ends_at:
                self._given, self._ends_at = set(), now + _PERIOD_S
            if text in self._given or len(self._given) > MAX_NOTES:
                return
            self._given.add(text)
            if len(self._given) > MAX_NOTES:
                text = f"there are over {MAX_NOTES} notes on places; more are left out for a minute"
        _log.warning("%s", text)


_NOTES = Notes()


def note(text: str) -> None:
    _NOTES.add(text, time.monotonic())
