"""Describes how an answer differs from the spec's, without the numbers of any one trace."""

from breaker_spec import Rule

from ..adapters.runner import Failure
from ..model.oracle import Oracle
from ..model.trace import Call, End, Kill, Step
from ..model.wording import format_answer
from ..rule_table import PLAIN


def describe_action(step: Step) -> str:
    """Returns the kind of a step, without its time, id or wait."""
    match step:
        case Call():
            return step.outcome
        case End():
            return f"end {step.outcome}"
        case Kill():
            return "kill" if step.on else "resume"
        case _:
            return str(step.__struct_config__.tag)


def describe_symptom(failure: Failure) -> str:
    """Describes the most important key that is wrong."""
    expected, actual, keys = failure.case.expected[-1], failure.actual, failure.wrong_keys[:1]
    if keys == ("admitted",):
        actual_text, expected_text = (format_answer(each, keys) for each in (actual, expected))
        return f"{actual_text} instead of {expected_text} ({expected.found})"
    if keys == ("found",):
        return f"{format_answer(actual, keys, keys)} instead of {expected.found}"
    if actual.retry_after is None:
        return "no retry_after"
    if expected.retry_after is None:
        return f"unexpected retry_after at {failure.case.rules[-1][0].name}"
    return f"retry_after too {'high' if actual.retry_after > expected.retry_after else 'low'}"


def describe_difference(rule: Rule, failure: Failure) -> str:
    """Identifies one way of breaking `rule`: the step that triggers it, and the symptom."""
    case, trigger = failure.case, ""
    if rule not in PLAIN:
        oracle = Oracle(case.config)
        for step, expected, fired in zip(case.steps[:-1], case.expected, case.rules, strict=False):
            if rule in fired:
                action = describe_action(step).removeprefix("end ")
                trigger = f"after `{action}` while {expected.found or oracle.spec.state}: "
            oracle.step(step)
    return trigger + describe_symptom(failure)
