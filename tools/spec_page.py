"""The generated parts of spec/README.md, all read from the machine."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable

from breaker_conformance.model import lesson
from breaker_conformance.reports.step_table import explain_steps
from breaker_spec import Row, core
from breaker_spec.properties import CORE_PROPERTIES
from breaker_spec.table import CORE_ROWS, select_deciding_rows

from .blocks import format_table
from .machine_text import format_example, format_properties, format_rule_link

EXAMPLE_TICKS = range(3, 10)
ROWS = CORE_ROWS


def format_diagram() -> str:
    """Draws the rows that change the state, each labelled with its trigger and its rule."""
    arrows = [
        f"  {row.source} --> {row.dest}: {row.triggers}<br>{row.rules[-1].name}"
        for row in select_deciding_rows(ROWS)
        if row.dest
    ]
    lines = ["stateDiagram-v2", "  direction LR", "  [*] --> closed", *arrows]
    return "\n".join(["```mermaid", *lines, "```"])


def _format_effect(row: Row) -> str:
    effects = [row.action.__name__] if row.action else []
    return " ".join([*effects, f"→ **{row.dest}**"] if row.dest else effects)


def format_rows() -> str:
    rows = [
        (
            row.triggers.replace(" ", ", "),
            row.source.replace("*", "any"),
            row.guard.__name__ if row.guard else "",
            _format_effect(row),
            ", ".join(f"`{rule.name}`" for rule in row.rules),
        )
        for row in ROWS
    ]
    return format_table(["trigger", "state", "guard", "action", "rules"], rows)


def _format_body(function: Callable[..., object]) -> str:
    """Returns the function's statements on one line, without assertions and qualifiers."""
    [definition] = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    statements = [ast.unparse(each) for each in definition.body if not isinstance(each, ast.Assert)]
    text = "; ".join(statement.removeprefix("return ") for statement in statements)
    text = re.sub(r"\(breaker, event\)|\b(breaker|event|settings)\.", "", text)
    return re.sub(r"\(\((.* for .*)\)\)", r"(\1)", text)


def format_definitions(functions: Iterable[Callable[..., object] | None]) -> str:
    lines = [f"{each.__name__}: {_format_body(each)}" for each in dict.fromkeys(functions) if each]
    return "\n".join(["```text", *lines, "```"])


def format_rules() -> str:
    rules = dict.fromkeys(rule for row in ROWS for rule in row.rules)
    rows = [
        (format_rule_link(rule), rule.level, rule.sentence)
        for rule in sorted(rules, key=lambda rule: rule.level)
    ]
    return format_table(["rule", "level", "statement"], rows)


def format_lesson_example() -> str:
    steps = explain_steps(lesson.CONFIG, list(lesson.generate_calls(lesson.OUTCOMES)))
    return format_example(row for row in steps if row.step.at in EXAMPLE_TICKS)


def generate_blocks() -> dict[str, str]:
    return {
        "diagram": format_diagram(),
        "rules": format_rules(),
        "rows": format_rows(),
        "guards": format_definitions([*(row.guard for row in ROWS), core.get_live_probes]),
        "actions": format_definitions(row.action for row in ROWS),
        "properties": format_properties(CORE_PROPERTIES),
        "lesson": format_lesson_example(),
    }
