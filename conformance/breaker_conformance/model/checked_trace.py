"""A trace from a file, checked against the spec before it is used to check a breaker."""

from typing import NamedTuple

from breaker_spec import Snapshot

from .case import Case, replay_trace
from .oracle import get_differing_keys, get_violated_rule
from .trace import Expect, Trace
from .wording import format_answer, format_step


class CheckedTrace(NamedTuple):
    case: Case
    contradiction: str | None  # describes the first `expect` that differs from the spec's answer

    @classmethod
    def from_trace(cls, trace: Trace, snapshots: list[Snapshot] | None = None) -> CheckedTrace:
        case, index = replay_trace(trace, snapshots)
        if index is None or case.compared_keys is None:
            return cls(case, None)
        step, answer, keys = trace.steps[index], case.expected[index], case.compared_keys[index]
        assert isinstance(step.expect, Expect)
        wrong_keys = get_differing_keys(answer, step.expect, keys)
        rule = get_violated_rule(case.rules[index], wrong_keys)
        return cls(
            case,
            f"step {index + 1} ({format_step(step)} at {step.at}) contradicts the spec\n"
            f"  the trace expects  {format_answer(step.expect, keys, wrong_keys)}\n"
            f"  the spec gives     {format_answer(answer, keys, wrong_keys)}\n"
            f"  {rule.name}: {rule.sentence}",
        )
