"""The transition table.

Theory of operation
-------------------
A breaker is closed, open or half-open. It receives six triggers: a call's `begin`; its end, as
`ok`, `fail` or `abandon`; and an operator's `kill` and `resume`. Each carries the current tick.
There is no timer, so time alone changes nothing.

For each trigger, the first row whose `source` and `guard` match runs its `action` and moves the
breaker to `dest`, if it has one. A call that no action admits is skipped. Guards and actions are
in `core.py`, and the last column refers to `rules.py`. A row that differs from the next only in its
guard and rules gives a special case its own rule, so that a report can name it.

Every opening and closing starts a new generation. An admitted call holds a ticket with the
generation in which it began, and is stale in any later one.

The core rows need no option. Those with the source "*" (any state) precede every other row, so the
kill switch and the test for a stale call always apply. An enabled option inserts its rows, from
`options/`, between those and the other core rows.
"""

from . import core as c
from . import rules as r
from .options import OPTION_TABLES
from .row import Row
from .settings import Settings

# ruff: noqa: E501
# fmt: off
CORE_ROWS = (
    #   triggers           source       guard                  dest         action                 rules
    Row("begin",           "*",         c.is_killed,           None,        None,                  (r.KILLED_SKIPS,)),
    Row("begin",           "closed",    None,                  None,        c.admit_call,          (r.CLOSED_ADMITS,)),
    Row("begin",           "open",      c.is_cooldown_active,  None,        c.set_retry_after,     (r.COOLDOWN_SKIPS, r.RETRY_AFTER)),
    Row("begin",           "open",      c.is_at_cooldown_end,  "half_open", c.admit_probe,         (r.EXACT_COOLDOWN, r.COOLDOWN_OVER)),
    Row("begin",           "open",      None,                  "half_open", c.admit_probe,         (r.COOLDOWN_OVER,)),
    Row("begin",           "half_open", c.is_slot_free,        None,        c.admit_probe,         (r.SLOT_IS_FREED,)),
    Row("begin",           "half_open", c.has_live_probe,      None,        None,                  (r.ONE_PROBE,)),
    Row("begin",           "half_open", c.is_at_probe_timeout, None,        c.admit_probe,         (r.EXACT_TIMEOUT, r.OVERDUE_REPLACED)),
    Row("begin",           "half_open", None,                  None,        c.admit_probe,         (r.OVERDUE_REPLACED,)),
    Row("ok fail abandon", "*",         c.is_stale,            None,        None,                  (r.STALE_IGNORED,)),
    Row("ok",              "closed",    None,                  None,        c.clear_failures,      (r.SUCCESS_RESETS,)),
    Row("fail",            "closed",    c.reaches_threshold,   "open",      c.start_cooldown,      (r.THRESHOLD_OPENS,)),
    Row("fail",            "closed",    None,                  None,        c.count_failure,       (r.FAILURE_COUNTS,)),
    Row("abandon",         "closed",    None,                  None,        None,                  (r.ABANDON_IGNORED,)),
    Row("ok",              "half_open", c.has_timed_out,       "closed",    c.start_generation,    (r.LATE_VERDICT, r.PROBE_CLOSES)),
    Row("ok",              "half_open", None,                  "closed",    c.start_generation,    (r.PROBE_CLOSES,)),
    Row("fail",            "half_open", c.has_timed_out,       "open",      c.start_cooldown,      (r.LATE_VERDICT, r.PROBE_REOPENS)),
    Row("fail",            "half_open", None,                  "open",      c.start_cooldown,      (r.PROBE_REOPENS,)),
    Row("abandon",         "half_open", c.holds_slot,          None,        c.free_slot,           (r.SLOT_IS_FREED,)),
    Row("abandon",         "half_open", None,                  None,        None,                  (r.ABANDON_IGNORED,)),
    Row("kill",            "*",         None,                  None,        c.enable_kill_switch,  (r.SWITCH_IS_A_FLAG,)),
    Row("resume",          "*",         None,                  None,        c.disable_kill_switch, (r.SWITCH_IS_A_FLAG,)),
)
# fmt: on
# Every call that ends while the breaker is open is stale, so "open" needs no row for an end.

# All rows, in order of precedence.
TABLE = (
    *(row for row in CORE_ROWS if row.source == "*"),
    *(row._replace(option=name) for name, table in OPTION_TABLES.items() for row in table.rows),
    *(row for row in CORE_ROWS if row.source != "*"),
)


def get_enabled_options(settings: Settings) -> frozenset[r.Option]:
    return frozenset(name for name, table in OPTION_TABLES.items() if table.is_enabled(settings))


def select_deciding_rows(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Omits each row that only names a special case of the unguarded row after it."""
    selected: list[Row] = []
    for row in reversed(rows):
        if not selected or row._replace(guard=None, rules=()) != selected[-1]._replace(rules=()):
            selected.append(row)
    return tuple(reversed(selected))


def _map_rules_to_options() -> frozendict[r.Rule, r.Option]:
    """A rule that several options use belongs to the first of them in OPTIONS."""
    owners: dict[r.Rule, r.Option] = {}
    for option in r.OPTIONS:
        for rule in (rule for row in OPTION_TABLES[option].rows for rule in row.rules):
            if rule.level == "options":
                owners.setdefault(rule, option)
    return frozendict(owners)


DECIDING_ROWS = select_deciding_rows(TABLE)  # these give the same answers as TABLE
OPTION_OF = _map_rules_to_options()
RULES = frozendict(
    (rule.name, rule) for rule in (*(rule for row in CORE_ROWS for rule in row.rules), *OPTION_OF)
)
