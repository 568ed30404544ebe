"""An induction, for CrossHair, that the real machine and the real core always agree.

`are_related` holds at the start. Each step preserves it, gives equal answers, and preserves
`is_same_call` for the admitted call and for any other call in flight. So they agree on every run.
"""

from dataclasses import fields

from breaker_reference import _core
from breaker_reference._state import Begin, Closed, End, Reset, Skip, Switch
from breaker_reference._window import Run
from breaker_spec import BreakerState
from tests.proof.arbitrary import Arbitrary, assume
from tests.proof.bounds import is_in_scope
from tests.proof.formulas import all_of, implies
from tests.proof.opaque_window import OpaqueWindow, is_valid_run
from tests.proof.relation import (
    STATE_TYPES,
    Call,
    are_related,
    is_same_call,
    update_in_flight_count,
)
from tests.proof.states import Spec, build_spec, draw_call, draw_settings, draw_states

INITIAL_FIELDS = {each.name: getattr(Spec(1, 1), each.name) for each in fields(BreakerState)}


class RelatedPair:
    """The induction hypothesis: any related states, and any other call that may be in flight."""

    def __init__(self, arbitrary, state_names):
        self.settings = draw_settings(arbitrary)
        totals = [arbitrary.draw_instance(Run, name) for name in ("total", "next total")]
        window = OpaqueWindow(*totals)
        # Being full only makes the spec call `drop_oldest`, which the window lemmas cover.
        assume(window.result_count != vars(self.settings)["window"].value)
        state_name = arbitrary.draw_choice("state", state_names)
        self.spec, self.state = draw_states(arbitrary, self.settings, state_name, window, window)
        self.generation = self.spec.generation
        self.in_flight_count = arbitrary.draw_value(int, "in flight count")
        assume(is_valid_run(self.settings, window.next_total))
        assume(are_related(self.spec, self.state, self.in_flight_count))
        self.other_call = draw_call(arbitrary, "other call")
        self.is_other_in_flight = is_same_call(self.spec, self.state, self.other_call)

    def step_core(self, event):
        self.state, answer = _core.step(self.settings, self.state, event)
        return answer

    def is_still_related(self, in_flight_change=0):
        spec, state = self.spec, self.state
        assert vars(spec).keys() <= {*INITIAL_FIELDS, "machine", "fired_rows"}, "undeclared state"
        in_flight_count = update_in_flight_count(
            self.in_flight_count, in_flight_change, self.generation, spec.generation
        )
        return all_of(
            are_related(spec, state, in_flight_count),
            implies(self.is_other_in_flight, is_same_call(spec, state, self.other_call)),
        )


def prove_initial_state(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return are_related(build_spec(draw_settings(arbitrary), INITIAL_FIELDS), Closed(), 0)


def prove_begin(arbitrary: Arbitrary) -> bool:
    """post: _"""
    pair, begin = RelatedPair(arbitrary, STATE_TYPES), arbitrary.draw_instance(Begin, "begin")
    ticket, found, retry_after, _ = pair.spec.begin(begin.now)
    answer = pair.step_core(begin)
    if isinstance(answer, Skip):
        is_same_answer = ticket is None and answer.found == found
        return all_of(is_same_answer, answer.retry_after == retry_after, pair.is_still_related())
    return (ticket is not None and retry_after is None and pair.state.name == found) and all_of(
        ticket.began_at == begin.now,
        ticket.generation == pair.spec.generation,
        is_same_call(pair.spec, pair.state, Call(ticket, answer)),
        pair.is_still_related(+1),
    )


def prove_command(arbitrary: Arbitrary) -> bool:
    """post: _"""
    pair = RelatedPair(arbitrary, STATE_TYPES)
    event = arbitrary.draw_instance(arbitrary.draw_choice("event", (Switch, Reset)), "event")
    if isinstance(event, Reset):
        pair.spec.reset(event.now)
    else:
        pair.spec.switch(event.now, event.killed)
    return pair.step_core(event) is None and pair.is_still_related()


def check_end(arbitrary, state_names, outcomes, *, is_stale=False):
    pair, call = RelatedPair(arbitrary, state_names), draw_call(arbitrary, "ending call")
    outcome = arbitrary.draw_choice("outcome", outcomes)
    end = arbitrary.draw_instance(End, "end", ticket=call.in_core, outcome=outcome)
    end = end._replace(wait=end.wait.resolve() if outcome == "fail" else None)
    assume(is_same_call(pair.spec, pair.state, call))
    assume((call.in_spec.generation != pair.generation) == is_stale)
    if not is_stale:
        other_count = pair.in_flight_count - 1
        assume(all_of(other_count >= 0, end.other_in_flight_count == other_count))
        assume(end.duration == end.now - call.in_spec.began_at)
    if not is_stale and outcome != "abandon":
        assume(is_in_scope(pair.settings, len(pair.spec.probes_in_flight)))
    pair.spec.end(end.now, call.in_spec, outcome, end.wait)
    return pair.step_core(end) is None and pair.is_still_related(0 if is_stale else -1)


def prove_stale_end(arbitrary: Arbitrary) -> bool:
    """Every end is stale while the breaker is open.

    post: _
    """
    return check_end(arbitrary, STATE_TYPES, ["ok", "fail", "abandon"], is_stale=True)


def prove_abandon(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_end(arbitrary, ["closed", "half_open"], ["abandon"])


def prove_success(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_end(arbitrary, ["closed"], ["ok"])


def prove_failure(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_end(arbitrary, ["closed"], ["fail"])


def prove_probe_success(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_end(arbitrary, ["half_open"], ["ok"])


def prove_probe_failure(arbitrary: Arbitrary) -> bool:
    """post: _"""
    return check_end(arbitrary, ["half_open"], ["fail"])
