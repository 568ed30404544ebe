"""The sentences that summarize a report, in every format."""

from collections import Counter, defaultdict

from breaker_spec import OPTION_OF, OPTIONS, RULES

from ..baseline.notation import encode_config
from ..findings.report import Report, Status, Suggestion
from ..model.errors import escape_text
from ..model.wording import format_count, format_settings

MAX_SHOWN_REASONS = 5
NO_SUITE_NOTE = "Complete suite: none (too many states, or a bucket_duration above 1)"


def list_notes(report: Report) -> list[str]:
    """Returns all that a reader must know besides the findings, the problems and the counts."""
    notes = [
        f"Known: {finding.rule.name}, {escape_text(str(finding.effect))}"
        f" ({escape_text(finding.reason)})"
        for finding in report.findings
        if finding.reason is not None
    ]
    notes += report.notes
    for config in report.settings if report.seed is not None else ():
        notes.append(f"Checked only at {format_settings(config)}")
        notes += report.suite_notes.get(config, [NO_SUITE_NOTE])
    if report.excluded_rules and not report.is_pinned:
        names = ", ".join(rule.name for rule in report.excluded_rules)
        notes.append(f"Checked only in part, since later traces exclude a broken rule: {names}")
    notes += [
        f"Not checked ({reason}): {names}" for reason, names in group_unchecked(report).items()
    ]
    notes += list_refusals(report, "unsupported") + list_refusals(report, "errored")
    return notes + ([describe_suggestion(report.suggestion)] if report.suggestion else [])


def group_unchecked(report: Report) -> dict[str, str]:
    """Maps each reason to what went unchecked. An unused option stands for all of its rules."""
    unused_options = [
        option
        for option in OPTIONS
        if all(
            report.unchecked.get(rule) in (f"needs {option}", f"these settings have no {option}")
            for rule in OPTION_OF
            if OPTION_OF[rule] == option
        )
    ]
    names: defaultdict[str, list[str]] = defaultdict(list)
    for rule, reason in report.unchecked.items():
        if OPTION_OF.get(rule) not in unused_options:
            names[reason].append(rule.name)
    if unused_options:
        names["options that it does not use"] += unused_options
    if "found" not in report.features:
        names["needs found"].append("the state that each call finds")
    if report.seed is not None and not report.checks_races:
        names["needs Driver"].append("races")
    return {reason: ", ".join(each) for reason, each in names.items()}


def list_refusals(report: Report, status: Status) -> list[str]:
    """Omits golden traces that need a missing feature, since the unchecked rules cover those."""
    results = [
        result
        for result in report.results
        if result.status == status and (result.source != "golden" or result.config)
    ]
    examples = {result.detail: result for result in reversed(results)}
    notes = []
    for reason, count in Counter(each.detail for each in results).most_common(MAX_SHOWN_REASONS):
        example = escape_text(examples[reason].name, 60)
        if (config := examples[reason].config) and len(report.settings) != 1:
            example += f" ({format_settings(config)})"
        traces = format_count(count, "trace")
        notes.append(f"{status.capitalize()}, {traces} such as {example}: {reason}")
    return notes


def describe_suggestion(suggestion: Suggestion) -> str:
    names = ", ".join(dict.fromkeys(finding.rule.name for finding in suggestion.findings))
    return (
        f"The breaker's answers fit other settings, which would explain {names}."
        f" If those are intended, check with --settings {encode_config(suggestion.inferred)}"
    )


def count_checked_rules(report: Report) -> int | None:
    """Returns None if only given traces were checked."""
    return None if report.seed is None else len(RULES) - len(report.unchecked)


def summarize_report(report: Report) -> str:
    name = report.adapter
    if report.deviations:
        rules = dict.fromkeys(finding.rule.name for finding in report.deviations)
        return f"{name} breaks {format_count(len(rules), 'rule')}: {', '.join(rules)}"
    if report.contradictions:
        return f"The spec contradicts {format_count(len(report.contradictions), 'trace')}"
    for problem in report.problems:
        if problem.status == "failed":
            return f"{name} fails: {problem.summary}"
    if report.exit_code:
        errors = Counter(result.detail for result in report.results if result.status == "errored")
        cause = report.problems[0].summary if report.problems else errors.most_common(1)[0][0]
        return f"The check of {name} is inconclusive: {cause.removesuffix('.')}"
    summary = f"{name} conforms in all that was checked"
    if report.findings:
        summary += f", apart from {format_count(len(report.findings), 'known deviation')}"
    return summary
