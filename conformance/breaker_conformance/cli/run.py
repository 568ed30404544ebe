import re
from argparse import Namespace
from pathlib import Path

from breaker_spec import Outcome, Snapshot

from ..model.checked_trace import CheckedTrace
from ..model.errors import CannotJudge, escape_text
from ..model.files import load
from ..model.lesson import CONFIG, generate_calls
from ..model.trace import FORMAT, MalformedError, Trace
from ..reports.step_table import format_step_table
from .settings import parse_settings

OUTCOMES: dict[str, Outcome] = {
    "1": "ok",
    "0": "fail",
    "ok": "ok",
    "fail": "fail",
    "abandon": "abandon",
}


def main(args: Namespace) -> int:
    text = " ".join(args.what)
    if len(args.what) == 1 and re.search(r"[./]", text):
        if (args.threshold, args.cooldown, args.settings, args.kill) != (None,) * 4:
            raise CannotJudge("a trace has its own settings and kill steps; drop the options")
        return _run_file(Path(text))
    outcomes = []
    for number, word in enumerate(re.findall(r"[01]|[^\s,01][^\s,]*", text.lower()), 1):
        if word not in OUTCOMES:
            choices = "1 or ok, 0 or fail, or abandon"
            raise CannotJudge(f"outcome {number} is `{escape_text(word, 40)}`; use {choices}")
        outcomes.append(OUTCOMES[word])
    if not outcomes:
        raise CannotJudge("give outcomes, such as 1,1,0,0")
    flags = {name: getattr(args, name) for name in CONFIG.to_dict()}
    defaults = CONFIG.to_dict() | {
        name: value for name, value in flags.items() if value is not None
    }
    config = parse_settings(args.settings or "", defaults)
    steps = list(generate_calls(outcomes, _parse_kill_ticks(args.kill, len(outcomes))))
    _print_table(Trace(format=FORMAT, config=config, steps=steps))
    return 0


def _print_table(trace: Trace) -> str | None:
    """Returns a description of the first `expect` that the spec contradicts, if any."""
    snapshots: list[Snapshot] = []
    case, contradiction = CheckedTrace.from_trace(trace, snapshots)
    print(format_step_table(case, snapshots))
    return contradiction


def _parse_kill_ticks(text: str | None, call_count: int) -> set[int]:
    steps: set[int] = set()
    for part in (text or "").replace(",", " ").split():
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= call_count:
            raise CannotJudge(
                f"--kill: `{escape_text(part, 40)}` is not within steps 1-{call_count}"
            )
        steps.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return steps


def _run_file(path: Path) -> int:
    exit_code = 0
    for trace in load(path):
        try:
            contradiction = _print_table(trace)
        except MalformedError as error:
            raise CannotJudge(f"{escape_text(str(path))}: {error}") from None
        if contradiction:
            print(f"\n{escape_text(str(path))}: {contradiction}")
            exit_code = 1
    return exit_code
