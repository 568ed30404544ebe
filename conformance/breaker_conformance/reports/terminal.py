"""A whole report as text."""

from pathlib import Path

from breaker_spec import RULES

from ..baseline.entries import NO_REASON, Baseline
from ..findings.report import STATUSES, Report
from ..model.errors import escape_text
from ..model.wording import format_columns, format_count
from .finding import format_finding
from .notes import (
    count_checked_rules,
    describe_suggestion,
    group_unchecked,
    list_notes,
    list_refusals,
    summarize_report,
)


def format_report(report: Report) -> str:
    if report.is_pinned and not report.exit_code:
        return _format_pinned_pass(report)
    counts = [
        (source, *(counter[status] for status in STATUSES))
        for source, counter in report.count_by_source().items()
    ]
    sections = [
        *(f"FAILED {result.detail}" for result in report.contradictions),
        *(format_finding(finding, report.features) for finding in report.deviations),
        *(
            f"{'FAILED' if problem.status == 'failed' else 'INCONCLUSIVE'} {problem.text}"
            for problem in report.problems
        ),
        *([format_columns([("traces", *STATUSES), *counts])] if counts else []),
        "\n".join([*list_notes(report), _format_last_line(report)]),
    ]
    return "\n\n".join(sections)


def _format_pinned_pass(report: Report) -> str:
    """The file has the details of each deviation, and the other formats have every note."""
    known = dict.fromkeys(f"{f.rule.name} ({f.effect.severity})" for f in report.findings)
    unchecked = [f"{names} ({reason})" for reason, names in group_unchecked(report).items()]
    lines = [
        known and f"Known deviations: {', '.join(known)}",
        *report.notes,
        unchecked and f"Not checked: {'; '.join(unchecked)}",
        *list_refusals(report, "unsupported")[:1],
        _format_last_line(report),
    ]
    return "\n".join(line for line in lines if isinstance(line, str))


def _format_last_line(report: Report) -> str:
    details = [format_count(report.step_count, "step")]
    if report.seed is not None:
        details.append(f"seed {report.seed}")
        if not report.exit_code:
            details.insert(0, f"{count_checked_rules(report)} of {len(RULES)} rules checked")
    return f"{summarize_report(report)} ({', '.join(details)})."


def format_pin_result(report: Report, old: Baseline, new: Baseline | None, path: Path) -> str:
    """Shows each deviation in full, since it passes from now on."""
    file_name = escape_text(str(path))
    if not new:
        return f"{format_report(report)}\nNothing was written to {file_name}."
    old_keys = {(entry.rule, entry.difference) for entry in old.entries}
    sections = []
    for finding in report.findings:
        is_old = (finding.rule, finding.difference) in old_keys or (finding.rule, "") in old_keys
        heading = "PINNED" if is_old else "NEWLY PINNED"
        sections.append(format_finding(finding, report.features, heading))
    dropped = {entry.rule for entry in old.entries} - {entry.rule for entry in new.entries}
    lines = [*report.notes, *(f"Dropped, as it was not seen: {r.name}" for r in sorted(dropped))]
    for finding in report.findings:
        if names := ", ".join(rule.name for rule in finding.hidden_rules):
            lines.append(f"Behind {finding.rule.name}, pinned as they are and unchecked: {names}")
    without_reason = (entry.rule.name for entry in new.entries if entry.reason == NO_REASON)
    lines += [
        f"Write your reason for {name} into the file." for name in dict.fromkeys(without_reason)
    ]
    if report.suggestion:
        lines.append(describe_suggestion(report.suggestion))
    lines.append(
        f"Pinned {format_count(len(new.entries), 'deviation')} and the answers to"
        f" {format_count(len(new.traces or ()), 'trace')} in {file_name}. Review it, and commit it."
    )
    return "\n\n".join([*sections, "\n".join(lines)])
