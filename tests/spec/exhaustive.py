"""A breadth-first search over the states of the spec and the reference's core, side by side."""

from copy import copy
from itertools import product
from typing import NamedTuple

from breaker_reference import _core
from breaker_reference._settings import Settings
from breaker_reference._state import Begin, Closed, End, Reset, Skip, Switch, Ticket
from breaker_spec import Spec, get_state_key
from breaker_spec.properties import PROPERTIES, ObservedSpec
from breaker_spec.properties.history import count_consecutive_failures


class Scope(NamedTuple):
    """One config, and the bounds that make its state space finite."""

    config: dict
    max_in_flight: int = 3
    max_results: int | None = None  # in the window
    kill: bool = False
    reset: bool = False
    waits: tuple[int, ...] = ()

    def list_events(self, in_flight_count):
        """Returns the name of a method of `Node`, and its arguments, for each possible event."""
        indices = range(in_flight_count)
        return [
            ("advance_clock",),
            ("begin_call",),
            *[("set_kill_switch", True), ("set_kill_switch", False)] * self.kill,
            *[("reset_breaker",)] * self.reset,
            *product(["end_call"], indices, ("ok", "fail", "abandon")),
            *product(["end_call"], indices, ["fail"], self.waits),
        ]

    def contains(self, node):
        result_count = node.observed.spec.window.result_count
        return len(node.in_flight) <= self.max_in_flight and (
            self.max_results is None or result_count <= self.max_results
        )


class Node:
    """Both breakers after the same events. Each event asserts that they still agree."""

    def __init__(self, observed, config, with_reference):
        self.now, self.observed, self.with_reference = 0, observed, with_reference
        self.settings, self.state = Settings(**config), Closed()
        self.in_flight = ()  # for each call, the spec's ticket and the reference's

    def __copy__(self):
        duplicate = object.__new__(Node)
        vars(duplicate).update(vars(self), observed=copy(self.observed))
        return duplicate

    def advance_clock(self):
        self.now += 1

    def begin_call(self):
        ticket, found, retry_after, _ = self.observed.begin(self.now)
        answer = self.apply_to_reference(Begin(self.now))
        if isinstance(answer, Skip):
            actual = False, answer.found, answer.retry_after
        else:
            actual = True, self.state.name, None
        self.assert_equal(actual, (ticket is not None, found, retry_after))
        if ticket:
            self.in_flight += ((ticket, Ticket(-1) if isinstance(answer, Skip) else answer),)

    def end_call(self, index, outcome, wait=None):
        spec_ticket, ticket = self.in_flight[index]
        self.in_flight = self.in_flight[:index] + self.in_flight[index + 1 :]
        self.observed.end(self.now, spec_ticket, outcome, wait)
        other_count = sum(other.generation == ticket.generation for _, other in self.in_flight)
        duration = self.now - spec_ticket.began_at
        self.apply_to_reference(End(self.now, ticket, outcome, other_count, wait, duration))

    def set_kill_switch(self, on):
        self.observed.switch(self.now, on)
        self.apply_to_reference(Switch(self.now, on))

    def reset_breaker(self):
        self.observed.reset(self.now)
        self.apply_to_reference(Reset(self.now))

    def apply_to_reference(self, event):
        assert not self.observed.violations, self.observed.violations[0]
        self.state, answer = _core.step(self.settings, self.state, event)
        # The spec's count is as of the latest result.
        counted_at = max((result.ended_at for result in self.observed.history.results), default=0)
        failure_count = _core.get_failure_count(self.settings, self.state, counted_at)
        actual = self.state.name, failure_count, self.state.killed
        self.assert_equal(actual, self.observed.spec.get_snapshot())
        return answer

    def assert_equal(self, actual, expected):
        if self.with_reference:
            assert actual == expected, f"the reference gives {actual} and the spec {expected}"

    def get_key(self):
        """The spec's state, the history that the properties read, and the reference's tickets."""
        spec, history = self.observed.spec, self.observed.history
        tickets = [ticket for ticket, _ in self.in_flight]
        max_age = max(spec.settings.probe_timeout or 0, spec.settings.slow_call_duration or 0)
        is_timed = history.opened_at is not None or spec.settings.slow_call_duration
        ages = tuple(
            (is_timed and min(self.now - ticket.began_at, max_age),)
            * (ticket.number in history.in_flight)
            for ticket in tickets
        )
        history_key = get_history_key(history, spec, self.now)
        stale = tuple(ticket.generation != self.state.generation for _, ticket in self.in_flight)
        return get_state_key(spec, self.now, tickets), history.killed, history_key, ages, stale


def get_history_key(history, spec, now):
    settings = spec.settings
    if history.opened_at is not None:
        max_duration = max(history.wait or 0, settings.max_cooldown or settings.cooldown)
        opening = min(now - history.opened_at, max_duration + 1), history.wait
        backoff = settings.max_cooldown and min(history.reopening_count, 3)
        return sort_results(history.results), backoff, spec.state == "open" and opening
    if not settings.has_window:
        return count_consecutive_failures(history.results)
    results = history.results[-(settings.window or 0) :]
    if duration := settings.window_duration:
        results = [result for result in results if now - result.ended_at < duration]
    if settings.window:
        return tuple((result.failed, result.slow) for result in results)
    return sort_results(results)


def sort_results(results):
    return tuple(sorted((result.failed, result.slow) for result in results))


class Exploration(NamedTuple):
    state_count: int
    edge_count: int
    fired_rows: set
    applied_properties: set


def explore_scope(scope, spec_class=Spec, properties=PROPERTIES, with_reference=True):
    observed = ObservedSpec(spec_class(**scope.config), properties)
    queue = [Node(observed, scope.config, with_reference)]
    visited, edge_count = {queue[0].get_key()}, 0
    for source in queue:
        for method, *arguments in scope.list_events(len(source.in_flight)):
            node = copy(source)
            getattr(node, method)(*arguments)
            edge_count += 1
            if scope.contains(node) and (key := node.get_key()) not in visited:
                visited.add(key)
                queue.append(node)
            elif method != "advance_clock":
                node.begin_call()  # the key does not cover the reference's state
    return Exploration(len(visited), edge_count, observed.fired_rows, observed.applied_properties)
