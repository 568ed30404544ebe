"""One finding as text, with its trace."""

from itertools import groupby
from typing import NamedTuple

from ..findings.difference import describe_action
from ..findings.report import Finding
from ..model.errors import escape_text
from ..model.oracle import Keys, get_required_keys
from ..model.wording import (
    format_answer,
    format_columns,
    format_count,
    format_settings,
    format_step,
)
from ..rule_table import OPENS
from ..shrink.draft import get_wait

CONTEXT_ROWS = 12  # always shown at each end of a long trace
MIN_FOLDED_STEPS = 3


class Row(NamedTuple):
    """One step, a run of equal steps, or a count of omitted steps."""

    steps: str
    ticks: str
    action: str
    expected: str = ""
    actual: str = ""  # only where it differs
    rule: str = ""
    is_marked: bool = False
    state: str = ""  # what the call should find


def build_rows(finding: Finding, features: tuple[str, ...]) -> list[Row]:
    """Folds runs of equal steps, and omits no marked step and no opening."""
    case, keys = finding.failure.case, get_required_keys(features)
    runs = _split_into_runs(finding)

    def is_shown(position: int) -> bool:
        fired = case.rules[runs[position][0]]
        is_at_an_end = not CONTEXT_ROWS <= position < len(runs) - CONTEXT_ROWS
        return is_at_an_end or finding.rule in fired or not OPENS.isdisjoint(fired)

    rows: list[Row] = []
    for shown, group in groupby(range(len(runs)), is_shown):
        group_runs = [runs[position] for position in group]
        if shown or len(group_runs) == 1:
            rows += (_build_row(finding, run, keys) for run in group_runs)
        else:
            rows.append(Row("", "", f"({format_count(sum(map(len, group_runs)), 'step')})"))
    return rows


def _split_into_runs(finding: Finding) -> list[list[int]]:
    """A run has equal actions, answers and rules, at one tick or at a constant interval."""
    case = finding.failure.case
    runs: list[list[int]] = []
    previous_key, previous_pause, now = None, 0, 0
    for index, step in enumerate(case.steps[:-1]):
        key = (describe_action(step), get_wait(step), case.expected[index], case.rules[index])
        pause, now = step.at - now, step.at
        if key == previous_key and (len(runs[-1]) == 1 or pause == previous_pause):
            runs[-1].append(index)
        else:
            runs.append([index])
        previous_key, previous_pause = key, pause
    runs.append([len(case.steps) - 1])
    return [
        part
        for run in runs
        for part in ([run] if len(run) >= MIN_FOLDED_STEPS else [[index] for index in run])
    ]


def _build_row(finding: Finding, run: list[int], keys: Keys) -> Row:
    case, actual, wrong_keys, _ = finding.failure
    first, last = run[0], run[-1]
    step, fired, is_last = case.steps[first], case.rules[first], last == len(case.steps) - 1
    wait = "" if get_wait(step) is None else f", wait {get_wait(step)}"
    return Row(
        steps=_format_range(first + 1, last + 1),
        ticks=_format_range(step.at, case.steps[last].at),
        action=f"{len(run)} x {describe_action(step)}{wait}" if first < last else format_step(step),
        expected=format_answer(case.expected[first], keys, wrong_keys if is_last else ()),
        actual=format_answer(actual, keys, wrong_keys) if is_last else "",
        rule=(finding.rule if finding.rule in fired else fired[-1]).name,
        is_marked=finding.rule in fired or (is_last and finding.rule not in case.get_fired_rules()),
        state=case.expected[first].found or "",
    )


def _format_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def list_remarks(finding: Finding) -> list[str]:
    effect = finding.effect
    return [each for each in (effect.evidence, effect.likely_cause, finding.failure.note) if each]


def format_finding(finding: Finding, features: tuple[str, ...], heading: str = "FAILED") -> str:
    case, rows = finding.failure.case, build_rows(finding, features)
    table = [("", "step", "at", "action", "expected", "rule")]
    table += [
        (">" if row.is_marked else "", row.steps, row.ticks, row.action, row.expected, row.rule)
        for row in rows
    ]
    title = "Shortest trace found" if finding.is_minimal else "A trace, shrunk only in part"
    label = f"Step {len(case.steps)}: expected"
    lines = [
        f"{heading} {finding.rule.name}",
        f"  {finding.rule.sentence}",
        f"  {finding.effect.severity.upper()}: {escape_text(finding.effect.text)}.",
        *(f"  {escape_text(remark, 600)}" for remark in list_remarks(finding)),
        "",
        f"  {title} ({format_settings(case.config)}); > marks where this rule applies:",
        format_columns(table, "  "),
        "",
        f"  {label} {rows[-1].expected}",
        f"  {'got':>{len(label)}} {rows[-1].actual}",
    ]
    if results := finding.results:
        example = escape_text(results[0].case.name, 100)
        lines.append(f"  Seen in {format_count(len(results), 'trace')}, such as {example}")
    if finding.rerun_command:
        lines.append(f"  Rerun: {escape_text(finding.rerun_command, 2000)}")
    return "\n".join(lines)
