"""Estimates the store's clock, in microseconds, between round trips."""

import time
from time import monotonic

RESOLUTION = 1000  # SQLite's clock has whole milliseconds


class StoreClock:
    """This process's monotonic clock, plus an offset that each read of the store corrects."""

    def __init__(self) -> None:
        self._offset = time.time_ns() // 1000 - round(monotonic() * 1e6)

    def read(self) -> int:
        return round(monotonic() * 1e6) + self._offset

    def convert(self, monotonic_time: float) -> int:
        return round(monotonic_time * 1e6) + self._offset

    def correct(self, store_time: int, sent_at: float) -> int:
        """Use a time that was requested at the monotonic time `sent_at`. Return the correction."""
        now = self.read()
        if self.convert(sent_at) - RESOLUTION <= store_time <= now:
            return 0
        self._offset += store_time - now
        return store_time - now
