"""The traffic and the figures, against values worked out from their definitions."""

import statistics
import tracemalloc

import pytest

from breaker_conformance.adapters.reference import SimulatedReference
from breaker_conformance.simulation.result import OutageResult, Result
from breaker_conformance.simulation.run import NoBreaker, simulate_traffic
from breaker_conformance.simulation.traffic import SECOND, Arrival, Outage, Traffic

OUTAGE, HANG = Outage(100, 50), Outage(300, 10, "hang")


def test_the_traffic_has_the_requested_rate_errors_and_latencies():
    calls = list(Traffic(20, 1000, latency=2, error_percent=25, error_latency=0.5).generate_calls())
    errors = [(c.ends_at - c.begins_at) / SECOND for c in calls if c.outcome == "failed"]
    answers = [(c.ends_at - c.begins_at) / SECOND for c in calls if c.outcome == "good"]
    assert len(calls) == pytest.approx(20_000, rel=0.03)
    assert len(errors) == pytest.approx(5000, rel=0.05)
    assert (min(errors), max(errors)) == pytest.approx((0.5, 0.5), abs=2e-6)
    # The quartiles of a log-normal with sigma 0.5 are its median times exp(±0.337).
    assert statistics.quantiles(answers) == pytest.approx([1.43, 2, 2.80], rel=0.03)


def test_outages_change_the_calls_in_them_and_no_others():
    healthy = Traffic(duration=600, error_percent=0)
    half = Outage(400, 200, percent=50)
    failed_in_half = []
    with_outages = healthy._replace(outages=(OUTAGE, HANG, half))
    for before, call in zip(healthy.generate_calls(), with_outages.generate_calls(), strict=True):
        at, latency = call.begins_at / SECOND, round((call.ends_at - call.begins_at) / SECOND, 3)
        if 100 <= at < 150:
            assert (call.outage, call.outcome, latency) == (OUTAGE, "failed", 0.05)
        elif 300 <= at < 310:
            assert (call.outage, call.outcome, latency) == (HANG, "failed", 30)
        elif at >= 400:
            failed_in_half.append(call.outcome == "failed")
        else:
            assert call == before
    assert statistics.mean(failed_in_half) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("percent", "slow_fraction"), [(100, 0.8), (50, 0.5)])
def test_a_slow_outage_delays_answers_and_adds_no_failure(percent, slow_fraction):
    healthy = Traffic(duration=400, error_percent=20, slow_latency=17)
    with_outage = healthy._replace(outages=(Outage(0, 400, "slow", percent),))
    pairs = list(zip(healthy.generate_calls(), with_outage.generate_calls(), strict=True))
    for before, call in pairs:
        if call.outcome == "slow":
            assert before.outcome == "good"
            assert call.ends_at - call.begins_at == pytest.approx(17 * SECOND, abs=1)
        else:
            assert call._replace(outage=None) == before
    is_slow = [call.outcome == "slow" for _, call in pairs]
    assert statistics.mean(is_slow) == pytest.approx(slow_fraction, abs=0.03)


def test_the_seed_fixes_the_traffic():
    one, again, other = (
        list(Traffic(duration=10, seed=seed).generate_calls()) for seed in (1, 1, 2)
    )
    assert one == again != other


class OneCallPerSecond(Traffic):
    """Each takes half a second. The call at 20 fails, and so do those of the outage."""

    def generate_calls(self):
        for second in range(self.duration):
            outage = OUTAGE if 100 <= second < 150 else None
            at = second * SECOND
            outcome = "failed" if outage or second == 20 else "good"
            yield Arrival(at, at + SECOND // 2, outcome, outage)


def test_every_figure_of_a_run_matches_its_definition():
    traffic = OneCallPerSecond(duration=200, outages=(OUTAGE,))
    result = simulate_traffic(
        traffic, SimulatedReference({"threshold": 1, "cooldown": 20 * SECOND})
    )
    # It opens at 20.5 and skips 21 to 40. It opens at 100.5, the probes at 121 and 142 fail,
    # 150 to 162 are skipped though good, and the probe at 163 closes it.
    assert (result.good_calls, result.good_skipped) == (149, 20 + 13)
    assert result.good_skipped_percent == pytest.approx(3300 / 149)
    assert (result.failed, result.false_openings) == (4, 1)
    assert result.outages[OUTAGE] == OutageResult(50, 3, 0.5, 13.5)
    assert simulate_traffic(traffic, NoBreaker()).outages[OUTAGE] == OutageResult(
        50, 50, None, None
    )


def test_a_run_that_ends_open_has_no_recovery():
    traffic = OneCallPerSecond(duration=101, outages=(OUTAGE,))
    result = simulate_traffic(traffic, SimulatedReference({"threshold": 1, "cooldown": SECOND}))
    assert result.outages[OUTAGE] == OutageResult(1, 1, 0.5, None)


@pytest.mark.parametrize(
    ("openings", "false_count", "to_open", "to_recover"),
    [
        ([(200, 290)], 1, None, None),
        ([(290, 320)], 1, 0, 10),  # it was open already
        ([(301, 303)], 0, 1, 0),
        ([(301, 303), (305, 315)], 0, 1, 5),
        ([(301, 303), (305, None)], 0, 1, None),
        ([(335, 370)], 0, 35, 60),  # its calls hang until 340
        ([(341, 370)], 1, None, None),
    ],
)
def test_openings_are_attributed_to_the_outage_or_are_false(
    openings, false_count, to_open, to_recover
):
    result = Result(Traffic(outages=(HANG,)))
    for opened, closed in openings:
        result.add_opening(opened * SECOND, closed and closed * SECOND)
    assert result.false_openings == false_count
    assert result.outages[HANG] == OutageResult(0, 0, to_open, to_recover)


def test_memory_does_not_grow_with_the_run(caplog):
    caplog.set_level("ERROR", "breaker_reference.events")  # pytest keeps each record

    def measure_peak_memory(duration):
        breaker = SimulatedReference({"threshold": 1, "cooldown": 0})  # it opens hundreds of times
        tracemalloc.start()
        try:
            simulate_traffic(Traffic(duration=duration, error_percent=30), breaker)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert (
        measure_peak_memory(600) < measure_peak_memory(60) + 20_000
    )  # keeping a pointer for each call would add 43,000
