"""Pins the deviations that a breaker has now."""

from collections.abc import Sequence

from ..adapters.protocol import Adapter
from ..adapters.runner import CaseResult, Runner
from ..baseline.entries import NO_REASON, Baseline, Conditions, Entry
from ..baseline.notation import encode_config
from ..baseline.replay import record_failure, record_result
from ..baseline.selection import select_results
from ..findings.report import Finding, Problem, Report
from .checker import Check, Progress, ignore_progress
from .determinism import find_nondeterminism
from .settings import RequestedSettings, resolve_settings


def pin_adapter(
    adapter: Adapter,
    old: Baseline,
    *,
    settings: RequestedSettings = (),
    reason: str | None = None,
    seed: int | None = None,
    deeper: int | None = None,
    progress: Progress = ignore_progress,
) -> tuple[Report, Baseline | None]:
    """Returns the last check and the new baseline, which is None if no baseline can pass.

    The reasons of `old` are kept, and so are its settings, seed and depth unless others are given.
    """
    configs, notes = resolve_settings(adapter, settings, old.conditions)
    if seed is None:
        seed = old.conditions.seed if old.conditions else 0
    if deeper is None:
        deeper = old.conditions.deeper if old.conditions else 0
    baseline = Baseline((), Conditions(frozenset(adapter.features), configs, seed, deeper), ())
    default_reason = (reason or "").strip() or NO_REASON
    results: list[CaseResult] = []
    # The first pass excludes no rule, so it sees each way of breaking one. The later passes are
    # ordinary checks. Each excludes more rules, which may expose another deviation.
    is_first_pass, suggestion = True, None
    while True:
        check = Check(adapter, configs, baseline, progress, not is_first_pass, results)
        check.run_all(seed, deeper)
        report = check.report
        report.notes[:0] = notes
        report.problems += filter(None, [_find_wrong_settings(report)])
        if report.problems or report.count_results("errored"):
            return report, None
        report.suggestion = suggestion = suggestion or report.suggestion
        if not report.deviations and not is_first_pass:
            break
        added = (_build_entry(each, default_reason, check.runner) for each in report.deviations)
        baseline, is_first_pass = baseline._replace(entries=[*baseline.entries, *added]), False

    entries = [_inherit_reason(each, old.entries, baseline.entries) for each in baseline.entries]
    selected = select_results(results, {entry.rule for entry in entries})
    if problem := find_nondeterminism(selected, check.runner):
        report.problems.append(problem)
        return report, None
    traces = [record_result(result, check.runner.keys) for result in selected]
    return report, baseline._replace(entries=entries, traces=traces)


def _find_wrong_settings(report: Report) -> Problem | None:
    """Refuses a breaker that has other numbers, or other options and fails most traces."""
    if not (suggestion := report.suggestion):
        return None
    has_other_options = not suggestion.inferred.get_features() <= suggestion.given.get_features()
    if has_other_options and report.count_results("failed") < report.count_results("passed"):
        return None
    text = (
        "Pinning would hide that the breaker has other settings. Pin with --settings"
        f" {encode_config(suggestion.inferred)}, or fix the breaker."
    )
    return Problem("failed", "it has other settings", text)


def _build_entry(finding: Finding, reason: str, runner: Runner) -> Entry:
    trace = record_failure(finding.failure, runner.keys)
    return Entry(finding.rule, reason, trace, finding.effect, finding.difference)


def _inherit_reason(entry: Entry, old: Sequence[Entry], current: Sequence[Entry]) -> Entry:
    """Uses the reason of the same deviation, or else of one of that rule that no longer matches."""
    differences = {each.difference for each in current if each.rule is entry.rule}
    same_rule = [each for each in old if each.rule is entry.rule and each.reason != NO_REASON]
    matches = [each for each in same_rule if each.difference == entry.difference]
    matches += [each for each in same_rule if each.difference not in differences]
    return entry._replace(reason=matches[0].reason) if matches else entry
