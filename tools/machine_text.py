"""Rules, properties and examples as Markdown, for both pages of the spec."""

from collections.abc import Iterable
from functools import cache

from breaker_conformance import golden_traces
from breaker_conformance.model.trace import Trace
from breaker_conformance.model.wording import format_step
from breaker_conformance.reports.step_table import ExplainedStep
from breaker_spec import Rule
from breaker_spec.properties import Property

from .blocks import format_table


@cache
def load_traces() -> frozendict[str, Trace]:
    return frozendict((trace.name, trace) for trace in golden_traces())


def format_rule_link(rule: Rule) -> str:
    """Links to the golden trace with the rule's name, or else to the simplest that shows it."""
    trace = min(
        (trace for trace in load_traces().values() if rule.name in trace.rules),
        key=lambda trace: (
            trace.name != rule.name,
            len(trace.features),
            len(trace.rules),
            len(trace.steps),
            trace.name,
        ),
    )
    return f"[`{rule.name}`](../traces/{trace.name}.json)"


def format_properties(properties: Iterable[Property]) -> str:
    return "\n".join(f"- {' '.join(str(check.__doc__).split())}" for check in properties)


def format_example(steps: Iterable[ExplainedStep], preferred_rules: Iterable[str] = ()) -> str:
    """Each row names one rule: the first of `preferred_rules` that applies, if any does."""
    rows = []
    for row in steps:
        names = [rule.name for rule in row.reasons]
        name = next((name for name in preferred_rules if name in names), names[0])
        rows.append((row.step.at, format_step(row.step), row.result, row.state, f"`{name}`"))
    return format_table(["tick", "step", "answer", "state after", "rule"], rows)
