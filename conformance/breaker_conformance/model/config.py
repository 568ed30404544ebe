"""A breaker's settings as a trace stores them. The fields are the spec's `SETTINGS`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, cast

import msgspec

from breaker_spec import (
    SETTINGS,
    TICK_LIMIT,
    InvalidSettingError,
    Setting,
    check_settings,
    get_features,
)

SETTING_FEATURES = frozenset(each.feature for each in SETTINGS.values() if each.feature)


class StrictStruct(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    pass


class _Config(StrictStruct, frozen=True):
    def __post_init__(self) -> None:
        check_settings(self.to_dict())

    def to_dict(self) -> dict[str, int]:
        """Returns the settings that are given, without defaults."""
        given: dict[str, int] = msgspec.to_builtins(self)
        return given

    def get_features(self) -> set[str]:
        """Returns the features that an adapter must declare to receive these settings."""
        return get_features(self.to_dict())


def _build_field(setting: Setting) -> tuple[Any, ...]:
    """A bound that names another setting is enforced by `check_settings`."""
    bound = setting.minimum
    minimum = cast(int, SETTINGS[bound].minimum) if isinstance(bound, str) else bound
    maximum = setting.maximum if isinstance(setting.maximum, int) else TICK_LIMIT - 1
    number = Annotated[int, msgspec.Meta(ge=minimum, le=maximum)]
    return (setting.name, number | None, None) if setting.feature else (setting.name, number)


if TYPE_CHECKING:

    class Config(_Config, frozen=True):
        threshold: int
        cooldown: int

        def __init__(self, *values: int | None, **named: int | None) -> None: ...
        def __getattr__(self, name: str) -> int | None: ...

else:
    Config = msgspec.defstruct(
        "Config",
        map(_build_field, SETTINGS.values()),
        bases=(_Config,),
        module=__name__,
        namespace={"__doc__": "The breaker's settings. Times are in ticks."},
    )


def normalize_integer[T](value: T) -> T | int:
    """Converts a float such as 3.0 to an int, because JSON Schema accepts it as an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parse_config(settings: Mapping[str, object]) -> Config:
    """Raises InvalidSettingError if a setting is unknown, missing or out of range."""
    for name, value in settings.items():
        if type(value) is not int:
            raise InvalidSettingError(f"{name!s:.80} must be an integer, not {value!r:.80}")
    integers = cast(Mapping[str, int], settings)
    check_settings(integers)
    return Config(**integers)
