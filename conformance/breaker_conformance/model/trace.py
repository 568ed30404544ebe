"""The trace formats: their types, and the validation of a sequence of steps."""

from collections.abc import Collection, Iterable
from typing import Annotated, Final, Literal, assert_never, get_args

from msgspec import Meta

from breaker_spec import OPTIONS, SETTINGS, TICK_LIMIT, Option, Outcome, State, get_max_tick

from .config import Config as Config
from .config import StrictStruct

FORMAT: Final = 3  # the newest; a trace is written in the oldest format that can hold it
FORMAT_3_FEATURES = frozenset({"time_window", "evaluate_on_success", "slow_calls"})
MAX_STEPS = 1_000_000

Feature = Literal[
    "found", "retry_after", "kill_switch", "overlap", "abandon", "probe_timeout", Option
]
FEATURES: tuple[Feature, ...] = get_args(Feature)

NonNegativeInt = Annotated[int, Meta(ge=0, lt=TICK_LIMIT)]


class Expect(StrictStruct, frozen=True):
    """The answer that a call must get. Only the keys given are compared."""

    admitted: bool | None = None
    found: State | None = None
    retry_after: NonNegativeInt | None = None


class Nothing(StrictStruct, frozen=True):
    """An end, a kill or a reset has no answer."""


class Call(StrictStruct, frozen=True, tag_field="op", tag="call"):
    """A call that begins and, if admitted, ends at the same tick."""

    at: NonNegativeInt
    outcome: Outcome
    wait: NonNegativeInt | None = None
    expect: Expect | None = None


class Begin(StrictStruct, frozen=True, tag_field="op", tag="begin"):
    """A call that is in flight until its end. Ids increase."""

    at: NonNegativeInt
    id: NonNegativeInt
    expect: Expect | None = None


class End(StrictStruct, frozen=True, tag_field="op", tag="end"):
    """The end of a call that was admitted and is still in flight."""

    at: NonNegativeInt
    id: NonNegativeInt
    outcome: Outcome
    wait: NonNegativeInt | None = None
    expect: Nothing | None = None


class Kill(StrictStruct, frozen=True, tag_field="op", tag="kill"):
    """Sets or clears the kill switch."""

    at: NonNegativeInt
    on: bool
    expect: Nothing | None = None


class Reset(StrictStruct, frozen=True, tag_field="op", tag="reset"):
    """Closes the breaker, whatever its state."""

    at: NonNegativeInt
    expect: Nothing | None = None


Step = Call | Begin | End | Kill | Reset


class Header(StrictStruct, frozen=True, kw_only=True):
    """The first line of a recording."""

    format: Literal[1, 2, 3]
    name: str = ""
    about: str = ""
    rules: Annotated[tuple[str, ...], Meta(description="The rules that it shows.")] = ()
    features: Annotated[tuple[Feature, ...], Meta(description="The features it needs.")] = ()
    strict: Annotated[
        bool, Meta(description="If true, an expect without retry_after means that none is given.")
    ] = False
    config: Config


class Trace(Header, frozen=True, kw_only=True):
    """A breaker's settings, and steps at nondecreasing times."""

    steps: Annotated[list[Step], Meta(max_length=MAX_STEPS)]

    def __str__(self) -> str:
        return self.name


def get_step_features(step: Step) -> tuple[Feature, ...]:
    """Returns the features that an adapter must declare to receive `step`."""
    match step:
        case Call() | End():
            needed: tuple[Feature, ...] = ("overlap",) if type(step) is End else ()
            if step.outcome == "abandon":
                return (*needed, "abandon")
            return needed if step.wait is None else (*needed, "wait")
        case Begin():
            return ("overlap",)
        case Kill():
            return ("kill_switch",)
        case Reset():
            return ("reset",)
        case _:
            assert_never(step)


def get_required_features(config: Config, steps: Iterable[Step]) -> tuple[Feature, ...]:
    """Returns the features that an adapter must declare to receive `config` and `steps`."""
    required = config.get_features().union(*set(map(get_step_features, steps)))
    if "probe_timeout" in required:
        required.add("overlap")
    return tuple(feature for feature in FEATURES if feature in required)


def get_missing_features(
    config: Config, steps: Iterable[Step], features: Collection[str], own_settings: bool
) -> list[Feature]:
    """Returns the required features not in `features`. A breaker's own settings require none."""
    needed = get_required_features(Config(1, 0) if own_settings else config, steps)
    return [feature for feature in needed if feature not in features]


def get_format_version(features: Iterable[str]) -> Literal[1, 2, 3]:
    options = set(features).intersection(OPTIONS)
    return 3 if options & FORMAT_3_FEATURES else 2 if options else 1


def get_setting_version(name: str) -> int:
    """Returns the oldest format that has the setting `name`."""
    return get_format_version([SETTINGS[name].feature or ""])


def get_outcomes(features: Collection[str]) -> tuple[Outcome, ...]:
    return ("ok", "fail", "abandon") if "abandon" in features else ("ok", "fail")


class MalformedError(ValueError):
    """Input that violates its format. The handler adds the file and the position."""


class StepValidator:
    """Validates a header, and then each step, for the constraints that the types cannot express."""

    def __init__(self, header: Header) -> None:
        self._format = header.format
        given = header.config.to_dict()
        for name in sorted(given, key=get_setting_version, reverse=True):
            self._require_format(get_setting_version(name), f"config: `{name}`")
        self._max_tick = get_max_tick(given)
        self._last_time = 0
        self._last_id = -1
        self._in_flight: set[int] = set()

    def check_step(self, step: Step) -> None:
        if step.at < self._last_time:
            raise MalformedError(f"time goes back, from {self._last_time} to {step.at}")
        if step.at > self._max_tick:
            raise MalformedError(f"the time {step.at} plus a setting must stay below 2^53")
        self._last_time = step.at
        match step:
            case Begin():
                if step.id <= self._last_id:
                    raise MalformedError(
                        f"begin ids must increase, but {step.id} follows {self._last_id}"
                    )
                self._last_id = step.id
                if step.expect is None or step.expect.admitted is not False:
                    self._in_flight.add(step.id)
            case End():
                if step.id not in self._in_flight:
                    raise MalformedError(
                        f"the end of id {step.id} has no admitted begin that is still in flight"
                    )
                self._in_flight.remove(step.id)
                if step.wait is not None:
                    self._check_wait(step, step.wait)
            case Call():
                if step.wait is not None:
                    self._check_wait(step, step.wait)
            case Reset():
                self._require_format(2, "`reset`")
            case Kill():
                pass
            case _:
                assert_never(step)

    def _check_wait(self, step: Call | End, wait: int) -> None:
        self._require_format(2, "`wait`")
        if step.outcome != "fail":
            raise MalformedError(f"`wait` goes only with the outcome fail, not with {step.outcome}")
        if step.at + wait >= TICK_LIMIT:
            raise MalformedError(f"the time {step.at} plus its wait must stay below 2^53")

    def _require_format(self, version: int, subject: str) -> None:
        if self._format < version:
            raise MalformedError(
                f"{subject} is an option, which format {self._format} lacks;"
                f' write "format": {version}'
            )
