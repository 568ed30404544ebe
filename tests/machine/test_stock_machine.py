"""The spec runs on unmodified `transitions`, and the library's own tools can read it."""

from copy import copy
from typing import get_args

import pytest
from transitions import Machine, Transition
from transitions.extensions import GraphMachine

from breaker_spec import OPTIONS, TABLE, Spec, State
from breaker_spec.machine import build_transitions
from breaker_spec.table import CORE_ROWS


def test_the_library_evaluates_the_guards_and_runs_the_actions():
    class IsolatedSpec(Spec):
        """Has its own cached machine, which this test modifies."""

    spec = IsolatedSpec(threshold=1, cooldown=10)
    assert type(spec.machine) is Machine
    assert {type(each) for each in spec.machine.get_transitions()} == {Transition}
    [opening] = spec.machine.get_transitions("fail", "closed", "open")

    opening.conditions[0].target = False
    spec.end(1, spec.begin(1).ticket, "fail")
    assert spec.state == "closed"

    opening.before.clear()
    spec.end(2, spec.begin(2).ticket, "fail")
    assert (spec.state, spec.open_duration) == ("open", 0)


def test_the_diagram_tools_see_every_guard_and_action():
    machine = GraphMachine(
        states=get_args(State),
        initial="closed",
        transitions=build_transitions(TABLE, frozenset(OPTIONS)),
        auto_transitions=False,
        show_conditions=True,
        graph_engine="mermaid",
    )
    diagram = machine.get_graph().draw(None)
    assert [row for row in TABLE if row.guard and f"[{row.guard.__name__}]" not in diagram] == []
    actions = {name for each in machine.markup["transitions"] for name in each.get("before", ())}
    assert actions == {row.action.__name__ for row in TABLE if row.action}


def test_the_core_rows_keep_their_order_of_precedence():
    def select_rows(rows, trigger, state):
        return [
            row for row in rows if trigger in row.triggers.split() and row.source in ("*", state)
        ]

    core_rows = [row for row in TABLE if row.option is None]
    for trigger in ("begin", "ok", "fail", "abandon"):
        for state in get_args(State):
            assert select_rows(core_rows, trigger, state) == select_rows(CORE_ROWS, trigger, state)


def test_a_missing_row_raises_an_error():
    class IncompleteSpec(Spec):
        table = tuple(row for row in TABLE if (row.triggers, row.source) != ("ok", "closed"))

    spec = IncompleteSpec(threshold=1, cooldown=10)
    with pytest.raises(LookupError, match="no row for ok in state closed"):
        spec.end(1, spec.begin(1).ticket, "ok")


def test_a_copy_is_independent():
    spec = Spec(threshold=2, cooldown=10, window_duration=5)
    spec.end(1, spec.begin(1).ticket, "fail")
    duplicate = copy(spec)
    duplicate.end(2, duplicate.begin(2).ticket, "fail")
    assert (duplicate.state, spec.state, spec.window.result_count) == ("open", "closed", 1)
