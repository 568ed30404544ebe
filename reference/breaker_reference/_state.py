"""The inputs and outputs of `step`: the immutable state, the events, and the answers to a call."""

from enum import StrEnum
from typing import Literal, NamedTuple

from ._window import EMPTY_WINDOW, Window

Outcome = Literal["ok", "fail", "abandon"]
Reason = Literal["killed", "cooldown", "probing"]


class State(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class Ticket(NamedTuple):
    """An admitted call. Each opening and closing starts a generation: older tickets are stale."""

    generation: int
    probe_number: int = 0  # from 1 in each round; 0 if the call is not a probe
    began_at: int = 0  # set only for a probe


class Skip(NamedTuple):
    reason: Reason
    found: State
    retry_after: int | None = None


class Closed(NamedTuple):
    generation: int = 0
    killed: bool = False
    consecutive_failures: int = 0  # always 0 with a window
    window: Window = EMPTY_WINDOW

    @property
    def name(self) -> State:
        return State.CLOSED


class Open(NamedTuple):
    generation: int
    killed: bool
    cooldown: int  # including backoff
    open_until: int

    @property
    def name(self) -> State:
        return State.OPEN


class HalfOpen(NamedTuple):
    generation: int
    killed: bool
    cooldown: int
    admitted_count: int = 0
    live_probes: tuple[Ticket, ...] = ()  # in flight, and not timed out at the last admission
    result_count: int = 0
    failure_count: int = 0
    slow_count: int = 0

    @property
    def name(self) -> State:
        return State.HALF_OPEN


type CoreState = Closed | Open | HalfOpen


class Begin(NamedTuple):
    now: int


class End(NamedTuple):
    now: int
    ticket: Ticket
    outcome: Outcome
    other_in_flight_count: int = 0  # in the ticket's generation
    wait: int | None = None
    duration: int = 0  # since the call began; read only with `slow_call_duration`


class Successes(NamedTuple):
    """Equal to `success_count` times an `End` that is "ok" and not slow, admitted while closed."""

    now: int
    ticket: Ticket
    success_count: int


class Switch(NamedTuple):
    now: int
    killed: bool


class Reset(NamedTuple):
    now: int


type Event = Begin | End | Successes | Switch | Reset
