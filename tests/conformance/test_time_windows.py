"""Every bucket alignment passes, and every fault in a time window or slow calls is found."""

import pytest

from breaker_conformance import FEATURES
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import replay_trace
from breaker_conformance.model.determinacy import is_determinate
from breaker_conformance.model.trace import Config
from breaker_conformance.run.checker import check_adapter
from tests.detection import build_adapter, encode_cases, find_failing_case, get_searched_cases
from tests.faults import build_breaker
from tests.window_faults import (
    OTHER_SLOW_CALL_FAULTS,
    OTHER_WINDOW_FAULTS,
    SLOW_CALL_FAULTS,
    TIME_WINDOW_FAULTS,
)
from tests.window_variants import VARIANTS

POLLY = Config(
    threshold=1,
    cooldown=5000,
    window_duration=30_000,
    bucket_duration=3000,
    min_calls=100,
    failure_percent=10,
    evaluate_on_success=0,
)
LARGE_SLOW = Config(
    threshold=1,
    cooldown=60_000,
    window_duration=100_000,
    bucket_duration=1000,
    min_calls=100,
    failure_percent=50,
    slow_call_duration=60_000,
    slow_call_percent=80,
    probes=10,
    probes_at_once=10,
    probe_failure_percent=50,
)
ALL_FAULTS = TIME_WINDOW_FAULTS | OTHER_WINDOW_FAULTS | SLOW_CALL_FAULTS | OTHER_SLOW_CALL_FAULTS
TARGETS = {"free": (None, ALL_FAULTS), "polly": (POLLY, TIME_WINDOW_FAULTS)}
SLOW_TARGETS = TARGETS | {"large-slow": (LARGE_SLOW, SLOW_CALL_FAULTS)}


def select_relevant(cases):
    new_features = {"time_window", "evaluate_on_success", "slow_calls"}
    return [each for each in cases if each.case.config.get_features() & new_features]


@pytest.mark.parametrize("target", TARGETS)
def test_every_fault_is_found(target):
    config, faults = TARGETS[target]
    cases = select_relevant(get_searched_cases(config))
    breakers = {name: build_breaker(fault, base=fault.bases[0]) for name, fault in faults.items()}
    assert [name for name, each in breakers.items() if not find_failing_case(each, cases)] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_alignment_passes_the_constructed_traces(variant):
    cases = select_relevant(get_searched_cases(None))[:550] + get_searched_cases(POLLY)[:150]
    assert find_failing_case(variant, cases, "found") is None


def test_a_finding_is_shrunk_to_a_trace_that_every_alignment_passes():
    fault = TIME_WINDOW_FAULTS["ring has one bucket more"]
    adapter = build_adapter(build_breaker(fault, base=fault.bases[0]))
    cases = [replay_trace(each.case.to_trace())[0] for each in get_searched_cases(POLLY)[:15]]
    [finding] = check_adapter(adapter, cases, settings=[POLLY]).findings
    shrunk = finding.failure.case
    assert is_determinate(shrunk.config, shrunk.steps)
    assert not any(find_failing_case(variant, encode_cases([shrunk])) for variant in VARIANTS)


@pytest.mark.slow
@pytest.mark.parametrize("target", SLOW_TARGETS)
def test_another_seed_separates_all_faults_from_all_alignments(target, evidence):
    config, faults = SLOW_TARGETS[target]
    search = Search(1, FEATURES, set())
    cases = search.generate_at(config) if config else search.generate_free()
    cases = select_relevant(encode_cases(cases))
    assert [variant for variant in VARIANTS if find_failing_case(variant, cases, "found")] == []
    assert [
        (name, base.__name__)
        for name, fault in faults.items()
        for base in fault.bases
        if not find_failing_case(build_breaker(fault, base=base), cases)
    ] == []
    evidence(
        f"checker: with {target} settings, {len(VARIANTS)} bucket alignments pass, and"
        f" {len(faults)} planted faults in time windows or slow calls are caught"
    )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [(), [POLLY]], ids=["free", "polly"])
@pytest.mark.parametrize("variant", [VARIANTS[1], VARIANTS[-1]])
def test_a_whole_check_passes_another_alignment(variant, settings):
    assert check_adapter(build_adapter(variant), settings=settings).exit_code == 0
