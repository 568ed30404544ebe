"""Asks an adapter to search for races, and describes the first that it finds."""

from collections.abc import Sequence
from itertools import groupby

from ..generate.races import MAX_CALL_COUNT, generate_race_configs, generate_race_traces
from ..model import wording
from ..model.errors import CannotJudge, escape_text
from ..model.trace import Config
from .protocol import Reply, Request
from .runner import Runner


def find_race(runner: Runner, configs: Sequence[Config], notes: list[str]) -> str | None:
    """Searches at the runner's own settings or else at variants of the first of `configs`.

    Appends to `notes` each config at which the search was skipped or incomplete.
    """
    if configs and not runner.settings:
        configs = list(generate_race_configs(configs[0], runner.features))
    if not {"overlap", "abandon"} & {*runner.features}:
        notes.append("Not checked (needs overlap or abandon): races")
        return None
    for config in configs:
        replies = []
        for steps, indices in generate_race_traces(config, runner.features):
            request = Request("race", config, steps, tuple(indices))
            [reply] = runner.send_requests([request])
            if reply.error is not None:
                raise CannotJudge(f"the search for races failed: {escape_text(reply.error)}")
            if reply.race is not None:
                return _format_race(request, reply.race)
            replies.append(reply)
        if limitation := _describe_limitation(replies):
            notes.append(f"{limitation}: races at {wording.format_settings(config)}")
    return None


def _describe_limitation(replies: Sequence[Reply]) -> str | None:
    if not replies:
        return f"Not checked (it takes over {MAX_CALL_COUNT:,} calls to open or close)"
    if all(reply.unsupported is not None for reply in replies):
        return f"Not checked ({escape_text(replies[0].unsupported or '')})"
    note = next((reply.note for reply in replies if reply.note), None)
    return f"Checked only in part ({escape_text(str(note))})" if note else None


def _format_race(request: Request, description: str) -> str:
    rows: list[tuple[object, ...]] = [("", "step", "at", "action")]
    index = 0
    for step, run in groupby(request.steps):
        length = len(list(run))
        marker = ">" if index in request.race else ""
        numbers = f"{index + 1}-{index + length}" if length > 1 else index + 1
        rows.append((marker, numbers, step.at, wording.format_step(step)))
        index += length
    return (
        f"race: {escape_text(description, 600)}\n"
        f"Trace ({wording.format_settings(request.config)}); > marks the steps that race:\n"
        f"{wording.format_columns(rows, '  ')}\n"
        "If the breaker is never used concurrently, pass races=False to Driver."
    )
