"""Infers `window_duration` and `bucket_duration`."""

from typing import NamedTuple

from .experiments import FAIL, OK, SLOW, Results, Subject
from .search import find_first


class TimeWindow(NamedTuple):
    window_duration: int
    bucket_duration: int


def find_time_window(subject: Subject, failure_count: int) -> TimeWindow | None:
    """`failure_count` failures open a new breaker. Returns None if no result expires."""
    for old, new in _list_candidates(subject, failure_count):
        if subject.opens(old + new) != subject.opens(new):
            return _measure_expiry(subject, old, new)
    return None


def _list_candidates(subject: Subject, failure_count: int) -> list[tuple[Results, Results]]:
    """Returns old and new results, such that the old may decide whether the new open it."""
    if failure_count > 1:
        return [(OK, FAIL * (failure_count - 1)), (FAIL, FAIL * (failure_count - 1))]
    return [(OK * 100, FAIL)] + [(OK * 100, SLOW)] * bool(subject.slow_duration)


def _measure_expiry(subject: Subject, old: Results, new: Results) -> TimeWindow | None:
    opens_without_old = subject.opens(new)
    origin = subject.slow_duration if new == SLOW else 0  # a slow call must begin earlier

    def is_expired(ended_at: int, now: int) -> bool:
        # Some breakers align their buckets to the first result, so every experiment has the same.
        anchor = OK if ended_at else []
        groups = (origin, anchor), (origin + ended_at, old), (origin + now, new)
        return subject.opens_over_time(*groups) == opens_without_old

    first_expiry = subject.find_duration(lambda now: is_expired(0, now))
    if first_expiry is None:
        return None
    second_bucket = find_first(lambda at: not is_expired(at, first_expiry), 1, first_expiry) or 1
    second_expiry = subject.find_duration(lambda now: is_expired(second_bucket, now), first_expiry)
    if second_expiry is None:
        return TimeWindow(first_expiry, second_bucket)
    return TimeWindow(second_expiry - second_bucket, max(second_expiry - first_expiry, 1))
