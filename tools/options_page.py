"""The generated parts of spec/options.md, all read from the machine."""

from breaker_conformance.model.wording import format_settings
from breaker_conformance.reports.step_table import explain_steps
from breaker_spec import (
    OPTION_OF,
    OPTIONS,
    SETTINGS,
    TICK_LIMIT,
    WINDOW_SETTINGS,
    Option,
    Rule,
    Setting,
)
from breaker_spec import rules as rules_module
from breaker_spec.properties import OPTION_PROPERTIES

from .blocks import format_table
from .machine_text import format_example, format_properties, format_rule_link, load_traces

DECLARED_RULES = [value for value in vars(rules_module).values() if isinstance(value, Rule)]
EXAMPLE_TRACES: dict[Option, str] = {
    "margin": "raised-threshold-opens",
    "probes": "round-reopens",
    "time_window": "results-expire-in-order",
}


def _format_range(setting: Setting) -> str:
    minimum, maximum = (
        f"`{bound}`" if isinstance(bound, str) else bound
        for bound in (setting.minimum, setting.maximum)
    )
    return f"{minimum} or more" if maximum == TICK_LIMIT - 1 else f"{minimum} to {maximum}"


def _format_needs(setting: Setting) -> str:
    if setting.needs == WINDOW_SETTINGS:
        return "a window"
    return " or ".join(f"`{name}`" for name in setting.needs)


def format_settings_table() -> str:
    rows = [
        (
            setting.feature,
            f"`{setting.name}`",
            setting.unit,
            _format_range(setting),
            "none" if setting.default is None else setting.default,
            _format_needs(setting),
        )
        for setting in SETTINGS.values()
        if setting.feature in OPTIONS
    ]
    return format_table(["option", "setting", "unit", "range", "default", "needs"], rows)


def format_section(option: Option) -> str:
    rules = [rule for rule in DECLARED_RULES if OPTION_OF.get(rule) == option]
    rows = [(format_rule_link(rule), rule.sentence) for rule in rules]
    parts = [format_table(["rule", "statement"], rows)]
    if option in EXAMPLE_TRACES:
        trace = load_traces()[EXAMPLE_TRACES[option]]
        preferred_rules = [*trace.rules, *(rule.name for rule in rules)]
        parts += (
            f"**Example:** {format_settings(trace.config)}. {trace.about}",
            format_example(explain_steps(trace.config, trace.steps), preferred_rules),
        )
    return "\n\n".join(parts)


def generate_blocks() -> dict[str, str]:
    return {option: format_section(option) for option in OPTIONS} | {
        "settings": format_settings_table(),
        "properties": format_properties(OPTION_PROPERTIES),
    }
