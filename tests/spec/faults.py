"""Faults to plant in the spec's table and in the reference's core."""

from breaker_reference import _core
from breaker_spec import TABLE, Spec


def build_spec_class(rows):
    return type("FaultySpec", (Spec,), {"table": tuple(rows)})


def replace_rows(rule, **fields):
    """Returns a spec class with `fields` replaced in each row whose first rule is `rule`."""
    return build_spec_class(
        row._replace(**fields) if rule in row.rules[:1] else row for row in TABLE
    )


def plant_fault_in_reference(monkeypatch):
    """A closing starts no generation, so a probe that ends after it is not stale."""
    monkeypatch.setattr(
        _core, "_close_circuit", lambda state: _core.Closed(state.generation, state.killed)
    )
