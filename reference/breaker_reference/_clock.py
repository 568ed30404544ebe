"""Clocks that return integer microseconds and never decrease."""

import time
from collections.abc import Callable

from ._settings import MICROSECONDS_PER_SECOND

type Clock = Callable[[], int]


def create_system_clock() -> Clock:
    """`time.monotonic_ns`, looked up on each read so that a test can patch it.

    When such a patch ends, the reading drops by decades. Time then continues from its last value.
    """
    latest = offset = 0

    def read_clock() -> int:
        nonlocal latest, offset
        floor = latest  # read first, so that another thread's later reading is not seen as a drop
        now = time.monotonic_ns() // 1000
        if offset:
            now += offset
        if now < floor:
            offset, now = offset + floor - now, floor
        latest = now
        return now

    return read_clock


def wrap_clock(read_seconds: Callable[[], float]) -> Clock:
    """Return a clock that holds its value while `read_seconds` is below its highest reading."""
    latest = round(read_seconds() * MICROSECONDS_PER_SECOND)

    def read_clock() -> int:
        nonlocal latest
        now = round(read_seconds() * MICROSECONDS_PER_SECOND)
        if now > latest:
            latest = now
        return latest

    return read_clock
