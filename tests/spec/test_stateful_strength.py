"""The stateful test reaches every rule, and reports a planted fault as code that can be run."""

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from breaker_spec import RULES
from tests.spec import test_stateful
from tests.spec.faults import plant_fault_in_reference
from tests.spec.test_stateful import SpecVsReferenceMachine

MAX_SEEDS = 100


def test_every_rule_is_applied(evidence):
    missing_rules = set(RULES.values())

    class CoverageMachine(SpecVsReferenceMachine):
        def teardown(self):
            if hasattr(self, "observed"):
                missing_rules.difference_update(*(row.rules for row in self.observed.fired_rows))

    # Hypothesis also draws constants from imported modules, so no single seed is reliable.
    for number in range(MAX_SEEDS):
        options = settings(test_stateful.TestSpecVsReference.settings, max_examples=50)
        run_state_machine_as_test(seed(number)(CoverageMachine), settings=options)
        if not missing_rules:
            break
    assert not missing_rules
    evidence(
        "2. Hypothesis: the spec and the reference agree on drawn settings and events, the"
        f" properties hold, and all {len(RULES)} rules apply."
    )


def test_a_counterexample_can_be_pasted_and_run(monkeypatch):
    plant_fault_in_reference(monkeypatch)
    phases = [Phase.generate]  # shrinking takes seconds, and does not change the format
    options = settings(
        max_examples=2000, phases=phases, report_multiple_bugs=False, print_blob=False
    )
    with pytest.raises(AssertionError) as failure:
        run_state_machine_as_test(SpecVsReferenceMachine, settings=options)
    heading, counterexample = "\n".join(failure.value.__notes__).split("\n", 1)
    assert heading.startswith("Failing test case")
    assert "state.create_breakers(config={" in counterexample
    with pytest.raises(AssertionError):
        exec(counterexample, vars(test_stateful).copy())
    monkeypatch.undo()
    exec(counterexample, vars(test_stateful).copy())
