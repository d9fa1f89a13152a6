"""The stateless operators: WHERE, HAVING and the columns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nexusnotify.model import Notification, microseconds
from nexusnotify.query.expressions import of_group, of_notification
from nexusnotify.query.plan import KEY, Plan
from nexusnotify.query.windows.base import ClosedWindow, Given


class Row(NamedTuple):
    data: dict[str, Any]
    key: str | None
    time_us: int
    location: Any = None
    crs: str | None = None
    revision: int = 0


class RowOperators:
    def __init__(self, plan: Plan) -> None:
        compiled: Callable[..., Callable[[Any], Any]] = of_group if plan.window else of_notification
        self._columns = [(name, compiled(expression)) for name, expression in plan.columns]
        self._condition = plan.condition and of_notification(plan.condition)
        self._having = plan.having and of_group(plan.having)
        mark = ["slot", len(plan.keys) + len(plan.aggregates) + 2]
        self._gives_doubts = repr(mark) not in repr(plan.having)  # unless HAVING sees to those
        self._key_slot = plan.keys.index(KEY) if plan.groups_by_key else None
        self._ends_early = plan.window is not None and plan.window.kind != "count"

    def filtered(self, readings: Sequence[Notification]) -> Sequence[Notification]:
        condition = self._condition
        return [one for one in readings if condition(one) is True] if condition else readings

    def passes(self, one: Notification) -> bool:
        return not self._condition or self._condition(one) is True

    def is_wanted(self, slots: Sequence[Any]) -> bool:
        """A group whose values are in doubt cannot be judged, so its marked row is given."""
        return not self._having or self._having(slots) is True or (slots[-1] and self._gives_doubts)

    def of_reading(self, one: Notification) -> Row:
        return Row(self.data_of(one), one.key, one._time_us, one._location, one.crs)

    def data_of(self, one: Notification) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for name, read in self._columns:
            value = read(one)
            if name != "*":
                data[name] = value
            else:
                fields = value if type(value) is dict else {"data": value}
                data = {**data, **fields, **data}  # a column wins over a field of its name
        return data

    def of_window(self, closed: ClosedWindow, slots: Sequence[Any]) -> Row | None:
        is_wanted = closed.state[0] > 0 and self.is_wanted(slots)
        return next_row(closed.given, lambda: self.of_group(slots), is_wanted=is_wanted)

    def of_group(self, slots: Sequence[Any]) -> Row:
        """Its time is the window's last instant, so that a query of rows can group them again."""
        data = {name: read(slots) for name, read in self._columns}
        end, is_incomplete, _ = slots[-3:]
        if is_incomplete:
            data["incomplete"] = True
        key = None if self._key_slot is None else slots[self._key_slot]
        return Row(data, key, microseconds(end) - self._ends_early)


def next_row(given: Given, make: Callable[[], Row], *, is_wanted: bool) -> Row | None:
    """The next row under one group and time. One that no longer holds is retracted."""
    if not is_wanted and not given.is_shown:
        return None
    row = make()
    if not is_wanted:
        row.data["retracted"] = True
    given.rows, given.is_shown = given.rows + 1, is_wanted
    return row._replace(revision=given.rows - 1) if given.rows > 1 else row
