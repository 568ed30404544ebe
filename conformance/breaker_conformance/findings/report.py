"""What a check found, independent of how it is shown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from breaker_spec import Rule

from ..adapters.runner import CaseResult, Failure
from ..model.trace import Config, Trace

Status = Literal["passed", "failed", "waived", "unsupported", "errored"]
Severity = Literal["critical", "major", "minor"]
STATUSES: tuple[Status, ...] = get_args(Status)
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class Effect(NamedTuple):
    """What a finding does to callers."""

    severity: Severity
    text: str
    likely_cause: str = ""
    evidence: str = ""  # set if the finding's own trace does not show the effect

    def __str__(self) -> str:
        return f"{self.severity}: {self.text}"


class Problem(NamedTuple):
    """Prevents a pass without blaming a rule."""

    status: Literal["failed", "errored"]
    summary: str
    text: str


@dataclass(eq=False)
class Finding:
    """One broken rule, with the smallest trace that shows it."""

    rule: Rule
    difference: str
    failure: Failure
    is_minimal: bool  # False if shrinking ran out of budget
    reason: str | None  # set if this is a known deviation
    results: list[CaseResult] = field(default_factory=list)  # every failure attributed to it
    hidden_rules: list[Rule] = field(default_factory=list)  # unchecked because it is known
    effect: Effect = field(init=False, repr=False)  # set once every finding is known
    rerun_command: str = ""

    def to_trace(self) -> Trace:
        return self.failure.case.to_trace(self.rule.sentence, [self.rule])


class Result(NamedTuple):
    source: str  # golden, complete, search, given or pinned
    name: str
    status: Status
    detail: str = ""
    seconds: float = 0  # its batch's time, divided by the batch's size
    config: Config | None = None  # None if the trace was not sent


class Suggestion(NamedTuple):
    """Inferred settings that explain findings at the `given` ones."""

    given: Config
    inferred: Config
    findings: Sequence[Finding]


@dataclass
class Report:
    adapter: str
    features: tuple[str, ...]
    seed: int | None  # None if only given traces were checked
    settings: Sequence[Config] = ()  # the only configs that were sent; empty if any was
    results: list[Result] = field(default_factory=list)
    step_count: int = 0
    findings: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    suggestion: Suggestion | None = None
    notes: list[str] = field(default_factory=list)  # limits of this check, as sentences
    suite_notes: dict[Config, list[str]] = field(default_factory=dict)  # for each of `settings`
    unchecked: dict[Rule, str] = field(default_factory=dict)  # with the reason
    excluded_rules: list[Rule] = field(default_factory=list)  # from later generated traces
    fixed_rules: list[Rule] = field(default_factory=list)  # listed as known, but not broken
    is_pinned: bool = False
    checks_races: bool = False
    seconds: float = 0

    def count_by_source(self) -> dict[str, Counter[Status]]:
        counts: dict[str, Counter[Status]] = {}
        for result in self.results:
            counts.setdefault(result.source, Counter())[result.status] += 1
        return counts

    def count_results(self, status: Status) -> int:
        return sum(result.status == status for result in self.results)

    @property
    def deviations(self) -> list[Finding]:
        """The findings that are not known."""
        return [finding for finding in self.findings if finding.reason is None]

    @property
    def contradictions(self) -> list[Result]:
        """The traces that were not sent because the spec contradicts them."""
        return [r for r in self.results if r.status == "failed" and r.config is None]

    @property
    def exit_code(self) -> Literal[0, 1, 2]:
        statuses = {each.status for each in self.results} | {each.status for each in self.problems}
        if "failed" in statuses:
            return 1
        return 2 if "errored" in statuses else 0
