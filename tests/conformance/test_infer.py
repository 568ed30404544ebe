"""Inference recovers a breaker's settings, up to equivalence, from `admitted` alone."""

import json
import sys
from pathlib import Path
from random import Random

import pytest

from breaker_conformance import CannotJudge, InProcess, Unsupported
from breaker_conformance.infer import infer_settings
from breaker_spec import SETTINGS, Spec

ROOT = Path(__file__).parents[2]
POLLY = {"threshold": 1, "cooldown": 5000, "min_calls": 100, "failure_percent": 10}
POLLY |= {"window_duration": 30_000, "bucket_duration": 3000, "evaluate_on_success": 0}


class SpecBreaker:
    def __init__(self, settings):
        self.spec, self.tickets = Spec(**settings), {}

    def apply_step(self, step):
        if step["op"] == "end":
            ticket, admitted = self.tickets.pop(step["id"], None), None
        else:
            ticket = self.tickets[step.get("id")] = self.spec.begin(step["at"]).ticket
            admitted = ticket is not None
        if ticket and "outcome" in step:
            self.spec.end(step["at"], ticket, step["outcome"])
        return {"admitted": admitted}


def build_adapter(settings, features=("overlap",), edit_steps=list):
    """Returns the spec at constant `settings`, as an adapter that ignores each request's config."""
    return InProcess(
        lambda _, steps: map(SpecBreaker(settings).apply_step, edit_steps(steps)), features
    )


def generate_settings(random):
    def draw_duration():
        return random.choice([random.randint(1, 20), 1000 * random.randint(1, 90)])

    def draw_percent():
        return random.choice([50, 100, random.randint(1, 100)])

    settings = {"threshold": random.choice([1, random.randint(1, 8)]), "cooldown": draw_duration()}
    counting = random.choice(["consecutive", "margin", "count", "time", "both"])
    if counting == "margin":
        settings["margin"] = random.randint(1, 30)
    if counting in ("count", "both"):
        settings["window"] = random.randint(settings["threshold"], 40)
    if counting in ("time", "both"):
        settings["window_duration"] = duration = draw_duration()
        settings["bucket_duration"] = random.choice([1, duration, random.randint(1, duration)])
    if counting in ("count", "time", "both"):
        settings["min_calls"] = random.choice([1, random.randint(1, settings.get("window", 30))])
        if random.random() < 0.7:
            settings["failure_percent"] = draw_percent()
        if (choice := random.random()) < 0.3:
            settings["evaluate_on_success"] = 0
        elif choice < 0.6:
            settings |= {"slow_call_duration": draw_duration(), "slow_call_percent": draw_percent()}
    if random.random() < 0.5:
        settings["probes"] = probes = random.randint(2, 10)
        settings["probes_at_once"] = random.randint(1, probes)
        if random.random() < 0.5:
            settings["probe_failure_percent"] = draw_percent()
    if random.random() < 0.4:
        settings["probe_timeout"] = draw_duration()
    if random.random() < 0.4:
        settings["backoff_percent"] = random.choice([200, random.randint(110, 400)])
        settings["max_cooldown"] = settings["cooldown"] * random.randint(1, 20)
    return settings


def generate_steps(random, durations):
    now, failure_rate = random.randrange(10**5), random.random()
    pause_rate, overlap_rate = random.choice([0.05, 0.3]), random.choice([0, 0.3, 0.6])
    in_flight = []
    for call_id in range(120):
        if random.random() < pause_rate:
            duration = random.choice(durations)
            now += random.choice([duration - 1, duration, random.randint(0, 2 * duration)])
        step = {"at": now, "outcome": "fail" if random.random() < failure_rate else "ok"}
        if in_flight and random.random() < 0.3:
            yield step | {"op": "end", "id": in_flight.pop(random.randrange(len(in_flight)))}
        elif random.random() < overlap_rate:
            in_flight.append(call_id)
            yield {"op": "begin", "at": now, "id": call_id}
        else:
            yield step | {"op": "call"}


