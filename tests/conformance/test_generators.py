"""Generated traces are valid, have the spec's answers, and respect the seed and the limits."""

from itertools import islice

import pytest

from breaker_conformance import FEATURES, InProcess, Unsupported, golden_traces
from breaker_conformance.generate.complete import Suite, select_scopes
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import replay_trace
from breaker_conformance.model.determinacy import is_determinate
from breaker_conformance.model.oracle import ALL_KEYS, Oracle
from breaker_conformance.model.scaling import fits_max_tick, scale_case
from breaker_conformance.model.trace import Config, StepValidator
from breaker_conformance.run.checker import check_adapter
from tests.detection import encode_cases, find_failing_case, get_searched_cases
from tests.faults import FAULTS, build_breaker
from tests.plain_breaker import Plain, run
from tests.window_faults import SLOW_CALL_FAULTS, TIME_WINDOW_FAULTS

OWN = Config(2, 60_000, 500, probes=2, probes_at_once=2, backoff_percent=150, max_cooldown=99_000)
OWN_SLOW = Config(2, 10, window_duration=50, window=2, slow_call_duration=20)
SCOPES = [*select_scopes(FEATURES, 0), *select_scopes(FEATURES, 0, [OWN, OWN_SLOW])]
LAST_DATETIME_SECOND = 253_402_300_799
OVERFLOW_FAULTS = [
    "backoff shift has 32 bits",
    "backoff shift has 64 bits",
    "backoff power overflows a double",
]


def assert_valid(case):
    oracle, validator = Oracle(case.config), StepValidator(case.to_trace())
    for step, answer, rules in zip(case.steps, case.expected, case.rules, strict=True):
        validator.check_step(step)
        assert oracle.step(step) == (answer, rules)
    assert is_determinate(case.config, case.steps)


@pytest.mark.parametrize("stride", [25, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scope", SCOPES, ids=str)
def test_the_complete_suite_merges_no_states_that_the_spec_distinguishes(scope, stride):
    cases = list(Suite(scope, FEATURES, ALL_KEYS))
    assert cases
    for case in cases[::stride]:
        assert_valid(case)


def test_a_suite_is_built_where_many_paths_lead_to_each_state():
    scope = select_scopes(["wait"], 0, [Config(60, 5)])[-1]
    suite = Suite(scope, ["wait"], ("admitted",))
    assert scope.waits
    assert suite.states > 60  # 60 counts, and the boundaries of the cooldown and of the wait
    assert next(iter(suite)).steps


def test_there_is_no_complete_suite_where_traces_can_be_ambiguous():
    assert select_scopes(FEATURES, 0, [Config(2, 1, window_duration=4)])
    assert not select_scopes(FEATURES, 0, [Config(2, 1, window_duration=4, bucket_duration=2)])


@pytest.mark.usefixtures("short_search")
def test_the_longest_streak_has_the_specs_answers():
    *_, case = Search(0, (), set()).generate_free()
    assert len(case.steps) == case.config.threshold + 1
    assert_valid(case)


@pytest.mark.slow
def test_every_searched_trace_is_valid():
    for case in Search(1, FEATURES, set()).generate_free():
        assert_valid(case)


def test_the_search_follows_its_seed():
    def list_first_traces(seed):
        return [case.steps for case in islice(Search(seed, (), set()).generate_free(), 80)]

    assert list_first_traces(1) == list_first_traces(1) != list_first_traces(2)


@pytest.mark.slow
def test_a_time_window_alone_is_checked_for_inexact_percentages():
    cases = Search(0, ["time_window"], set()).generate_free()
    selected = encode_cases(case for case in cases if case.config.min_calls == 100)
    for name in ("rate times 100 in floats", "percent over 100 in floats"):
        assert find_failing_case(build_breaker(FAULTS[name]), selected)


@pytest.mark.parametrize("name", OVERFLOW_FAULTS)
def test_a_backoff_is_followed_until_it_overflows(name):
    config = Config(3, 1000, backoff_percent=200, max_cooldown=30_000)
    own = encode_cases(islice(Search(0, ["backoff"], set()).generate_at(config), 3))
    free = [each for each in get_searched_cases(None) if each.config.get("backoff_percent") == 200]
    assert find_failing_case(build_breaker(FAULTS[name]), own)
    assert find_failing_case(build_breaker(FAULTS[name]), free)


def test_no_trace_has_more_buckets_than_a_ring_buffer_can_allocate():
    configs = [trace.config for trace in golden_traces()]
    configs += [each.case.config for each in get_searched_cases(None)]
    assert max((c.window_duration or 0) // (c.bucket_duration or 1) for c in configs) <= 10_000


def test_a_conforming_breaker_passes_every_scaled_golden_trace():
    cases = [replay_trace(trace)[0] for trace in golden_traces()]
    scaled = list(filter(None, (scale_case(case, 1000) for case in cases)))
    assert len(scaled) > 0.9 * len(cases)
    assert all(case.config.cooldown % 1000 == 0 for case in scaled)
    assert all(
        case.config.bucket_duration >= 1000 for case in scaled if case.config.window_duration
    )
    assert find_failing_case(Plain, encode_cases(scaled), "retry_after") is None


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize(
    "max_tick", [100_000, pytest.param(LAST_DATETIME_SECOND, marks=pytest.mark.slow)]
)
def test_no_trace_exceeds_max_tick(max_tick):
    search = Search(0, ["overlap", "wait", "backoff", "time_window"], set(), max_tick=max_tick)
    assert all(fits_max_tick(case, max_tick) for case in search.generate_free())


@pytest.mark.slow
def test_the_range_of_datetime_loses_no_fault():
    search = Search(0, FEATURES, set(), max_tick=LAST_DATETIME_SECOND)
    cases = sorted(encode_cases(search.generate_free()), key=lambda each: len(each.steps) > 2**16)
    breakers = {name: build_breaker(fault) for name, fault in FAULTS.items()}
    for name, fault in (TIME_WINDOW_FAULTS | SLOW_CALL_FAULTS).items():
        breakers[name] = build_breaker(fault, base=fault.bases[0])
    assert [
        name
        for name, breaker in breakers.items()
        if not any(find_failing_case(breaker, cases, key) for key in ALL_KEYS)
    ] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["window of 32 bits", "backoff shift has 32 bits"])
def test_a_fault_is_found_in_an_adapter_that_refuses_short_cooldowns(name):
    breaker = build_breaker(FAULTS[name])

    def run_realistic(config, steps):
        if config["cooldown"] < 1000:
            raise Unsupported
        return run(config, steps, breaker)

    report = check_adapter(InProcess(run_realistic, ["window", "backoff"]))
    assert set() < {finding.rule.name for finding in report.deviations} <= FAULTS[name].rules
