"""Applies a baseline to one check."""

from collections.abc import Iterator, Sequence

from breaker_spec import Rule

from ..adapters.runner import CaseResult, Failure, Runner
from ..baseline.entries import NO_REASON, Baseline, Entry, StoredTrace
from ..baseline.replay import Change, build_stored_case, describe_changes, find_change
from ..findings.difference import describe_difference
from ..findings.report import SEVERITIES, Effect, Finding, Problem, Report, Result
from ..model.oracle import Answer, get_differing_keys
from ..model.trace import get_missing_features
from .triage import Triage


class KnownDeviations:
    """Adds what it finds to `report`. `runner` must compare every key."""

    def __init__(self, baseline: Baseline, runner: Runner, report: Report) -> None:
        self.waivers = {entry.rule: entry.reason for entry in baseline.entries if not entry.trace}
        self._baseline = baseline
        self._runner = runner
        self._report = report
        self._entries: dict[Finding, Entry] = {}
        self._changes: list[Change] = []
        report.is_pinned = baseline.conditions is not None
        if baseline.entries and baseline.traces is None:
            report.notes.append(
                "The known deviations have no stored answers, so a second way of breaking their"
                " rules, or a fault behind them, is not detected. `breaker-spec pin` stores them."
            )

    def replay_entries(self, triage: Triage) -> None:
        """Gives `triage` a known finding for each entry whose trace still fails."""
        runner = self._runner
        for entry in self._baseline.entries:
            if not (trace := entry.trace) or get_missing_features(
                trace.config, trace.steps, runner.features, bool(runner.settings)
            ):
                continue
            result = runner.run_case(build_stored_case(entry.rule.name, trace))
            if not (answers := _get_answers(result)):
                self._report.results.append(_build_result(result, None))
                continue
            # Only the last answer counts, since another deviation may show in the earlier ones.
            case, last, actual = result.case, len(trace.steps) - 1, answers[-1]
            if not (wrong_keys := get_differing_keys(case.expected[last], actual, runner.keys)):
                text = f"{entry.rule.name} is pinned, but its trace now passes. Pin again."
                self.report_fixed(entry.rule, text)
            if change := find_change(trace, result, runner.keys, only_last=True):
                self._changes.append(change)
            if wrong_keys:
                failure = Failure(case.truncate_after(last), actual, wrong_keys)
                difference = describe_difference(entry.rule, failure)
                finding = Finding(entry.rule, difference, failure, True, entry.reason)
                self._entries[triage.add_finding(finding)] = entry

    def replay_traces(self) -> None:
        traces: Sequence[StoredTrace] = self._baseline.traces or ()
        cases = [build_stored_case(f"pinned-{n}", each) for n, each in enumerate(traces, 1)]
        for trace, result in zip(traces, self._runner.run_cases(cases), strict=True):
            change = find_change(trace, result, self._runner.keys) if _get_answers(result) else None
            self._changes += filter(None, [change])
            self._report.results.append(_build_result(result, change))

    def report_changes(self) -> None:
        if self._changes:
            self._report.problems.append(describe_changes(self._changes))

    def report_fixed(self, rule: Rule, text: str) -> None:
        self._report.fixed_rules.append(rule)
        self._report.problems.append(
            Problem("failed", "its known deviations are out of date", text)
        )

    def get_worse_effect(self, finding: Finding, effect: Effect) -> Effect:
        """`pin` sees more traces of a deviation than a check, which excludes its rule."""
        entry = self._entries.get(finding)
        effects = [effect, *([entry.effect] if entry and entry.effect else [])]
        return min(effects, key=lambda each: SEVERITIES.index(each.severity))

    def find_critical_problems(self, findings: Sequence[Finding]) -> Iterator[Problem]:
        """A critical deviation passes only if it was pinned as critical, and has a reason."""
        for finding in findings:
            if finding.reason is None or finding.effect.severity != "critical":
                continue
            entry, text = self._entries.get(finding), f"{finding.rule.name} is {finding.effect}."
            if not (entry and entry.effect and entry.effect.severity == "critical"):
                text += " Fix it, or pin it with `breaker-spec pin` and give a reason."
                yield Problem("failed", "a critical deviation is not pinned as one", text)
            elif entry.reason == NO_REASON:
                text += " Fix it, or write your reason into the file."
                yield Problem("failed", "a critical deviation has no reason", text)


def _get_answers(result: CaseResult) -> list[Answer] | None:
    """Ignores the results of a reply that also has `error` or `unsupported`."""
    return result.reply.results if result.status in ("passed", "failed") else None


def _build_result(result: CaseResult, change: Change | None) -> Result:
    name, config = result.case.name, result.case.config
    if not _get_answers(result):  # a refusal must not hide a change
        return Result("pinned", name, "errored", result.reason, config=config)
    if change:
        return Result("pinned", name, "failed", "its answers have changed", config=config)
    return Result("pinned", name, "waived" if result.failure else "passed", config=config)
