"""The step cache gives the spec's own answers."""

import pytest

from breaker_conformance import FEATURES
from breaker_conformance.generate.random_walk import run_random_moves
from breaker_conformance.generate.walk import Walk
from breaker_conformance.model import step_cache
from breaker_conformance.model.oracle import Oracle
from breaker_conformance.model.step_cache import CachedOracle
from breaker_conformance.model.trace import Begin, Call, Config, End, MalformedError
from breaker_spec import OPTIONS, Spec

CONFIGS = {
    "margin": Config(2, 5, 3, margin=2, probes=3, backoff_percent=150, max_cooldown=14),
    "window": Config(2, 60_000, window=12, min_calls=3, failure_percent=50, probes=2),
    "time": Config(2, 5, window_duration=9, bucket_duration=3, min_calls=3),
    "slow": Config(2, 5, window=3, slow_call_duration=2, probes=2, probes_at_once=2),
}


@pytest.mark.parametrize("max_states", [50, step_cache.MAX_STATES])
@pytest.mark.parametrize("name", CONFIGS)
def test_it_answers_as_the_spec_does_full_or_not(name, max_states, monkeypatch):
    monkeypatch.setattr(step_cache, "MAX_STATES", max_states)
    config, cache = CONFIGS[name], {}
    options = [option for option in OPTIONS if option in {*config.get_features(), "wait", "reset"}]
    for number in range(15):
        run_random_moves(walk := Walk(str(number), config, FEATURES, set()), options)
        cached, plain = CachedOracle(config, cache), Oracle(config)
        for step in walk.case.steps:
            cached.fork().step(Call(step.at, "fail"))  # must not affect `cached`
            assert cached.get_ticks_left(step.at) == plain.get_ticks_left(step.at)
            assert cached.step(step) == plain.step(step)
            assert cached.get_snapshot() == plain.get_snapshot()
            assert list(cached.in_flight) == list(plain.in_flight)
    assert len(cache) <= max_states


def test_a_long_trace_runs_few_steps_on_the_spec(monkeypatch):
    times, begin = [], Spec.begin
    monkeypatch.setattr(Spec, "begin", lambda spec, now: times.append(now) or begin(spec, now))
    oracle = CachedOracle(Config(3, 4), {})
    for tick in range(5000):
        oracle.step(Call(tick, "ok" if tick % 7 > 3 else "fail"))
    assert len(times) < 30


def test_the_end_of_a_call_that_is_not_in_flight_is_rejected():
    oracle = CachedOracle(Config(3, 4), {})
    for step in (Begin(0, 1), End(0, 1, "ok"), Begin(0, 2)):
        oracle.step(step)
    with pytest.raises(MalformedError, match="no admitted begin"):
        oracle.step(End(0, 1, "ok"))
