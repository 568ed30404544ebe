"""The state key covers every field, merges only equivalent states, and keeps a search finite."""

from copy import copy
from dataclasses import fields

import pytest

from breaker_spec import BreakerState, Spec, Ticket, Window, get_deadlines, get_state_key

# For each field: a state in which it matters, and a value other than the initial one.
FIELD_CHANGES = {
    "state": ("closed", "half_open"),
    "killed": ("closed", True),
    "failure_count": ("closed", 1),
    "opened_at": ("open", 1),
    "open_duration": ("open", 1),
    "generation": ("closed", 2),
    "probes_in_flight": ("half_open", (Ticket(0, 1, 0),)),
    "in_flight_count": ("closed", 1),
    "window": ("closed", Window("o")),
    "round_result_count": ("half_open", 1),
    "round_failure_count": ("half_open", 1),
    "round_slow_count": ("half_open", 1),
    "backoff_duration": ("open", 1),
}
# The settings are constant, and `admitted_count` only makes tickets distinct.
IRRELEVANT_FIELDS = {"settings", "admitted_count"}

SCOPES = {
    "margin": {"margin": 1, "probe_timeout": 1, "backoff_percent": 200, "max_cooldown": 2},
    "time_window": {"window_duration": 3, "bucket_duration": 2, "min_calls": 2},
    "both_limits": {"window": 2, "window_duration": 2, "failure_percent": 60},
    "slow_calls": {"window": 2, "slow_call_duration": 1, "slow_call_percent": 60, "probes": 2},
}


def test_every_field_is_accounted_for():
    assert {each.name for each in fields(BreakerState)} == FIELD_CHANGES.keys() | IRRELEVANT_FIELDS


@pytest.mark.parametrize("name", FIELD_CHANGES)
def test_each_field_affects_the_key(name):
    spec = Spec(threshold=2, cooldown=0, window=2)
    spec.state, value = FIELD_CHANGES[name]
    changed = copy(spec)
    setattr(changed, name, value)
    assert get_state_key(changed, 0) != get_state_key(spec, 0)


def generate_successors(spec, now, in_flight):
    """Yields the answer and the next (spec, now, in_flight) for each possible event."""
    yield None, (spec, now + 1, in_flight)
    if len(in_flight) < 2:
        ticket, *answer = (after := copy(spec)).begin(now)
        yield (bool(ticket), *answer), (after, now, (*in_flight, ticket) if ticket else in_flight)
    for ticket in in_flight:
        others = tuple(other for other in in_flight if other != ticket)
        for outcome in ("ok", "fail", "abandon"):
            yield (after := copy(spec)).end(now, ticket, outcome), (after, now, others)


def assert_bisimulation(settings, get_key):
    """Explores all keys, and checks that states with one key have the same successors."""
    successors_by_key, queue = {}, [(Spec(2, 1, **settings), 0, ())]
    for node in queue:
        successors = list(generate_successors(*node))
        summary = [(answer, get_key(*successor)) for answer, successor in successors]
        if (key := get_key(*node)) in successors_by_key:
            assert summary == successors_by_key[key], "states with one key behave differently"
        else:
            successors_by_key[key] = summary
            queue += (successor for _, successor in successors)
            assert len(successors_by_key) < 2000, "the keys are not finite"


@pytest.mark.parametrize("scope", SCOPES)
def test_states_with_equal_keys_are_equivalent(scope):
    assert_bisimulation(SCOPES[scope], get_state_key)


def test_a_key_without_the_ages_of_calls_is_rejected():
    def get_faulty_key(spec, now, in_flight):
        return get_state_key(spec, now, [each._replace(began_at=now) for each in in_flight])

    with pytest.raises(AssertionError, match="behave differently"):
        assert_bisimulation(SCOPES["slow_calls"], get_faulty_key)


def test_deadlines_include_expiries_and_slow_calls():
    spec = Spec(2, 10, window_duration=20, bucket_duration=5, slow_call_duration=4)
    spec.end(7, spec.begin(7).ticket, "fail")
    ticket = spec.begin(8).ticket
    assert get_deadlines(spec, [ticket]) == [8 + 4, 5 + 20]
    spec.end(9, spec.begin(9).ticket, "fail")
    assert get_deadlines(spec, [ticket]) == [9 + 10]
