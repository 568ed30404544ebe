"""The one-line notation of a stored trace, such as `3 x fail; +60 ok -> skipped open`.

A step is `[+PAUSE] ACTION [wait TICKS] [-> ANSWER]`. `N x STEP` and `N x (STEP, STEP)` repeat.
`end` ends the latest `begin`, and `end #N` the Nth. A step without an answer has the spec's.
The adapter's note, if any, follows `//`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import cast
from urllib.parse import quote

from breaker_spec import Outcome, get_max_tick

from ..findings.difference import describe_action
from ..model.config import normalize_integer
from ..model.oracle import Answer, Keys
from ..model.trace import MAX_STEPS, Begin, Call, Config, End, Kill, MalformedError, Reset, Step
from ..shrink.draft import get_wait
from .entries import StoredTrace

NOTE_SEPARATOR = " // "
MAX_PERIOD = 12  # steps in a repeated group
GROUP = re.compile(r"(?:(\d{1,9}) x )?\(?(.*?)\)?", re.DOTALL)
STEP = re.compile(
    r"(?:\+(?P<pause>\d{1,16}) )?"
    r"(?:(?P<op>begin|kill|resume|reset)"
    r"|(?P<end>end (?:#(?P<id>\d{1,9}) )?)?(?P<outcome>ok|fail|abandon)"
    r"(?:(?<=fail) wait (?P<wait>\d{1,16}))?)"
    r"(?: -> (?P<answer>(?:admitted|skipped)[\w%.+~ -]*))?",
    re.ASCII,
)


def encode_config(config: Config) -> str:
    """Returns a value for --settings."""
    return ",".join(f"{name}={value}" for name, value in config.to_dict().items())


def encode_answer(answer: Answer, keys: Keys) -> str:
    words = ["admitted" if answer.admitted else "skipped"]
    if "found" in keys and answer.found is not None:
        words.append(quote(answer.found, safe="") or "%00")
    if "retry_after" in keys and answer.retry_after is not None:
        words.append(str(normalize_integer(answer.retry_after)))
    return " ".join(words)


def encode_trace(trace: StoredTrace) -> str:
    tokens, now = [], 0
    numbers: dict[int, int] = {}  # the ordinal of each begin, by id
    for index, step in enumerate(trace.steps):
        token = describe_action(step)
        if isinstance(step, Begin):
            numbers[step.id] = len(numbers) + 1
        elif isinstance(step, End) and numbers[step.id] != len(numbers):
            token = f"end #{numbers[step.id]} {step.outcome}"
        if step.at > now:
            token, now = f"+{step.at - now} {token}", step.at
        if (wait := get_wait(step)) is not None:
            token += f" wait {wait}"
        tokens.append(f"{token} -> {trace.answers[index]}" if index in trace.answers else token)
    return "; ".join(_fold_repeats(tokens)) + (trace.note and NOTE_SEPARATOR + trace.note)


def _fold_repeats(tokens: Sequence[str]) -> Iterator[str]:
    start = 0
    while start < len(tokens):
        period, count = 1, 1
        for size in range(1, MAX_PERIOD + 1):
            stop = start + size
            while stop < len(tokens) and tokens[stop] == tokens[stop - size]:
                stop += 1
            repeats = (stop - start) // size
            if repeats > 1 and size * repeats > period * count:
                period, count = size, repeats
        group = ", ".join(tokens[start : start + period])
        yield group if count == 1 else f"{count} x " + (group if period == 1 else f"({group})")
        start += period * count


def decode_trace(config: Config, text: str, max_steps: int = MAX_STEPS) -> StoredTrace:
    steps: list[Step] = []
    answers: dict[int, str] = {}
    now = begin_count = 0
    text, _, note = text.partition(NOTE_SEPARATOR)
    for match in _match_steps(text, max_steps):
        now += int(match["pause"] or 0)
        outcome = cast(Outcome, match["outcome"])
        wait = int(match["wait"]) if match["wait"] else None
        if match["answer"]:
            answers[len(steps)] = match["answer"]
        if match["end"]:
            steps.append(End(now, int(match["id"] or begin_count), outcome, wait))
        elif match["op"] == "begin":
            begin_count += 1
            steps.append(Begin(now, begin_count))
        elif match["op"] == "reset":
            steps.append(Reset(now))
        else:
            steps.append(
                Kill(now, match["op"] == "kill") if match["op"] else Call(now, outcome, wait)
            )
    if now > get_max_tick(config.to_dict()):
        raise MalformedError(f"the time {now} plus a setting must stay below 2^53")
    return StoredTrace(config, steps, answers, note)


def _match_steps(text: str, max_steps: int) -> list[re.Match[str]]:
    matches: list[re.Match[str]] = []
    for item in text.split(";"):
        group = GROUP.fullmatch(item.strip())
        assert group  # every part of the pattern is optional
        body, count = [], int(group[1] or 1)
        for token in group[2].split(","):
            if not (match := STEP.fullmatch(token.strip())):
                raise MalformedError(f"`{token.strip():.80}` is not a step")
            body.append(match)
        if not 0 < count * len(body) <= max_steps - len(matches):
            raise MalformedError(f"`{item.strip():.80}` makes no steps, or too many")
        matches += body * count
    return matches
