"""The types in which the transition tables are written."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from .rules import Option, Rule
from .settings import Settings
from .state import BreakerState, Event, State

type Guard = Callable[[BreakerState, Event], bool]
type Action = Callable[[BreakerState, Event], None]


class Row(NamedTuple):
    """One transition for each of its triggers."""

    triggers: str  # separated by spaces
    source: State | Literal["*"]  # "*": any state
    guard: Guard | None  # None: always matches
    dest: State | None  # None: the state is unchanged
    action: Action | None
    rules: tuple[Rule, ...]
    then: str | None = None  # a trigger that runs next, in the same step
    option: Option | None = None  # None: a core row


class FollowUp(NamedTuple):
    """A trigger that an option appends to the rows of other tables, after their own `then`."""

    trigger: str
    applies_to: Callable[[str, Row], bool]  # receives a trigger and the row that it matched


class OptionTable(NamedTuple):
    """All that an option adds to the machine."""

    is_enabled: Callable[[Settings], bool]
    rows: tuple[Row, ...]
    follow_up: FollowUp | None = None
