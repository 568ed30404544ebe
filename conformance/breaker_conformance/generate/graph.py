"""The spec's state graph for one config, found by running the real machine."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, assert_never

from breaker_spec import Outcome, Rule, get_deadlines, get_max_tick

from ..model.oracle import Answer, Oracle
from ..model.trace import Begin, Call, Config, End, Kill, Reset, Step, get_outcomes

MAX_STATES = 250


class GraphTooLargeError(Exception):
    """The graph has more than MAX_STATES states, or times past the limit."""


class Event(NamedTuple):
    """A step without a time or an id. An end has a `call_index`, where 0 is the oldest call."""

    op: Literal["tick", "next boundary", "call", "begin", "end", "kill", "resume", "reset"]
    outcome: Outcome = "ok"
    call_index: int = 0
    wait: int | None = None

    def to_step(self, now: int, in_flight: Sequence[int], new_id: int) -> Step | None:
        """Returns None if only time passes."""
        match self.op:
            case "call":
                return Call(now, self.outcome, self.wait)
            case "end":
                return End(now, in_flight[self.call_index], self.outcome, self.wait)
            case "begin":
                return Begin(now, new_id)
            case "kill" | "resume":
                return Kill(now, self.op == "kill")
            case "reset":
                return Reset(now)
            case "tick" | "next boundary":
                return None
            case _:
                assert_never(self.op)

    def get_pause(self, now: int, deadlines: Sequence[int]) -> int:
        """A boundary is the tick of a deadline, the one before it or the one after it."""
        if self.op != "next boundary":
            return int(self.op == "tick")
        return next((max(at - 1 - now, 1) for at in deadlines if at >= now), 1)

    def is_enabled(self, in_flight_count: int, max_in_flight: int) -> bool:
        if self.op == "end":
            return self.call_index < in_flight_count
        return self.op != "begin" or in_flight_count < max_in_flight


def build_alphabet(
    features: Collection[str],
    max_in_flight: int,
    waits: Sequence[int] = (),
    by_deadlines: bool = False,
) -> list[Event]:
    endings: list[tuple[Outcome, int | None]] = [(each, None) for each in get_outcomes(features)]
    endings += [("fail", wait) for wait in waits]
    events = [Event("call", outcome, 0, wait) for outcome, wait in endings]
    events.append(Event("next boundary" if by_deadlines else "tick"))
    if max_in_flight:
        events.append(Event("begin"))
        events += [
            Event("end", outcome, index, wait)
            for index in range(max_in_flight)
            for outcome, wait in endings
        ]
    if "kill_switch" in features:
        events += [Event("kill"), Event("resume")]
    if "reset" in features:
        events.append(Event("reset"))
    return events


class Edge(NamedTuple):
    target: int
    answer: Answer | None  # None if only time passes
    rules: tuple[Rule, ...]
    ticks: int


type Graph = list[dict[int, Edge]]


def build_graph(
    config: Config, events: Sequence[Event], max_in_flight: int, avoid: Collection[Rule]
) -> Graph:
    """Returns each state's edges by event index, without those in `avoid`. State 0 is initial."""
    states = [(Oracle(config), 0)]
    numbers = {states[0][0].get_state_key(0): 0}
    # No trace of a suite passes more than a few times through every state.
    max_pause = get_max_tick(config.to_dict()) // (4 * MAX_STATES)
    graph = []
    for oracle, now in states:
        edges = {}
        in_flight = list(oracle.in_flight)
        deadlines = get_deadlines(oracle.spec, oracle.in_flight.values())
        for index, event in enumerate(events):
            if not event.is_enabled(len(in_flight), max_in_flight):
                continue
            successor, ticks = oracle.fork(), event.get_pause(now, deadlines)
            step = event.to_step(now, in_flight, max(in_flight, default=0) + 1)
            answer, rules = successor.step(step) if step else (None, ())
            if len(states) > MAX_STATES or ticks > max_pause:
                raise GraphTooLargeError
            if not any(rule in avoid for rule in rules):
                number = numbers.setdefault(successor.get_state_key(now + ticks), len(states))
                if number == len(states):
                    states.append((successor, now + ticks))
                edges[index] = Edge(number, answer, rules, ticks)
        graph.append(edges)
    return graph
