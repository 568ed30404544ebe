"""The statistics of one simulation. Their size does not grow with the number of calls."""

from dataclasses import dataclass

from .traffic import SECOND, Arrival, Outage, Traffic

SLICE_COUNT = 240  # in the timeline


@dataclass(slots=True)
class Slice:
    """The calls that began in one interval of the timeline."""

    answered: int = 0
    slow: int = 0
    failed: int = 0
    good_skipped: int = 0
    bad_skipped: int = 0  # they would have failed or been slow
    false_openings: int = 0


@dataclass(slots=True)
class OutageResult:
    calls: int = 0
    calls_sent: int = 0
    time_to_open: float | None = None  # 0: it was open already; None: it did not open
    time_to_recover: float | None = None  # None: it did not open, or did not close again


class Result:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.call_count = 0
        self.timeline = [Slice() for _ in range(SLICE_COUNT)]
        self.outages = {outage: OutageResult() for outage in traffic.outages}
        self._slices_per_tick = SLICE_COUNT / (traffic.duration * SECOND + 1)

    @property
    def good_calls(self) -> int:
        """The calls that would have succeeded at the normal latency."""
        return sum(part.answered + part.good_skipped for part in self.timeline)

    @property
    def good_skipped(self) -> int:
        return sum(part.good_skipped for part in self.timeline)

    @property
    def good_skipped_percent(self) -> float:
        return 100 * self.good_skipped / (self.good_calls or 1)

    @property
    def slow(self) -> int:
        return sum(part.slow for part in self.timeline)

    @property
    def failed(self) -> int:
        return sum(part.failed for part in self.timeline)

    @property
    def false_openings(self) -> int:
        return sum(part.false_openings for part in self.timeline)

    def add_call(self, call: Arrival, is_sent: bool) -> None:
        self.call_count += 1
        part = self._get_slice(call.begins_at)
        if is_sent:
            part.answered += call.outcome == "good"
            part.slow += call.outcome == "slow"
            part.failed += call.outcome == "failed"
        else:
            part.good_skipped += call.outcome == "good"
            part.bad_skipped += call.outcome != "good"
        if call.outage:
            outage = self.outages[call.outage]
            outage.calls += 1
            outage.calls_sent += is_sent

    def add_opening(self, opened_at: int, closed_at: int | None) -> None:
        """Record one interval in which the breaker was not closed. None: it never closed again."""
        start = opened_at / SECOND
        if not any(
            each.start <= start <= self._get_last_result_time(each) for each in self.outages
        ):
            self._get_slice(opened_at).false_openings += 1
        for outage, result in self.outages.items():
            if start <= self._get_last_result_time(outage) and (
                closed_at is None or closed_at / SECOND > outage.start
            ):
                if result.time_to_open is None:
                    result.time_to_open = max(0, start - outage.start)
                result.time_to_recover = (
                    None if closed_at is None else max(0, closed_at / SECOND - outage.end)
                )

    def _get_last_result_time(self, outage: Outage) -> float:
        return outage.end + self.traffic.get_outage_latency(outage)

    def _get_slice(self, tick: int) -> Slice:
        return self.timeline[int(tick * self._slices_per_tick)]
