"""The rules by name. The rows in `table.py` and `options/` state when each applies."""

from typing import Literal, NamedTuple, get_args

Option = Literal[
    "margin",
    "window",
    "probes",
    "backoff",
    "wait",
    "reset",
    "time_window",
    "evaluate_on_success",
    "slow_calls",
]
OPTIONS: tuple[Option, ...] = get_args(Option)


class Rule(NamedTuple):
    name: str  # permanent: traces, reports and known-deviation files refer to it
    level: Literal["core", "overlap", "options"]
    sentence: str


# fmt: off
KILLED_SKIPS = Rule("killed-skips", "core",
    "While the kill switch is on, every call is skipped, in any state and for any length of time.")
CLOSED_ADMITS = Rule("closed-admits", "core",
    "A closed breaker admits every call.")
COOLDOWN_SKIPS = Rule("cooldown-skips", "core",
    "An open breaker skips calls until the cooldown is over. A skipped call changes nothing.")
RETRY_AFTER = Rule("retry-after-is-time-left", "core",
    "A call skipped by the cooldown gets the remaining ticks as `retry_after`. No other call does.")
EXACT_COOLDOWN = Rule("exact-cooldown-is-enough", "core",
    "A call that begins exactly when the cooldown ends is admitted as the probe.")
COOLDOWN_OVER = Rule("cooldown-over-probes", "core",
    "The first call after the cooldown makes the breaker half-open and is admitted as the probe.")
ONE_PROBE = Rule("one-probe-at-a-time", "overlap",
    "While a probe is live, other calls are skipped and change nothing.")
SLOT_IS_FREED = Rule("abandoned-probe-frees-slot", "overlap",
    "If the newest probe is abandoned, the breaker stays half-open and admits the next call.")
EXACT_TIMEOUT = Rule("exact-timeout-is-overdue", "overlap",
    "A probe that has been in flight for exactly `probe_timeout` ticks has timed out.")
OVERDUE_REPLACED = Rule("overdue-probe-is-replaced", "overlap",
    "If the newest probe has timed out, the next call is admitted and becomes the newest probe.")
STALE_IGNORED = Rule("stale-result-is-ignored", "overlap",
    "The end of a call changes nothing if the breaker has opened or closed since it began.")
SUCCESS_RESETS = Rule("success-resets-count", "core",
    "A success while closed sets the failure count to 0.")
THRESHOLD_OPENS = Rule("threshold-opens", "core",
    "The breaker opens after `threshold` consecutive failures, however far apart they are.")
FAILURE_COUNTS = Rule("failure-counts", "core",
    "A failure below the threshold adds 1 to the count and leaves the breaker closed.")
LATE_VERDICT = Rule("overdue-verdict-counts", "overlap",
    "The result of a timed-out probe still counts, even if the probe has been replaced.")
PROBE_CLOSES = Rule("probe-success-closes", "core",
    "One successful probe closes the breaker, with a count of 0.")
PROBE_REOPENS = Rule("probe-failure-reopens", "core",
    "One failed probe reopens the breaker, and the cooldown restarts when that probe ends.")
ABANDON_IGNORED = Rule("abandon-changes-nothing", "overlap",
    "An abandon is not a result: it changes neither the state nor the failure count.")
SWITCH_IS_A_FLAG = Rule("kill-switch-is-a-flag", "core",
    "The kill switch only skips new calls. It changes no state, count, timer or call in flight.")

MARGIN_DELAYS = Rule("margin-delays-opening", "options",
    "Each other call that is in flight and not stale raises the threshold by 1, up to `margin`.")
MARGIN_CAPPED = Rule("margin-is-capped", "options",
    "`threshold + margin` consecutive failures open the breaker, however many calls are in flight.")
MARGIN_OPENS = Rule("raised-threshold-opens", "options",
    "The breaker opens when a failure brings the count to the raised threshold or above it.")

WINDOW_COUNTS = Rule("verdict-enters-window", "options",
    "While closed, each result enters the window as it ends, and a success clears nothing.")
WINDOW_SLIDES = Rule("full-window-drops-oldest", "options",
    "A result that enters a full window evicts the oldest one.")
WINDOW_STARTS_EMPTY = Rule("window-starts-empty", "options",
    "After a closing the window is empty: it holds no earlier result and no probe.")
WINDOW_NEEDS_THRESHOLD = Rule("window-needs-threshold", "options",
    "Fewer than `threshold` failures in the window do not open the breaker.")
WINDOW_NEEDS_PERCENT = Rule("window-needs-percent", "options",
    "A failure rate below `failure_percent` does not open the breaker.")
