"""Attributes a failure to a rule.

Every step of a shrunk trace is needed. So a step that should have changed nothing is at fault,
although the wrong answer comes later. Otherwise it is the rule that the others only lead up to.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from breaker_spec import OPTION_OF, Rule, rules

from ..adapters.runner import Failure, Runner
from ..model.case import Case
from ..model.trace import Begin, Call, Config, End, Kill
from ..rule_table import (
    AFTER_CLOSING,
    COUNTS,
    DURATION,
    FACTS,
    INCIDENTAL,
    MAIN,
    OPENS,
    RANK,
    SHARED,
)
from ..shrink.draft import build_valid_case

BACKOFF_STEPS = frozenset([rules.BACKOFF_GROWS, rules.BACKOFF_CAPPED])
LONG_COOLDOWN = 10_007


def blame_rule(failure: Failure, runner: Runner, known_rules: Collection[Rule]) -> Rule:
    """`failure` is shrunk. A rule in `known_rules` is preferred to a special case of it."""
    rule = _find_rule_at_fault(failure, runner)
    general_rules = FACTS[rule].case_of
    if rule is rules.RESET_CLOSES:  # a fault at every closing also shows at a reset
        general_rules = sorted(AFTER_CLOSING & failure.case.get_fired_rules())
    return next((each for each in (rule, *general_rules) if each in known_rules), rule)


def get_involved_rules(case: Case) -> set[Rule]:
    """Returns the rules that fire, and those of which they are special cases."""
    return {each for rule in case.get_fired_rules() for each in (rule, *FACTS[rule].case_of)}


def _find_rule_at_fault(failure: Failure, runner: Runner) -> Rule:
    case = failure.case
    last_rule = case.rules[-1][0]
    earlier = {rule for fired in case.rules[:-1] for rule in fired}
    kill_count = sum(isinstance(step, Kill) for step in case.steps)
    if last_rule is rules.KILLED_SKIPS and "admitted" in failure.wrong_keys and kill_count == 1:
        return rules.RESET_KEEPS_SWITCH if rules.RESET_KEEPS_SWITCH in earlier else last_rule
    if failure.wrong_keys == ("retry_after",):
        if case.expected[-1].retry_after is None:
            return rules.RETRY_AFTER
        last_rule = rules.RETRY_AFTER
    has_long_backoff = sum(not BACKOFF_STEPS.isdisjoint(fired) for fired in case.rules) > 1
    if has_long_backoff:  # a long trace may exhaust the budget before it loses its skipped calls
        earlier -= {rules.COOLDOWN_SKIPS}
    if incidental := earlier & INCIDENTAL:
        return _select_by_rank(incidental)
    if last_rule in INCIDENTAL - DURATION and earlier and case.steps[-1].at > case.steps[-2].at:
        return last_rule  # the probe slots were taken, and time alone freed one
    counting_rules = _get_latest_counting_rules(case)
    if rules.SUCCESS_NOT_EVALUATED in counting_rules and last_rule is rules.CLOSED_ADMITS:
        return rules.SUCCESS_NOT_EVALUATED  # it opened at a success, whatever its window held
    candidates = (earlier - COUNTS) | counting_rules | {last_rule}
    if _has_long_result(case):
        candidates.add(rules.SLOW_RESULT)  # it does not fire if a fast call is treated as slow
    options = case.config.get_features() & set(OPTION_OF.values())
    if options and not runner.settings:
        # Shrinking could not remove these options, so the core rules hold without them.
        own_rules = {rule for rule in candidates if rule in OPTION_OF or rule in SHARED}
        return _select_by_rank(own_rules or {rule for rule in MAIN if OPTION_OF[rule] in options})
    rule = _select_by_rank(candidates)
    if has_long_backoff and rule in DURATION:
        return rule  # earlier reopenings were right, so an overflow may have made this one empty
    if rule in DURATION and candidates & OPENS and _is_opening_wrong(failure, runner):
        return _select_by_rank(candidates - DURATION)
    return rule


def _select_by_rank(candidates: Iterable[Rule]) -> Rule:
    return max(candidates, key=RANK.__getitem__)


def _get_latest_counting_rules(case: Case) -> frozenset[Rule]:
    """Returns the rules by which the latest result left the state unchanged."""
    results = (fired for fired in reversed(case.rules[:-1]) if (COUNTS | OPENS) & set(fired))
    return COUNTS.intersection(next(results, ())) - {rules.ROUND_ADMITS}


def _has_long_result(case: Case) -> bool:
    """Whether slow calls are enabled, and a call lasts more than half of `slow_call_duration`."""
    began_at = {step.id: step.at for step in case.steps if isinstance(step, Begin)}
    durations = (step.at - began_at[step.id] for step in case.steps if isinstance(step, End))
    limit = case.config.slow_call_duration
    return limit is not None and any(2 * duration > limit for duration in durations)


def _is_opening_wrong(failure: Failure, runner: Runner) -> bool:
    """Distinguishes an opening that is early, late or missing from a wrong cooldown."""
    case = failure.case
    *steps, last_step = case.steps
    if failure.actual.found == "closed":
        return True
    configs, fired = [case.config], case.get_fired_rules()
    if rules.COOLDOWN_OVER not in fired:
        if not all(isinstance(step, Call) for step in steps):
            return True  # the failures had to overlap
        if steps[0].at != steps[-1].at:
            steps = [replace(step, at=steps[-1].at) for step in steps]
            one_tick = build_valid_case(case.name, case.config, [*steps, last_step])
            if not (one_tick and runner.find_failure(one_tick)):
                return True  # the failures had to be at different ticks
        if not runner.settings:
            configs.insert(0, Config(**case.config.to_dict() | {"cooldown": LONG_COOLDOWN}))
    for config in configs:
        immediate = build_valid_case(
            case.name, config, [*steps, replace(last_step, at=steps[-1].at)]
        )
        if immediate and (result := runner.run_case(immediate)).status != "unsupported":
            if not result.failure or "admitted" not in result.failure.wrong_keys:
                return False
            return result.failure.actual.found != "half_open" or rules.COOLDOWN_OVER in fired
    return False
