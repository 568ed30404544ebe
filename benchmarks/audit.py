"""The audit's rate beside bare `transitions` triggers: `python -m benchmarks.audit`."""

import random
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transitions import Machine

from benchmarks.timing import measure_seconds, print_head, print_row
from breaker_conformance.audit import audit_recording
from breaker_reference import Breaker, Permit, Skipped

STEPS, ROUNDS = 2000, 100


def write_recording(path: Path, failure_rate: float, step_count: int = STEPS) -> int:
    """Writes a recording of overlapping calls, and returns its number of steps."""
    generator, now = random.Random(0), 0.0
    with path.open("w", encoding="utf-8") as file:
        breaker = Breaker(3, 0.01, record=file, clock=lambda: now)
        in_flight: list[Permit] = []
        for _ in range(step_count):
            now += generator.random() / 1000
            if len(in_flight) > generator.randrange(8):
                in_flight.pop(0).end("fail" if generator.random() < failure_rate else "ok")
            else:
                with suppress(Skipped):
                    in_flight.append(breaker.begin())
    audit = audit_recording(path)
    assert audit.deviation is None
    return audit.step_count


def main() -> None:
    # The cheapest possible machine: one row for each event, with no guard and no action.
    rows = [["trip", "closed", "open"], ["reset", "open", "closed"]]
    model: Any = Machine(
        states=["closed", "open"], transitions=rows, initial="closed", auto_transitions=False
    )

    def run_triggers() -> None:
        for _ in range(STEPS // 2):
            model.trip()
            model.reset()

    with TemporaryDirectory() as directory:
        healthy, flapping = Path(directory, "healthy.jsonl"), Path(directory, "flapping.jsonl")
        assert (
            write_recording(healthy, failure_rate=0)
            == write_recording(flapping, failure_rate=0.5)
            == STEPS
        )
        cases = {
            "bare `transitions` triggers": run_triggers,
            "audit, a healthy service": lambda: audit_recording(healthy),
            "audit, half of the calls fail": lambda: audit_recording(flapping),
        }
        best = measure_seconds(cases, ROUNDS)
    bare = next(iter(best.values()))
    print_head("what", "steps a second", "fraction of the bare rate")
    for name, duration in best.items():
        print_row(name, f"{round(STEPS / duration, -3):,.0f}", f"{bare / duration:.2f}")


if __name__ == "__main__":
    main()
