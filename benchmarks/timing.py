"""Interleaved timing, so that load on the machine affects all cases alike; and Markdown tables."""

import time
from collections.abc import Callable, Mapping


def measure_seconds[K](
    cases: Mapping[K, Callable[[], object]],
    rounds: int,
    keep: Callable[[list[float]], float] = min,
) -> dict[K, float]:
    times: dict[K, list[float]] = {key: [] for key in cases}
    for _ in range(rounds):
        for key, case in cases.items():
            start = time.perf_counter()
            case()
            times[key].append(time.perf_counter() - start)
    return {key: keep(each) for key, each in times.items()}


def print_head(first: str, *others: str) -> None:
    print()
    print_row(first, *others)
    print("|---|" + "--:|" * len(others))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")
