"""The --html report: one self-contained page."""

from pathlib import Path

lazy import jinja2

from ..findings.report import STATUSES, Report
from ..model.errors import escape_text
from ..model.wording import format_count, format_settings
from .finding import build_rows, list_remarks
from .notes import list_notes, summarize_report


def format_html(report: Report) -> str:
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return template.render(
        report=report,
        statuses=STATUSES,
        summary=summarize_report(report),
        notes=list_notes(report),
        build_rows=build_rows,
        escape_text=escape_text,
        format_count=format_count,
        format_settings=format_settings,
        list_remarks=list_remarks,
    )
