"""Detects answers that do not recur, before a rule is blamed for them or they are pinned."""

from collections.abc import Sequence

from ..adapters.runner import CaseResult, Runner
from ..findings.report import Problem
from ..model.case import build_case
from ..model.errors import escape_text
from ..model.oracle import NO_ANSWER, get_differing_keys
from ..model.trace import Call
from ..model.wording import format_answer, format_settings

CAUSES = (
    "Either state leaks from one breaker to the next (a class or module variable, a cache, a"
    " store), or the breaker draws random numbers, reads the real clock or has a race."
    " No rule is blamed, and the check stopped there."
)


def find_nondeterminism(
    results: Sequence[CaseResult], runner: Runner, *, allow_jitter: bool = False
) -> Problem | None:
    """Restarts the adapter and replays `results` in order, and then after two other traces each.

    The other traces expose leaked state in an adapter that cannot be restarted. With
    `allow_jitter`, a wrong `retry_after` may be another wrong one.
    """
    location = "in a fresh process" if runner.restart() else "on fresh breakers"
    for outcome in (None, "ok", "fail"):
        for first in results:
            case = first.case
            if outcome:
                runner.run_case(build_case("replay", case.config, [Call(0, outcome)]))
            second = runner.run_case(case)
            if difference := _describe_difference(first, second, runner, allow_jitter):
                trace = f"trace {escape_text(case.name, 60)} ({format_settings(case.config)})"
                text = f"Replayed {location}, {trace} {difference}. {CAUSES}"
                return Problem("errored", "its answers are nondeterministic", text)
    return None


def _describe_difference(
    first: CaseResult, second: CaseResult, runner: Runner, allow_jitter: bool
) -> str | None:
    if second.status not in ("passed", "failed"):
        return f"was answered and then {second.status}"
    answers = zip(
        first.case.expected, first.reply.results or (), second.reply.results or (), strict=False
    )
    for number, (expected, old, new) in enumerate(answers, 1):
        keys = () if expected is NO_ANSWER else get_differing_keys(old, new, runner.keys)
        is_jitter = keys == ("retry_after",) and expected.retry_after not in (
            old.retry_after,
            new.retry_after,
        )
        if keys and not (allow_jitter and is_jitter):
            old_text, new_text = (format_answer(each, keys, keys) for each in (old, new))
            return f"returned `{old_text}` and then `{new_text}` at step {number}"
    if first.failure and not allow_jitter and first.reply.note != second.reply.note:
        old_text, new_text = (escape_text(str(each.reply.note)) for each in (first, second))
        return f"had the note `{old_text}` and then `{new_text}`"
    return None
