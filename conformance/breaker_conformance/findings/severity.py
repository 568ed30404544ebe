"""Rates a finding by its effect on callers, which it observes by extending the finding's trace."""

from collections.abc import Set
from itertools import product

from msgspec.structs import replace

from breaker_spec import Rule, get_deadlines, rules

from ..adapters.runner import Failure, Runner, find_first_failure
from ..generate.moves import SUFFIXES
from ..generate.walk import Walk
from ..model.case import Case
from ..model.oracle import Oracle
from ..model.scaling import scale_case
from ..model.trace import Begin, Call, End, Kill, Step
from ..model.wording import format_settings
from ..shrink.draft import Draft, build_valid_case
from . import liveness
from .report import Effect, Finding

MAX_STEPS = 5000  # a longer trace is not extended
TIME_SCALE = 1000
TIME_SHIFTS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987, 1597)
CALLS_PER_COOLDOWN = 3
LOST_PROBE_RULES = (rules.OVERDUE_REPLACED, rules.OVERDUE_MAKES_ROOM, rules.EXACT_TIMEOUT)
ROUNDING_HINT = (
    "Rounding is the likely cause, as when ticks become float seconds (0.3 - 0.2 < 0.1)."
    " Give the breaker integers, or let a tick be a second."
)


def rate_finding(finding: Finding, runner: Runner, other_rules: Set[Rule]) -> Effect:
    """`other_rules` are the other broken rules, whose effects must not count."""
    failure = finding.failure
    if "admitted" in failure.wrong_keys:
        return _rate_wrong_admission(failure, runner)
    if finding.rule is not rules.RETRY_AFTER and (
        later := _find_wrong_admission(finding, runner, other_rules)
    ):
        evidence = (
            f"In a longer trace ({format_settings(later.case.config)}), a call was wrongly"
            f" {'admitted' if later.actual.admitted else 'skipped'}."
        )
        return _rate_wrong_admission(later, runner)._replace(evidence=evidence)
    if failure.wrong_keys == ("retry_after",):
        cause = ROUNDING_HINT if _is_retry_after_rounded(failure, runner) else ""
        return Effect("minor", "callers get a wrong retry_after", cause)
    return Effect("minor", "it reports a wrong state; no call was seen to be affected")


def _find_wrong_admission(
    finding: Finding, runner: Runner, other_rules: Set[Rule]
) -> Failure | None:
    """Searches extensions of the finding's trace, and then the other traces that it failed."""
    case = finding.failure.case
    if len(case.steps) <= MAX_STEPS:
        with_cooldown = _add_cooldown(case, runner)
        for variant in (with_cooldown, _raise_threshold(with_cooldown), case):
            if failure := _search_suffixes(variant, runner, other_rules):
                return failure
    failures = (find_first_failure(r.case, r.reply, ("admitted",)) for r in finding.results)
    own = (
        each for each in failures if each and other_rules.isdisjoint(each.case.get_fired_rules())
    )
    return min(own, key=lambda each: len(each.case.steps), default=None)


def _add_cooldown(case: Case, runner: Runner) -> Case:
    """With a cooldown of 0, a breaker skips nothing."""
    if case.config.cooldown:
        return case
    draft = Draft.from_case(case)
    longer = {name: TIME_SCALE for name in ("cooldown", "max_cooldown") if name in draft.settings}
    draft = Draft({**draft.settings, **longer}, draft.steps, case)
    edited = draft.to_case(case.name)
    return edited if edited and runner.get_answers(edited) else case


def _raise_threshold(case: Case) -> Case:
    """At a threshold of 1, a closed breaker treats calls much as a half-open one does."""
    if case.config.threshold > 1 or case.config.window:
        return case
    steps: list[Step] = []
    for step, fired in zip(case.steps, case.rules, strict=True):
        steps += [Call(step.at, "fail"), step] if rules.THRESHOLD_OPENS in fired else [step]
    return build_valid_case(case.name, replace(case.config, threshold=2), steps) or case


def _search_suffixes(case: Case, runner: Runner, other_rules: Set[Rule]) -> Failure | None:
    *steps, last = case.steps
    last_steps: list[Step] = [Call(last.at, "ok"), Call(last.at, "fail")]
    if "overlap" in runner.features:
        last_id = max((step.id for step in steps if isinstance(step, Begin)), default=0)
        last_steps.append(Begin(last.at, last_id + 1))
    failures = []
    for last_step, append_suffix in product(last_steps, SUFFIXES):
        if start := build_valid_case(case.name, case.config, [*steps, last_step]):
            walk = Walk(case.name, case.config, runner.features, other_rules)
            walk.replay_steps(start.steps)
            walk.resume()
            append_suffix(walk)
            reply = runner.run_case(walk.case).reply
            failures.append(find_first_failure(walk.case, reply, ("admitted",)))
    return min(filter(None, failures), key=lambda each: len(each.case.steps), default=None)


