"""The options. Each module holds one option's guards, actions and rows.

So that options combine, one event can run further, internal triggers, in this order:

    record     after `slow_calls` has marked an `ok` or a `fail` as slow; adds it as a result
    evaluate   after a result is added to the window or the round; decides the next state
    opened     after an opening; applies the backoff
    wait       after a `fail`; applies its wait

A row names `record` or `evaluate` in its column `then`. The other two are a `FollowUp`.
"""

from ..row import OptionTable
from ..rules import Option
from . import (
    backoff,
    evaluate_on_success,
    margin,
    probes,
    reset,
    slow_calls,
    time_window,
    wait,
    window,
)

# In order of precedence: the first three override rows of `window` and `probes`.
OPTION_TABLES: frozendict[Option, OptionTable] = frozendict(
    {
        "slow_calls": slow_calls.TABLE,
        "evaluate_on_success": evaluate_on_success.TABLE,
        "time_window": time_window.TABLE,
        "window": window.TABLE,
        "margin": margin.TABLE,
        "probes": probes.TABLE,
        "backoff": backoff.TABLE,
        "wait": wait.TABLE,
        "reset": reset.TABLE,
    }
)
