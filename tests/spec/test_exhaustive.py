"""Every reachable state at small settings: the core, each option, and their combinations."""

from itertools import product

import pytest

from breaker_spec import TABLE, core, rules
from breaker_spec.options import backoff, window
from breaker_spec.properties import PROPERTIES
from breaker_spec.properties.options import check_window_decides
from tests.spec.exhaustive import Scope, explore_scope
from tests.spec.faults import build_spec_class, plant_fault_in_reference, replace_rows

TIMEOUTS = ({}, {"probe_timeout": 1}, {"probe_timeout": 2})
BASE = {"threshold": 2, "cooldown": 2}
MINIMAL = {"threshold": 1, "cooldown": 1}
MARGIN = {"margin": 1}
WINDOW = {"window": 3, "min_calls": 2, "failure_percent": 50}
PROBES = {"probes": 2, "probes_at_once": 2, "probe_failure_percent": 50}
BACKOFF = {"backoff_percent": 250, "max_cooldown": 3}
TIME_WINDOW = {"window_duration": 3, "bucket_duration": 2, "min_calls": 2, "failure_percent": 50}
SLOW_CALLS = {"window": 2, "min_calls": 2, "slow_call_duration": 1, "slow_call_percent": 50}

CORE_SCOPES = [
    Scope({"threshold": threshold, "cooldown": cooldown} | timeout, max_in_flight=2, kill=True)
    for threshold, cooldown, timeout in product((1, 2, 3), (0, 1, 2), TIMEOUTS)
]
OPTION_SCOPES = [
    Scope(BASE | {"margin": 2}, max_in_flight=4),
    Scope(BASE | {"window": 3}, max_in_flight=2),
    Scope(BASE | {"window": 4, "min_calls": 3, "failure_percent": 60}, max_in_flight=2),
    Scope(MINIMAL | {"probe_timeout": 2, "probes": 3, "probes_at_once": 2}),
    Scope(MINIMAL | {"probes": 4, "probes_at_once": 3, "probe_failure_percent": 50}),
    Scope(BASE | {"backoff_percent": 175, "max_cooldown": 6}, max_in_flight=2),
    Scope(BASE, waits=(0, 1, 3), max_in_flight=2),
    Scope(BASE, reset=True, kill=True),
    Scope(MINIMAL | TIME_WINDOW, max_in_flight=1, max_results=4, kill=True, reset=True),
    Scope(MINIMAL | TIME_WINDOW | {"evaluate_on_success": 0}, max_in_flight=1, max_results=3),
    Scope(BASE | {"window": 3, "window_duration": 2}, max_in_flight=1),
    Scope(BASE | SLOW_CALLS, max_in_flight=2),
    Scope(BASE | SLOW_CALLS | TIMEOUTS[1] | {"probes": 2, "window_duration": 2}, max_in_flight=1),
]
COMBINED_SCOPES = [
    Scope(MINIMAL | TIMEOUTS[1] | counting | probes | growth, 1, 3, True, True, waits=(0,))
    for counting, probes, growth in product(
        ({}, MARGIN, WINDOW, TIME_WINDOW, SLOW_CALLS), ({}, PROBES), ({}, BACKOFF)
    )
]


def explore_scopes(scopes):
    """Returns the rows that fired, the properties that applied, and a summary."""
    state_counts, edge_counts, rows, properties = zip(*map(explore_scope, scopes), strict=True)
    summary = (
        f"{sum(state_counts):,} states and {sum(edge_counts):,} edges at {len(scopes)} configs"
    )
    return set().union(*rows), set().union(*properties), summary


def test_the_core_and_each_option(evidence):
    rows, properties, summary = explore_scopes(CORE_SCOPES + OPTION_SCOPES)
    assert [row for row in TABLE if row not in rows] == []
    assert properties == set(PROPERTIES)
    evidence(
        f"3. Exhaustive search: {summary}; all {len(TABLE)} rows fire, the properties hold, and"
        " the reference agrees."
    )


@pytest.mark.parametrize("scope", COMBINED_SCOPES[3::4])
def test_probes_and_backoff_with_each_way_to_count(scope):
    assert explore_scope(scope).state_count > 100


