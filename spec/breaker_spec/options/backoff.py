"""Backoff: each reopening lasts longer than the opening before it, up to `max_cooldown`.

The trigger `opened` follows every row that opens the breaker, and adjusts `open_duration`.
"""

from .. import rules as r
from ..row import FollowUp, OptionTable, Row
from ..state import BreakerState, Event


def was_closed(breaker: BreakerState, event: Event) -> bool:
    return event.source == "closed"


def was_closed_after_backoff(breaker: BreakerState, event: Event) -> bool:
    return was_closed(breaker, event) and breaker.backoff_duration > breaker.settings.cooldown


def get_next_backoff(breaker: BreakerState, event: Event) -> int:
    return breaker.backoff_duration * breaker.settings.backoff_percent // 100


def exceeds_max_cooldown(breaker: BreakerState, event: Event) -> bool:
    assert breaker.settings.max_cooldown is not None
    return get_next_backoff(breaker, event) > breaker.settings.max_cooldown


def start_backoff(breaker: BreakerState, event: Event) -> None:
    breaker.backoff_duration = breaker.settings.cooldown


def grow_backoff(breaker: BreakerState, event: Event) -> None:
    breaker.open_duration = breaker.backoff_duration = get_next_backoff(breaker, event)


def cap_backoff(breaker: BreakerState, event: Event) -> None:
    assert breaker.settings.max_cooldown is not None
    breaker.open_duration = breaker.backoff_duration = breaker.settings.max_cooldown


# fmt: off
ROWS = (
    #   triggers  source  guard                     dest  action         rules
    Row("opened", "open", was_closed_after_backoff, None, start_backoff, (r.BACKOFF_STARTS_OVER,)),
    Row("opened", "open", was_closed,               None, start_backoff, ()),
    Row("opened", "open", exceeds_max_cooldown,     None, cap_backoff,   (r.BACKOFF_CAPPED,)),
    Row("opened", "open", None,                     None, grow_backoff,  (r.BACKOFF_GROWS,)),
)
# fmt: on
TABLE = OptionTable(
    lambda settings: settings.max_cooldown is not None,
    ROWS,
    FollowUp("opened", lambda trigger, row: row.dest == "open"),
)
