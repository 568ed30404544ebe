"""Steps together with the spec's answers to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from breaker_spec import Rule, Snapshot

from .oracle import NO_ANSWER, Answer, Keys, compare_answer
from .step_cache import CachedOracle, get_shared_cache
from .trace import (
    Config,
    End,
    Expect,
    Feature,
    MalformedError,
    Step,
    Trace,
    get_format_version,
    get_required_features,
)


@dataclass(slots=True)
class Case:
    """The steps that an adapter receives, and the spec's answer and rules for each."""

    name: str
    config: Config
    steps: list[Step] = field(default_factory=list)
    expected: list[Answer] = field(default_factory=list)
    rules: list[tuple[Rule, ...]] = field(default_factory=list)
    compared_keys: list[Keys] | None = None  # for each step of a trace file; None: all keys

    def add(self, step: Step, answer: Answer, rules: tuple[Rule, ...]) -> None:
        self.steps.append(step)
        self.expected.append(answer)
        self.rules.append(rules)

    def truncate_after(self, index: int) -> Case:
        """Returns the prefix up to the answer at `index`, without the rules of that call's end."""
        rules = [*self.rules[:index], self.rules[index][:1]]
        return Case(
            self.name, self.config, self.steps[: index + 1], self.expected[: index + 1], rules
        )

    def get_fired_rules(self) -> frozenset[Rule]:
        return frozenset(rule for rules in set(self.rules) for rule in rules)

    def get_required_features(self) -> tuple[Feature, ...]:
        return get_required_features(self.config, self.steps)

    def to_trace(self, about: str = "", rules: Iterable[Rule] = ()) -> Trace:
        features = self.get_required_features()
        return Trace(
            format=get_format_version(features),
            name=self.name,
            about=about,
            rules=tuple(rule.name for rule in rules),
            features=features,
            strict=True,
            config=self.config,
            steps=list(map(_add_expectation, self.steps, self.expected, strict=True)),
        )


def build_case(name: str, config: Config, steps: Iterable[Step]) -> Case:
    """Runs generated steps on the spec, and omits the end of any call that is not in flight."""
    case, oracle = Case(name, config), CachedOracle(config, get_shared_cache(config))
    for step in steps:
        if not isinstance(step, End) or step.id in oracle.in_flight:
            case.add(step, *oracle.step(step))
    return case


def replay_trace(trace: Trace, snapshots: list[Snapshot] | None = None) -> tuple[Case, int | None]:
    """Runs `trace` up to the first `expect` that the spec contradicts, and returns its index too.

    Appends the state after each step to `snapshots`.
    """
    case = Case(trace.name, trace.config)
    case.compared_keys = []
    oracle = CachedOracle(trace.config, get_shared_cache(trace.config))
    for index, step in enumerate(trace.steps):
        try:
            answer, rules = oracle.step(step)
        except MalformedError as error:
            raise MalformedError(f"step {index + 1}: {error}") from None
        case.add(msgspec.structs.replace(step, expect=None), answer, rules)
        keys, wrong_keys = compare_answer(step.expect, answer, trace.strict)
        case.compared_keys.append(keys)
        if snapshots is not None:
            snapshots.append(oracle.get_snapshot())
        if wrong_keys:
            return case, index
    return case, None


def _add_expectation(step: Step, answer: Answer) -> Step:
    if answer is NO_ANSWER:
        return step
    expect = msgspec.convert(answer, Expect, from_attributes=True)
    return msgspec.structs.replace(step, expect=expect)
