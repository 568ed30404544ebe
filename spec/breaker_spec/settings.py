"""The settings of a breaker. Each declares its unit, range, default and feature here, once."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, NamedTuple

TICK_LIMIT = 2**53  # a double represents every integer below it exactly
WINDOW_SETTINGS = ("window", "window_duration")

Unit = Literal["calls", "ticks", "percent", "flag"]


class Setting(NamedTuple):
    name: str
    default: int | None  # also None for the two required settings
    unit: Unit
    minimum: int | str  # a string names another setting, which is no bound if it is None
    maximum: int | str = TICK_LIMIT - 1
    feature: str | None = None  # what an adapter declares to receive it; None: it is required
    needs: tuple[str, ...] = ()  # at least one of these settings must be given with it


def _declare(default: object, unit: Unit, **attributes: object) -> Any:
    return field(default=default, metadata={"unit": unit, **attributes})


@dataclass(frozen=True)
class Settings:
    # fmt: off
    threshold: int = _declare(MISSING, "calls", minimum=1)
    cooldown: int = _declare(MISSING, "ticks", minimum=0)
    probe_timeout: int | None = _declare(None, "ticks", minimum=1, feature="probe_timeout")

    margin: int = _declare(0, "calls", minimum=0, feature="margin")
    window: int | None = _declare(None, "calls", minimum="threshold", feature="window")
    min_calls: int = _declare(
        1, "calls", minimum=1, maximum="window", feature="window", needs=WINDOW_SETTINGS)
    failure_percent: int | None = _declare(
        None, "percent", minimum=1, maximum=100, feature="window", needs=WINDOW_SETTINGS)
    probes: int = _declare(1, "calls", minimum=1, feature="probes")
    probes_at_once: int = _declare(1, "calls", minimum=1, maximum="probes", feature="probes")
    probe_failure_percent: int | None = _declare(
        None, "percent", minimum=1, maximum=100, feature="probes")
    backoff_percent: int = _declare(
        100, "percent", minimum=100, feature="backoff", needs=("max_cooldown",))
    max_cooldown: int | None = _declare(
        None, "ticks", minimum="cooldown", feature="backoff", needs=("backoff_percent",))
    window_duration: int | None = _declare(None, "ticks", minimum=1, feature="time_window")
    bucket_duration: int = _declare(
        1, "ticks", minimum=1, maximum="window_duration", feature="time_window",
        needs=("window_duration",))
    evaluate_on_success: int = _declare(
        1, "flag", minimum=0, maximum=1, feature="evaluate_on_success", needs=WINDOW_SETTINGS)
    slow_call_duration: int | None = _declare(
        None, "ticks", minimum=1, feature="slow_calls", needs=WINDOW_SETTINGS)
    slow_call_percent: int = _declare(
        100, "percent", minimum=1, maximum=100, feature="slow_calls", needs=("slow_call_duration",))
    # fmt: on

    @property
    def has_window(self) -> bool:
        return self.window is not None or self.window_duration is not None


SETTINGS = frozendict(
    (f.name, Setting(f.name, None if f.default is MISSING else f.default, **f.metadata))
    for f in fields(Settings)
)


class InvalidSettingError(ValueError):
    """A setting is unknown, missing, out of range or in conflict with another."""


def check_settings(given: Mapping[str, int]) -> None:
    """Raises InvalidSettingError unless `given`, with the defaults of the rest, is valid."""
    for name in given:
        if name not in SETTINGS:
            raise InvalidSettingError(
                f"there is no setting `{name:.80}`; use {', '.join(SETTINGS)}"
            )
    for name, setting in SETTINGS.items():
        if name in given:
            _check_setting(setting, given)
        elif setting.feature is None:
            raise InvalidSettingError(f"{name} must be given")
    _check_combinations(given)


def _check_setting(setting: Setting, given: Mapping[str, int]) -> None:
    name, value = setting.name, given[setting.name]
    if setting.needs and given.keys().isdisjoint(setting.needs):
        raise InvalidSettingError(f"{name} needs {' or '.join(setting.needs)}")
    for bound, side, sign in ((setting.minimum, "least", 1), (setting.maximum, "most", -1)):
        limit = given.get(bound, SETTINGS[bound].default) if isinstance(bound, str) else bound
        if limit is not None and sign * value < sign * limit:
            description = f"{bound}, which is {limit}" if isinstance(bound, str) else limit
            raise InvalidSettingError(f"{name} must be at {side} {description}, not {value}")
    if value >= TICK_LIMIT:
        raise InvalidSettingError(f"{name} must be at most {TICK_LIMIT - 1}, not {value}")


def _check_combinations(given: Mapping[str, int]) -> None:
    for name in WINDOW_SETTINGS:
        if given.get("margin") and name in given:
            raise InvalidSettingError(
                f"margin {given['margin']} cannot be combined with {name}; omit one of them"
            )
    if "slow_call_duration" in given and given.get("evaluate_on_success") == 0:
        raise InvalidSettingError("slow_call_duration needs evaluate_on_success 1, not 0")
    if given.get("max_cooldown", 0) * given.get("backoff_percent", 0) >= TICK_LIMIT:
        raise InvalidSettingError("max_cooldown times backoff_percent must stay below 2^53")


def get_features(given: Mapping[str, int]) -> set[str]:
    """Returns the features that an adapter must declare to receive these settings."""
    features = {feature for name in given if (feature := SETTINGS[name].feature)}
    if "window" not in given:
        features.discard("window")  # time_window includes min_calls and failure_percent
    return features


def get_max_tick(given: Mapping[str, int]) -> int:
    """Returns the last tick for a step, so that a time plus a duration stays below TICK_LIMIT."""
    durations = (value for name, value in given.items() if SETTINGS[name].unit == "ticks")
    return TICK_LIMIT - 1 - max(durations)
