"""Records a breaker's answers as stored traces, and compares a breaker with them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..adapters.runner import CaseResult, Failure
from ..findings.report import Problem
from ..model.case import Case, build_case
from ..model.errors import CannotJudge, escape_text
from ..model.oracle import NO_ANSWER, Keys, get_differing_keys
from ..model.trace import Call
from ..model.wording import format_settings, format_step
from .entries import StoredTrace
from .notation import encode_answer, encode_trace

MAX_SHOWN_CHANGES = 3


class Change(NamedTuple):
    """The first step of a stored trace that has another answer now."""

    trace: StoredTrace
    step_index: int
    old_answer: str
    new_answer: str
    spec_answer: str


def record_result(result: CaseResult, keys: Keys) -> StoredTrace:
    case = result.case
    pairs = enumerate(zip(case.expected, result.reply.results or (), strict=False))
    answers = {
        index: encode_answer(actual, keys)
        for index, (expected, actual) in pairs
        if expected is not NO_ANSWER and get_differing_keys(expected, actual, keys)
    }
    note = escape_text(str(result.reply.note or "")) if answers else ""
    return StoredTrace(case.config, case.steps, answers, note)


def record_failure(failure: Failure, keys: Keys) -> StoredTrace:
    case = failure.case
    last_answer = {len(case.steps) - 1: encode_answer(failure.actual, keys)}
    return StoredTrace(case.config, case.steps, last_answer)


def build_stored_case(name: str, trace: StoredTrace) -> Case:
    case = build_case(name, trace.config, trace.steps)
    if len(case.steps) < len(trace.steps):
        steps = escape_text(encode_trace(trace._replace(steps=case.steps or [Call(0, "ok")])))
        raise CannotJudge(f"a pinned trace ends a call that is not in flight: {steps}")
    return case


def find_change(
    trace: StoredTrace, result: CaseResult, keys: Keys, only_last: bool = False
) -> Change | None:
    """Compares every answer and the adapter's note or, with `only_last`, the last answer."""
    start = len(trace.steps) - 1 if only_last else 0
    _, _, answers, note = record_result(result, keys)
    changed = (index for index, _ in answers.items() ^ trace.answers.items() if index >= start)
    index = min(changed, default=None)
    is_only_note = index is None and not only_last and note != trace.note
    if is_only_note:
        index = min(answers, default=0)
    if index is None:
        return None
    spec_answer = encode_answer(result.case.expected[index], keys)
    old_answer, new_answer = (each.get(index, spec_answer) for each in (trace.answers, answers))
    if is_only_note:
        old_answer += f" ({escape_text(trace.note) or 'no note'})"
        new_answer += f" ({note or 'no note'})"
    return Change(trace, index, old_answer, new_answer, spec_answer)


def describe_changes(changes: Sequence[Change]) -> Problem:
    lines = ["The answers to pinned traces have changed. These are the shortest:"]
    for change in sorted(changes, key=lambda each: each.step_index)[:MAX_SHOWN_CHANGES]:
        trace, step = change.trace, change.trace.steps[change.step_index]
        prefix = trace._replace(steps=trace.steps[: change.step_index + 1], note="")
        lines += [
            f"  At {format_settings(trace.config)}: {encode_trace(prefix)}",
            f"    Step {change.step_index + 1}, {format_step(step)} at tick {step.at}:",
            f"      old answer: {escape_text(change.old_answer, 700)}",
            f"      new answer: {change.new_answer}",
            f"      the spec's: {change.spec_answer}",
        ]
    lines.append("  If the change is intended, pin again and review the file's diff.")
    return Problem("failed", "its answers to pinned traces have changed", "\n".join(lines))
