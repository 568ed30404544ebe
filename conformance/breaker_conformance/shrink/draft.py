"""A trace in a form that is easy to edit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from breaker_spec import SETTINGS, TICK_LIMIT, InvalidSettingError, get_deadlines, get_max_tick

from ..model.case import Case, build_case
from ..model.determinacy import is_determinate
from ..model.oracle import Oracle
from ..model.trace import Begin, Call, Config, End, Step

MAX_BUCKET_COUNT = 10_000


def get_wait(step: Step) -> int | None:
    return step.wait if isinstance(step, Call | End) else None


def has_too_many_buckets(config: Config, original: Config) -> bool:
    """A breaker may allocate each bucket, so an edit must not multiply them."""
    new_count, old_count = (
        (each.window_duration or 0) // (each.bucket_duration or 1) for each in (config, original)
    )
    return new_count > max(old_count, MAX_BUCKET_COUNT)


def build_valid_case(name: str, config: Config, steps: Sequence[Step]) -> Case | None:
    """Returns None if a time is out of range, or if the trace is empty or not determinate."""
    if not steps or steps[-1].at > get_max_tick(config.to_dict()):
        return None
    if any(step.at + (get_wait(step) or 0) >= TICK_LIMIT for step in steps):
        return None
    case = build_case(name, config, steps)
    return case if case.steps and is_determinate(config, case.steps) else None


class Draft(NamedTuple):
    """A candidate trace. A step's `at` is the pause before it, so an edit moves all later steps."""

    settings: Mapping[str, int]
    steps: list[Step]
    original: Case | None = None  # a step at one of its deadlines moves with that deadline

    @classmethod
    def from_case(cls, case: Case) -> Draft:
        times = pairwise([0, *(step.at for step in case.steps)])
        steps = [
            replace(step, at=current - previous)
            for step, (previous, current) in zip(case.steps, times, strict=True)
        ]
        return cls(case.config.to_dict(), steps)

    def with_steps(self, steps: list[Step]) -> Draft:
        return Draft(self.settings, steps)

    def with_step(self, index: int, step: Step) -> Draft:
        return self.with_steps([*self.steps[:index], step, *self.steps[index + 1 :]])

    def without_steps(self, indexes: Collection[int], *, keep_pauses: bool = False) -> Draft:
        steps, carried_ticks = [], 0
        for index, step in enumerate(self.steps):
            if index not in indexes:
                steps.append(replace(step, at=step.at + carried_ticks) if carried_ticks else step)
                carried_ticks = 0
            elif keep_pauses:
                carried_ticks += step.at
        return self.with_steps(steps)

    def with_setting(self, name: str, value: int) -> Draft:
        """Also lowers the settings whose maximum is the setting `name`."""
        lowered = {
            other: min(current, value)
            for other, current in self.settings.items()
            if SETTINGS[other].maximum == name
        }
        return Draft({**self.settings, **lowered, name: value}, self.steps)

    def without_settings(self, names: Collection[str]) -> Draft:
        """Also removes the settings that need one of `names`."""
        kept = {name: value for name, value in self.settings.items() if name not in names}
        for name in list(kept):
            if SETTINGS[name].needs and kept.keys().isdisjoint(SETTINGS[name].needs):
                del kept[name]
        return Draft(kept, self.steps)

    def with_pauses(self, change: Callable[[int], int]) -> Draft:
        return self.with_steps([replace(step, at=change(step.at)) for step in self.steps])

    def with_deadlines_of(self, original: Case) -> Draft:
        """For an edit that keeps every step of `original`, but may move its deadlines."""
        return self._replace(original=original)

    def to_case(self, name: str) -> Case | None:
        """Returns None if the edit left no valid, determinate trace."""
        try:
            config = Config(**self.settings)
        except InvalidSettingError:
            return None
        steps, now = list[Step](), 0
        ids: dict[int, int] = {}
        for step in self._align_steps(config, self.original) if self.original else self.steps:
            now += step.at
            if isinstance(step, Begin):
                steps.append(Begin(now, ids.setdefault(step.id, len(ids) + 1)))
            elif isinstance(step, End):
                steps.append(End(now, ids.get(step.id, 0), step.outcome, step.wait))
            else:
                steps.append(replace(step, at=now))
        return build_valid_case(name, config, steps)

    def _align_steps(self, config: Config, original: Case) -> list[Step]:
        old, new, steps, now = Oracle(original.config), Oracle(config), [], 0
        for old_step, step in zip(original.steps, self.steps, strict=True):
            pause = step.at
            deadlines = zip(get_deadlines(old.spec), get_deadlines(new.spec), strict=False)
            for old_deadline, new_deadline in deadlines:
                if old_step.at - step.at <= old_deadline <= old_step.at + 1:
                    pause = max(new_deadline + min(old_step.at - old_deadline, 1) - now, 0)
            now += pause
            steps.append(replace(step, at=pause))
            old.step(old_step)
            if not isinstance(step, End) or step.id in new.in_flight:
                new.step(replace(step, at=now))
        return steps
