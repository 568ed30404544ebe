"""`breaker-spec simulate`. Its flags are built for every command, so other imports are lazy."""

import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

lazy from breaker_spec import SETTINGS

from ..model.errors import CannotJudge, escape_text
from ..simulation.traffic import SECOND, Outage, OutageKind, Traffic, build_default_outages
lazy from ..adapters.reference import SimulatedReference, add_breaker_defaults
lazy from ..model import files
lazy from ..simulation import report
lazy from ..simulation.run import NoBreaker, SimulatedBreaker, simulate_traffic
lazy from .progress import show_progress
lazy from .settings import parse_settings

DEFAULT_COMPARISON = {
    "plain rule": "margin=0",
    "our default": "",
    "window": "window=100,failure_percent=50",
}
YEAR = 366 * 86_400
MAX_CALLS = 60_000_000  # a day at 200 calls a second, for each of three settings, is 52 million
MAX_IN_FLIGHT = 1_000_000
MAX_FLAG_REPEATS = 100


def _build_number_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    def number(text: str) -> float:  # argparse quotes this name: "invalid number value"
        if not minimum <= float(text) <= maximum:  # NaN fails too
            raise ArgumentTypeError(f"must be from {minimum:,} to {maximum:,}, not {text:.80}")
        return abs(float(text))  # turns -0 into 0

    return number


def _parse_outage(text: str) -> Outage | None:
    if text.strip().lower() == "none":
        return None
    number = r"(\d{1,9}(?:\.\d+)?|\.\d+)"
    pattern = rf"{number},{number}(?:,(hang|slow))?(?:,{number}%)?"
    if not (match := re.fullmatch(pattern, text.replace(" ", "").lower())):
        raise ArgumentTypeError(
            "must be START,LENGTH in seconds, as 600,300 or 600,300,hang or 600,300,slow,50%, "
            f"not `{escape_text(text, 80)}`"
        )
    kind = cast(OutageKind, match[3] or "fail")
    outage = Outage(float(match[1]), float(match[2]), kind, float(match[4] or 100))
    if not outage.length or not 0 < outage.percent <= 100:
        raise ArgumentTypeError(
            f"needs a length above 0 and a percentage above 0 and up to 100%, not {text:.80}"
        )
    return outage


def add_flags(add: Callable[..., object], seed: Callable[[str], int]) -> None:
    text = "a breaker to compare; repeatable; omitted settings take Breaker's defaults"
    add("--settings", action="append", metavar="KEY=VALUE,...", help=text)
    parse_time = _build_number_parser(0, YEAR)
    for name, metavar, parse, text in (
        ("rps", "N", _build_number_parser(0.0001, 10**9), "calls a second"),
        ("duration", "SECONDS", _build_number_parser(0.001, YEAR), "the length of the run"),
        ("latency", "SECONDS", parse_time, "the median latency of an answer"),
        ("error_percent", "P", _build_number_parser(0, 100), "the normal failure rate"),
        ("error_latency", "SECONDS", parse_time, "the latency of an error"),
        ("hang_latency", "SECONDS", parse_time, "the time after which a hanging call fails"),
        ("slow_latency", "SECONDS", parse_time, "the latency of an answer in a slow outage"),
        ("seed", "N", seed, "the random seed of the traffic"),
    ):
        flag, default = f"--{name.replace('_', '-')}", Traffic._field_defaults[name]
        add(flag, type=parse, default=default, metavar=metavar, help=f"{text}; default {default}")
    text = (
        "as 600,300 or 600,300,hang or 600,300,slow,50%%; repeatable, or none; "
        "default: one that fails fast and one that hangs"
    )
    add("--outage", type=_parse_outage, action="append", metavar="START,LENGTH,...", help=text)
    for name, text in (("json", "the figures"), ("html", "one page"), ("svg", "the timelines")):
        add(f"--{name}", type=Path, metavar="FILE", help=f"write {text} as {name.upper()}")


