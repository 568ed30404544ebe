"""The --junit report."""

from collections import defaultdict
from xml.etree import ElementTree

from ..findings.report import Report, Result
from ..model.errors import escape_text
from .finding import format_finding

TAGS = frozendict(failed="failure", errored="error", waived="skipped", unsupported="skipped")
TOTALS = frozendict(failures="failure", errors="error", skipped="skipped")


def format_junit(report: Report) -> str:
    """Each trace that has a file is a test. Other traces share one test for each outcome."""
    findings = {finding.rule.name: finding for finding in report.deviations}
    rank = {name: index for index, name in enumerate(findings)}
    results = sorted(report.results, key=lambda result: rank.get(result.detail, len(rank)))
    results += [Result("check", each.summary, each.status, each.text) for each in report.problems]
    tests: defaultdict[tuple[str, str, str, str], float] = defaultdict(float)
    for source, name, status, detail, seconds, _ in results:
        is_shared = source in ("complete", "search", "pinned")
        tests[source, f"{status} {detail}" if is_shared else name, status, detail] += seconds

    root = ElementTree.Element("testsuites", name="breaker-spec")
    suite = ElementTree.SubElement(root, "testsuite", name=escape_text(report.adapter))
    for (source, name, outcome, detail), seconds in tests.items():
        test = ElementTree.SubElement(suite, "testcase", classname=source, time=f"{seconds:.3f}")
        test.set("name", escape_text(name.strip()))
        if outcome in TAGS:
            element = ElementTree.SubElement(test, TAGS[outcome], message=f"{outcome}: {detail}")
            if finding := findings.get(detail):
                element.set("message", f"{outcome}: {detail} ({finding.effect})")
                element.set("type", finding.effect.severity)
                element.text = format_finding(finding, report.features)
    totals = {"tests": str(len(tests)), "time": f"{report.seconds:.3f}"}
    totals |= {total: str(len(suite.findall(f"*/{tag}"))) for total, tag in TOTALS.items()}
    for element in (root, suite):
        element.attrib.update(totals)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
