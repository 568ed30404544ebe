"""The settings that the rules read. Each declares its unit, range and default here, once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

MICROSECONDS_PER_SECOND = 1_000_000  # the core's tick is a microsecond

# `Breaker`'s defaults that depend on other settings
DEFAULT_MARGIN = 100
DEFAULT_BUCKET_COUNT = 10
DEFAULT_MIN_CALLS = 20

WINDOWS = ("window", "window_duration")

type Seconds = float | timedelta


class Range(NamedTuple):
    unit: Literal["calls", "seconds", "percent", "flag"]
    minimum: int | str  # a name stands for that setting's value
    maximum: int | str | None = None
    requires: tuple[str, ...] = ()  # at least one of these settings must be given too


def _declare(default: int | None, *bounds: Any, requires: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"range": Range(*bounds)._replace(requires=requires)})


@dataclass(frozen=True, slots=True)
class Settings:
    """Times are in microseconds. These defaults turn each option off."""

    threshold: int = _declare(1, "calls", 1)
    cooldown: int = _declare(0, "seconds", 0)
    probe_timeout: int | None = _declare(None, "seconds", 1)
    margin: int = _declare(0, "calls", 0)
    window: int | None = _declare(None, "calls", "threshold")
    min_calls: int = _declare(1, "calls", 1, "window", requires=WINDOWS)
    failure_percent: int | None = _declare(None, "percent", 1, 100, requires=WINDOWS)
    probes: int = _declare(1, "calls", 1)
    probes_at_once: int = _declare(1, "calls", 1, "probes")
    probe_failure_percent: int | None = _declare(None, "percent", 1, 100)
    backoff_percent: int = _declare(100, "percent", 100, requires=("max_cooldown",))
    max_cooldown: int | None = _declare(None, "seconds", "cooldown", requires=("backoff_percent",))
    window_duration: int | None = _declare(None, "seconds", 1)
    bucket_duration: int = _declare(
        1, "seconds", 1, "window_duration", requires=("window_duration",)
    )
    evaluate_on_success: int = _declare(1, "flag", 0, 1, requires=WINDOWS)
    slow_call_duration: int | None = _declare(None, "seconds", 1, requires=WINDOWS)
    slow_call_percent: int = _declare(100, "percent", 1, 100, requires=("slow_call_duration",))

    @property
    def has_window(self) -> bool:
        return self.window is not None or self.window_duration is not None


RANGES: Mapping[str, Range] = {each.name: each.metadata["range"] for each in fields(Settings)}


def parse_settings(given: Mapping[str, Any]) -> Settings:
    """Validate a user's settings, with times in seconds, and add the defaults that depend on them.

    A setting that was not given must be absent, not None.
    """
    values = {name: _parse_value(name, value) for name, value in given.items()}
    settings = Settings(**_get_dependent_defaults(values) | values)
    for name in given:
        _check_range(settings, given, name)
    if settings.margin and settings.has_window:
        raise ValueError(f"margin must be 0 with window or window_duration, not {settings.margin}")
    if settings.slow_call_duration and not settings.evaluate_on_success:
        raise ValueError("slow_call_duration cannot be combined with evaluate_on_success=False")
    return settings


def convert_to_microseconds(name: str, seconds: Any, minimum: int = 0) -> int:
    if isinstance(seconds, timedelta):
        exact = seconds // timedelta(microseconds=1)
    elif isinstance(seconds, int | float | Real | Decimal) and not isinstance(seconds, bool):
        exact = seconds * MICROSECONDS_PER_SECOND  # type: ignore[assignment]
    else:
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {seconds!r}")
    if not math.isfinite(exact) or exact < 0 or round(exact) < minimum:
        bound = "a microsecond" if minimum else "0"
        raise ValueError(f"{name} must be finite and at least {bound}, not {seconds!r}")
    return round(exact)


def _get_dependent_defaults(values: Mapping[str, int]) -> dict[str, int]:
    defaults = {}
    if values.keys().isdisjoint(WINDOWS):
        defaults["margin"] = DEFAULT_MARGIN
    if "window_duration" in values:
        defaults["bucket_duration"] = max(values["window_duration"] // DEFAULT_BUCKET_COUNT, 1)
    if "failure_percent" in values:
        defaults["min_calls"] = values.get("window", DEFAULT_MIN_CALLS)
    return defaults


def _parse_value(name: str, value: Any) -> int:
    unit, minimum, _, _ = RANGES[name]
    if unit == "seconds":
        return convert_to_microseconds(name, value, minimum if isinstance(minimum, int) else 0)
    if unit == "flag":
        if not isinstance(value, int):
            raise TypeError(f"{name} must be True or False, not {value!r}")
    elif isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {value!r}{_format_hint(name, value)}")
    return int(value)


def _check_range(settings: Settings, given: Mapping[str, Any], name: str) -> None:
    _, minimum, maximum, requires = RANGES[name]
    if requires and given.keys().isdisjoint(requires):
        raise ValueError(f"{name} needs {' or '.join(requires)} too")
    for bound, side, sign in ((minimum, "least", 1), (maximum, "most", -1)):
        limit = getattr(settings, bound) if isinstance(bound, str) else bound
        if limit is not None and sign * getattr(settings, name) < sign * limit:
            shown = f"{bound} ({given.get(bound, limit)})" if isinstance(bound, str) else bound
            hint = _format_hint(name, given[name])
            raise ValueError(f"{name} must be at {side} {shown}, not {given[name]}{hint}")


def _format_hint(name: str, value: object) -> str:
    """Other libraries take a fraction, such as 0.5, or a factor, such as 2."""
    unit, _, maximum, _ = RANGES[name]
    if unit == "percent" and isinstance(value, int | float) and 0 < value <= (1 if maximum else 10):
        return f"; it is a percentage, so write {round(value * 100)} for {value}"
    return ""
