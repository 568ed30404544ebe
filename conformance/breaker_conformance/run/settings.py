"""Decides which settings a check uses, and suggests better ones if it fails."""

from collections.abc import Sequence
from typing import Literal

from ..adapters.protocol import Adapter
from ..adapters.runner import Failure, Runner
from ..baseline.entries import Conditions
from ..findings.report import Finding, Problem, Suggestion
from ..model.case import build_case
from ..model.errors import CannotJudge
from ..model.oracle import get_differing_keys
from ..model.trace import Call, Config
from ..model.wording import format_settings
from ..rule_table import BOUNDARY_RULES
lazy from ..infer import infer_settings

type RequestedSettings = Sequence[Config] | Literal["auto"]

SAMPLE_SIZE = 20  # failures of one finding


def resolve_settings(
    adapter: Adapter, requested: RequestedSettings, pinned: Conditions | None
) -> tuple[tuple[Config, ...], list[str]]:
    """Returns the configs to check, none for free settings, and notes on inferred ones."""
    if isinstance(requested, str):
        inference = infer_settings(adapter)
        notes = [f"Inferred --settings {inference.format_settings()}", *inference.notes]
        return (Config(**inference.settings),), notes
    for config in requested if adapter.settings else ():
        if config not in adapter.settings:
            raise CannotJudge(
                f"{adapter.name} does not take {format_settings(config)}: it declares"
                f" {_format_configs(adapter.settings)}"
            )
    configs = requested or adapter.settings or (pinned.settings if pinned else ())
    return tuple(dict.fromkeys(configs)), []


def compare_conditions(pinned: Conditions, runner: Runner) -> Problem | None:
    if pinned.features != set(runner.features):
        old, new = (
            ", ".join(sorted(each)) or "none" for each in (pinned.features, runner.features)
        )
        change = f"with the features {old}, but the adapter declares {new}"
    elif set(pinned.settings) != set(runner.settings):
        old, new = map(_format_configs, (pinned.settings, runner.settings))
        change = f"at {old}, but this check is at {new}"
    else:
        return None
    text = f"The deviations were pinned {change}. Pin again, and review the file's diff."
    return Problem("errored", "its deviations were pinned with other features or settings", text)


def _format_configs(configs: Sequence[Config]) -> str:
    return "; ".join(map(format_settings, configs)) or "any settings"


def suggest_settings(findings: Sequence[Finding], runner: Runner) -> Suggestion | None:
    """Returns the inferred settings if the spec, with those, agrees with some finding's answers.

    An error at a boundary, or one that is minor, is a deviation at any settings.
    """
    findings = [
        f for f in findings if f.effect.severity != "minor" and f.rule not in BOUNDARY_RULES
    ]
    if not findings or not (runner.settings or _is_config_ignored(runner)):
        return None
    given = findings[0].failure.case.config
    sent = given.to_dict() if runner.settings else {}
    try:
        inferred = Config(**infer_settings(runner.adapter, sent).settings)
    except CannotJudge:
        return None
    explained = [
        finding
        for finding in findings
        if (not sent or finding.failure.case.config == given)
        and _is_finding_explained(finding, inferred, runner)
    ]
    return Suggestion(given, inferred, explained) if explained else None


def _is_config_ignored(runner: Runner) -> bool:
    """Whether two very different configs give the same answers in an outage."""
    steps = [Call(0, "fail")] * 60
    first, second = (runner.send_steps(Config(count, 60_000), steps).results for count in (1, 50))
    return first is not None and first == second


def _is_finding_explained(finding: Finding, config: Config, runner: Runner) -> bool:
    results = finding.results[:: len(finding.results) // SAMPLE_SIZE + 1]
    failures = [finding.failure, *(result.failure for result in results if result.failure)]
    return 2 * sum(_is_failure_explained(each, config, runner) for each in failures) > len(failures)


def _is_failure_explained(failure: Failure, config: Config, runner: Runner) -> bool:
    case = build_case(failure.case.name, config, failure.case.steps)
    actual_answers = [*failure.case.expected[:-1], failure.actual]
    keys = tuple(key for key in runner.keys if key != "retry_after" or key in failure.wrong_keys)
    return len(case.steps) == len(actual_answers) and not any(
        get_differing_keys(expected, actual, keys)
        for expected, actual in zip(case.expected, actual_answers, strict=True)
    )
