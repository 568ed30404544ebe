"""The recent results, as an immutable value. Adding one takes amortised constant time.

Results are stored in runs. With only `window_duration`, a run is a whole bucket, so memory depends
on the number of buckets. With `window`, results leave one by one, so a run holds only identical
results, and there are at most `window` runs.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._settings import Settings

type Stack = tuple[Run, Stack] | None


class Run(NamedTuple):
    """Consecutive results with one timestamp, which is 0 without `window_duration`."""

    timestamp: int = 0
    result_count: int = 0
    failure_count: int = 0
    slow_count: int = 0

    def add_counts(self, other: Run, sign: int = 1) -> Run:
        return Run(
            self.timestamp,
            self.result_count + sign * other.result_count,
            self.failure_count + sign * other.failure_count,
            self.slow_count + sign * other.slow_count,
        )

    def is_same_kind(self, other: Run) -> bool:
        """Compare two runs of identical results."""
        is_same_outcome = (self.failure_count > 0) == (other.failure_count > 0)
        return is_same_outcome & ((self.slow_count > 0) == (other.slow_count > 0))

    def take_results(self, count: int) -> Run:
        """Return `count` of the results, which must all be identical."""
        return Run(
            self.timestamp, count, min(self.failure_count, count), min(self.slow_count, count)
        )


class Window(NamedTuple):
    """A queue of runs, made of two stacks. The newest run is always on top of `back`."""

    total: Run = Run()  # the sum of all runs
    front: Stack = None  # oldest run first; None only if there are fewer than two runs
    back: Stack = None  # newest run first

    @classmethod
    def from_runs(cls, runs: Iterable[Run]) -> Window:
        """The inverse of `list_runs`."""
        total = Run()
        back: Stack = None
        for run in runs:
            total, back = total.add_counts(run), (run, back)
        return _build_window(total, None, back)

    def list_runs(self) -> list[Run]:
        """Return the runs, oldest first."""
        return [*_iterate_stack(self.front), *_iterate_stack(_reverse_stack(self.back))]

    def get_oldest_run(self) -> Run | None:
        stack = self.front or self.back
        return stack[0] if stack else None

    def add_results(
        self, settings: Settings, now: int, count: int, *, is_failure: bool, is_slow: bool
    ) -> Window:
        """Drop the expired results, add `count` identical ones, and keep the newest `window`."""
        timestamp = now - now % settings.bucket_duration if settings.window_duration else 0
        run = Run(timestamp, count, count * is_failure, count * is_slow)
        window = self.drop_expired(settings.window_duration, now)
        window = window._append_run(run, may_mix=settings.window is None)
        while settings.window and (excess := window.total.result_count - settings.window) > 0:
            window = window._drop_oldest(excess)
        return window

    def drop_expired(self, window_duration: int | None, now: int) -> Window:
        window = self
        while (
            window_duration
            and (oldest := window.get_oldest_run())
            and now - oldest.timestamp >= window_duration
        ):
            window = window._drop_oldest(oldest.result_count)
        return window

    def _append_run(self, run: Run, *, may_mix: bool) -> Window:
        total, front, back = self
        total = total.add_counts(run)
        if back:
            newest, older = back
            # An earlier timestamp comes from another process, and joins the newest bucket.
            if run.timestamp <= newest.timestamp and (may_mix or newest.is_same_kind(run)):
                run, back = newest.add_counts(run), older
        return _build_window(total, front, (run, back))

    def _drop_oldest(self, max_count: int) -> Window:
        """Drop the oldest run, or only `max_count` of its results if it has more."""
        total, front, back = self
        stack = front or back
        assert stack
        dropped, rest = stack
        if max_count < dropped.result_count:
            oldest, dropped = dropped, dropped.take_results(max_count)
            rest = oldest.add_counts(dropped, -1), rest
        total = total.add_counts(dropped, -1)
        return _build_window(total, rest, back) if front else Window(total, None, rest)


EMPTY_WINDOW = Window()


def _build_window(total: Run, front: Stack, back: Stack) -> Window:
    """Refill an empty `front` with all runs but the newest."""
    if back and not front:
        newest, older = back
        front, back = _reverse_stack(older), (newest, None)
    return Window(total, front, back)


def _reverse_stack(stack: Stack) -> Stack:
    result: Stack = None
    for run in _iterate_stack(stack):
        result = run, result
    return result


def _iterate_stack(stack: Stack) -> Iterator[Run]:
    while stack:
        run, stack = stack
        yield run
