"""Infers the settings that apply after an opening: the cooldown, the probes and the backoff."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from breaker_spec import TICK_LIMIT

from ..model.errors import CannotJudge
from ..model.trace import Call, Step
from .experiments import FAIL, MAX_COUNT, MAX_DURATION, OK, START_TICK, Subject, build_begins
from .inference import Inference
from .opening import MAX_CONCURRENT_CALLS, NEEDS_OVERLAP
from .search import Range, find_first, find_percent

MAX_REOPENINGS = 200
LINEAR_SEARCH_LIMIT = 32


def infer_recovery(subject: Subject, inference: Inference) -> None:
    opening: list[Step] = [Call(START_TICK, "fail")]
    opening *= subject.count_to_open(FAIL, 0, MAX_COUNT) or 1
    cooldown = subject.find_duration(
        lambda duration: subject.admits(opening, START_TICK + duration), maximum=TICK_LIMIT
    )
    if cooldown is None:
        raise CannotJudge(
            f"{subject.name} opened, and admitted no call at any later time that it accepts:"
            " it does not recover, or it does not read the adapter's clock"
        )
    inference.settings["cooldown"] = cooldown
    recovery = _Recovery(subject, inference, opening, START_TICK + cooldown)
    recovery.infer_backoff()
    recovery.infer_probes()


class _Recovery:
    """Experiments that start with the steps `opening`, whose cooldown is over at tick `now`."""

    def __init__(
        self, subject: Subject, inference: Inference, opening: list[Step], now: int
    ) -> None:
        self.subject, self.inference, self.settings = subject, inference, inference.settings
        self.opening, self.now = opening, now
        self.failures_to_reopen = subject.count_failures_to_open(opening, now, MAX_COUNT) or 1

    def infer_backoff(self) -> None:
        durations, is_capped = self._measure_openings()
        if len(durations) == 1:
            return
        # Each opening but the one at the cap is the one before it, grown and rounded down.
        pairs = [*pairwise(durations)]
        minimum = max(-(-100 * after // before) for before, after in pairs)
        maxima = [(100 * after + 99) // before for before, after in pairs[: len(pairs) - is_capped]]
        maximum = min(maxima, default=None)
        self.settings["max_cooldown"] = durations[-1]
        if maximum is not None and maximum < minimum:
            self.settings["backoff_percent"] = maxima[0]
            shown = ", ".join(map(str, durations[:5]))
            self.inference.unseen["backoff_percent"] = f"no percentage gives the cooldowns {shown}"
        else:
            self.inference.set_range("backoff_percent", Range(minimum, maximum))
        if not is_capped:
            self.inference.ranges["max_cooldown"] = Range(durations[-1], None)

    def _measure_openings(self) -> tuple[list[int], bool]:
        """Returns the growing durations of consecutive openings, and whether the growth ended."""
        steps, now, durations = self.opening, self.now, [self.settings["cooldown"]]

        def is_over(steps: list[Step], opened_at: int, duration: int) -> bool:
            return self.subject.admits(steps, opened_at + duration)

        while len(durations) <= MAX_REOPENINGS:
            steps = steps + [Call(now, "fail")] * self.failures_to_reopen
            predicate, last = partial(is_over, steps, now), durations[-1]
            if len(durations) > 1 and (expected := last * last // durations[-2]) > MAX_DURATION:
                break
            # A search that starts just below the expected duration needs few experiments.
            start = last if len(durations) == 1 else max(last, expected - 2)
            duration = self.subject.find_duration(predicate, start)
            if duration == start > last:
                duration = self.subject.find_duration(predicate, last)
            if duration is None or duration == last:
                return durations, duration == last
            durations.append(duration)
            now += duration
        return durations, False

    def infer_probes(self) -> None:
        probes = self._find_probe_count()
        if probes is None:
            self.inference.unseen["probes"] = "no call told a half-open breaker from a closed one"
        elif probes > 1:
            self.settings["probes"] = probes
        if self.failures_to_reopen > 1:
            percents = find_percent(self._reopens, range(probes or 0, (probes or 0) + 1))
            any_failure = Range(1, max(100 // self.failures_to_reopen, 1))
            self.inference.set_range("probe_failure_percent", percents or any_failure)
        if self.subject.has_overlap:
            self._infer_concurrency(probes or 1)
        else:
            self.inference.unseen |= dict.fromkeys(
                ["probes_at_once"] * (probes != 1) + ["probe_timeout"], NEEDS_OVERLAP
            )

    def _build_probes(self, success_count: int, failure_count: int = 0) -> list[Step]:
        failures = [Call(self.now, "fail")] * failure_count
        return self.opening + [Call(self.now, "ok")] * success_count + failures

    def _reopens(self, failure_count: int, total: int) -> bool:
        steps = self._build_probes(total - failure_count, failure_count)
        return not self.subject.admits(steps, self.now)

    def _count_concurrent_probes(self, success_count: int, begin_count: int) -> int:
        steps = self._build_probes(success_count) + build_begins(begin_count, self.now)
        return self.subject.get_admissions(steps)[-begin_count:].count(True)

    def _find_probe_count(self) -> int | None:
        """Finds how many successful probes it takes until the breaker acts as a closed one."""
        subject, cooldown = self.subject, self.settings["cooldown"]
        if self.failures_to_reopen > 1:
            return self.failures_to_reopen  # a round with a percentage always runs to its end
        # A closed breaker tolerates a failure after `offset` successes, and a probe does not.
        offset = find_first(lambda count: not subject.opens(OK * count + FAIL), 0, 100)
        if offset is not None:
            return _find_count(lambda count: not self._reopens(1, count + offset + 1))
        if "max_cooldown" in self.settings:  # it opens without a backoff
            return _find_count(
                lambda count: subject.admits(self._build_probes(count, 1), self.now + cooldown)
            )
        if subject.has_overlap:  # it admits more concurrent calls
            limit = find_first(
                lambda count: self._count_concurrent_probes(0, count) < count,
                1,
                MAX_CONCURRENT_CALLS,
            )
            if limit:
                return _find_count(lambda n: self._count_concurrent_probes(n, limit) == limit)
        return None

    def _infer_concurrency(self, probes: int) -> None:
        begin_count = min(probes, MAX_CONCURRENT_CALLS) + 1
        admitted_count = self._count_concurrent_probes(0, begin_count)
        if min(admitted_count, probes) > 1:
            self.settings["probes_at_once"] = min(admitted_count, probes)
        if admitted_count == begin_count:
            why = f"it admitted all of {begin_count:,} concurrent probes"
            self.inference.unseen["probes_at_once"] = why
            return
        steps = self.opening + build_begins(admitted_count, self.now)
        if timeout := self.subject.find_duration(
            lambda duration: self.subject.admits(steps, self.now + duration)
        ):
            self.settings["probe_timeout"] = timeout


def _find_count(is_closed: Callable[[int], bool]) -> int | None:
    """Small counts are tried one by one, since more successes may fill a window to min_calls."""
    counts = filter(is_closed, range(1, LINEAR_SEARCH_LIMIT))
    return next(counts, None) or find_first(is_closed, LINEAR_SEARCH_LIMIT, MAX_CONCURRENT_CALLS)
