"""Each shortcut that the runtime or a store takes has the effect of `step`."""

from crosshair import NoTracing

from breaker_reference import _core
from breaker_reference._circuit import Circuit
from breaker_reference._listeners import Listeners
from breaker_reference._state import Begin, Closed, End, Successes, Ticket
from breaker_reference._window import Window
from tests.proof.arbitrary import Arbitrary, assume
from tests.proof.bounds import MAX_RUNS_BEFORE_BATCH
from tests.proof.formulas import all_of, are_equal
from tests.proof.real_windows import draw_core_window, draw_window_settings, list_runs
from tests.proof.relation import STATE_TYPES
from tests.proof.states import draw_settings

# Pairs of `has_size` and `has_duration`
WINDOW_KINDS = [(True, False), (False, True), (True, True)]


def draw_state(arbitrary, window):
    state_type = arbitrary.draw_choice("state", STATE_TYPES.values())
    return arbitrary.draw_instance(state_type, "state", window=window, live_probes=())


def draw_end(arbitrary, state, outcomes):
    outcome = arbitrary.draw_choice("outcome", outcomes)
    ticket = Ticket(state.generation)
    return arbitrary.draw_instance(End, "end", ticket=ticket, outcome=outcome, wait=None)


def build_circuit(settings, state):
    with NoTracing():
        listeners = Listeners("")
    circuit = Circuit(settings, None, listeners)
    circuit.set_state(state, None)
    return circuit


def are_equivalent(first, second):
    """Equal windows can divide their runs between the two stacks differently."""
    if isinstance(first, Closed) and isinstance(second, Closed):
        first, second = (
            (*state[:3], state.window.total, *list_runs(state.window)) for state in (first, second)
        )
    return are_equal(first, second)


def prove_admission_without_lock(arbitrary: Arbitrary) -> bool:
    """post: _"""
    settings, state = draw_settings(arbitrary), draw_state(arbitrary, Window())
    generation = build_circuit(settings, state).admitting_generation
    assume(generation is not None)
    result = _core.step(settings, state, arbitrary.draw_instance(Begin, "begin"))
    return are_equal(result, (state, generation.ticket))


def prove_end_without_lock(arbitrary: Arbitrary) -> bool:
    """post: _"""
    settings, state = draw_settings(arbitrary), draw_state(arbitrary, Window())
    assume(build_circuit(settings, state).healthy_generation is not None)
    after, _ = _core.step(settings, state, draw_end(arbitrary, state, ["ok", "abandon"]))
    return are_equal(after, state)


def prove_ignored_success(arbitrary: Arbitrary) -> bool:
    """A store writes nothing for such a success.

    post: _
    """
    kind = arbitrary.draw_choice("window kind", [*WINDOW_KINDS, (False, False)])
    settings, now = draw_window_settings(arbitrary, *kind), arbitrary.draw_value(int, "now")
    window = draw_core_window(arbitrary, settings, now, 1 if any(kind) else 0)
    state = draw_state(arbitrary, window)
    if any(kind) and isinstance(state, Closed):
        state = state._replace(consecutive_failures=0)
    assume(_core.is_success_ignored(settings, state))
    after, _ = _core.step(settings, state, draw_end(arbitrary, state, ["ok", "abandon"]))
    return are_equivalent(after, state)


def check_batch(arbitrary, *, has_size, has_duration):
    """An induction on `count`: one more success gives the batch that is larger by one.

    That holds if it ends at the batch's own time, or before the deadline. In the second case the
    breaker also stays closed, so the batch can be applied later.
    """
    settings = draw_window_settings(arbitrary, has_size, has_duration)
    now, count = arbitrary.draw_value(int, "now"), arbitrary.draw_value(int, "count")
    window = draw_core_window(arbitrary, settings, now, MAX_RUNS_BEFORE_BATCH)
    state = arbitrary.draw_instance(Closed, "state", window=window)
    end = draw_end(arbitrary, state, ["ok"])._replace(duration=0)
    assume(all_of(count >= 0, end.now >= now))
    is_deferred = bool(end.now < _core.get_batch_deadline(settings, state, now))
    assume(is_deferred or end.now == now)

    batched, _ = _core.step(settings, state, Successes(now, end.ticket, count + 1))
    if count > 0:
        state, _ = _core.step(settings, state, Successes(now, end.ticket, count))
    state, _ = _core.step(settings, state, end)
    return (isinstance(state, Closed) or not is_deferred) and are_equivalent(batched, state)


def prove_count_batch(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_batch(arbitrary, has_size=True, has_duration=False)


def prove_time_batch(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_batch(arbitrary, has_size=False, has_duration=True)


def prove_combined_batch(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_batch(arbitrary, has_size=True, has_duration=True)
