"""Warnings of what is valid, but was most likely meant otherwise."""

import logging

_MAX_HINTS = 100  # so that a gateway's callers cannot fill its log
_given: set[str] = set()


def hint(text: str | None) -> None:
    """Each text is logged once in a process."""
    if text and text not in _given and len(_given) < _MAX_HINTS:
        _given.add(text)
        logging.getLogger("nexusnotify").warning("%s", text)