WINDOW_NEEDS_CALLS = Rule("window-needs-min-calls", "options",
    "A window with fewer than `min_calls` results leaves the breaker closed.")
WINDOW_OPENS = Rule("window-opens", "options",
    "The breaker opens when the window reaches `threshold`, `min_calls` and any `failure_percent`.")
EXACT_PERCENT = Rule("exact-percent-opens", "options",
    "A failure rate of exactly `failure_percent` is enough. The rate is not rounded.")
SUCCESS_OPENS = Rule("success-can-open", "options",
    "The window is also evaluated after a success, so a success can open the breaker.")

ROUND_ADMITS = Rule("round-admits-probes", "options",
    "While half-open, a call is admitted as a probe if `probes` and `probes_at_once` allow it.")
ROUND_IS_FULL = Rule("full-round-skips", "options",
    "A call is skipped while the round's results and live probes add up to `probes` or more.")
PROBES_AT_ONCE = Rule("probes-at-once-skips", "options",
    "A call is skipped while `probes_at_once` probes are live.")
OVERDUE_MAKES_ROOM = Rule("overdue-probe-makes-room", "options",
    "Each probe times out `probe_timeout` ticks after it began, and is then no longer live.")
ABANDON_MAKES_ROOM = Rule("abandoned-probe-makes-room", "options",
    "An abandoned probe stops being live, and adds no result to the round.")
ROUND_GOES_ON = Rule("round-goes-on", "options",
    "Half-open lasts until the round has `probes` results, unless a failure ends it early.")
FAILURE_ENDS_ROUND = Rule("first-failure-ends-round", "options",
    "Without `probe_failure_percent`, the round's first failure reopens the breaker.")
ROUND_REOPENS = Rule("round-reopens", "options",
    "A complete round reopens the breaker if at least `probe_failure_percent` of it failed.")
EXACT_PROBE_PERCENT = Rule("exact-probe-percent-reopens", "options",
    "A failure rate of exactly `probe_failure_percent` is enough. The rate is not rounded.")
ROUND_CLOSES = Rule("round-closes", "options",
    "A complete round closes the breaker, unless too many of its probes failed or were slow.")

BACKOFF_GROWS = Rule("backoff-grows", "options",
    "Each reopening multiplies the cooldown by `backoff_percent / 100`, rounded down.")
BACKOFF_CAPPED = Rule("backoff-is-capped", "options",
    "The backoff stops at `max_cooldown`, and stays there.")
BACKOFF_STARTS_OVER = Rule("backoff-starts-over", "options",
    "An opening from closed lasts `cooldown` ticks, however far the backoff had grown.")

WAIT_SETS_COOLDOWN = Rule("wait-sets-cooldown", "options",
    "If the failure that opens or reopens the breaker has a `wait`, it replaces that cooldown.")
WAIT_IGNORED = Rule("other-waits-are-ignored", "options",
    "A wait on a failure that does not open or reopen the breaker has no effect, now or later.")

RESET_CLOSES = Rule("reset-closes", "options",
    "A reset in any state is a closing: all counts are 0, and every call in flight is stale.")
RESET_KEEPS_SWITCH = Rule("reset-keeps-kill-switch", "options",
    "A reset leaves the kill switch unchanged.")

RESULTS_EXPIRE = Rule("old-results-expire", "options",
    "A result leaves the window once its timestamp is `window_duration` or more ticks old.")
EXACT_DURATION = Rule("exact-duration-expires", "options",
    "A result whose timestamp is exactly `window_duration` ticks old has expired.")
RESULTS_STAY = Rule("recent-results-stay", "options",
    "A result stays in the window until it expires or is evicted, or the breaker opens or closes.")

SUCCESS_NOT_EVALUATED = Rule("success-is-not-evaluated", "options",
    "With `evaluate_on_success` 0, a success enters the window but cannot open the breaker.")

SLOW_RESULT = Rule("long-call-is-slow", "options",
    "A result is slow if its call lasted `slow_call_duration` or more. Its outcome is unchanged.")
EXACT_SLOW = Rule("exact-duration-is-slow", "options",
    "A call that lasted exactly `slow_call_duration` is slow.")
SLOW_OPENS = Rule("slow-calls-open", "options",
    "The breaker opens when the window reaches `min_calls` and at least "
    "`slow_call_percent` is slow.")
SLOW_ROUND_REOPENS = Rule("slow-round-reopens", "options",
    "A complete round reopens the breaker if at least `slow_call_percent` of it was slow.")
EXACT_SLOW_PERCENT = Rule("exact-slow-percent-opens", "options",
    "Exactly `slow_call_percent` is enough, in a window or a round. The rate is not rounded.")
# fmt: on
