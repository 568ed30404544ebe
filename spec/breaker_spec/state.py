"""The two arguments of every guard and action: the breaker's state, and the current event."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .rules import Rule
from .settings import Settings
from .window import EMPTY_WINDOW, Window

State = Literal["closed", "open", "half_open"]
Outcome = Literal["ok", "fail", "abandon"]


class Ticket(NamedTuple):
    """Identifies an admitted call. `begin` returns it, and `end` takes it."""

    generation: int
    number: int  # distinguishes calls that begin at the same tick
    began_at: int


class Snapshot(NamedTuple):
    """The part of the state that reports display."""

    state: State
    failures: int
    killed: bool


@dataclass
class BreakerState:
    """All that persists between events. Every value is immutable, so a shallow copy is complete."""

    settings: Settings

    state: State = "closed"
    killed: bool = False
    failure_count: int = 0  # consecutive, or in the window as of the latest result
    opened_at: int = 0  # the tick of the latest opening
    open_duration: int = 0  # how many ticks that opening lasts
    generation: int = 0  # incremented by each opening and each closing
    admitted_count: int = 0  # the number of the latest ticket
    probes_in_flight: tuple[Ticket, ...] = ()  # an admission drops those that have timed out

    # Only the options read these.
    in_flight_count: int = 0  # with a margin, while closed; excludes stale calls
    window: Window = EMPTY_WINDOW
    round_result_count: int = 0
    round_failure_count: int = 0
    round_slow_count: int = 0
    backoff_duration: int = 0  # what `open_duration` would be without a wait


@dataclass(slots=True)
class Event:
    """The inputs and outputs of one step. It is discarded after the step."""

    now: int
    source: State  # the state before the step
    ticket: Ticket | None = None  # of the call that ends, or set by an admission
    outcome: Outcome | None = None
    wait: int | None = None

    # Set while the step runs.
    slow: bool = False
    retry_after: int | None = None
    rules: tuple[Rule, ...] = ()
