"""Adapters with planted faults, for the tests of the checker's main loop and reports."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest

from breaker_conformance import InProcess, Unsupported
from breaker_conformance.generate import complete, configs, search
from tests.faults import FAULTS, build_breaker
from tests.plain_breaker import run

ROOT = Path(__file__).parents[2]
OWN_SETTINGS = {"threshold": 3, "cooldown": 60}
CORE_FEATURES = ("found", "retry_after", "kill_switch", "overlap", "abandon", "probe_timeout")
BOUNDARY_FAULT = "open at exactly the cooldown"
SHORT_SEARCH = {
    "CORE_WALKS": 30,
    "WALKS_PER_OPTION": 3,
    "MAX_STREAK": 300,
    "TIME_WINDOW_STEPS": 2000,
    "PERTURBATION_STEPS": 1500,
    "RANDOM_WALK_STEPS": 1500,
    "LONG_RUN_STEPS": 100,
}


@pytest.fixture(autouse=True)
def shorten_search(monkeypatch, request):
    """These tests cover what a check does with its results. A slow test keeps the whole search."""
    if not request.node.get_closest_marker("slow"):
        for name, value in SHORT_SEARCH.items():
            monkeypatch.setattr(search, name, value)
        monkeypatch.setattr(complete, "MAX_STATES_WITH_EXTRA", 0)
        monkeypatch.setattr(configs, "LARGE_THRESHOLDS", ())


def build_adapter(*faults, features=(), settings=OWN_SETTINGS, accepts=None, max_tick=None):
    """Each fault is a name in FAULTS or a Fault. `accepts(config, steps)` limits the requests."""
    breaker = build_breaker(*(FAULTS[each] if isinstance(each, str) else each for each in faults))
    answer = partial(run, build=breaker)

    def answer_if_accepted(config, steps):
        if accepts and not accepts(config, steps):
            raise Unsupported("not this one")
        return answer(config, steps)

    return InProcess(answer_if_accepted, features, "it", settings, max_tick)


def write_adapter(directory, setup="", **handshake):
    """Returns the arguments that run a `Plain` breaker as a process, after the code in `setup`."""
    (path := directory / "adapter.py").write_text(f"""
import json, sys
sys.path.insert(0, {str(ROOT)!r})
from tests.plain_breaker import Plain, run
{setup}
print({json.dumps({"protocol": 1} | handshake)!r}, flush=True)
for request in map(json.loads, sys.stdin):
    print(json.dumps(dict(results=run(**request))), flush=True)
""")
    return ["--", sys.executable, path]


def list_broken_rules(report):
    return [finding.rule.name for finding in report.deviations]
