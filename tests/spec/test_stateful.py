"""Hypothesis sends the same events to the spec and to the reference, and compares their answers.

To test your own breaker:

1. Copy this file and `strategies.py` into a package of your tests.
2. Rewrite `build_breaker`, and the lines that use `self.breaker` or a `permit`.
3. Delete the rules and invariants that your breaker has no interface for, and remove the options
   that it lacks from `strategies.py`.

When the two disagree, Hypothesis prints the shortest sequence of calls that it finds. Paste that
at the end of this file to run it.
"""

from copy import copy
from datetime import timedelta
from typing import NamedTuple

from hypothesis import settings
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    invariant,
    multiple,
    precondition,
    rule,
)

from breaker_reference import Breaker, Permit, Skipped
from breaker_spec import SETTINGS, Spec, Ticket, get_deadlines
from breaker_spec.properties import PROPERTIES, ObservedSpec

from .strategies import BATCHES, DURATIONS, OFFSETS, OUTCOMES, WAITS, draw_config


class Answer(NamedTuple):
    admitted: bool
    found: str  # the state after the begin
    retry_after: float | None = None


class Call(NamedTuple):
    """A call in flight, as the spec and the breaker identify it."""

    ticket: Ticket
    permit: Permit


def convert_to_seconds(ticks):
    """In this test, a tick is a microsecond."""
    return None if ticks is None else ticks / 1_000_000


def build_breaker(config, clock):
    arguments = {"margin": 0, "probe_timeout": None}  # the spec's defaults, where they differ
    for name, value in config.items():
        is_duration = SETTINGS[name].unit == "ticks"
        arguments[name] = timedelta(microseconds=value) if is_duration else value
    return Breaker(**arguments, clock=clock)


class SpecVsReferenceMachine(RuleBasedStateMachine):
    calls_in_flight = Bundle("calls_in_flight")

    @initialize(config=draw_config())
    def create_breakers(self, config):
        self.now = 0
        self.breaker = build_breaker(config, clock=lambda: convert_to_seconds(self.now))
        self.spec = Spec(**config)
        self.observed = ObservedSpec(self.spec, PROPERTIES)  # forwards each event to self.spec
        self.tickets = []  # of the calls in flight, since a rule cannot iterate over a Bundle

    # One rule for each event.

    @rule(target=calls_in_flight)
    def begin_call(self):
        return self.send_begin() or multiple()  # a skipped call adds nothing to the Bundle

    @rule(call=consumes(calls_in_flight), outcome=OUTCOMES, wait=WAITS)
    def end_call(self, call, outcome, wait):
        self.send_end(call, outcome, wait if outcome == "fail" else None)

    @rule(ticks=DURATIONS)
    def advance_clock(self, ticks):
        self.now += ticks

    @rule()
    def enable_kill_switch(self):
        self.observed.switch(self.now, on=True)
        self.breaker.kill()

    @rule()
    def disable_kill_switch(self):
        self.observed.switch(self.now, on=False)
        self.breaker.resume()

    @rule()
    def reset_breaker(self):
        self.observed.reset(self.now)
        self.breaker.reset()

    # Compound rules, for states that single events rarely reach.

    @precondition(lambda self: self.list_deadlines())
    @rule(offset=OFFSETS)
    def advance_to_deadline(self, offset):
        """Moves to the next deadline, such as the end of the cooldown, plus `offset` ticks."""
        if deadlines := self.list_deadlines():
            self.now = min(deadlines) + offset

    @precondition(lambda self: not self.spec.killed)
    @rule(batches=BATCHES)
    def run_batches(self, batches):
        """Each batch waits for any cooldown to end, begins all its calls, and then ends them."""
        for batch in batches:
            self.now += self.predict_begin().retry_after or 0
            calls = [self.send_begin() for _ in batch["outcomes"]]
            if batch["deadline_offset"] is not None:
                self.advance_to_deadline(batch["deadline_offset"])
                if calls[-1] is None:  # retry it, since it may now replace a timed-out probe
                    calls[-1] = self.send_begin()
            for call, outcome in zip(calls, batch["outcomes"], strict=True):
                if call:
                    self.send_end(call, outcome, wait=None)

    # Checked after every rule.

    @invariant()
    def check_states_agree(self):
        snapshot = self.breaker.snapshot()
        assert snapshot.state == self.spec.state
        assert snapshot.killed == self.spec.killed

    @invariant()
    def check_failure_counts_agree(self):
        # With a time window, the spec's count includes expired failures until the next result.
        if self.spec.settings.window_duration is None:
            assert self.breaker.snapshot().failures == self.spec.failure_count

    @invariant()
    def check_next_answers_agree(self):
        snapshot, decision = self.breaker.snapshot(), self.predict_begin()
        assert snapshot.admits == (decision.ticket is not None)
        assert snapshot.retry_after == convert_to_seconds(decision.retry_after)

    @invariant()
    def check_properties_hold(self):
        assert self.observed.violations == ()

    # Helpers.

    def send_begin(self):
        """Begins a call on both sides and compares the answers. Returns None if it is skipped."""
        decision = self.observed.begin(self.now)
        admitted = decision.ticket is not None
        expected = Answer(admitted, decision.found, convert_to_seconds(decision.retry_after))
        try:
            permit = self.breaker.begin()
            actual = Answer(True, permit.found)
        except Skipped as skip:
            actual = Answer(False, skip.found, skip.retry_after)
        assert actual == expected
        if not admitted:
            return None
        self.tickets.append(decision.ticket)
        return Call(decision.ticket, permit)

    def send_end(self, call, outcome, wait):
        self.tickets.remove(call.ticket)
        self.observed.end(self.now, call.ticket, outcome, wait)
        call.permit.end(outcome, wait=convert_to_seconds(wait))

    def predict_begin(self):
        """Returns the spec's answer to a call that would begin now, and changes no state."""
        return copy(self.spec).begin(self.now)

    def list_deadlines(self):
        return [tick for tick in get_deadlines(self.spec, self.tickets) if tick > self.now]


TestSpecVsReference = SpecVsReferenceMachine.TestCase
TestSpecVsReference.settings = settings(
    stateful_step_count=20,
    deadline=None,  # it measures wall time, so it would fail on a loaded machine
    report_multiple_bugs=False,  # one fault usually fails several assertions
)
