"""Arbitrary settings, and arbitrary states of the spec and of the core."""

from itertools import groupby

from crosshair import NoTracing

import breaker_spec
from breaker_reference._settings import Settings
from breaker_reference._state import Ticket
from breaker_spec.options import OPTION_TABLES
from tests.proof.arbitrary import assume, build_lazy_instance
from tests.proof.bounds import MAX_LIVE_PROBES
from tests.proof.formulas import any_of
from tests.proof.relation import STATE_TYPES, Call, is_valid


def merge_rows(rows):
    """Adjacent rows with the same effect become one, so that the search does not fork on each."""
    for merged, group in groupby(rows, lambda row: row._replace(guard=None, rules=())):
        guards = [row.guard for row in group]
        if None not in guards:
            merged = merged._replace(
                guard=lambda *args, guards=guards: any_of(*[guard(*args) for guard in guards])
            )
        yield merged


ROWS = tuple(merge_rows(breaker_spec.TABLE))


class Spec(breaker_spec.Spec):
    table = ROWS


class LazyMachine:
    """Selects the real machine at each trigger, and tests only the options that affect it.

    So the search does not repeat a step for each combination of irrelevant options.
    """

    def __init__(self, spec):
        self.spec, self.events = spec, self

    def __getitem__(self, trigger):
        with NoTracing():
            rows = [row for row in ROWS if trigger in row.triggers.split()]
            rows = [row for row in rows if row.source in ("*", self.spec.state)]
            relevant = [
                (name, table)
                for name, table in OPTION_TABLES.items()
                if any(row.option == name for row in rows)
                or (table.follow_up and any(table.follow_up.applies_to(trigger, r) for r in rows))
            ]
        enabled = [name for name, table in relevant if table.is_enabled(self.spec.settings)]
        with NoTracing():
            return Spec.get_machine(frozenset(enabled)).events[trigger]


def draw_settings(arbitrary, **fixed):
    """Return the core's settings. Their ranges are a premise."""
    settings = build_lazy_instance(Settings, arbitrary.draw_fields(Settings, "settings", **fixed))
    assume(is_valid(settings))
    return settings


def draw_call(arbitrary, name):
    return Call(
        arbitrary.draw_instance(breaker_spec.Ticket, f"{name} in spec"),
        arbitrary.draw_instance(Ticket, f"{name} in core"),
    )


def build_spec(settings, state_fields):
    """Return a spec with the core's `settings`."""
    spec = object.__new__(Spec)
    vars(spec).update(state_fields)
    spec.settings = build_lazy_instance(breaker_spec.Settings, vars(settings))
    spec.machine = LazyMachine(spec)
    return spec


def draw_states(arbitrary, settings, state_name, spec_window, core_window):
    """Return a spec and a state of the core. The caller states how they are related."""
    max_count = MAX_LIVE_PROBES if state_name == "half_open" else 0
    probe_count = arbitrary.draw_choice("live probe count", range(max_count + 1))
    probes = [draw_call(arbitrary, f"probe {index}") for index in range(probe_count)]
    state = arbitrary.draw_instance(
        STATE_TYPES[state_name],
        "core",
        window=core_window,
        live_probes=tuple(probe.in_core for probe in probes),
    )
    state_fields = arbitrary.draw_fields(
        breaker_spec.BreakerState,
        "spec",
        settings=None,
        state=state_name,
        window=spec_window,
        probes_in_flight=tuple(probe.in_spec for probe in probes),
    )
    return build_spec(settings, state_fields), state
