"""Reads and writes a known-deviations file.

Format 1 is written by hand, as `rule-name = "reason"`. `pin` writes format 3, and wrote format 2.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
lazy import tomlkit
lazy from tomlkit import items

from breaker_spec import RULES, InvalidSettingError

from ..findings.report import Effect, Severity
from ..model import files
from ..model.config import StrictStruct, parse_config
from ..model.oracle import get_required_keys
from ..model.trace import FORMAT as TRACE_FORMAT
from ..model.trace import MAX_STEPS, Config, MalformedError
from .entries import Baseline, Conditions, Entry, StoredTrace
from .notation import decode_trace, encode_answer, encode_config, encode_trace
from .replay import build_stored_case

FORMAT = 3
MAX_BYTES = 16 * 2**20
HEADER = "# Written by `breaker-spec pin`. Edit only the reasons and the comments.\n"
TRACES_HEADER = """\
# The breaker's answers in and beyond these deviations. `pin` rewrites the rest of this file.
# "+N" is a pause of N ticks, and "->" gives an answer that is not the spec's.
[traces]
"""

type Seed = Annotated[int, msgspec.Meta(ge=0)]
type Depth = Annotated[int, msgspec.Meta(ge=0, le=3)]


class _Deviation(StrictStruct, frozen=True):
    rule: str
    difference: str
    severity: Severity
    effect: str
    reason: str
    config: Config
    steps: str
    expected: str
    got: str


class _Document(StrictStruct, frozen=True):
    features: frozenset[str]
    settings: tuple[Config, ...]
    seed: Seed
    deeper: Depth
    traces: dict[str, list[str]]
    deviation: tuple[_Deviation, ...] = ()


class _DeviationV2(StrictStruct, frozen=True):
    reason: str
    effect: str
    config: dict[str, Any]
    steps: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    expected: str
    got: str


class _AnswersV2(msgspec.Struct):
    """The other keys are digests of traces that only release 2.0.0 can generate."""

    adapter: str
    seed: Seed
    deeper: Depth


def read_baseline(path: Path) -> Baseline:
    with files.report_file_errors(path):
        if not path.exists():
            raise MalformedError(
                "no such file; `breaker-spec pin` writes it, as does a test that is run with"
                " BREAKER_SPEC_PIN=1"
            )
        try:
            document = tomllib.loads(text := _read_text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = "" if HEADER in text else '; write each line as rule-name = "reason"'
            raise MalformedError(f"invalid TOML: {error}{hint}") from None
        version = document.pop("format", 1)
        if type(version) is not int:
            raise MalformedError(f"format must be an integer without quotes, not {version!r:.80}")
        if version == 1 and (pinned := document.keys() & {"answers", "traces"}):
            line = f"format = {FORMAT if 'traces' in pinned else 2}"
            raise MalformedError(f"it holds pinned deviations; add the line {line} at its top")
        parsers = {1: parse_waivers, 2: _parse_format_2, FORMAT: _parse_format_3}
        if version not in parsers:
            raise MalformedError(f"format {version} is not 1 to {FORMAT}; upgrade breaker-spec")
        return parsers[version](document)


def _read_text(path: Path) -> str:
    return files.read_bytes(path, MAX_BYTES).decode("utf-8-sig").replace("\r\n", "\n")


def parse_waivers(document: Mapping[str, Any]) -> Baseline:
    return Baseline([_parse_entry(name, reason) for name, reason in document.items()])


def _parse_entry(name: str, reason: object) -> Entry:
    if not (rule := RULES.get(name.lower())):
        nearest = get_close_matches(name.lower()[:80], RULES, n=1, cutoff=0)[0]
        raise MalformedError(f"`{name:.80}` names no rule; the nearest is {nearest}")
    if not isinstance(reason, str) or not reason.strip():
        raise MalformedError(f'`{name}` needs a reason, such as "why you differ"')
    return Entry(rule, reason)


@contextmanager
def _locate_errors(location: str) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        raise MalformedError(f"{location}{files.format_decode_error(error)}") from None
    except (MalformedError, InvalidSettingError) as error:
        raise MalformedError(f"{location}{error}") from None


def _parse_config_text(text: str) -> Config:
    """Takes `threshold=3,cooldown=60` and, for format 2, `threshold 3, cooldown 60`."""
    pairs = re.findall(r"(\w+)[ =](\d{1,16})\b", text)
    return parse_config({name: int(value) for name, value in pairs})


def _parse_format_3(document: Mapping[str, Any]) -> Baseline:
    with _locate_errors(""):
        stored = msgspec.convert(document, _Document)
    entries, traces, steps_left = [], [], 4 * MAX_STEPS
    for number, deviation in enumerate(stored.deviation, 1):
        with _locate_errors(f"deviation {number}: "):
            trace = decode_trace(deviation.config, deviation.steps, min(steps_left, MAX_STEPS))
            steps_left -= len(trace.steps)
            entry = _parse_entry(deviation.rule, deviation.reason)._replace(
                trace=trace._replace(answers={len(trace.steps) - 1: deviation.got}),
                effect=Effect(deviation.severity, deviation.effect),
                difference=deviation.difference,
            )
            entries.append(entry)
    for key, lines in stored.traces.items():
        for number, line in enumerate(lines, 1):
            with _locate_errors(f'traces: "{key:.80}": trace {number}: '):
                traces.append(
                    decode_trace(_parse_config_text(key), line, min(steps_left, MAX_STEPS))
                )
                steps_left -= len(traces[-1].steps)
    conditions = Conditions(stored.features, stored.settings, stored.seed, stored.deeper)
    return Baseline(entries, conditions, traces)


def _parse_format_2(document: Mapping[str, Any]) -> Baseline:
    with _locate_errors("[answers]: "):
        answers = msgspec.convert(document.get("answers"), _AnswersV2)
        features, *configs = answers.adapter.removeprefix("features ").split("; ")
        settings = tuple(map(_parse_config_text, configs))
    entries = []
    for name in (name for name in document if name != "answers"):
        with _locate_errors(f"[{name:.80}]: "):
            entries.append(_parse_entry_v2(name, msgspec.convert(document[name], _DeviationV2)))
    declared = frozenset(features.split(", ")) - {"none"}
    return Baseline(entries, Conditions(declared, settings, answers.seed, answers.deeper))


def _parse_entry_v2(name: str, deviation: _DeviationV2) -> Entry:
    steps: list[object] = []
    for step in deviation.steps:
        times = step.pop("times", 1)
        if type(times) is not int or not 0 < times <= MAX_STEPS - len(steps):
            raise MalformedError(f"`times` must be 1 or more, and make at most {MAX_STEPS:,} steps")
        steps += [step] * times
    document = {"format": TRACE_FORMAT, "config": deviation.config, "steps": steps}
    trace = files.parse_trace(document, name)
    answer = re.sub(r", (found|retry_after)", "", deviation.got)
    severity, _, text = deviation.effect.partition(": ")
    return _parse_entry(name, deviation.reason)._replace(
        trace=StoredTrace(trace.config, trace.steps, {len(steps) - 1: answer}),
        effect=Effect(msgspec.convert(severity, Severity), text),
    )


def write_baseline(path: Path, baseline: Baseline) -> None:
    """Keeps the comments of an existing file, at its top and in the entries that remain."""
    conditions = baseline.conditions
    assert conditions
    with files.report_file_errors(path):
        text = _read_text(path) if path.exists() else ""
    old = tomlkit.parse(text.partition(TRACES_HEADER)[0].replace(HEADER, ""))
    document = tomlkit.document()
    for _, item in old.body:
        if isinstance(item, items.Comment):
            document.add(item)
    document["format"] = FORMAT
    document["features"] = sorted(conditions.features)
    document["settings"] = tomlkit.array()
    document["settings"].extend(map(_build_config_table, conditions.settings))
    document.update(seed=conditions.seed, deeper=conditions.deeper)
    head, old_tables = tomlkit.dumps(document).rstrip() + "\n", _list_entry_tables(old)
    for entry in baseline.entries:
        key = (entry.rule.name, entry.reason)
        table = next((each for each in old_tables if (each["rule"], each["reason"]) == key), None)
        old_tables = [each for each in old_tables if each is not table]
        table = _fill_table(table or tomlkit.table(), entry, conditions)
        head += f"\n[[deviation]]\n{table.as_string().strip()}\n"
    files.write_text(
        path, f"{HEADER}{head}\n{TRACES_HEADER}{_format_traces(baseline.traces or ())}"
    )


def _list_entry_tables(document: tomlkit.TOMLDocument) -> list[items.Table]:
    """Returns the entries of any format as tables with `rule` and `reason`, and their comments."""
    tables = list(document.get("deviation", ()))
    for name in (name for name in document if name.lower() in RULES):
        table, item = tomlkit.table(), document.item(name)
        table["rule"] = name.lower()
        body = item.value.body if isinstance(item, items.Table) else [("reason", item)]
        for key, value in body:
            if not isinstance(value, items.Whitespace):
                table.append(key, value)
        tables.append(table)
    return tables


def _fill_table(table: items.Table, entry: Entry, conditions: Conditions) -> items.Table:
    assert entry.trace and entry.effect
    trace, keys = entry.trace, get_required_keys(conditions.features)
    values = {
        "rule": entry.rule.name,
        "difference": entry.difference,
        "severity": entry.effect.severity,
        "effect": entry.effect.text,
        "reason": entry.reason,
        "config": _build_config_table(trace.config),
        "steps": encode_trace(trace._replace(answers={})),
        "expected": encode_answer(build_stored_case("entry", trace).expected[-1], keys),
        "got": trace.answers[len(trace.steps) - 1],
    }
    table.update({key: value for key, value in values.items() if table.get(key) != value})
    return table


def _build_config_table(config: Config) -> items.InlineTable:
    table = tomlkit.inline_table()
    table.update(config.to_dict())
    return table


def _format_traces(traces: Sequence[StoredTrace]) -> str:
    lines_by_config: dict[str, list[str]] = {}
    for trace in traces:
        lines = lines_by_config.setdefault(encode_config(trace.config), [])
        lines.append(f"  {json.dumps(encode_trace(trace))},\n")
    return "".join(f'"{key}" = [\n{"".join(lines)}]\n' for key, lines in lines_by_config.items())
