"""Whatever a breaker declares, a conforming one passes, and a fault that it can show is caught."""

from collections import defaultdict
from functools import lru_cache, partial
from itertools import combinations, cycle, pairwise

import pytest

from breaker_conformance import FEATURES, InProcess, golden_traces
from breaker_conformance.adapters.runner import Runner
from breaker_conformance.generate.complete import Suite, select_scopes
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import replay_trace
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.triage import SHRINK_BUDGET, Triage
from breaker_conformance.shrink.shrinker import shrink_failure
from breaker_spec import OPTIONS, get_features
from tests.faults import FAULTS, GOLDEN_FAULTS, OPTION_FAULTS, SEARCH_FAULTS, build_breaker
from tests.feature_faults import FEATURE_FAULTS
from tests.plain_breaker import run

GOLDEN = sorted(
    (replay_trace(trace)[0] for trace in golden_traces()),
    key=lambda c: len(c.get_required_features()),
)
GROUPS = {
    "the core rules": GOLDEN_FAULTS | SEARCH_FAULTS,
    "the options": OPTION_FAULTS | FEATURE_FAULTS,
}
KEYS = [(), ("found",), ("retry_after",), ("found", "retry_after")]
STEPS = ("kill_switch", "overlap", "abandon", "probe_timeout")
STEP_SETS = [
    features
    for size in range(len(STEPS) + 1)
    for features in combinations(STEPS, size)
    if "overlap" in features or "probe_timeout" not in features
]
FEATURE_SETS = [
    (*keys, *features)
    for keys, features in zip(
        cycle(KEYS),
        [
            *STEP_SETS,
            *((*more, option) for option in OPTIONS for more in ((), STEPS)),
            *pairwise(OPTIONS),
            ("overlap", "window", "evaluate_on_success", "slow_calls"),
        ],
    )
]


def build_strict_adapter(features):
    """A conforming breaker that rejects undeclared features, and reports only required keys."""

    def run_strictly(config, steps):
        assert get_features(config) <= set(features)
        for step in steps:
            assert "expect" not in step
            needed = {"kill": "kill_switch", "begin": "overlap", "end": "overlap", "reset": "reset"}
            assert step["op"] == "call" or needed[step["op"]] in features
            assert step.get("outcome") != "abandon" or "abandon" in features
            assert "wait" not in step or "wait" in features
        shown = ("admitted", *features)
        return [{k: v for k, v in each.items() if k in shown} for each in run(config, steps)]

    return InProcess(run_strictly, features)


@pytest.mark.usefixtures("short_search")
def test_a_conforming_breaker_with_one_option_passes_and_is_told_what_went_unchecked():
    report = check_adapter(build_strict_adapter(["backoff"]))
    unchecked = {rule.name: why for rule, why in report.unchecked.items()}
    assert report.exit_code == 0
    assert unchecked["killed-skips"] == "needs kill_switch"
    assert unchecked["one-probe-at-a-time"] == "needs overlap"
    assert unchecked["retry-after-is-time-left"] == "needs retry_after"
    assert unchecked["probes-at-once-skips"] == "needs probes"
    assert not {"threshold-opens", "backoff-is-capped"} & set(unchecked)
    assert report.count_results("unsupported") == sum(
        c.get_required_features() not in ((), ("backoff",)) for c in GOLDEN
    )


@pytest.mark.slow
@pytest.mark.parametrize("features", FEATURE_SETS, ids=",".join)
def test_a_conforming_breaker_passes_whatever_it_declares(features):
    assert check_adapter(build_strict_adapter(features)).exit_code == 0


@lru_cache(maxsize=1)
def list_sent_cases(features):
    """Returns the traces of a check with `features`, ordered to show most faults early."""
    searched = list(Search(0, features, set()).generate_free())
    golden = [case for case in GOLDEN if set(case.get_required_features()) <= set(features)]
    suites = (Suite(scope, features, ("admitted",)) for scope in select_scopes(features, 0))
    searched.sort(key=lambda case: (len(case.steps) > 2**16, not case.config.get_features()))
    return [*golden, *searched, *(case for suite in suites for case in suite)]


def build_runner(fault, features):
    return Runner(InProcess(partial(run, build=build_breaker(fault)), features))


def find_failure(runner, cases):
    return next(filter(None, map(runner.find_failure, cases)), None)


def find_minimal_features(fault):
    """Returns the fewest keys that show `fault`, and the features of its shortest trace."""
    every = tuple(f for f in FEATURES if f not in KEYS[-1])
    for keys in KEYS:
        runner = build_runner(fault, (*keys, *every))
        if failure := find_failure(runner, list_sent_cases(every)):
            if given := getattr(fault, "features", None):
                return keys, tuple(feature for feature in every if feature in given)
            return keys, shrink_failure(
                failure, runner, (), SHRINK_BUDGET // 3
            ).failure.case.get_required_features()
    pytest.fail("it is not caught with every feature declared")


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_each_fault_is_caught_with_the_features_that_can_show_it(group, evidence):
    """With all, with the fewest and, for the rules without options, with each set in between.

    A further key can only show more, so each fault is tried with the fewest keys.
    """
    faults, tries = GROUPS[group], defaultdict(set)
    for name, fault in faults.items():
        keys, fewest = find_minimal_features(fault)
        for features in (fewest, *(each for each in STEP_SETS if set(fewest) <= set(each))):
            tries[features].add((name, keys))
    missed = [
        (name, *keys, *features)
        for features, attempts in tries.items()
        for name, keys in attempts
        if not find_failure(
            build_runner(faults[name], (*keys, *features)), list_sent_cases(features)
        )
    ]
    assert missed == []
    golden = sum(bool(find_failure(build_runner(f, FEATURES), GOLDEN)) for f in faults.values())
    evidence(
        f"checker: {len(faults)} planted faults in {group} are caught, {golden} by the golden"
        f" traces alone; {sum(map(len, tries.values()))} tries with {len(tries)} feature sets"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", GOLDEN_FAULTS | SEARCH_FAULTS)
def test_the_whole_default_check_names_just_the_broken_rules(name):
    build = build_breaker(FAULTS[name])
    report = check_adapter(InProcess(partial(run, build=build), (*KEYS[-1], *STEPS)))
    assert set() < {finding.rule.name for finding in report.deviations} <= FAULTS[name].rules


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTION_FAULTS)
def test_a_fault_in_an_option_is_first_blamed_on_a_broken_rule(name):
    runner = build_runner(FAULTS[name], FEATURES)
    [finding] = Triage(runner).attribute_failures([find_failure(runner, list_sent_cases(FEATURES))])
    assert finding.rule.name in FAULTS[name].rules
