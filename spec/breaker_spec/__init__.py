"""The circuit-breaker rules as a `transitions` machine. Start with `table.py`."""

from .machine import Decision, Spec
from .row import Row
from .rules import OPTIONS, Option, Rule
from .settings import (
    SETTINGS,
    TICK_LIMIT,
    WINDOW_SETTINGS,
    InvalidSettingError,
    Setting,
    Settings,
    check_settings,
    get_features,
    get_max_tick,
)
from .state import BreakerState, Event, Outcome, Snapshot, State, Ticket
from .state_key import get_deadlines, get_state_key
from .table import OPTION_OF, RULES, TABLE
from .window import Window

__all__ = [
    "OPTIONS",
    "OPTION_OF",
    "RULES",
    "SETTINGS",
    "TABLE",
    "TICK_LIMIT",
    "WINDOW_SETTINGS",
    "BreakerState",
    "Decision",
    "Event",
    "InvalidSettingError",
    "Option",
    "Outcome",
    "Row",
    "Rule",
    "Setting",
    "Settings",
    "Snapshot",
    "Spec",
    "State",
    "Ticket",
    "Window",
    "check_settings",
    "get_deadlines",
    "get_features",
    "get_max_tick",
    "get_state_key",
]
