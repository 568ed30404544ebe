"""The reference breaker behind the adapter interface.

A tick is a microsecond, the reference's own unit, so that a backoff is rounded as in the spec.
"""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from breaker_reference import Breaker, Change, Permit, Skipped
from breaker_spec import SETTINGS

from ..model.trace import FEATURES, Step
from .protocol import InProcess, Json

TICK = Decimal("0.000001")  # a float of seconds cannot represent every time


def _convert_ticks(config: Mapping[str, int]) -> dict[str, Any]:
    return {k: v * TICK if SETTINGS[k].unit == "ticks" else v for k, v in config.items()}


def build_arguments(config: Mapping[str, int]) -> dict[str, Any]:
    """Returns the arguments of `Breaker` for `config`, with the spec's defaults for its own."""
    defaults = {"margin": 0}
    if "failure_percent" in config:
        defaults["min_calls"] = 1
    if "window_duration" in config:
        defaults["bucket_duration"] = 1
    return {"probe_timeout": None} | _convert_ticks({**defaults, **config})


def add_breaker_defaults(config: Mapping[str, int]) -> dict[str, int]:
    """Returns `config` with the settings that `Breaker` adds by default. Times are in ticks."""
    Breaker(**_convert_ticks(config), record=(recording := io.StringIO()))
    return {**json.loads(recording.getvalue())["config"], **config}


def run_steps(
    config: Json, steps: Iterable[Json], build: Callable[..., Breaker] = Breaker
) -> Iterator[Json]:
    now = 0
    breaker = build(**build_arguments(config), clock=lambda: now * TICK)
    in_flight: dict[int | None, Permit] = {}

    def begin_call(call_id: int | None) -> Json:
        try:
            in_flight[call_id] = breaker.begin()
        except Skipped as skip:
            retry_after = skip.retry_after and round(Decimal(skip.retry_after) / TICK)
            return {"admitted": False, "found": skip.found, "retry_after": retry_after}
        return {"admitted": True, "found": in_flight[call_id].found}

    for step in steps:
        now, op, call_id = step["at"], step["op"], step.get("id")
        yield begin_call(call_id) if op in ("call", "begin") else {}
        match op:
            case "call" | "end" if call_id in in_flight:
                wait = step["wait"] * TICK if "wait" in step else None
                in_flight.pop(call_id).end(step["outcome"], wait=wait)
            case "kill":
                (breaker.kill if step["on"] else breaker.resume)()
            case "reset":
                breaker.reset()


def run(config: Json, steps: list[Json], build: Callable[..., Breaker] = Breaker) -> list[Json]:
    """The function that `InProcess` takes, with the breaker that `build` creates."""
    return list(run_steps(config, steps, build))


class SimulatedReference:
    """The reference on the clock of a simulation. `config` has the spec's defaults."""

    def __init__(self, config: Mapping[str, int]) -> None:
        self.is_closed, self._now = True, 0
        self._breaker = Breaker(**build_arguments(config), clock=lambda: self._now / 1_000_000)
        self._breaker.on_change(self._track_state)

    def begin_call(self, now: int) -> Permit | None:
        self._now = now
        try:
            return self._breaker.begin()
        except Skipped:
            return None

    def end_call(self, now: int, ticket: Permit, is_failure: bool) -> None:
        self._now = now
        ticket.end("fail" if is_failure else "ok")

    def _track_state(self, change: Change) -> None:
        self.is_closed = change.after == "closed"


class _StreamingAdapter(InProcess):
    def _convert_steps(self, steps: Sequence[Step]) -> Iterator[Json]:
        """As dicts, all the steps of a long trace would take several times its size."""
        return map(msgspec.to_builtins, steps)


REFERENCE = _StreamingAdapter(run_steps, FEATURES, "the reference")
