"""Fits traces to an adapter's limits on time: the durations that it accepts, and `max_tick`."""

from msgspec.structs import replace

from breaker_spec import SETTINGS, TICK_LIMIT, InvalidSettingError

from .case import Case, build_case
from .determinacy import is_determinate
from .trace import Call, Config, End, Step

SCALES = (1, 10, 100, 1000, 10_000, 60_000, 10**6, 10**9)


def get_durations(config: Config) -> dict[str, int]:
    """Returns the given settings whose unit is ticks."""
    return {k: v for k, v in config.to_dict().items() if SETTINGS[k].unit == "ticks"}


def get_last_tick(config: Config, max_tick: int | None) -> int:
    """Returns the last time at which no deadline can exceed `max_tick`. It may be negative."""
    limit = TICK_LIMIT - 1 if max_tick is None else min(max_tick, TICK_LIMIT - 1)
    return limit - max(get_durations(config).values())


def fits_max_tick(case: Case, max_tick: int | None) -> bool:
    """Whether every step's time, plus any duration or `wait`, is at most `max_tick`."""
    if max_tick is None or not case.steps:
        return True
    return case.steps[-1].at <= get_last_tick(case.config, max_tick) and all(
        step.at + step.wait <= max_tick
        for step in case.steps
        if isinstance(step, Call | End) and step.wait
    )


def scale_config(config: Config, scale: int) -> Config | None:
    """Multiplies every duration by `scale`. Returns None if one then exceeds its range.

    The number of buckets stays the same, because a breaker may allocate each one.
    """
    scaled = {name: ticks * scale for name, ticks in get_durations(config).items()}
    if config.window_duration and scale > 1:
        scaled.setdefault("bucket_duration", scale)
    try:
        return Config(**config.to_dict() | scaled)
    except InvalidSettingError:
        return None


def scale_case(case: Case, scale: int) -> Case | None:
    """Multiplies every time by `scale`. Returns None if the result is out of range or ambiguous.

    The spec answers the scaled steps again, because a backoff is rounded to an integer.
    """
    if scale == 1:
        return case
    if (config := scale_config(case.config, scale)) is None:
        return None
    scaled = build_case(case.name, config, (_scale_step(step, scale) for step in case.steps))
    is_valid = fits_max_tick(scaled, TICK_LIMIT - 1) and is_determinate(config, scaled.steps)
    return scaled if is_valid else None


def _scale_step(step: Step, scale: int) -> Step:
    if isinstance(step, Call | End) and step.wait:
        return replace(step, at=step.at * scale, wait=step.wait * scale)
    return replace(step, at=step.at * scale)
