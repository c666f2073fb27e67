"""The time of records, in whole microseconds since the epoch."""

import time

NEVER = 2**62


def now() -> int:
    return time.time_ns() // 1000


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
