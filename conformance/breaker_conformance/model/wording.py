"""Formats steps and answers for the terminal, the HTML report and the docs."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from .errors import escape_text
from .oracle import ALL_KEYS, Answer, Keys
from .trace import Begin, Call, Config, End, Expect, Kill, Reset, Step


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_settings(config: Config) -> str:
    return ", ".join(f"{name} {value}" for name, value in config.to_dict().items())


def format_step(step: Step) -> str:
    match step:
        case Call():
            return f"call {_format_outcome(step)}"
        case Begin():
            return f"begin #{step.id}"
        case End():
            return f"end #{step.id} {_format_outcome(step)}"
        case Kill():
            return "kill" if step.on else "resume"
        case Reset():
            return "reset"
        case _:
            assert_never(step)


def _format_outcome(step: Call | End) -> str:
    return step.outcome if step.wait is None else f"{step.outcome}, wait {step.wait}"


def format_answer(answer: Answer | Expect, keys: Keys = ALL_KEYS, required_keys: Keys = ()) -> str:
    """Formats the values of `keys`. A missing value is shown only for `required_keys`."""
    parts = []
    for key in keys:
        value = getattr(answer, key)
        if value is None:
            parts += [f"no {key}"] * (key in required_keys)
        elif key == "admitted":
            parts.append("admitted" if value else "skipped")
        else:
            parts.append(f"{key} {escape_text(str(value), 40)}")
    return ", ".join(parts)


def format_columns(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [tuple(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = indent + "  ".join(f"%-{width}s" for width in widths)
    return "\n".join((layout % row).rstrip() for row in cells)
