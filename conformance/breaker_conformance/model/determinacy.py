"""The tolerance of time windows.

Implementations align their buckets differently. At each evaluation, one may count the results
younger than any duration from `window_duration - bucket_duration + 1` to `window_duration`. An
evaluation is *ambiguous* if two such durations give different decisions, and a trace is
*determinate* if it has no ambiguous evaluation.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from copy import copy

from breaker_spec import TICK_LIMIT, Spec

from .oracle import Answer
from .step_cache import CachedOracle, get_shared_cache
from .trace import Begin, Call, Config, End, Reset, Step


def has_tolerance(config: Config) -> bool:
    return (config.bucket_duration or 1) > 1


def is_determinate(config: Config, steps: Iterable[Step]) -> bool:
    """Ignores the end of a call that is not in flight, as `build_case` does."""
    if not has_tolerance(config):
        return True
    steps = list(steps)
    oracle = CachedOracle(config, get_shared_cache(config))
    log = ResultLog(oracle.spec)
    times = sorted({step.at for step in steps if isinstance(step, Call | End)})
    if not any(log.find_uncertain_range(times, now) for now in times):
        return True
    for step in steps:
        if log.is_ambiguous(step, oracle.spec):
            return False
        if not isinstance(step, End) or step.id in oracle.in_flight:
            log.record(step, oracle.step(step)[0], oracle.spec)
    return True


class ResultLog:
    """The results since the last closing with their exact end times, which the spec rounds."""

    def __init__(self, spec: Spec) -> None:
        self._settings = settings = spec.settings
        self.max_age = (settings.window_duration or TICK_LIMIT) - 1  # an older result never counts
        self.max_certain_age = self.max_age + 1 - settings.bucket_duration  # always counts
        self._clear()

    def _clear(self) -> None:
        self.end_times: list[int] = []
        self._totals = [(0, 0)]  # the failed and the slow results before each index
        self._begin_times: dict[int, int] = {}  # of the calls in flight that are not stale

    def fork(self) -> ResultLog:
        clone = copy(self)
        clone.end_times, clone._totals = [*self.end_times], [*self._totals]
        clone._begin_times = dict(self._begin_times)
        return clone

    def record(self, step: Step, answer: Answer, spec: Spec) -> None:
        """Updates the log after `spec` has given `answer` to `step`."""
        if spec.state != "closed" or type(step) is Reset:
            self._clear()
        elif type(step) is Begin and answer.admitted:
            self._begin_times[step.id] = step.at
        elif totals := self._add_result(step, answer.found == "closed" and answer.admitted is True):
            self.end_times.append(step.at)
            self._totals.append(totals)
            expired_count = bisect_left(self.end_times, step.at - self.max_age)
            if 2 * expired_count > len(self.end_times):  # amortizes the deletion
                del self.end_times[:expired_count], self._totals[:expired_count]
        if type(step) is End:
            self._begin_times.pop(step.id, None)

    def find_uncertain_range(self, times: list[int], now: int) -> range:
        """Returns the indices of the sorted `times` that only some of the durations include."""
        start = bisect_left(times, now - self.max_age)
        return range(start, bisect_left(times, now - self.max_certain_age, start))

    def get_ticks_until_age(self, age: int, now: int) -> int:
        """Returns the ticks until the oldest result that is younger than `age` reaches it, or 0."""
        index = bisect_right(self.end_times, now - age)
        return self.end_times[index] + age - now if index < len(self.end_times) else 0

    def count_results(self, now: int) -> tuple[int, int, int]:
        """Returns the number of results that may still count: in all, failed and slow."""
        start = bisect_left(self.end_times, now - self.max_age)
        return self._count_since(start, len(self.end_times), self._totals[-1])

    def _count_since(self, start: int, stop: int, totals: tuple[int, int]) -> tuple[int, int, int]:
        start = max(start, stop - (self._settings.window or stop))
        failed, slow = self._totals[start]
        return stop - start, totals[0] - failed, totals[1] - slow

    def is_ambiguous(self, step: Step, spec: Spec) -> bool:
        """Whether the next step of `spec` would be an ambiguous evaluation."""
        uncertain = self.find_uncertain_range(self.end_times, step.at)
        totals = uncertain and self._add_result(step, spec.state == "closed" and not spec.killed)
        if not totals:
            return False
        is_evaluated = totals[0] > self._totals[-1][0] or bool(self._settings.evaluate_on_success)
        return (
            is_evaluated and len(self._find_decisions(uncertain.start, uncertain.stop, totals)) > 1
        )

    def _find_decisions(self, first: int, last: int, totals: tuple[int, int]) -> set[bool]:
        """Returns the decisions of the windows that start at a tick from index `first` to `last`.

        Bisects the range until bounds on the rates give one decision for all of it.
        """
        times, min_calls = self.end_times, self._settings.min_calls
        max_count, max_failed, max_slow = self._count_since(first, len(times) + 1, totals)
        min_count, min_failed, min_slow = self._count_since(last, len(times) + 1, totals)
        least_count = max(min_count, min_calls)
        if max_count < min_calls or not self._reaches_limit(least_count, max_failed, max_slow):
            return {False}
        if min_count >= min_calls and self._reaches_limit(max_count, min_failed, min_slow):
            return {True}
        tick = times[(first + last) // 2]
        older = self._find_decisions(first, bisect_left(times, tick), totals)
        return older | self._find_decisions(bisect_right(times, tick), last, totals)

    def _add_result(self, step: Step, is_admitted_closed: bool) -> tuple[int, int] | None:
        """Returns the totals with the result of `step`, or None if none enters the window."""
        if type(step) is Call and is_admitted_closed:
            duration = 0
        elif type(step) is End and step.id in self._begin_times:
            duration = step.at - self._begin_times[step.id]
        else:
            return None
        if step.outcome == "abandon":
            return None
        limit = self._settings.slow_call_duration
        failed, slow = self._totals[-1]
        return failed + (step.outcome == "fail"), slow + (limit is not None and duration >= limit)

    def _reaches_limit(self, total: int, failed: int, slow: int) -> bool:
        settings = self._settings
        failure_limit = max(100 * settings.threshold, (settings.failure_percent or 0) * total)
        return 100 * failed >= failure_limit or 100 * slow >= settings.slow_call_percent * total
