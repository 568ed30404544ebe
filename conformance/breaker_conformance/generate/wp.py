"""The Wp method: reach each state, take each edge, and identify the target state."""

from collections.abc import Hashable, Iterator
from itertools import product
from typing import Any

from aalpy.automata import MealyMachine

from ..model.oracle import NO_ANSWER, Keys
from .graph import Graph

Word = tuple[int, ...]  # indexes into the alphabet


class _Machine(MealyMachine):  # type: ignore[misc]
    def find_distinguishing_seq(self, one: Any, other: Any, alphabet: list[int]) -> Word | None:
        """Visits each pair of states once. AALpy's own follows every path, which can take hours."""
        pairs: list[tuple[Any, Any, Word]] = [(one, other, ())]
        queued = {(one, other)}
        for first, second, word in pairs:
            for letter in alphabet:
                if first.output_fun[letter] != second.output_fun[letter]:
                    return (*word, letter)
                if (pair := (first.transitions[letter], second.transitions[letter])) not in queued:
                    queued.add(pair)
                    pairs.append((*pair, (*word, letter)))
        return None


def build_minimal_machine(graph: Graph, letters: int, keys: Keys) -> Any:
    """Minimizes the graph as observed through `keys`. An event without an edge is a no-op."""

    def get_transition(state: int, letter: int) -> tuple[Hashable, int]:
        edge = graph[state].get(letter)
        if edge is None or edge.answer is None or edge.answer is NO_ANSWER:
            return None, state if edge is None else edge.target
        return tuple(getattr(edge.answer, key) for key in keys), edge.target

    transitions = [
        [get_transition(state, letter) for letter in range(letters)] for state in range(len(graph))
    ]
    # Partition refinement. AALpy's `minimize` takes seconds.
    groups = [0] * len(transitions)
    while True:
        rows = [tuple((output, groups[to]) for output, to in row) for row in transitions]
        numbers = {row: number for number, row in enumerate(dict.fromkeys(rows))}
        groups, before = [numbers[row] for row in rows], groups
        if groups == before:
            setup = {number: dict(enumerate(row)) for row, number in numbers.items()}
            machine = MealyMachine.from_state_setup(setup)
            return _Machine(machine.initial_state, machine.states)


def generate_wp_words(machine: Any, extra_states: int) -> Iterator[Word]:
    tests: list[Word] = machine.compute_characterization_set(online_suffix_closure=False) or [()]
    identifiers = _find_identifiers(machine, tests)
    letters = machine.get_input_alphabet()
    for start in machine.states:
        for length in range(extra_states + 2):
            for middle in product(letters, repeat=length):
                state = start
                for letter in middle:
                    state = state.transitions[letter]
                for test in tests if length <= extra_states else identifiers[state]:
                    yield start.prefix + middle + test


def _find_identifiers(machine: Any, tests: list[Word]) -> dict[Any, list[Word]]:
    """Returns for each state a few of `tests` that distinguish it from every other state."""
    outputs = {t: {s: machine.compute_output_seq(s, t) for s in machine.states} for t in tests}
    identifiers = {}
    for state in machine.states:
        distinguished = {
            t: {s for s, out in outputs[t].items() if out != outputs[t][state]} for t in tests
        }
        remaining, chosen = set(machine.states) - {state}, []
        while remaining:
            best = max(tests, key=lambda test: len(distinguished[test] & remaining))
            remaining -= distinguished[best]
            chosen.append(best)
        identifiers[state] = chosen or [()]
    return identifiers
