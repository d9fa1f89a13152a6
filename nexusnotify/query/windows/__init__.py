"""The open windows of a query, one module for each kind."""

from typing import Any

from nexusnotify.query.aggregates import Aggregates
from nexusnotify.query.plan import Window
from nexusnotify.query.windows.base import Windows
from nexusnotify.query.windows.counts import Counts
from nexusnotify.query.windows.panes import Panes
from nexusnotify.query.windows.sessions import Sessions


def windows_for(window: Window, aggregates: Aggregates) -> Windows[Any]:
    kinds: dict[str, type[Windows[Any]]] = {"session": Sessions, "count": Counts}
    return kinds.get(window.kind, Panes)(window, aggregates)
