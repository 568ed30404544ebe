"""The --json report and its JSON Schema. Field names are stored keys, and must not change."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ..findings.difference import describe_symptom
from ..findings.report import STATUSES, Finding, Report, Severity, Status
from ..model.errors import escape_text
from ..model.oracle import Answer
from ..model.trace import Config, Trace
from .finding import list_remarks
from .notes import count_checked_rules, list_notes


class JsonFinding(msgspec.Struct):
    """A broken rule, with the smallest trace that shows it."""

    rule: str
    sentence: str
    difference: Annotated[str, Meta(description="How the answer differs from the spec's.")]
    severity: Severity
    effect: str
    remarks: list[str]
    waiver: Annotated[str | None, Meta(description="The reason, if this deviation is known.")]
    ways: Annotated[dict[str, int], Meta(description="Failed traces, by first wrong answer.")]
    hides: Annotated[list[str], Meta(description="Rules that this deviation leaves unchecked.")]
    minimal: Annotated[bool, Meta(description="False if the trace was shrunk only in part.")]
    trace: Trace
    got: Annotated[Answer, Meta(description="The breaker's answer to the trace's last step.")]
    traces: Annotated[int, Meta(description="The number of traces that failed for it.")]
    rerun: str


class JsonProblem(msgspec.Struct):
    """Prevents a pass without blaming a rule."""

    status: Literal["failed", "errored"]
    summary: str
    text: str


class JsonReport(msgspec.Struct):
    """The report of `breaker-spec check --json`."""

    adapter: str
    features: tuple[str, ...]
    settings: Annotated[list[Config], Meta(description="Empty if any settings were sent.")]
    seed: Annotated[int | None, Meta(description="Null if only given traces were checked.")]
    exit_code: Literal[0, 1, 2]
    steps: int
    counts: Annotated[dict[str, dict[Status, int]], Meta(description="Traces, by source.")]
    findings: list[JsonFinding]
    problems: list[JsonProblem]
    suggested_settings: Annotated[Config | None, Meta(description="They explain some findings.")]
    pinned: bool
    checked_rule_count: int | None
    unchecked: Annotated[dict[str, str], Meta(description="The reason for each unchecked rule.")]
    steered_round: Annotated[list[str], Meta(description="Rules that later traces excluded.")]
    gone: Annotated[list[str], Meta(description="Known deviations that were not seen.")]
    contradicted: Annotated[list[str], Meta(description="Traces that the spec contradicts.")]
    notes: list[str]


def format_json(report: Report) -> str:
    document = JsonReport(
        adapter=report.adapter,
        features=report.features,
        settings=list(report.settings),
        seed=report.seed,
        exit_code=report.exit_code,
        steps=report.step_count,
        counts={
            source: {status: counts[status] for status in STATUSES}
            for source, counts in report.count_by_source().items()
        },
        findings=list(map(_convert_finding, report.findings)),
        problems=[JsonProblem(*problem) for problem in report.problems],
        suggested_settings=report.suggestion.inferred if report.suggestion else None,
        pinned=report.is_pinned,
        checked_rule_count=count_checked_rules(report),
        unchecked={rule.name: reason for rule, reason in report.unchecked.items()},
        steered_round=[rule.name for rule in report.excluded_rules],
        gone=[rule.name for rule in report.fixed_rules],
        contradicted=[result.detail for result in report.contradictions],
        notes=list_notes(report),
    )
    return json.dumps(msgspec.to_builtins(document), indent=1) + "\n"


def _convert_finding(finding: Finding) -> JsonFinding:
    return JsonFinding(
        rule=finding.rule.name,
        sentence=finding.rule.sentence,
        difference=finding.difference,
        severity=finding.effect.severity,
        effect=finding.effect.text,
        remarks=list_remarks(finding),
        waiver=finding.reason,
        ways=dict(Counter(describe_symptom(r.failure) for r in finding.results if r.failure)),
        hides=[rule.name for rule in finding.hidden_rules],
        minimal=finding.is_minimal,
        trace=finding.to_trace(),
        got=finding.failure.actual,
        traces=len(finding.results),
        rerun=escape_text(finding.rerun_command, 2000),
    )


def build_report_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(JsonReport)
    # This keyword is OpenAPI's, and strict validators refuse it.
    del schema["$defs"]["Trace"]["properties"]["steps"]["items"]["discriminator"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
