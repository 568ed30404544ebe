"""An induction that the two real windows hold the same results, however many have passed through.

So they have equal counts, which is all that `step_lemmas.py` assumes of them. Here `min_calls` is
out of reach, so that the breaker stays closed and the windows can be compared.
"""

import breaker_spec
from breaker_reference import _core
from breaker_reference._state import Closed, End, Ticket
from tests.proof.arbitrary import Arbitrary, OptionalInt
from tests.proof.bounds import MAX_RUNS
from tests.proof.formulas import all_of, are_equal
from tests.proof.real_windows import (
    draw_core_window,
    draw_spec_window,
    draw_window_settings,
    hold_same_results,
    is_valid_window,
)
from tests.proof.states import build_spec
from tests.proof.step_lemmas import INITIAL_FIELDS

FIXED_SETTINGS = {
    "threshold": 1,
    "margin": 0,
    "failure_percent": OptionalInt(False, 0),
    "evaluate_on_success": 1,
    "slow_call_duration": OptionalInt(True, 2),
    "slow_call_percent": 100,
}


def check_result(arbitrary, *, has_size, has_duration):
    settings = draw_window_settings(arbitrary, has_size, has_duration, **FIXED_SETTINGS)
    now = arbitrary.draw_value(int, "now")
    core_window = draw_core_window(arbitrary, settings, now, MAX_RUNS)
    spec_window = draw_spec_window(arbitrary, settings, core_window)
    vars(settings)["min_calls"] = core_window.total.result_count + 2
    spec = build_spec(settings, INITIAL_FIELDS | {"window": spec_window})

    outcome = arbitrary.draw_choice("outcome", ["ok", "fail"])
    duration = arbitrary.draw_choice("duration", [1, 3])
    spec.end(now, breaker_spec.Ticket(0, 1, now - duration), outcome)
    end = End(now, Ticket(0), outcome, duration=duration)
    state, _ = _core.step(settings, Closed(window=core_window), end)

    if spec.state != "closed" or not isinstance(state, Closed):
        return False
    spec_counts = spec.window.result_count, spec.failure_count, spec.window.slow_count
    return all_of(
        any(row.triggers == "evaluate" for row in spec.fired_rows),
        is_valid_window(settings, state.window, now),
        hold_same_results(settings, spec.window, state.window),
        are_equal(spec_counts, state.window.total[1:]),
    )


def prove_count_window(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_result(arbitrary, has_size=True, has_duration=False)


def prove_time_window(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_result(arbitrary, has_size=False, has_duration=True)


def prove_combined_window(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_result(arbitrary, has_size=True, has_duration=True)
