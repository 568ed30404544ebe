"""Replays a live breaker's recording against the spec, one line at a time."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import msgspec
from msgspec.structs import replace

from breaker_spec import Rule, rules

from .model.branches import BranchingOracle
from .model.determinacy import has_tolerance
from .model.files import convert_document, format_decode_error, parse_json, report_file_errors
from .model.oracle import Answer, Keys, compare_answer, get_violated_rule
from .model.step_cache import CachedOracle
from .model.trace import Config, Expect, Header, MalformedError, Step, StepValidator
from .model.wording import format_answer, format_columns, format_step

MAX_LINE_LENGTH = 2**20  # characters
INCOMPLETE_MARKER = re.compile(r'\s*\{\s*"incomplete"\s*:\s*true\s*\}')
CONTEXT_STEPS = 8  # shown before a deviation
PROGRESS_INTERVAL = 20_000  # lines
# Steps that fire only these rules change no state, so they do not explain a later deviation.
ROUTINE = {(rules.CLOSED_ADMITS,), (rules.COOLDOWN_SKIPS, rules.RETRY_AFTER), (rules.ONE_PROBE,)}

_DECODER: msgspec.json.Decoder[Step] = msgspec.json.Decoder(Step)

type Lines = Iterator[tuple[int, str]]  # with their numbers
type Entry = tuple[int, Step, tuple[Rule, ...]]  # the line number, the step and its fired rules


@dataclass
class Audit:
    config: Config
    step_count: int = 0
    compared_count: int = 0
    deviation: str | None = None
    tolerated_line: int | None = None  # the first difference that bucket alignment can explain
    truncated_line: int | None = None  # a last line that a crash truncated
    is_incomplete: bool = False  # the writer marked that it stopped early


def audit_recording(path: Path, progress: Callable[[int], None] = lambda size: None) -> Audit:
    """Stops at the first deviation. Calls `progress` with the number of characters read."""
    # A crash may truncate a character. Elsewhere, an invalid byte makes its line invalid JSON.
    with report_file_errors(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = _read_lines(file, progress)
        header = _read_header(lines)
        audit = Audit(header.config)
        _check_steps(_read_steps(lines, header, audit), header, audit)
        return audit


def _check_steps(steps: Iterator[tuple[int, Step]], header: Header, audit: Audit) -> None:
    config = header.config
    branches = BranchingOracle(config, header.strict) if has_tolerance(config) else None
    oracle = branches or CachedOracle(config, {})
    recent: deque[Entry] = deque(maxlen=3)
    notable: deque[Entry] = deque(maxlen=CONTEXT_STEPS)
    for number, step in steps:
        try:
            answer, fired_rules = oracle.step(step)
        except MalformedError as error:
            raise MalformedError(f"line {number}: {error}") from None
        entry = number, step, fired_rules
        keys, wrong_keys = compare_answer(step.expect, answer, header.strict)
        audit.step_count += 1
        audit.compared_count += bool(keys)
        # Once branches have been dropped, one of them might have explained a wrong answer.
        is_unprovable = bool(wrong_keys and branches and branches.is_truncated)
        if is_unprovable or (branches and branches.has_diverged):
            audit.tolerated_line = audit.tolerated_line or number
        if wrong_keys:
            if not is_unprovable:
                context = sorted({*notable, *recent, entry}, key=lambda each: each[0])
                audit.deviation = _format_deviation(context, answer, keys, wrong_keys)
            return
        recent.append(entry)
        if fired_rules not in ROUTINE:
            notable.append(entry)


def _read_lines(file: TextIO, progress: Callable[[int], None]) -> Lines:
    number = size = 0
    while line := file.readline(MAX_LINE_LENGTH):
        number += 1
        size += len(line)
        if len(line) == MAX_LINE_LENGTH:
            raise MalformedError(
                f"line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters"
            )
        if number % PROGRESS_INTERVAL == 0:
            progress(size)
        if not line.isspace():
            yield number, line


def _read_header(lines: Lines) -> Header:
    number, line = next(lines, (0, ""))
    if not line:
        raise MalformedError("the recording is empty")
    if "\0" in line:
        raise MalformedError(f"line {number}: this is not UTF-8 text; save it as UTF-8")
    try:
        return convert_document(parse_json(line), Header)
    except MalformedError as error:
        cause = str(error).removeprefix("line 1, ").removeprefix("line 2, ")
        raise MalformedError(
            f"line {number}: {cause} (a recording starts with one line that has format and config;"
            " for a trace file use `breaker-spec check`)"
        ) from None


def _read_steps(lines: Lines, header: Header, audit: Audit) -> Iterator[tuple[int, Step]]:
    """Yields the valid steps, and notes in `audit` if the recording ends early."""
    # A breaker writes its header before it can know that a wait or a reset will follow.
    validator = StepValidator(replace(header, format=max(header.format, 2)))
    for number, line in lines:
        try:
            step = _parse_step(line)
            validator.check_step(step)
        except (MalformedError, msgspec.ValidationError) as error:
            if INCOMPLETE_MARKER.match(line):
                audit.is_incomplete = True
                return
            cause = format_decode_error(error) if isinstance(error, msgspec.DecodeError) else error
            raise MalformedError(f"line {number}: {cause}") from None
        except (msgspec.DecodeError, RecursionError) as error:
            _, next_line = next(lines, (0, ""))
            if INCOMPLETE_MARKER.match(next_line):
                audit.is_incomplete = True
            elif (not line.endswith("\n") or "truncated" in str(error)) and not next_line:
                audit.truncated_line = number
            else:
                raise MalformedError(f"line {number}: not JSON: {error}") from None
            return
        yield number, step


def _parse_step(line: str) -> Step:
    try:
        return _DECODER.decode(line)
    except msgspec.ValidationError:  # the slower parser of traces accepts 120.0 as an integer
        step: Step = msgspec.convert(parse_json(line), Step)
        return step


def _format_deviation(entries: list[Entry], expected: Answer, keys: Keys, wrong_keys: Keys) -> str:
    number, last_step, last_rules = entries[-1]
    assert isinstance(last_step.expect, Expect)
    violated = get_violated_rule(last_rules, wrong_keys)
    rows = [
        (
            line_number,
            step.at,
            format_step(step),
            format_answer(step.expect) if isinstance(step.expect, Expect) else "",
            ", ".join(rule.name for rule in fired_rules),
        )
        for line_number, step, fired_rules in entries
    ]
    return "\n".join(
        [
            f"line {number} breaks {violated.name}",
            f"  {violated.sentence}",
            "",
            format_columns([("line", "at", "action", "recorded", "rule"), *rows], "  "),
            "",
            f"  expected {format_answer(expected, keys, wrong_keys)}",
            f"       got {format_answer(last_step.expect, keys, wrong_keys)}",
        ]
    )
