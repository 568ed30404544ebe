"""Renders simulations side by side, as text, JSON, SVG or HTML."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any, NamedTuple

lazy import jinja2

from breaker_spec import SETTINGS

from ..model.wording import format_columns
from .result import OutageResult, Result
from .traffic import SECOND, Outage, Traffic


class Column(NamedTuple):
    name: str
    settings: Mapping[str, int]  # times in ticks; empty for no breaker
    result: Result

    @property
    def settings_in_seconds(self) -> dict[str, float]:
        return {
            name: convert_to_seconds(value) if SETTINGS[name].unit == "ticks" else value
            for name, value in self.settings.items()
        }

    @property
    def settings_text(self) -> str:
        """In the syntax of `--settings`."""
        pairs = self.settings_in_seconds.items()
        return ",".join(f"{name}={format_number(value)}" for name, value in pairs)


def convert_to_seconds(ticks: int) -> float:
    return ticks / SECOND if ticks % SECOND else ticks // SECOND


def format_number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")


def format_percent(part: int, total: int) -> str:
    """The result is 0% or 100% only if that is exact."""
    if part in (0, total):
        return "100%" if part else "0%"
    return f"{min(max(100 * part / total, 0.1), 99.9):.1f}%"


def describe_traffic(traffic: Traffic) -> str:
    return (
        f"{format_number(traffic.rps)} calls a second for {format_number(traffic.duration)} s, "
        f"seed {traffic.seed}. Answers take about {format_number(traffic.latency)} s, and "
        f"{format_number(traffic.error_percent)}% of calls fail in "
        f"{format_number(traffic.error_latency)} s."
    )


def describe_outage(traffic: Traffic, outage: Outage) -> str:
    calls = "calls" if outage.percent == 100 else f"{format_number(outage.percent)}% of calls"
    latency = format_number(traffic.get_outage_latency(outage))
    effects = {"fail": "fail fast", "hang": f"hang for {latency} s", "slow": f"take {latency} s"}
    start, end = format_number(round(outage.start, 3)), format_number(round(outage.end, 3))
    return f"outage from {start} to {end} s: {calls} {effects[outage.kind]}"


def build_sections(columns: Sequence[Column]) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Yield each heading of the table, with its rows: a label, and a cell for each column."""
    results = [column.result for column in columns]
    traffic = results[0].traffic
    totals = {
        "good calls skipped": [format_percent(r.good_skipped, r.good_calls) for r in results],
        "calls that failed": [f"{r.failed:,}" for r in results],
        "false openings": [f"{r.false_openings:,}" for r in results],
    }
    if any(outage.kind == "slow" for outage in traffic.outages):
        totals["slow answers"] = [f"{r.slow:,}" for r in results]
    yield "whole run", totals
    for outage in traffic.outages:
        outage_results = [result.outages[outage] for result in results]
        yield (
            describe_outage(traffic, outage),
            {
                "calls sent into it": [f"{each.calls_sent:,}" for each in outage_results],
                "time to open": [_format_time_to_open(each) for each in outage_results],
                "time to recover": [_format_time_to_recover(each) for each in outage_results],
            },
        )


def _format_time_to_open(result: OutageResult) -> str:
    if result.time_to_open is None:
        return "never"
    return f"{result.time_to_open:,.1f} s" if result.time_to_open else "was open"


def _format_time_to_recover(result: OutageResult) -> str:
    if result.time_to_open is None:
        return "-"
    return "still open" if result.time_to_recover is None else f"{result.time_to_recover:,.1f} s"


def render_text(columns: Sequence[Column]) -> str:
    def format_row(label: str, cells: Sequence[str]) -> str:
        return f"  {label:18}" + "".join(f"{cell:>13}" for cell in cells)

    legend = ((column.name, column.settings_text) for column in columns if column.settings)
    lines = [describe_traffic(columns[0].result.traffic), "", format_columns(legend, "  "), ""]
    lines += [format_row("", [column.name for column in columns])]
    for heading, rows in build_sections(columns):
        lines += [heading, *(format_row(label, cells) for label, cells in rows.items())]
    return "\n".join(lines)


def render_json(columns: Sequence[Column]) -> str:
    document = [_build_json_object(column) for column in columns if column.settings]
    return json.dumps(document, indent=1) + "\n"


def _build_json_object(column: Column) -> dict[str, Any]:
    result = column.result
    return {
        "settings": column.settings_in_seconds,
        "good_calls": result.good_calls,
        "good_skipped": result.good_skipped,
        "good_skipped_percent": result.good_skipped_percent,
        "failed": result.failed,
        "slow": result.slow,
        "false_openings": result.false_openings,
        "outages": [
            {
                "start": outage.start,
                "length": outage.length,
                "hangs": outage.kind == "hang",
                "slow": outage.kind == "slow",
                "percent": outage.percent,
                **asdict(outage_result),
            }
            for outage, outage_result in result.outages.items()
        ],
        "traffic": {k: v for k, v in result.traffic._asdict().items() if k != "outages"},
    }


def render_svg(columns: Sequence[Column]) -> str:
    return _render_template("timelines.svg", columns)


def render_html(columns: Sequence[Column]) -> str:
    return _render_template("page.html", columns)


def _render_template(name: str, columns: Sequence[Column]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name).render(
        columns=columns,
        traffic=columns[0].result.traffic,
        sections=build_sections(columns),
        describe_traffic=describe_traffic,
        format_percent=format_percent,
        build_area_path=_build_area_path,
    )


def _build_area_path(result: Result, layer_count: int, height: int) -> str:
    """Return an SVG path, one unit wide per slice, of the fraction of calls in the first layers."""
    path, previous_level = "M0 0", 0
    for index, part in enumerate(result.timeline):
        *counts, _ = astuple(part)
        level = round(height * sum(counts[:layer_count]) / (sum(counts) or 1))
        if level != previous_level:
            path, previous_level = f"{path}H{index}V{level}", level
    return f"{path}H{len(result.timeline)}V0z"
