"""The complete suite: the machines that it is complete for, and the traces of each."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from breaker_spec import Rule

from ..model.case import Case
from ..model.determinacy import has_tolerance
from ..model.oracle import NO_ANSWER, Keys
from ..model.trace import Config
from ..model.wording import format_count, format_settings
from .graph import Event, Graph, GraphTooLargeError, build_alphabet, build_graph
from .wp import Word, build_minimal_machine, generate_wp_words

MAX_STATES_WITH_EXTRA = 45  # up to this, a suite for given settings allows for an extra state


class Scope(NamedTuple):
    """One machine that the suite is complete for."""

    config: Config
    max_in_flight: int
    extra_states: int
    kill_switch: bool = False
    reset: bool = False
    waits: tuple[int, ...] = ()  # that a failure may carry
    by_deadlines: bool = False  # time jumps to the ticks around each deadline

    def get_required_features(self) -> set[str]:
        """The kill switch is not required: without it the scope has fewer events."""
        steps = {"overlap": self.max_in_flight, "reset": self.reset, "wait": self.waits}
        free = set() if self.by_deadlines else self.config.get_features()
        return free | {feature for feature, used in steps.items() if used}

    def get_events(self, features: Collection[str]) -> list[Event]:
        unused = {"kill_switch": not self.kill_switch, "reset": not self.reset}
        usable = [feature for feature in features if not unused.get(feature)]
        return build_alphabet(usable, self.max_in_flight, self.waits, self.by_deadlines)

    def describe_events(self, features: Collection[str]) -> str:
        names = ["kill switch"] * (self.kill_switch and "kill_switch" in features)
        return ", ".join(names + ["reset"] * self.reset + [f"wait {n}" for n in self.waits])

    def __str__(self) -> str:
        numbers = {"probe_timeout": 0} | self.config.to_dict() | {"out": self.max_in_flight}
        core = [numbers.pop(name) for name in ("threshold", "cooldown", "probe_timeout")]
        more = "".join(f"-{name}{value}" for name, value in numbers.items())
        steps = "-reset" * self.reset + "-wait" * bool(self.waits)
        return "complete-n{}-c{}-t{}".format(*core) + more + steps


SCOPES = (
    Scope(Config(1, 0), 0, 2, kill_switch=True),
    Scope(Config(2, 1), 0, 1, kill_switch=True),
    Scope(Config(3, 4), 0, 1, kill_switch=True),
    Scope(Config(2, 1), 1, 1, kill_switch=True),
    Scope(Config(2, 2), 2, 1),
    Scope(Config(2, 1, 2), 2, 0),
    Scope(Config(1, 2, 1), 2, 0, kill_switch=True),
    Scope(Config(1, 1, margin=1), 2, 0),
    Scope(Config(2, 1, margin=2), 3, 0),
    Scope(Config(2, 1, window=3), 0, 1),
    Scope(Config(1, 1, window=4, min_calls=2, failure_percent=50), 0, 1),
    Scope(Config(2, 1, probes=2), 1, 0),
    Scope(Config(2, 1, probes=4, probe_failure_percent=50), 0, 1),
    Scope(Config(2, 1, probes=3, probes_at_once=2), 2, 0),
    Scope(Config(1, 1, 1, probes=2, probes_at_once=2), 2, 0),
    Scope(Config(2, 2, backoff_percent=150, max_cooldown=5), 0, 1),
    Scope(Config(2, 1), 0, 1, waits=(0, 2)),
    Scope(Config(2, 1), 1, 0, kill_switch=True, reset=True),
    Scope(Config(2, 1), 0, 1, kill_switch=True, reset=True),
    Scope(Config(1, 1, backoff_percent=200, max_cooldown=3), 0, 1, reset=True, waits=(4,)),
    Scope(Config(2, 1, window_duration=2), 0, 1),
    Scope(Config(1, 1, window=3, min_calls=3, evaluate_on_success=0), 0, 1),
    Scope(Config(2, 1, window=2, min_calls=2, slow_call_duration=1), 1, 0),
)


def select_scopes(
    features: Sequence[str], deeper: int, settings: Sequence[Config] = ()
) -> list[Scope]:
    """Returns the scopes that `features` allow: those of SCOPES, or those for `settings`."""
    own = [scope for config in settings for scope in _generate_scopes_at(config, features)]
    return [
        scope._replace(extra_states=scope.extra_states + deeper)
        for scope in (own if settings else SCOPES)
        if scope.get_required_features() <= set(features)
    ]


def _generate_scopes_at(config: Config, features: Sequence[str]) -> Iterator[Scope]:
    if has_tolerance(config):  # its traces could be ambiguous
        return
    sequential = Scope(config, 0, 0, kill_switch=True, by_deadlines=True)
    candidates = [
        sequential,
        sequential._replace(max_in_flight=1),
        sequential._replace(max_in_flight=2, kill_switch=False),
    ]
    candidates.append(sequential._replace(reset=True, kill_switch=False))
    candidates.append(sequential._replace(waits=(config.cooldown // 2 + 2,), kill_switch=False))
    for scope in (each for each in candidates if each.get_required_features() <= set(features)):
        for variant in dict.fromkeys([scope, scope._replace(kill_switch=False)]):
            with suppress(GraphTooLargeError):
                states = len(
                    build_graph(config, variant.get_events(features), variant.max_in_flight, ())
                )
                yield variant._replace(extra_states=int(states <= MAX_STATES_WITH_EXTRA))
                break


class Suite:
    """The traces of one scope."""

    def __init__(
        self, scope: Scope, features: Sequence[str], keys: Keys, avoid: Collection[Rule] = ()
    ) -> None:
        self._scope = scope
        self._events = scope.get_events(features)
        self._graph = build_graph(scope.config, self._events, scope.max_in_flight, avoid)
        self._machine = build_minimal_machine(self._graph, len(self._events), keys)
        self.config = scope.config
        self.states: int = self._machine.size
        calls, events = format_count(scope.max_in_flight, "call"), scope.describe_events(features)
        self.description = (
            f"{format_settings(scope.config)}; {calls} in flight{events and f', {events}'};"
            f" up to {self.states + scope.extra_states} states"
        )

    def __iter__(self) -> Iterator[Case]:
        scope, graph = self._scope, self._graph
        all_words = generate_wp_words(self._machine, scope.extra_states)
        words = sorted({_trim_word(graph, word) for word in all_words} - {()})
        # A prefix of a longer word is checked with that word.
        longest = (a for a, b in zip_longest(words, words[1:], fillvalue=()) if b[: len(a)] != a)
        name = str(scope)
        for number, word in enumerate(longest, 1):
            yield _build_case(f"{name}-{number}", scope.config, graph, self._events, word)


def _trim_word(graph: Graph, word: Word) -> Word:
    """Removes the events that have no edge, and those after the last answer."""
    state, sent, length = 0, [], 0
    for letter in word:
        if edge := graph[state].get(letter):
            state, answer, _, _ = edge
            sent.append(letter)
            if answer is not None and answer is not NO_ANSWER:
                length = len(sent)
    return tuple(sent[:length])


def _build_case(name: str, config: Config, graph: Graph, events: list[Event], word: Word) -> Case:
    case, state, now, begin_count = Case(name, config), 0, 0, 0
    in_flight: list[int] = []
    for letter in word:
        event = events[letter]
        state, answer, rules, ticks = graph[state][letter]
        now += ticks
        step = event.to_step(now, in_flight, begin_count + 1)
        if step is None or answer is None:
            continue
        case.add(step, answer, rules)
        if event.op == "end":
            del in_flight[event.call_index]
        elif event.op == "begin":
            begin_count += 1
            if answer.admitted:
                in_flight.append(begin_count)
    return case
