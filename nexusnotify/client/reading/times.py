"""The times that a user gives for the past."""

from datetime import datetime, timedelta

from nexusnotify.environment import current_environment
from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import quoted
from nexusnotify.model import FIRST_US, microseconds, time_at

Start = str | datetime | timedelta


def checked_time_us(name: str, time: object) -> int:
    """A duration counts back from now, by the wall clock, as notifications' own times do."""
    if isinstance(time, datetime):
        return microseconds(time, name)
    if not isinstance(time, timedelta) or time < timedelta(0):
        raise InvalidArgument(
            f"{name} is {quoted(time)}; give an aware datetime, or how long ago as a timedelta "
            "that is not negative"
        )
    return max(FIRST_US, round((current_environment().wall_time() - time.total_seconds()) * 1e6))


def checked_span_us(since: object, until: object) -> tuple[int | None, int | None]:
    since_us = None if since is None else checked_time_us("since", since)
    until_us = None if until is None else checked_time_us("until", until)
    if since_us is not None and until_us is not None and until_us < since_us:
        raise InvalidArgument(
            f"until is {time_at(until_us).isoformat()}, which is before since, "
            f"{time_at(since_us).isoformat()} (swap them)"
        )
    return since_us, until_us
