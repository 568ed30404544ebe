"""A fault for each lemma to refute, so that none holds only because its premise is false."""

from functools import partial
from typing import NamedTuple

from breaker_reference import _circuit, _core, _state, _window
from tests.proof import relation, runner, step_lemmas


def wrap_function(owner, name, wrapper):
    """`wrapper` receives the original function, and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def change_next_state(change):
    def step_with_fault(step, settings, state, event):
        state, answer = step(settings, state, event)
        return change(state, event), answer

    wrap_function(_core, "step", step_with_fault)


def change_event(change):
    wrap_function(_core, "step", lambda step, settings, state, e: step(settings, state, change(e)))


def start_killed():
    step_lemmas.INITIAL_FIELDS["killed"] = True


def reuse_probe_numbers():
    change_next_state(lambda s, _: s._replace(admitted_count=0) if s.name == "half_open" else s)


def resume_on_reset():
    change_next_state(lambda s, e: s._replace(killed=False) if type(e) is _state.Reset else s)


def count_stale_results():
    wrap_function(_core, "step", lambda _, *args: (_core._end_call(*args), None))


def count_abandon_as_success():
    change_event(lambda end: end._replace(outcome="ok"))


def miss_exactly_slow_calls():
    change_event(lambda end: end._replace(duration=end.duration - 1))


def forget_failures_at_70000():
    def change(state, _):
        is_hit = state.name == "closed" and state.consecutive_failures == 70_000
        return state._replace(consecutive_failures=0) if is_hit else state

    change_next_state(change)


def add_unconstrained_field():
    """No step sets the field, so a proof that left it at its default would pass."""
    fields = [*_state.HalfOpen.__annotations__.items(), ("round_count", int)]
    half_open = NamedTuple("HalfOpen", fields)
    half_open.__new__.__defaults__ = (*_state.HalfOpen._field_defaults.values(), 0)
    half_open.name = _state.HalfOpen.name
    _core.HalfOpen = relation.STATE_TYPES["half_open"] = half_open
    wrap_function(
        _core,
        "_get_next_cooldown",
        lambda get, settings, state: get(settings, state) + (state.round_count == 3),
    )


def merge_different_results():
    _window.Run.is_same_kind = lambda first, second: True


def expire_one_tick_late():
    wrap_function(
        _window.Window,
        "drop_expired",
        lambda drop, window, window_duration, now: drop(window, window_duration, now - 1),
    )


def change_state_for_circuit(**changes):
    def set_state_with_fault(set_state, circuit, state, last_failure):
        set_state(circuit, state._replace(**changes) if state.name == "closed" else state, None)

    wrap_function(_circuit.Circuit, "set_state", set_state_with_fault)


def ignore_every_success():
    _core.is_success_ignored = lambda settings, state: state.name == "closed"


def evaluate_batch_once():
    _core._count_batch = _core._count_successes


def extend_batch_deadline():
    wrap_function(_core, "get_batch_deadline", lambda get, *args: get(*args) + 1)


FAULTS = {
    "prove_initial_state": start_killed,
    "prove_begin": reuse_probe_numbers,
    "prove_command": resume_on_reset,
    "prove_stale_end": count_stale_results,
    "prove_abandon": count_abandon_as_success,
    "prove_success": miss_exactly_slow_calls,
    "prove_failure": forget_failures_at_70000,
    "prove_probe_success": miss_exactly_slow_calls,
    "prove_probe_failure": add_unconstrained_field,
    "prove_count_window": merge_different_results,
    "prove_time_window": expire_one_tick_late,
    "prove_combined_window": expire_one_tick_late,
    "prove_admission_without_lock": partial(change_state_for_circuit, killed=False),
    "prove_end_without_lock": partial(change_state_for_circuit, consecutive_failures=0),
    "prove_ignored_success": ignore_every_success,
    "prove_count_batch": evaluate_batch_once,
    "prove_time_batch": extend_batch_deadline,
    "prove_combined_batch": evaluate_batch_once,
}


def check_lemma_with_fault(name):
    FAULTS[name]()
    return runner.check_lemma(name)
