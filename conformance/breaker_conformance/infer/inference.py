"""The result of an inference."""

from dataclasses import dataclass, field

from .search import Range


@dataclass
class Inference:
    settings: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)  # of settings that were only bounded
    unseen: dict[str, str] = field(default_factory=dict)  # what was tried, by setting

    def set_range(self, name: str, bounds: Range) -> None:
        """Selects the roundest value in `bounds`, which people are most likely to configure."""
        minimum, maximum = bounds
        multiples = (-(-minimum // unit) * unit for unit in (50, 25, 10, 5))
        self.settings[name] = next(
            (value for value in multiples if maximum is None or value <= maximum),
            maximum or minimum,
        )
        if minimum != maximum:
            self.ranges[name] = bounds

    @property
    def notes(self) -> list[str]:
        bounded = [
            f"{name} is only bounded: "
            + (f"{minimum} or more." if maximum is None else f"{minimum} to {maximum}.")
            for name, (minimum, maximum) in self.ranges.items()
        ]
        return bounded + [f"{name} was not seen: {why}." for name, why in self.unseen.items()]

    def format_settings(self) -> str:
        """Returns the value for `--settings`."""
        return ",".join(f"{name}={value}" for name, value in self.settings.items())
