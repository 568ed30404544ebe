"""The keyword arguments of `Breaker`, for callables that forward them."""

from collections.abc import Callable
from typing import Any, TextIO, TypedDict

from ._classifier import ErrorTypes, Judgement
from ._settings import Seconds


class RuleOptions(TypedDict, total=False):
    """The arguments that decide when the breaker skips, and where its state is kept."""

    threshold: int
    cooldown: Seconds
    margin: int | None
    window: int | None
    window_duration: Seconds | None
    bucket_duration: Seconds | None
    min_calls: int | None
    failure_percent: int | None
    evaluate_on_success: bool | None
    slow_call_duration: Seconds | None
    slow_call_percent: int | None
    probes: int | None
    probes_at_once: int | None
    probe_failure_percent: int | None
    probe_timeout: Seconds | None
    backoff_percent: int | None
    max_cooldown: Seconds | None
    shadow: bool
    store: str | None
    lag: Seconds
    clock: Callable[[], float] | None


class BreakerOptions(RuleOptions, total=False):
    name: str
    deadline: Seconds | None
    fallback: Callable[..., Any] | None
    fallback_on: ErrorTypes
    abandon_on: ErrorTypes
    judge_error: Callable[[Exception], Judgement] | None
    judge_result: Callable[[Any], Judgement] | None
    kill_switch: Callable[[], object] | None
    record: TextIO | None