def _rate_wrong_admission(failure: Failure, runner: Runner) -> Effect:
    case, is_admitted = failure.case, failure.actual.admitted
    if is_admitted and case.rules[-1][0] is rules.KILLED_SKIPS:
        return Effect("critical", "calls are admitted while the kill switch is on")
    if len(case.steps) <= MAX_STEPS:
        if _find_tick_offset(case, runner) == "late" and _passes_when_shifted(case, runner):
            return Effect("minor", "some calls are admitted one tick late", ROUNDING_HINT)
        scaled = _scale_times(case, runner)
        if offset := _find_tick_offset(scaled, runner):
            return Effect("minor", f"calls are admitted one tick {offset}")
        outage = is_admitted and liveness.observe_outage(_add_cooldown(scaled, runner), 1, runner)
        if outage and all(answer.admitted for answer in outage.answers):
            return Effect("critical", f"after this, it {outage.violation}")
        if violation := _find_missing_recovery(case, scaled, runner):
            return Effect("critical", f"after this, it {violation}")
    if is_admitted:
        return Effect("major", "calls that should be skipped reach a failing service")
    return Effect("major", "calls that should go through are skipped")


def _scale_times(case: Case, runner: Runner) -> Case:
    """In a shrunk trace every error in time is one tick. Longer times show its real size."""
    longer_pause = max(case.config.cooldown // 8, 1)
    spread = Draft.from_case(case).with_pauses(lambda pause: longer_pause if pause == 1 else pause)
    variants = (scale_case(case, TIME_SCALE), spread.with_deadlines_of(case).to_case(case.name))
    return next((each for each in variants if each and runner.get_answers(each)), case)


def _find_tick_offset(case: Case, runner: Runner) -> str | None:
    """Returns "late" or "early" if the last call is wrong at only one tick around a deadline."""
    *steps, last = case.steps
    oracle = Oracle(case.config)
    for step in steps:
        oracle.step(step)
    if not (deadlines := get_deadlines(oracle.spec)):
        return None
    deadline = min(deadlines, key=lambda at: abs(at - last.at))
    is_wrong = {}
    for at in range(max(deadline - 2, steps[-1].at), deadline + 2):
        moved = build_valid_case(case.name, case.config, [*steps, replace(last, at=at)])
        if moved and (answers := runner.get_answers(moved)):
            is_wrong[at - deadline] = answers[-1].admitted != moved.expected[-1].admitted
    wrong_offsets = [offset for offset in is_wrong if is_wrong[offset]]
    if wrong_offsets == [0] and 1 in is_wrong:
        return "late"
    return "early" if wrong_offsets == [-1] and -2 in is_wrong else None


def _passes_when_shifted(case: Case, runner: Runner) -> bool:
    shifted = (
        build_valid_case(case.name, case.config, [replace(s, at=s.at + shift) for s in case.steps])
        for shift in (-case.steps[0].at, *TIME_SHIFTS)
    )
    return any(runner.run_case(each).status == "passed" for each in shifted if each)


def _is_retry_after_rounded(failure: Failure, runner: Runner) -> bool:
    expected, actual = failure.case.expected[-1].retry_after, failure.actual.retry_after
    if expected is None or actual is None or len(failure.case.steps) > MAX_STEPS:
        return False
    error = abs(expected - actual)
    return error < 1 or (error == 1 and _passes_when_shifted(failure.case, runner))


def _find_missing_recovery(case: Case, scaled: Case, runner: Runner) -> str | None:
    """Tries long pauses, and then steady traffic, which a skip that extends the cooldown fails."""
    short_pause, long_pause = liveness.get_pauses(case.config)
    attempts = [
        (case, liveness.list_recovery_pauses(case.config, [short_pause, *[long_pause] * 2]))
    ]
    if interval := scaled.config.cooldown // CALLS_PER_COOLDOWN:
        attempts.append((scaled, [interval] * CALLS_PER_COOLDOWN * liveness.TOLERANCE_FACTOR))
    for trace, pauses in attempts:
        prefix = _clear_blocking_state(trace)
        observed = prefix and liveness.observe_recovery(prefix, pauses, runner)
        if observed and observed.violation:
            return observed.violation
    return None


def _clear_blocking_state(case: Case) -> Case | None:
    """Clears the kill switch, and ends every call unless the finding is about a lost probe."""
    *steps, last = case.steps
    now = last.at
    steps.append(last if isinstance(last, Call) else Call(now, "ok"))
    if any(isinstance(step, Kill) for step in steps):
        steps.append(Kill(now, False))
    if case.rules[-1][0] not in LOST_PROBE_RULES:
        steps += [End(now, step.id, "ok") for step in steps if isinstance(step, Begin)]
    return build_valid_case(case.name, case.config, steps)
