"""Searches for the value at which a monotonic predicate becomes true."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple


class Range(NamedTuple):
    minimum: int
    maximum: int | None  # None: unbounded


def find_first(
    predicate: Callable[[int], bool], minimum: int, maximum: int, growth: int = 4
) -> int | None:
    """Returns the first value that satisfies `predicate`, or None. Small values are tried first."""
    low, distance = minimum, 0
    while low <= maximum:
        high = min(minimum + distance, maximum)
        if predicate(high):
            return low + bisect_left(range(low, high), True, key=predicate)
        low, distance = high + 1, distance * growth or 1
    return None


def find_percent(
    opens: Callable[[int, int], bool], totals: range, min_count: int = 1
) -> Range | None:
    """Bounds the percentage at which `opens(count, total)` becomes true.

    Only samples with a total in `totals` and a count of at least `min_count` are tried, and a
    count equal to its total is taken to open. Returns None if every sample opens.
    """
    samples: dict[int, tuple[int, int]] = {}  # the smallest for each percentage, rounded down
    for total in totals:
        for percent in range(100):
            count = max(min_count, -(-percent * total // 100))
            if count < total:
                samples.setdefault(100 * count // total, (count, total))
    percents = sorted(samples)
    index = bisect_left(percents, True, key=lambda percent: opens(*samples[percent]))
    return Range(percents[index - 1] + 1, [*percents, 100][index]) if index else None
