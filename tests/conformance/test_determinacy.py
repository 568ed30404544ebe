"""The determinacy test agrees with running the spec at every duration within the tolerance."""

from copy import replace
from random import Random

from breaker_conformance.model.determinacy import is_determinate
from breaker_conformance.model.oracle import Oracle
from breaker_conformance.model.trace import Begin, Call, Config, End, Kill, Reset


def list_states(config, steps):
    oracle, states = Oracle(config), []
    for step in steps:
        if not isinstance(step, End) or step.id in oracle.in_flight:
            oracle.step(step)
            states.append(oracle.spec.state)
    return states


def agrees_at_every_duration(config, steps):
    longest = config.window_duration
    durations = range(longest - config.bucket_duration + 1, longest + 1)
    configs = [replace(config, window_duration=each, bucket_duration=1) for each in durations]
    return all(list_states(each, steps) == list_states(config, steps) for each in configs)


def generate_trace(random):
    slow = {"slow_call_duration": 2, "slow_call_percent": random.choice((30, 50, 100))}
    config = Config(
        threshold=random.randint(1, 3),
        cooldown=2,
        window_duration=random.randint(6, 9),
        bucket_duration=random.randint(2, 6),
        window=random.choice((None, None, 4)),
        min_calls=random.randint(1, 4),
        failure_percent=random.choice((None, 40, 50, 67)),
        **random.choice(({}, slow, {"evaluate_on_success": 0})),
    )
    steps, now = [], 0
    for index in range(16):
        now += random.choice((0, 0, 1, 2, 3))
        outcome = random.choice(("ok", "ok", "fail", "fail", "abandon"))
        ends = [End(now, step.id, outcome) for step in steps[-3:] if isinstance(step, Begin)]
        rare = random.choice((Kill(now, False), Kill(now, index == 8), Reset(now)))
        steps.append(
            random.choice([*[Call(now, outcome)] * 5, *[Begin(now, index)] * 2, *ends * 6, rare])
        )
    return config, steps


def test_it_agrees_with_the_spec_on_random_traces():
    random = Random(0)
    traces = [generate_trace(random) for _ in range(300)]
    results = [is_determinate(*trace) for trace in traces]
    assert results == [agrees_at_every_duration(*trace) for trace in traces]
    assert 30 < sum(results) < 270


def test_a_duration_between_the_two_ends_can_decide_differently():
    """At tick 9, durations 6 and 10 give 1 failure of 2 and 2 of 5, but 8 gives 2 of 3."""
    config = Config(1, 5, window_duration=10, bucket_duration=5, min_calls=2, failure_percent=60)
    successes = [Call(0, "ok"), Call(0, "ok")]
    rest = [Call(5, "ok"), Call(9, "fail")]
    assert not is_determinate(config, [*successes, Call(2, "fail"), *rest])
    assert is_determinate(config, [*successes, Call(0, "fail"), *rest])
