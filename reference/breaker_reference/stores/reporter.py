"""Shares the number of calls in flight between processes, for `margin`."""

import os
from typing import NamedTuple

STALE_REPORT_AGE = 600_000_000  # microseconds after its lease, when a report is deleted


class Report(NamedTuple):
    """It is stored beside the record, so writing it causes no conflict."""

    generation: int = 0
    in_flight_count: int = 0
    written_at: int = 0
    lease: int = 0  # how long it is valid, so that the calls of a dead process stop counting


class Reporter:
    def __init__(self, lease: int) -> None:
        self.last_report = Report()  # the last one written
        self._worker_id = os.urandom(8).hex()
        self._lease = lease

    def create_report(self, generation: int, in_flight_count: int, now: int) -> Report:
        """Return `last_report` itself if it needs no update."""
        last = self.last_report
        report = Report(generation, in_flight_count, now, self._lease)
        if not in_flight_count:
            return report if last.in_flight_count else last
        is_current = report[:2] == last[:2] and abs(now - last.written_at) < self._lease // 3
        return last if is_current else report

    def count_remote_calls(self, reports: dict[str, Report], generation: int, now: int) -> int:
        return sum(
            report.in_flight_count
            for worker_id, report in reports.items()
            if worker_id != self._worker_id and report.generation == generation
            if abs(now - report.written_at) < report.lease
        )

    def encode_updates(
        self, report: Report, reports: dict[str, Report], now: int
    ) -> dict[str, str | None]:
        """Return the entries that write `report`, and delete the stale ones of `reports`."""
        updates: dict[str, str | None] = {
            worker_id: None
            for worker_id, other in reports.items()
            if now - other.written_at > other.lease + STALE_REPORT_AGE
        }
        if report is not self.last_report:
            text = " ".join(map(str, [*report, 0]))  # format 1 has a fifth, unused field
            updates[self._worker_id] = text if report.in_flight_count else None
        return updates


def decode_report(data: bytes) -> Report:
    try:
        return Report(*map(int, data.split()[:4]))
    except ValueError:
        return Report()
