"""Minimizes a failing trace: options first, then steps, settings and times."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from breaker_spec import OPTIONS, SETTINGS, Rule, rules

from ..adapters.runner import Failure, Runner
from ..model.case import Case
from ..model.trace import Call, End
from ..rule_table import PLAIN, SPECIAL
from . import setting_edits, step_edits
from .draft import Draft, get_wait, has_too_many_buckets

type Edit = Callable[[Draft, Case], Iterator[Draft]]

EDITS: tuple[Edit, ...] = (
    setting_edits.drop_options,
    step_edits.drop_waits_and_resets,
    step_edits.move_past_boundaries,
    step_edits.stop_after_opening,
    step_edits.drop_steps_by_rule,
    step_edits.drop_cycles,
    step_edits.merge_pauses,
    step_edits.sort_outcomes,
    setting_edits.lower_threshold,
    setting_edits.lower_counts,
    setting_edits.widen_limits,
    setting_edits.raise_zero_cooldown,
    step_edits.drop_spans,
    step_edits.merge_begins_with_ends,
    step_edits.simplify_outcomes,
    setting_edits.lower_backoff,
    setting_edits.lower_durations,
    step_edits.lower_waits,
    step_edits.lower_pauses,
)
SETTING_EDITS = frozenset(edit for edit in EDITS if edit.__module__ == setting_edits.__name__)
DRAFT_COST = 8  # the overhead of one draft, in steps
# Per pass. Without a limit, a setting may fall by 1 at a time until a pause is lowered too.
MAX_SETTING_EDITS = 8
# Counts matter more than durations, and the cooldown least.
SETTINGS_BY_WEIGHT = sorted(
    SETTINGS.values(), key=lambda setting: (setting.unit == "ticks", setting.name == "cooldown")
)


class ShrinkResult(NamedTuple):
    failure: Failure
    is_minimal: bool  # False if the budget ran out first
    cost: int


def shrink_failure(
    failure: Failure,
    runner: Runner,
    known_rules: Collection[Rule],
    budget: int,
    is_acceptable: Callable[[Failure], bool] = lambda failure: True,
) -> ShrinkResult:
    """Keeps each edit that still fails and is simpler. `budget` counts steps, not seconds."""
    if len(failure.case.steps) > budget // 4:
        return ShrinkResult(failure, False, 0)
    edits = [edit for edit in EDITS if not (runner.settings and edit in SETTING_EDITS)]
    size = _measure_size(failure.case, known_rules)
    allowed_rules = failure.case.get_fired_rules() | PLAIN
    tried: set[object] = set()
    cost, has_improved = 0, True
    while has_improved:
        has_improved = False
        for edit in edits:
            kept_count = rejected_count = 0
            drafts = edit(Draft.from_case(failure.case), failure.case)
            while (draft := next(drafts, None)) is not None:
                rejected_count += 1
                key = (*draft.settings.items(), *draft.steps, bool(draft.original))
                if key in tried:
                    continue
                tried.add(key)
                cost += len(draft.steps) * (3 if draft.original else 1) + DRAFT_COST
                if cost > budget:
                    return ShrinkResult(failure, False, cost)
                case = draft.to_case(failure.case.name)
                if not case or has_too_many_buckets(case.config, failure.case.config):
                    continue
                if not (found := runner.find_failure(case)) or not is_acceptable(found):
                    continue
                new_size = _measure_size(found.case, known_rules)
                fired = found.case.get_fired_rules()
                # When an option is removed, core rules replace its rules.
                if new_size < size and (new_size[1] < size[1] or fired <= allowed_rules):
                    failure, size, has_improved = found, new_size, True
                    allowed_rules |= fired
                    kept_count, rejected_count = kept_count + 1, rejected_count - 1
                    if kept_count == MAX_SETTING_EDITS and edit in SETTING_EDITS:
                        break
                    # Resume the same edit at the same position, on the smaller trace.
                    drafts = edit(Draft.from_case(found.case), found.case)
                    drafts = islice(drafts, rejected_count, None)
    return ShrinkResult(failure, True, cost)


def _measure_size(case: Case, known_rules: Collection[Rule]) -> tuple[int, ...]:
    """Known rules, options, special cases and probes come first, so they stay only if needed."""
    fired, settings, steps = case.get_fired_rules(), case.config.to_dict(), case.steps
    waits = [wait for wait in map(get_wait, steps) if wait is not None]
    outcomes = [step.outcome for step in steps if isinstance(step, Call | End)]
    return (
        sum(rule in known_rules for rule in fired),
        len(set(OPTIONS).intersection(case.get_required_features())),
        len(fired & SPECIAL),
        rules.COOLDOWN_OVER in fired,
        len(steps),
        len(waits) + sum(not isinstance(step, Call) for step in steps),
        *(settings.get(setting.name, -1) for setting in SETTINGS_BY_WEIGHT),
        sum(waits),
        steps[-1].at,
        len({step.at for step in steps}),
        sum(step.at for step in steps),
        sum(map(step_edits.OUTCOMES.index, outcomes)),
        len(list(groupby(outcomes))),
    )
