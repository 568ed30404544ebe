"""What the checker knows about each rule beyond the spec. A new rule needs a row here."""

from collections.abc import Collection, Sequence
from enum import Flag, auto
from typing import NamedTuple

from breaker_spec import OPTION_OF, Rule
from breaker_spec import rules as r


class Trait(Flag):
    NONE = 0
    UNAVOIDABLE = auto()  # nearly every trace needs it, so it is never excluded from generation
    PLAIN = auto()  # shrinking may introduce it; any other rule could expose a different fault
    SPECIAL = auto()  # shrinking tries to remove it
    INCIDENTAL = auto()  # no trace needs it to reach a state, so it is at fault if it remains
    COUNTS = auto()  # it precedes a transition, and is a candidate only at the latest result
    OPENS = auto()
    DURATION = auto()  # it determines how long the breaker stays open
    SHARED = auto()  # it belongs to no option, but a fault in it may need an option to show
    AFTER_CLOSING = auto()  # it says what a closing discards, and a reset is a closing
    MAIN = auto()  # it is at fault if the trace needs its option, but fires none of its rules


class Facts(NamedTuple):
    traits: Trait = Trait.NONE
    features: str = ""  # those that a trace needs to show the rule, besides the rule's option
    case_of: Sequence[Rule] = ()  # a fault in one of these implies a fault in this rule


T = Trait
# Of the rules in a shrunk trace, the last in this table is blamed. The others only lead up to it.
# fmt: off
FACTS = frozendict({
    r.CLOSED_ADMITS:          Facts(T.UNAVOIDABLE | T.PLAIN),
    r.FAILURE_COUNTS:         Facts(T.UNAVOIDABLE | T.PLAIN | T.COUNTS),
    r.THRESHOLD_OPENS:        Facts(T.UNAVOIDABLE | T.PLAIN | T.OPENS),
    r.WINDOW_COUNTS:          Facts(T.UNAVOIDABLE | T.PLAIN | T.MAIN),
    r.WINDOW_NEEDS_THRESHOLD: Facts(T.UNAVOIDABLE | T.PLAIN | T.COUNTS),
    r.WINDOW_NEEDS_PERCENT:   Facts(T.PLAIN | T.COUNTS),
    r.WINDOW_NEEDS_CALLS:     Facts(T.PLAIN | T.COUNTS),
    r.SUCCESS_NOT_EVALUATED:  Facts(T.PLAIN | T.COUNTS | T.MAIN),
    r.WINDOW_OPENS:           Facts(T.UNAVOIDABLE | T.PLAIN | T.OPENS),
    r.MARGIN_DELAYS:          Facts(T.PLAIN | T.COUNTS, "overlap"),
    r.MARGIN_OPENS:           Facts(T.PLAIN | T.OPENS | T.MAIN, "overlap"),
    r.COOLDOWN_SKIPS:         Facts(T.PLAIN | T.INCIDENTAL | T.DURATION),
    r.RETRY_AFTER:            Facts(T.PLAIN | T.DURATION, "retry_after"),
    r.MARGIN_CAPPED:          Facts(T.SPECIAL, "overlap", [r.MARGIN_OPENS]),
    r.SUCCESS_OPENS:          Facts(T.SPECIAL, "", [r.WINDOW_OPENS]),
    r.EXACT_PERCENT:          Facts(T.SPECIAL | T.PLAIN, "", [r.WINDOW_OPENS]),
    r.WINDOW_SLIDES:          Facts(T.SPECIAL),
    r.RESULTS_STAY:           Facts(T.SPECIAL | T.PLAIN | T.MAIN),
    r.RESULTS_EXPIRE:         Facts(T.SPECIAL),
    r.EXACT_DURATION:         Facts(T.SPECIAL | T.PLAIN, "", [r.RESULTS_EXPIRE]),
    r.SUCCESS_RESETS:         Facts(T.SHARED),
    r.COOLDOWN_OVER:          Facts(T.UNAVOIDABLE | T.PLAIN),
    r.EXACT_COOLDOWN:         Facts(T.SPECIAL | T.PLAIN, "", [r.COOLDOWN_OVER]),
    r.ONE_PROBE:              Facts(T.INCIDENTAL, "overlap"),
    r.ROUND_ADMITS:           Facts(T.UNAVOIDABLE | T.PLAIN | T.COUNTS),
    r.ROUND_GOES_ON:          Facts(T.PLAIN | T.COUNTS | T.MAIN),
    r.PROBES_AT_ONCE:         Facts(T.INCIDENTAL, "overlap"),
    r.ROUND_IS_FULL:          Facts(T.INCIDENTAL, "overlap"),
    r.PROBE_CLOSES:           Facts(),
    r.ROUND_CLOSES:           Facts(),
    r.PROBE_REOPENS:          Facts(T.OPENS),
    r.FAILURE_ENDS_ROUND:     Facts(T.OPENS),
    r.ROUND_REOPENS:          Facts(T.OPENS),
    r.EXACT_PROBE_PERCENT:    Facts(T.SPECIAL, "", [r.ROUND_REOPENS]),
    r.WINDOW_STARTS_EMPTY:    Facts(T.AFTER_CLOSING),
    r.SLOW_RESULT:            Facts(T.SPECIAL | T.MAIN, "overlap"),
    r.SLOW_OPENS:             Facts(T.OPENS, "overlap", [r.SLOW_RESULT]),
    r.SLOW_ROUND_REOPENS:     Facts(T.OPENS, "overlap", [r.SLOW_RESULT]),
    r.EXACT_SLOW_PERCENT:     Facts(T.SPECIAL | T.PLAIN, "overlap",
                                    [r.SLOW_RESULT, r.SLOW_OPENS, r.SLOW_ROUND_REOPENS]),
    r.EXACT_SLOW:             Facts(T.SPECIAL | T.PLAIN, "overlap", [r.SLOW_RESULT]),
    r.BACKOFF_GROWS:          Facts(T.PLAIN | T.DURATION | T.MAIN),
    r.BACKOFF_CAPPED:         Facts(T.SPECIAL | T.DURATION),
    r.BACKOFF_STARTS_OVER:    Facts(T.SPECIAL | T.DURATION | T.AFTER_CLOSING),
    r.OVERDUE_REPLACED:       Facts(T.PLAIN, "overlap probe_timeout"),
    r.OVERDUE_MAKES_ROOM:     Facts(T.PLAIN, "overlap probe_timeout"),
    r.EXACT_TIMEOUT:          Facts(T.SPECIAL | T.PLAIN | T.SHARED, "overlap probe_timeout",
                                    [r.OVERDUE_REPLACED, r.OVERDUE_MAKES_ROOM]),
    r.SLOT_IS_FREED:          Facts(T.NONE, "abandon"),
    r.ABANDON_MAKES_ROOM:     Facts(T.NONE, "abandon"),
    r.LATE_VERDICT:           Facts(T.SHARED, "overlap probe_timeout"),
    r.ABANDON_IGNORED:        Facts(T.INCIDENTAL, "abandon"),
    r.STALE_IGNORED:          Facts(T.INCIDENTAL | T.AFTER_CLOSING, "overlap"),
    r.KILLED_SKIPS:           Facts(T.NONE, "kill_switch"),
    r.SWITCH_IS_A_FLAG:       Facts(T.INCIDENTAL, "kill_switch"),
    r.WAIT_SETS_COOLDOWN:     Facts(T.INCIDENTAL | T.MAIN),
    r.WAIT_IGNORED:           Facts(T.INCIDENTAL),
    r.RESET_CLOSES:           Facts(T.INCIDENTAL | T.MAIN),
    r.RESET_KEEPS_SWITCH:     Facts(T.INCIDENTAL, "kill_switch", [r.RESET_CLOSES]),
})
# fmt: on