@pytest.mark.slow
@pytest.mark.parametrize("scope", CORE_SCOPES + COMBINED_SCOPES)
def test_one_more_call_in_flight(scope):
    larger = scope._replace(max_in_flight=scope.max_in_flight + 1)
    assert explore_scope(larger).state_count > explore_scope(scope).state_count


def set_time_since_opening(breaker, event):
    event.retry_after = event.now - breaker.opened_at + 1


def kill_and_clear_failures(breaker, event):
    breaker.killed, breaker.failure_count = True, 0


def add_and_cap_failures(breaker, event):
    window.add_to_window(breaker, event)
    breaker.failure_count = min(breaker.failure_count, 1)


# For each property: the rule whose rows are changed, the change, and the options that expose it.
# fmt: off
FAULTS = {
    "no_call_while_killed": (rules.KILLED_SKIPS, {"action": core.admit_call}, {}),
    "kill_switch_changes_nothing_else":
        (rules.SWITCH_IS_A_FLAG, {"action": kill_and_clear_failures}, {}),
    "healthy_calls_are_admitted": (rules.CLOSED_ADMITS, {"action": None}, {}),
    "opens_exactly_at_threshold": (rules.THRESHOLD_OPENS, {"guard": None}, {}),
    "no_call_during_cooldown": (rules.COOLDOWN_SKIPS, {"action": core.admit_call}, {}),
    "no_second_probe": (rules.ONE_PROBE, {"action": core.admit_probe}, {}),
    "first_result_decides": (rules.PROBE_CLOSES, {"dest": None}, {}),
    "stale_result_changes_nothing": (rules.STALE_IGNORED, {"action": core.count_failure}, {}),
    "retry_after_is_true": (rules.COOLDOWN_SKIPS, {"action": set_time_since_opening}, {}),
    "healthy_service_closes_it": (rules.SLOT_IS_FREED, {"action": None}, {}),
    "core_is_unchanged_without_options":
        (rules.WINDOW_COUNTS, {"option": None, "action": None, "then": None}, {}),
    "margin_raises_threshold": (rules.MARGIN_CAPPED, {"dest": None}, MARGIN),
    "window_decides": (rules.WINDOW_SLIDES, {"action": add_and_cap_failures}, WINDOW),
    "round_admits_while_it_has_room": (rules.ROUND_IS_FULL, {"action": core.admit_probe}, PROBES),
    "round_decides": (rules.EXACT_PROBE_PERCENT, {"dest": "closed"}, PROBES),
    "opening_lasts_wait_or_backoff":
        (rules.BACKOFF_CAPPED, {"action": backoff.grow_backoff}, BACKOFF),
    "reset_restores_initial_state": (rules.RESET_CLOSES, {"action": None}, {}),
    "failing_service_opens_it": (rules.WINDOW_NEEDS_CALLS, {"guard": None}, WINDOW),
    "slow_calls_open_it": (rules.EXACT_SLOW, {"action": None}, SLOW_CALLS),
    "healthy_service_closes_any_round": (rules.ABANDON_MAKES_ROOM, {"action": None}, PROBES),
}
# fmt: on


@pytest.mark.parametrize("check_property", PROPERTIES)
def test_each_property_fails_on_a_planted_fault(check_property):
    rule, fields, options = FAULTS[check_property.__name__.removeprefix("check_")]
    scope = Scope(BASE | options, kill=True, reset=True)
    with pytest.raises(AssertionError, match=f"{check_property.__name__} fails"):
        explore_scope(scope, replace_rows(rule, **fields), [check_property], with_reference=False)


def test_a_result_that_never_expires_violates_a_property():
    spec_class = replace_rows(rules.EXACT_DURATION, action=window.add_to_window)
    scope = Scope(MINIMAL | TIME_WINDOW, max_in_flight=1, max_results=3)
    with pytest.raises(AssertionError, match="check_window_decides fails"):
        explore_scope(scope, spec_class, [check_window_decides], with_reference=False)


def test_a_missing_row_is_caught():
    spec_class = build_spec_class(row for row in TABLE if rules.ABANDON_IGNORED not in row.rules)
    with pytest.raises(LookupError, match="no row for abandon"):
        explore_scope(Scope(BASE), spec_class)


def test_a_faulty_reference_is_caught(monkeypatch):
    plant_fault_in_reference(monkeypatch)
    with pytest.raises(AssertionError, match="the reference gives"):
        explore_scope(Scope(BASE | TIMEOUTS[1]))
