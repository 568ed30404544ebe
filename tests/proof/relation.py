"""The relation between the spec's state and the core's, and between their tickets for one call."""

from itertools import pairwise
from typing import NamedTuple

from z3 import And, If, Implies, Not, Or

import breaker_spec
from breaker_reference import _state as core
from tests.proof.formulas import formula
from tests.proof.opaque_window import are_same_window

STATE_TYPES = {"closed": core.Closed, "open": core.Open, "half_open": core.HalfOpen}


class Call(NamedTuple):
    """One call in flight, with its ticket from each side."""

    in_spec: breaker_spec.Ticket
    in_core: core.Ticket


@formula
def is_valid(settings):
    """The part of the settings' ranges that the proof needs."""
    s = settings
    return And(
        s.threshold >= 1,
        s.cooldown >= 0,
        s.margin >= 0,
        s.min_calls >= 1,
        s.probes_at_once >= 1,
        s.probes_at_once <= s.probes,
        s.backoff_percent >= 100,
        s.bucket_duration >= 1,
        Or(s.evaluate_on_success == 0, s.evaluate_on_success == 1),
        _is_percent(s.slow_call_percent),
        Implies(has_window(s), s.margin == 0),
        Implies(s.window.is_set, s.window.value >= s.threshold),
        Implies(s.window.is_set, s.window.value >= s.min_calls),
        Implies(s.failure_percent.is_set, _is_percent(s.failure_percent.value)),
        Implies(s.probe_failure_percent.is_set, _is_percent(s.probe_failure_percent.value)),
        Implies(s.max_cooldown.is_set, s.max_cooldown.value >= s.cooldown),
        Implies(s.window_duration.is_set, s.window_duration.value >= s.bucket_duration),
        Implies(
            s.slow_call_duration.is_set,
            And(s.slow_call_duration.value >= 1, has_window(s), s.evaluate_on_success == 1),
        ),
    )


def _is_percent(value):
    return And(value >= 1, value <= 100)


@formula
def has_window(settings):
    return Or(settings.window.is_set, settings.window_duration.is_set)


@formula
def are_related(spec, state, in_flight_count):
    """`in_flight_count` is the true number of calls in flight that are not stale."""
    if type(state) is not STATE_TYPES[spec.state]:
        return False
    conditions = [state.generation == spec.generation, state.killed == spec.killed]
    if spec.state == "closed":
        conditions += _relate_failures(spec, state, in_flight_count)
    else:
        is_same_backoff = And(state.cooldown == spec.backoff_duration, state.cooldown >= 0)
        conditions.append(Implies(spec.settings.max_cooldown.is_set, is_same_backoff))
    if spec.state == "open":
        conditions.append(state.open_until == spec.opened_at + spec.open_duration)
    if spec.state == "half_open":
        conditions += _relate_rounds(spec, state)
    else:
        conditions += not spec.probes_in_flight, spec.round_result_count == 0
        conditions += spec.round_failure_count == 0, spec.round_slow_count == 0
    return And(conditions)


def _relate_failures(spec, state, in_flight_count):
    settings = spec.settings
    without_window = And(
        state.consecutive_failures == spec.failure_count,
        spec.failure_count >= 0,
        spec.failure_count < settings.threshold + settings.margin,
    )
    with_window = are_same_window(spec.window, state.window)
    yield If(has_window(settings), with_window, without_window)
    yield Implies(settings.margin > 0, spec.in_flight_count == in_flight_count)


def _relate_rounds(spec, state):
    settings = spec.settings
    yield state.result_count == spec.round_result_count
    yield state.failure_count == spec.round_failure_count
    yield state.slow_count == spec.round_slow_count
    yield state.result_count < settings.probes
    for count, is_possible in (
        (state.failure_count, settings.probe_failure_percent.is_set),
        (state.slow_count, settings.slow_call_duration.is_set),
    ):
        yield And(count >= 0, count <= state.result_count, Or(is_possible, count == 0))
    yield len(state.live_probes) == len(spec.probes_in_flight)
    yield len(state.live_probes) <= settings.probes_at_once
    yield from (first.number < second.number for first, second in pairwise(spec.probes_in_flight))
    for call in map(Call, spec.probes_in_flight, state.live_probes, strict=False):
        yield And(call.in_spec.generation == spec.generation, is_same_call(spec, state, call))


@formula
def is_same_call(spec, state, call):
    """Both sides number probes in order, so two calls are the same probe on both or on neither."""
    in_spec, in_core = call
    is_current = in_spec.generation == spec.generation
    conditions = [
        in_spec.generation == in_core.generation,
        in_spec.generation <= spec.generation,
        in_spec.number <= spec.admitted_count,
    ]
    if isinstance(state, core.Open):
        conditions.append(Not(is_current))
    if isinstance(state, core.HalfOpen):
        is_same_probe = And(
            spec.admitted_count - in_spec.number == state.admitted_count - in_core.probe_number,
            in_spec.began_at == in_core.began_at,
        )
        conditions.append(Implies(is_current, is_same_probe))
    for probe in spec.probes_in_flight:  # ticket numbers are unique
        conditions.append(
            Implies(probe.number == in_spec.number, probe.began_at == in_spec.began_at)
        )
    return And(conditions)


@formula
def update_in_flight_count(count, change, old_generation, new_generation):
    return If(new_generation == old_generation, count + change, 0)
