"""Edits of a trace's steps and times. Each yields drafts, the most promising first."""

from collections.abc import Iterator
from itertools import groupby, islice

from msgspec.structs import replace

from breaker_spec import SETTINGS, Rule, rules

from ..model.case import Case
from ..model.trace import Begin, Call, End, Kill, Reset, Step
from ..rule_table import BOUNDARY_RULES, OPENS
from .draft import Draft, get_wait

OUTCOMES = ("ok", "fail", "abandon")  # the simplest first
LONG_TRACE_STEPS = 40


def list_lower_values(value: int, minimum: int) -> list[int]:
    """Returns small values, then powers of two, then values ever closer to `value`."""
    powers = [2**bits + offset for bits in range(value.bit_length()) for offset in (0, 1)]
    closer = [value - (value >> bits) for bits in range(1, value.bit_length())]
    return [each for each in dict.fromkeys([0, *powers, *closer]) if minimum <= each < value]


def group_steps_by_rule(case: Case) -> dict[Rule, set[int]]:
    indexes: dict[Rule, set[int]] = {}
    for index, fired in enumerate(case.rules[:-1]):
        for rule in fired:
            indexes.setdefault(rule, set()).add(index)
    return indexes


def is_repetition(steps: list[Step], first: int, second: int) -> bool:
    """Whether two steps are equal. A long trace ignores ids, or it would exhaust the budget."""
    if first < 0 or second >= len(steps):
        return False
    one, other = steps[first], steps[second]
    if len(steps) > LONG_TRACE_STEPS and isinstance(one, Begin | End) and type(other) is type(one):
        other = replace(other, id=one.id)
    return one == other


def drop_waits_and_resets(draft: Draft, case: Case) -> Iterator[Draft]:
    waits = [index for index, step in enumerate(draft.steps) if get_wait(step) is not None]
    for dropped in [waits, *([index] for index in waits[-8:])] if waits else ():
        steps = [
            replace(step, wait=None) if index in dropped else step
            for index, step in enumerate(draft.steps)
        ]
        yield draft.with_steps(steps).with_deadlines_of(case)
        yield draft.with_steps(steps)
    resets = [index for index, step in enumerate(draft.steps) if isinstance(step, Reset)]
    if resets:
        yield draft.without_steps(resets, keep_pauses=True)
    for index in resets[-4:]:  # a successful probe may have the same effect
        probe = Call(draft.steps[index].at + draft.settings["cooldown"], "ok")
        yield draft.with_step(index, probe)


def stop_after_opening(draft: Draft, case: Case) -> Iterator[Draft]:
    """Ends with a call immediately after the first opening, in case the breaker did not open."""
    for index, fired in enumerate(case.rules):
        if OPENS.intersection(fired):
            edited = draft.with_setting("cooldown", max(draft.settings["cooldown"], 1))
            edited = edited.with_steps([*draft.steps[: index + 1], Call(0, "ok")])
            if kills := [n for n, step in enumerate(edited.steps) if isinstance(step, Kill)]:
                yield edited.without_steps(kills, keep_pauses=True)
            yield edited
            return


def drop_steps_by_rule(draft: Draft, case: Case) -> Iterator[Draft]:
    for indexes in sorted(group_steps_by_rule(case).values(), key=len, reverse=True):
        yield draft.without_steps(indexes, keep_pauses=True)


def drop_cycles(draft: Draft, case: Case) -> Iterator[Draft]:
    """Removes the steps between one change of state and a later one."""
    admitted = [index for index, answer in enumerate(case.expected) if answer.admitted]
    starts = [next(run) for _, run in groupby(admitted, lambda index: case.expected[index].found)]
    for stop in reversed(starts[-6:]):
        for start in starts[:4]:
            if start < stop:
                yield draft.without_steps(range(start, stop))
                yield draft.without_steps(range(start, stop), keep_pauses=True)


def move_past_boundaries(draft: Draft, case: Case) -> Iterator[Draft]:
    """Adds a tick or a failure at a boundary, in case the fault does not depend on the boundary."""
    if rules.EXACT_PERCENT in case.get_fired_rules():
        successes = (n for n, s in enumerate(draft.steps) if getattr(s, "outcome", "") == "ok")
        for index in islice(successes, 1):
            yield draft.with_step(index, replace(draft.steps[index], outcome="fail"))
    if rules.EXACT_SLOW in case.get_fired_rules():  # it remains until every such call is longer
        pairs = zip(draft.steps, case.rules, strict=True)
        yield draft.with_steps(
            [replace(s, at=s.at + 1) if rules.EXACT_SLOW in fired else s for s, fired in pairs]
        )
    for index, step in enumerate(draft.steps):
        is_first = not index or case.rules[index - 1][:1] != case.rules[index][:1]
        if (step.at or is_first) and BOUNDARY_RULES.intersection(case.rules[index]):
            yield draft.with_step(index, replace(step, at=step.at + 1))