def are_equivalent(first, second):
    """Whether both configs admit the same calls in 60 random traces."""
    pairs = [*first.items(), *second.items()]
    durations = [value for name, value in pairs if SETTINGS[name].unit == "ticks"]
    for seed in range(60):
        breakers = SpecBreaker(first), SpecBreaker(second)
        for step in generate_steps(Random(seed), durations):
            if breakers[0].apply_step(step) != breakers[1].apply_step(step):
                return False
    return True


@pytest.mark.parametrize(
    "seed", [*range(2, 12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 150))]
)
def test_random_settings_are_recovered(seed):
    settings = generate_settings(Random(seed))
    inferred = infer_settings(build_adapter(settings)).settings
    assert inferred == settings or are_equivalent(settings, inferred), (settings, inferred)


def test_different_settings_are_not_equivalent():
    settings = {"threshold": 2, "cooldown": 5, "window": 10}
    assert not are_equivalent(settings, settings | {"window": 11})


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 5, "cooldown": 60_000},
        POLLY,
        {"threshold": 5, "cooldown": 30, "window_duration": 60},
        {"threshold": 1, "cooldown": 60, "window": 100, "min_calls": 100, "failure_percent": 50}
        | {"probes": 10, "probes_at_once": 10, "probe_failure_percent": 50}
        | {"slow_call_duration": 60, "slow_call_percent": 100},
        {"threshold": 5, "cooldown": 128, "backoff_percent": 200, "max_cooldown": 30_000},
    ],
)
def test_common_settings_are_recovered_exactly(settings):
    assert infer_settings(build_adapter(settings)).settings == settings


@pytest.mark.parametrize("offset", [40])
def test_bucket_alignment_does_not_change_the_result(offset):
    settings = {"threshold": 3, "cooldown": 7, "window_duration": 1000, "bucket_duration": 100}

    def shift_times(steps):
        return [step | {"at": step["at"] + offset} for step in steps]

    assert infer_settings(build_adapter(settings, edit_steps=shift_times)).settings == settings


def test_bounded_and_unseen_settings_are_reported():
    settings = {"threshold": 1, "cooldown": 9, "window": 4, "min_calls": 2, "failure_percent": 45}
    inference = infer_settings(build_adapter(settings, features=()))
    # Of 1/4, 1/3 and 1/2, only the last reaches 45%.
    assert inference.notes == [
        "failure_percent is only bounded: 34 to 50.",
        "slow_call_duration was not seen: the adapter does not declare overlap.",
        "probe_timeout was not seen: the adapter does not declare overlap.",
    ]


@pytest.mark.parametrize(
    ("admit", "message"),
    [
        (lambda index: True, "skipped no call after 65,537 failures"),
        (lambda index: False, "skipped its first call"),
        (lambda index: index < 3, "admitted no call at any later time"),
    ],
)
def test_a_breaker_that_no_settings_describe_is_inconclusive(admit, message):
    adapter = InProcess(lambda _, steps: [{"admitted": admit(n)} for n in range(len(steps))])
    with pytest.raises(CannotJudge, match=message):
        infer_settings(adapter)


def test_a_refused_config_names_the_option():
    def refuse(_config, _steps):
        raise Unsupported("threshold must be 5")

    with pytest.raises(CannotJudge, match=r"threshold must be 5; pass .* --settings"):
        infer_settings(InProcess(refuse))


def test_the_command_prints_only_the_value_on_stdout(cli, tmp_path):
    value = "threshold=4,cooldown=250,probes=3,probe_failure_percent=50"
    adapter = (sys.executable, ROOT / "conformance/adapters/adapter.py")
    result = cli("infer", "--settings", value, "--json", tmp_path / "out.json", "--", *adapter)
    assert (result.code, result.out) == (0, value + "\n")
    assert result.err == "probe_failure_percent is only bounded: 34 to 66.\n"
    document = json.loads((tmp_path / "out.json").read_text())
    assert document["ranges"] == {"probe_failure_percent": {"minimum": 34, "maximum": 66}}
