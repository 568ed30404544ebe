"""The contents of a known-deviations file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from breaker_spec import Rule

from ..findings.report import Effect
from ..model.trace import Config, Step

NO_REASON = "No reason is given yet."


class StoredTrace(NamedTuple):
    config: Config
    steps: Sequence[Step]
    answers: Mapping[int, str]  # by step index, where the breaker's answer is not the spec's
    note: str = ""  # the adapter's note on wrong answers, such as which kind of abandon it was


class Entry(NamedTuple):
    """One known deviation. A waiver by name has only a rule and a reason."""

    rule: Rule
    reason: str
    trace: StoredTrace | None = None  # the shortest one; its last answer is the wrong one
    effect: Effect | None = None
    difference: str = ""  # empty if the entry covers every way of breaking the rule


class Conditions(NamedTuple):
    """What a baseline was pinned with."""

    features: frozenset[str]
    settings: tuple[Config, ...]
    seed: int
    deeper: int


class Baseline(NamedTuple):
    entries: Sequence[Entry] = ()
    conditions: Conditions | None = None  # None for waivers by name
    traces: Sequence[StoredTrace] | None = None  # None before format 3