def merge_pauses(draft: Draft, _: Case) -> Iterator[Draft]:
    """Moves a span of steps to one tick. Long runs of equal steps are cheap to shrink further."""
    steps = draft.steps
    for width in (len(steps) >> bits for bits in range(len(steps).bit_length() - 2)):
        for start in range(0, len(steps), width):
            span = steps[start : start + width]
            if sum(step.at > 0 for step in span) > 1:
                for pause in (0, sum(step.at for step in span)):
                    merged = [replace(span[0], at=pause), *(replace(s, at=0) for s in span[1:])]
                    yield draft.with_steps([*steps[:start], *merged, *steps[start + width :]])


def sort_outcomes(draft: Draft, _: Case) -> Iterator[Draft]:
    """Groups equal outcomes among the consecutive calls of each tick."""
    for last_outcome in ("fail", "ok"):
        steps: list[Step] = []
        calls: list[Call] = []
        for step in [*draft.steps[:-1], None]:
            if calls and (not isinstance(step, Call) or step.at):
                pause = calls[0].at
                calls.sort(key=lambda call: call.outcome == last_outcome)
                steps += (replace(call, at=0 if n else pause) for n, call in enumerate(calls))
                calls = []
            if isinstance(step, Call):
                calls.append(step)
            elif step:
                steps.append(step)
        yield draft.with_steps([*steps, draft.steps[-1]])


def drop_spans(draft: Draft, _: Case) -> Iterator[Draft]:
    steps = draft.steps
    halves = [len(steps) >> bits for bits in range(1, len(steps).bit_length())]
    for width in dict.fromkeys([*(half for half in halves if half > 4), 4, 3, 2, 1]):
        for start in range(0, len(steps) - width, width if width > 4 else 1):
            if is_repetition(steps, start - 1, start + width - 1):
                continue  # within a run of equal steps, this repeats the previous draft
            span = range(start, start + width)
            yield draft.without_steps(span)
            if any(steps[index].at for index in span):
                yield draft.without_steps(span, keep_pauses=True)


def merge_begins_with_ends(draft: Draft, _: Case) -> Iterator[Draft]:
    ends = {step.id: (n, step) for n, step in enumerate(draft.steps) if isinstance(step, End)}
    for index, step in enumerate(draft.steps):
        if is_repetition(draft.steps, index, index + 1):
            continue
        if isinstance(step, Begin) and step.id in ends:
            end_index, end = ends[step.id]
            for keep_pauses in (True, False):
                at_begin = draft.with_step(index, Call(step.at, end.outcome, end.wait))
                yield at_begin.without_steps([end_index], keep_pauses=keep_pauses)
                at_end = draft.with_step(end_index, Call(end.at, end.outcome, end.wait))
                yield at_end.without_steps([index], keep_pauses=keep_pauses)
            yield draft.without_steps([index, end_index], keep_pauses=True)
        elif isinstance(step, Begin):
            yield draft.with_step(index, Call(step.at, "ok"))


def simplify_outcomes(draft: Draft, _: Case) -> Iterator[Draft]:
    for index, step in enumerate(draft.steps):
        if isinstance(step, Call | End) and not is_repetition(draft.steps, index, index + 1):
            for outcome in OUTCOMES[: OUTCOMES.index(step.outcome)]:
                yield draft.with_step(index, replace(step, outcome=outcome, wait=None))


def lower_waits(draft: Draft, case: Case) -> Iterator[Draft]:
    for index, step in enumerate(draft.steps):
        for value in list_lower_values(get_wait(step) or 0, 0):
            yield draft.with_step(index, replace(step, wait=value)).with_deadlines_of(case)


def lower_pauses(draft: Draft, _: Case) -> Iterator[Draft]:
    durations = [value for name, value in draft.settings.items() if SETTINGS[name].unit == "ticks"]
    yield draft.with_pauses(lambda pause: min(pause, max(durations) + 1))
    for index, step in enumerate(draft.steps):
        for value in list_lower_values(step.at, 0):
            yield draft.with_step(index, replace(step, at=value))
        if step.at and index + 1 < len(draft.steps):
            next_step = draft.steps[index + 1]
            moved = draft.with_step(index + 1, replace(next_step, at=next_step.at + step.at))
            yield moved.with_step(index, replace(step, at=0))