def main(args: Namespace) -> int:
    traffic = _build_traffic(args)
    texts = {f"#{n}": text for n, text in enumerate(args.settings or (), 1)} or DEFAULT_COMPARISON
    configs = {name: _parse_config(text) for name, text in texts.items()}
    _check_size(traffic, configs.values())
    outputs = {
        report.render_json: args.json,
        report.render_html: args.html,
        report.render_svg: args.svg,
    }
    paths = [path.resolve() for path in outputs.values() if path]
    if len(set(paths)) < len(paths):
        raise CannotJudge("--json, --html and --svg must name different files")

    columns: list[report.Column] = []
    with show_progress() as update_bar:

        def report_progress(name: str, fraction: float) -> None:
            update_bar(f"{name:12}", (len(columns) + fraction) / (len(configs) + 1))

        for name, settings in {"no breaker": {}, **configs}.items():
            breaker: SimulatedBreaker[Any] = (
                SimulatedReference(settings) if settings else NoBreaker()
            )
            result = simulate_traffic(traffic, breaker, partial(report_progress, name))
            columns.append(report.Column(name, settings, result))
    if not columns[0].result.call_count:
        raise CannotJudge("no call arrived in this run; raise --rps or --duration")
    try:
        for render, path in outputs.items():
            if path:
                files.write_text(path, render(columns))
    finally:  # print the figures even if a file cannot be written
        print(report.render_text(columns))
    return 0


def _build_traffic(args: Namespace) -> Traffic:
    outages = sorted(filter(None, args.outage or build_default_outages(args.duration)))
    if outages and None in (args.outage or ()):
        raise CannotJudge("--outage none cannot be combined with another --outage")
    for first, second in pairwise(outages):
        if second.start < first.end:
            raise CannotJudge(f"--outage: those at {first.start:g} and {second.start:g} s overlap")
    if outages and outages[-1].start >= args.duration:
        last = f"the one at {outages[-1].start:g} s"
        raise CannotJudge(f"--outage: {last} is not within the --duration of {args.duration:g} s")
    values = vars(args) | {"outages": tuple(outages)}
    return Traffic._make(values[name] for name in Traffic._fields)


def _parse_config(text: str) -> dict[str, int]:
    """Return the settings of a `Breaker` that is given `text`, with times in ticks."""
    # The other defaults depend on what is given: a window has no margin, for example.
    required = {k: v for k, v in add_breaker_defaults({}).items() if not SETTINGS[k].feature}
    try:
        return add_breaker_defaults(parse_settings(text, required, SECOND).to_dict())
    except CannotJudge as error:
        location, _, cause = str(error).rpartition(": ")
        name, is_out_of_range, _ = cause.partition(" must be at ")
        if is_out_of_range and SETTINGS[name].unit == "ticks":  # the spec states bounds in ticks
            cause = re.sub(
                r"\d+", lambda ticks: report.format_number(int(ticks[0]) / SECOND), cause
            )
        raise CannotJudge(f"{location}: {cause}") from None


def _check_size(traffic: Traffic, configs: Collection[Mapping[str, int]]) -> None:
    if max(len(configs), len(traffic.outages)) > MAX_FLAG_REPEATS:
        raise CannotJudge(f"give --settings and --outage at most {MAX_FLAG_REPEATS} times each")
    call_count, in_flight_count = traffic.rps * traffic.duration, traffic.estimate_max_in_flight()
    if call_count * len(configs) > MAX_CALLS:
        raise CannotJudge(
            f"too large: {call_count * len(configs):,.0f} calls over all settings, and the limit "
            f"is {MAX_CALLS:,}; lower --rps or --duration"
        )
    if in_flight_count > MAX_IN_FLIGHT:
        raise CannotJudge(
            f"too large: {in_flight_count:,.0f} calls in flight, and the limit is "
            f"{MAX_IN_FLIGHT:,}; lower --rps or the latencies"
        )
    # A call costs one more step for about every 100 probes that are live.
    probe_counts = (min(config.get("probes_at_once", 0), in_flight_count) for config in configs)
    if call_count * sum(probe_counts) / 100 > MAX_CALLS:
        raise CannotJudge("too large for so many calls: lower probes_at_once or --duration")
