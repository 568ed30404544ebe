"""Observes whether a breaker opens and recovers, within wide bounds, after any trace.

It reads the breaker's own answers and allows it to be early or late, so no known deviation
affects the result. An observation is None if the spec or the adapter does not allow it.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..adapters.runner import Runner
from ..generate.walk import MAX_COUNT
from ..model.case import Case
from ..model.oracle import Answer
from ..model.scaling import get_durations
from ..model.trace import Begin, Call, Config, End, Step
from ..model.wording import format_count
from ..shrink.draft import build_valid_case

TOLERANCE_FACTOR = 100  # an opening may last from 1/100 to 100 times the configured time
ROUNDING_TICKS = 10_000  # allows for a breaker that rounds milliseconds up to seconds
RECOVERY_PERIOD_COUNT = 6  # allows for a breaker that needs several probes, a cooldown apart
FINAL_CALL_COUNT = 10  # a recovered breaker admits this many calls at the end


class Observation(NamedTuple):
    case: Case
    answers: Sequence[Answer]  # to the steps that were appended
    violation: str = ""

    @property
    def admitted_count(self) -> int:
        return sum(bool(answer.admitted) for answer in self.answers)


def get_outage_length(config: Config) -> int:
    """Returns far more consecutive failures than open the breaker, whatever came before."""
    counts = (config.threshold, config.window, config.min_calls, config.probes)
    return 2 * min(max(count or 0 for count in counts), MAX_COUNT) + 20


def get_pauses(config: Config) -> tuple[int, int]:
    """Returns a pause well beyond every duration, and the longest one that is tolerated."""
    longest = max(get_durations(config).values())
    return 2 * longest + 2, TOLERANCE_FACTOR * longest + ROUNDING_TICKS


def observe_outage(prefix: Case, pause: int, runner: Runner) -> Observation | None:
    failure_count = get_outage_length(prefix.config)
    failures = [Call(_get_end_time(prefix) + pause, "fail")] * failure_count
    observed = _observe_steps(prefix, failures, runner)
    if not observed or observed.case.expected[-1].admitted:
        return None
    if observed.answers[-1].admitted and observed.answers[-2].admitted:
        bound = f"{failure_count:,} consecutive failures at one tick"
        return observed._replace(violation=f"did not open within {bound}")
    return observed


def observe_recovery(prefix: Case, pauses: Sequence[int], runner: Runner) -> Observation | None:
    """Sends one success after each pause, and then overlapping calls if the adapter takes them."""
    start = _get_end_time(prefix)
    steps: list[Step] = [Call(start + ticks, "ok") for ticks in accumulate(pauses)]
    if "overlap" in runner.features:  # a breaker that is still half-open limits these
        first_id = 1 + max((s.id for s in prefix.steps if isinstance(s, Begin)), default=0)
        ids = range(first_id, first_id + min(prefix.config.probes_at_once or 1, MAX_COUNT) + 1)
        now = steps[-1].at
        steps += [*(Begin(now, each) for each in ids), *(End(now, each, "ok") for each in ids)]
    observed = _observe_steps(prefix, steps, runner)
    final = slice(len(pauses) - FINAL_CALL_COUNT, None)
    if not observed or not _is_closed(observed.case.expected[len(prefix.steps) :][final], True):
        return None
    if _is_closed(observed.answers[final], "found" in runner.keys):
        return observed
    return observed._replace(violation=_describe_missing_recovery(pauses))


def list_recovery_pauses(config: Config, period_pauses: Iterable[int]) -> list[int]:
    """Follows each pause with far more successes than close the breaker."""
    success_count = 2 * min(config.probes or 1, MAX_COUNT) + 20
    return [each for pause in period_pauses for each in (pause, *[0] * (success_count - 1))]


def observe_cycle(config: Config, runner: Runner) -> Observation | None:
    """Observes a new breaker as it opens, skips, reopens, recovers and opens again."""
    if max(config.threshold, config.min_calls or 0, config.probes or 0) > MAX_COUNT:
        return None
    result = None
    for pause in get_pauses(config):
        result = _observe_cycle(config, pause, runner) or result
        if not result or not result.violation:
            break
    return result


def _observe_cycle(config: Config, pause: int, runner: Runner) -> Observation | None:
    first = observe_outage(Case("liveness", config), 0, runner)
    if not first or first.violation:
        return first
    if not first.answers[0].admitted:
        return first._replace(violation="skipped its first call")
    if delay := config.cooldown // TOLERANCE_FACTOR:
        early = _observe_steps(first.case, [Call(delay, "fail")], runner)
        if early and early.admitted_count:
            ticks = format_count(delay, "tick")
            return early._replace(violation=f"admitted a call {ticks} after it opened")
    second = observe_outage(first.case, pause, runner)
    if not second:
        return None
    if second.violation:
        return second._replace(violation=f"{second.violation} after the cooldown")
    if not second.admitted_count:
        return second._replace(violation=f"did not admit a probe within {pause:,} ticks")
    pauses = list_recovery_pauses(config, [pause] * RECOVERY_PERIOD_COUNT)
    recovery = observe_recovery(second.case, pauses, runner)
    if not recovery or recovery.violation:
        return recovery
    third = observe_outage(recovery.case, pause, runner)
    if third and third.violation:
        return third._replace(violation=f"{third.violation} after it recovered")
    # A breaker that is still half-open reopens as quickly as it did in the second outage.
    if third and third.admitted_count < min(first.admitted_count, second.admitted_count + 1):
        return third._replace(violation=_describe_missing_recovery(pauses))
    return third


def _observe_steps(prefix: Case, steps: Sequence[Step], runner: Runner) -> Observation | None:
    case = build_valid_case(prefix.name, prefix.config, [*prefix.steps, *steps])
    if case and (answers := runner.get_answers(case)):
        return Observation(case, answers[len(prefix.steps) :])
    return None


def _get_end_time(case: Case) -> int:
    return case.steps[-1].at if case.steps else 0


def _is_closed(answers: Iterable[Answer], has_found: bool) -> bool:
    calls = [answer for answer in answers if answer.admitted is not None]
    return all(call.admitted for call in calls) and (not has_found or calls[-1].found == "closed")


def _describe_missing_recovery(pauses: Sequence[int]) -> str:
    return f"did not recover within {sum(pauses):,} ticks and {len(pauses):,} successful calls"
