"""Event time is counted in microseconds since the epoch."""

import time

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
# Before and after any time that a notification can have, with room for a window's length.
MIN_TIME = -(2**62)
MAX_TIME = 2**62


def wall_us() -> int:
    return time.time_ns() // 1000
