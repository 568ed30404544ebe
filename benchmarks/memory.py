"""Memory over ten million calls, with failures, skips and leaked permits; and windows by size."""

import gc
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count
from statistics import median

from benchmarks.timing import measure_seconds, print_head, print_row
from breaker_reference import Breaker, Skipped

CHECKPOINTS = (100_000, 1_000_000, 10_000_000)
KINDS = ("ok", "failed", "skipped", "leaked")
BATCH_SIZE = 2000


def print_long_run() -> None:
    now = 0
    breaker = Breaker(3, 20, probe_timeout=5, clock=lambda: now)

    @breaker
    def call_service() -> str:
        if now % 100 < 30:
            raise ConnectionError
        return "ok"

    def make_call() -> str:
        try:
            if now % 7:
                return call_service()
            breaker.begin()
            return "leaked"
        except ConnectionError:
            return "failed"
        except Skipped:
            return "skipped"

    counts = Counter[str]()
    print_head("calls", *KINDS, "allocated memory blocks")
    for checkpoint in CHECKPOINTS:
        while now < checkpoint:
            now += 1
            counts[make_call()] += 1
        gc.collect()
        values = now, *(counts[kind] for kind in KINDS), sys.getallocatedblocks()
        print_row(*(f"{value:,}" for value in values))


def print_windows() -> None:
    """Each window is full, and one result in ten is a failure."""
    print_head("window", "results in it", "ns for a result", "memory blocks that it holds")
    for size in (1000, 10_000, 100_000):
        print_window("count", size, Breaker(size, window=size))
    for size in (1000, 10_000, 100_000):
        clock = partial(next, count(0, 10 / size))  # each result reads the clock once
        print_window("10 s", size, Breaker(size, window_duration=10, clock=clock))


def print_window(name: str, size: int, breaker: Breaker) -> None:
    gc.collect()
    block_count = sys.getallocatedblocks()
    run_calls(breaker, 2 * size)
    gc.collect()
    block_count = sys.getallocatedblocks() - block_count
    seconds = measure_seconds({name: partial(run_calls, breaker, BATCH_SIZE)}, 20, median)[name]
    print_row(name, f"{size:,}", f"{seconds / BATCH_SIZE * 1e9:,.0f}", f"{block_count:,}")


def run_calls(breaker: Breaker, call_count: int) -> None:
    @breaker
    def compute_reciprocal(index: int) -> float:
        return 1 / (index % 10)

    for index in range(call_count):
        with suppress(ZeroDivisionError):
            compute_reciprocal(index)


def main() -> None:
    print_long_run()
    print_windows()


if __name__ == "__main__":
    main()
