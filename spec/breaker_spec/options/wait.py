"""Wait: a failure can state how long the opening that it causes lasts.

The trigger `wait` follows every `fail`. It needs no setting, so it is always enabled.
"""

from .. import rules as r
from ..row import FollowUp, OptionTable, Row
from ..state import BreakerState, Event


def has_no_wait(breaker: BreakerState, event: Event) -> bool:
    return event.wait is None


def has_just_opened(breaker: BreakerState, event: Event) -> bool:
    return event.source != "open"


def apply_wait(breaker: BreakerState, event: Event) -> None:
    assert event.wait is not None
    breaker.open_duration = event.wait


# fmt: off
ROWS = (
    #   triggers source  guard            dest  action      rules
    Row("wait",  "*",    has_no_wait,     None, None,       ()),
    Row("wait",  "open", has_just_opened, None, apply_wait, (r.WAIT_SETS_COOLDOWN,)),
    Row("wait",  "*",    None,            None, None,       (r.WAIT_IGNORED,)),
)
# fmt: on
TABLE = OptionTable(
    lambda settings: True, ROWS, FollowUp("wait", lambda trigger, row: trigger == "fail")
)