RANK = frozendict((rule, index) for index, rule in enumerate(FACTS))
BOUNDARY_RULES = frozenset(rule for rule in FACTS if rule.name.startswith("exact-"))


def get_rules_with(trait: Trait) -> frozenset[Rule]:
    return frozenset(rule for rule, facts in FACTS.items() if trait in facts.traits)


UNAVOIDABLE = get_rules_with(Trait.UNAVOIDABLE)
PLAIN = get_rules_with(Trait.PLAIN)
SPECIAL = get_rules_with(Trait.SPECIAL)
INCIDENTAL = get_rules_with(Trait.INCIDENTAL)
COUNTS = get_rules_with(Trait.COUNTS)
OPENS = get_rules_with(Trait.OPENS)
DURATION = get_rules_with(Trait.DURATION)
SHARED = get_rules_with(Trait.SHARED)
AFTER_CLOSING = get_rules_with(Trait.AFTER_CLOSING)
MAIN = get_rules_with(Trait.MAIN)


def find_missing_features(rule: Rule, features: Collection[str]) -> list[str]:
    """Returns the features that a trace needs to show `rule` and that `features` lacks."""
    option = OPTION_OF.get(rule)
    if option == "window" and rule is not r.WINDOW_SLIDES and "time_window" in features:
        option = None  # both kinds of window share these rules
    required = [option, *FACTS[rule].features.split()]
    return [feature for feature in required if feature and feature not in features]
