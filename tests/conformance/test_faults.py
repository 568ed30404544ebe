"""The checker catches every planted fault, and attributes it to a rule that it violates."""

import msgspec
import pytest

from breaker_conformance import FEATURES, InProcess, Unsupported, assert_conforms, golden_traces
from breaker_conformance.adapters.runner import Runner
from breaker_conformance.generate.complete import Suite, select_scopes
from breaker_conformance.generate.search import Search
from breaker_conformance.model.case import replay_trace
from breaker_conformance.model.oracle import ALL_KEYS
from breaker_conformance.rule_table import FACTS, Trait, find_missing_features, get_rules_with
from breaker_conformance.run.checker import check_adapter
from breaker_conformance.run.triage import Triage
from breaker_spec import OPTION_OF, OPTIONS, RULES
from tests.detection import find_failing_case, get_searched_cases
from tests.faults import FAULTS, GOLDEN_FAULTS, SEARCH_FAULTS, build_breaker, build_faulty_adapter
from tests.plain_breaker import run

GOLDEN = [replay_trace(trace)[0] for trace in golden_traces()]
CORE_FEATURES = tuple(feature for feature in FEATURES if feature not in OPTIONS)
CORE_SETTINGS = {"threshold", "cooldown", "probe_timeout"}


def list_broken_rules(report):
    return sorted(finding.rule.name for finding in report.deviations)


def find_failure(name, features, cases):
    runner = Runner(build_faulty_adapter(name, features=features))
    return next(filter(None, map(runner.find_failure, cases)), None), runner


def test_every_rule_has_its_row_and_every_option_its_main_rule():
    assert set(FACTS) == set(RULES.values())
    assert sorted(OPTION_OF[rule] for rule in get_rules_with(Trait.MAIN)) == sorted(OPTIONS)
    for rule in FACTS:
        showing = [
            {*case.get_required_features(), "retry_after"}
            for case in GOLDEN
            if rule in case.get_fired_rules()
        ]
        assert showing
        assert not any(find_missing_features(rule, features) for features in showing), rule.name


@pytest.mark.parametrize("name", GOLDEN_FAULTS)
def test_the_golden_traces_catch_it_as_one_finding(name):
    [rule] = list_broken_rules(
        check_adapter(build_faulty_adapter(name, features=CORE_FEATURES), GOLDEN)
    )
    assert rule in FAULTS[name].rules


def test_the_search_catches_the_rest():
    """Runs the long traces first, because they show a fault of size soonest."""
    cases = [each for each in get_searched_cases(None) if each.config.keys() <= CORE_SETTINGS]
    cases.sort(key=lambda each: not 64 < len(each.steps) < 2**16)
    for name, fault in SEARCH_FAULTS.items():
        assert find_failing_case(build_breaker(fault), cases), name


def test_the_complete_suite_alone_catches_faults_of_logic():
    cases = [
        case for scope in select_scopes(FEATURES, 0) for case in Suite(scope, FEATURES, ALL_KEYS)
    ]
    names = ["kills nest", "success takes one off", "any probe frees the slot", "backs off"]
    names += ["margin uncapped", "window tumbles", "round is never full", "backoff rounds up"]
    for name in [*names, "wait feeds the backoff", "reset keeps the backoff"]:
        assert find_failure(name, FEATURES, cases[::-1])[0], name


@pytest.mark.parametrize(
    ("name", "steps", "settings"),
    [
        ("open at exactly the cooldown", 2, {"threshold": 1, "cooldown": 0}),
        ("stale success closes", 4, {"threshold": 1, "cooldown": 1}),
        ("success does not reset", 4, {"threshold": 2, "cooldown": 0}),
        ("timeout boundary", 3, {"threshold": 1, "cooldown": 0, "probe_timeout": 1}),
        ("margin ignored", 3, {"threshold": 1, "cooldown": 0, "margin": 1}),
    ],
)
def test_a_failure_is_shrunk_settings_and_times_too(name, steps, settings):
    case = check_adapter(build_faulty_adapter(name), GOLDEN).findings[0].failure.case
    assert (len(case.steps), case.config.to_dict()) == (steps, settings)
    assert case.steps[-1].at <= 2


@pytest.mark.parametrize("name", ["time since for time left", "kill resets count"])
def test_options_that_a_fault_does_not_need_are_shrunk_away(name):
    config = msgspec.convert(
        {"threshold": 2, "cooldown": 9, "window": 4, "probes": 2}
        | {"backoff_percent": 200, "max_cooldown": 50},
        type(GOLDEN[0].config),
    )
    failure, runner = find_failure(name, FEATURES, Search(0, FEATURES, set()).generate_at(config))
    [finding] = Triage(runner).attribute_failures([failure])
    assert {finding.rule.name} == FAULTS[name].rules
    assert finding.to_trace().format == 1


@pytest.mark.slow
def test_one_fault_does_not_hide_others():
    names = [
        "open at exactly the cooldown",
        "time since for time left",
        "stale for two periods only",
    ]
    report = check_adapter(build_faulty_adapter(*names, features=CORE_FEATURES))
    assert list_broken_rules(report) == sorted(
        rule for name in names for rule in FAULTS[name].rules
    )


@pytest.mark.parametrize("features", [("overlap",), ("overlap", "found")])
@pytest.mark.parametrize("seed", range(3))
def test_staleness_by_the_clock_is_caught_on_any_seed(features, seed):
    cases = Search(seed, features, set()).generate_free()
    assert find_failure("stale by the clock while closed", features, cases)[0]


@pytest.mark.parametrize("features", [(), ("found",)])
def test_a_constant_breaker_that_never_opens_is_blamed_for_that(features):
    never = build_breaker(FAULTS["trips late"]._replace(overrides={"trip": lambda b: None}))

    def constant(config, steps):
        if config != {"threshold": 3, "cooldown": 4}:
            raise Unsupported
        return run(config, steps, never)

    assert list_broken_rules(check_adapter(InProcess(constant, features), GOLDEN)) == [
        "threshold-opens"
    ]


@pytest.mark.parametrize(
    "name",
    [
        "margin ignored",
        "only failures are evaluated",
        "round is never full",
        "backoff survives recovery",
        "wait 0 means none",
        "reset resumes",
    ],
)
def test_the_golden_traces_catch_a_fault_in_each_option_as_one_finding(name):
    adapter = build_faulty_adapter(name, features=(*CORE_FEATURES, *OPTIONS[:6]))
    assert set(list_broken_rules(check_adapter(adapter, GOLDEN))) == FAULTS[name].rules


@pytest.mark.parametrize(
    "name", ["an older probe keeps the slot", "a forgotten timer frees the slot"]
)
@pytest.mark.slow
def test_waiving_the_violated_rule_is_enough(name):
    adapter = build_faulty_adapter(name, features=["overlap", "abandon", "probe_timeout"])
    assert_conforms(adapter, known=dict.fromkeys(FAULTS[name].rules, "on purpose"))
