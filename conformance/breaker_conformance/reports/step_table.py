"""A table of steps, with the state and the rules for each answer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from breaker_spec import Rule, Snapshot, rules

from ..model import wording
from ..model.case import Case
from ..model.lesson import LANGUAGES
from ..model.oracle import Answer, Oracle
from ..model.trace import Config, Step

IMPLIED_RULES = (rules.CLOSED_ADMITS, rules.RETRY_AFTER)


class ExplainedStep(NamedTuple):
    step: Step
    answer: Answer
    state: str  # after the step
    failures: int
    rules: tuple[Rule, ...]

    @property
    def result(self) -> str:
        return wording.format_answer(self.answer, ("admitted", "retry_after"))

    @property
    def reasons(self) -> tuple[Rule, ...]:
        """The fired rules, without IMPLIED_RULES unless no other fired."""
        return tuple(rule for rule in self.rules if rule not in IMPLIED_RULES) or self.rules


def explain_steps(config: Config, steps: Sequence[Step]) -> Iterator[ExplainedStep]:
    oracle = Oracle(config)
    for step in steps:
        answer, fired = oracle.step(step)
        state, failures, _ = oracle.get_snapshot()
        yield ExplainedStep(step, answer, state, failures, fired)


def format_step_table(case: Case, snapshots: Sequence[Snapshot]) -> str:
    sentences: dict[str, str] = {}
    formatted: dict[object, tuple[str, ...]] = {}  # a long trace has few distinct results
    rows: list[tuple[str, ...]] = [("at", "step", "found", "result", "state", "count", "rule")]
    results = zip(case.expected, snapshots, case.rules, strict=True)
    for step, key in zip(case.steps, results, strict=True):
        if key not in formatted:
            answer, (state, failures, _), fired = key
            row = ExplainedStep(step, answer, state, failures, fired)
            sentences |= {rule.name: rule.sentence for rule in row.reasons}
            names = ", ".join(rule.name for rule in row.reasons)
            formatted[key] = (answer.found or "", row.result, state, str(failures), names)
        rows.append((str(step.at), wording.format_step(step), *formatted[key]))
    calls = [answer.admitted for answer in case.expected if answer.admitted is not None]
    return "\n\n".join(
        [
            wording.format_settings(case.config),
            wording.format_columns(rows),
            wording.format_columns(sentences.items()),
            LANGUAGES["en"].calls_made.format(sum(calls), len(calls)),
        ]
    )
