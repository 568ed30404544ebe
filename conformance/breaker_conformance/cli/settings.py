"""Parses `--settings KEY=VALUE,...`, for every command that takes it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import Literal

from breaker_spec import SETTINGS, InvalidSettingError

from ..model.config import Config, parse_config
from ..model.errors import CannotJudge, escape_text


def parse_settings(
    text: str, defaults: Mapping[str, int] = frozendict(), ticks_per_unit: int = 1
) -> Config:
    """Each time in `text` is multiplied by `ticks_per_unit`. Those in `defaults` are ticks."""
    given = parse_partial_settings(text, ticks_per_unit)
    with _report_setting_errors(text):
        return parse_config({**defaults, **given})


def parse_partial_settings(text: str, ticks_per_unit: int = 1) -> dict[str, int]:
    """Checks each name and number, but not whether they make a valid config."""
    given: dict[str, int] = {}
    with _report_setting_errors(text):
        for pair in re.sub(r"\s*=\s*", "=", text).replace(",", " ").split():
            key, equals, value = pair.partition("=")
            name = key.lower().replace("-", "_")
            if not equals:
                example = "threshold=5,cooldown=60"
                raise InvalidSettingError(f"`{pair:.80}` is not KEY=VALUE, as in {example}")
            if name not in SETTINGS:
                names = ", ".join(SETTINGS)
                raise InvalidSettingError(f"there is no setting `{name:.80}`; use {names}")
            if name in given:
                raise InvalidSettingError(f"{name} is given twice")
            given[name] = _parse_number(name, value, ticks_per_unit)
    return given


def parse_settings_options(texts: Sequence[str]) -> list[Config] | Literal["auto"]:
    """Parses the repeatable option of `check` and `pin`."""
    if not any(text.strip().lower() == "auto" for text in texts):
        return [parse_settings(text) for text in texts]
    if len(texts) > 1:
        raise CannotJudge("--settings auto cannot be combined with another --settings")
    return "auto"


@contextmanager
def _report_setting_errors(text: str) -> Iterator[None]:
    try:
        yield
    except InvalidSettingError as error:
        cause = escape_text(str(error), 500)
        raise CannotJudge(f"--settings {escape_text(text, 200)}: {cause}") from None


def _parse_number(name: str, text: str, ticks_per_unit: int) -> int:
    unit = SETTINGS[name].unit
    scale = ticks_per_unit if unit == "ticks" else 1
    if re.fullmatch(r"-?(\d(_?\d){0,30})?(\.\d{1,30})?(?<=\d)", text):
        number = Fraction(text) * scale
        if number.is_integer():
            return int(number)
    hint = "; write a half as 50" if unit == "percent" else ""
    expected = "an integer" if scale == 1 else f"a number in steps of {1 / scale:g}"
    raise InvalidSettingError(f"{name} must be {expected}, not `{text:.80}`{hint}")
