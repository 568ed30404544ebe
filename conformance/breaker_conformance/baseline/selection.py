"""Selects the traces that a baseline stores.

Generated traces exclude a known deviation, and the spec cannot check a trace beyond one. Stored
traces cover both gaps. They are a subset that has the same coverage points as the full set.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from heapq import heapify, heappop, heappush
from itertools import pairwise

from breaker_spec import Rule, rules

from ..adapters.runner import CaseResult
from ..findings.blame import get_involved_rules
from ..findings.difference import describe_action

TRACE_COST = 20  # in steps; it favors a few long traces over many short ones


def select_results(
    results: Iterable[CaseResult], known_rules: Collection[Rule]
) -> list[CaseResult]:
    """A greedy set cover of the coverage points of the traces that involve `known_rules`."""
    candidates = [
        (result, get_coverage_points(result))
        for result in results
        if result.failure
        or rules.RETRY_AFTER in known_rules
        or not get_involved_rules(result.case).isdisjoint(known_rules)
    ]
    covered: set[Hashable] = set()

    def get_priority(index: int) -> tuple[float, int]:
        result, points = candidates[index]
        return -len(points - covered) / (len(result.case.steps) + TRACE_COST), index

    queue = [get_priority(index) for index in range(len(candidates))]
    heapify(queue)
    selected = []
    while queue:
        _, index = heappop(queue)
        if (priority := get_priority(index))[0] == 0:
            continue
        if queue and priority > queue[0]:  # it has fallen since it was queued
            heappush(queue, priority)
        else:
            selected.append(index)
            covered |= candidates[index][1]
    return [candidates[index][0] for index in sorted(selected)]


def get_coverage_points(result: CaseResult) -> set[Hashable]:
    """Pairs of consecutive events, and the magnitudes of settings, pauses and repetitions."""
    case = result.case
    events = [
        (describe_action(step), fired, answer.admitted, answer.found)
        for step, fired, answer in zip(
            case.steps, case.rules, result.reply.results or (), strict=False
        )
    ]
    times = pairwise([0, *(step.at for step in case.steps)])
    pauses = (get_magnitude(current - previous) for previous, current in times)
    return {
        str(result.reply.note) if result.failure else None,
        *pairwise(events),
        *zip(events, pauses, strict=True),
        *((event, "count", get_magnitude(count)) for event, count in Counter(events).items()),
        *((name, value.bit_length()) for name, value in case.config.to_dict().items()),
    }


def get_magnitude(value: int) -> int:
    """Distinguishes 0, and then each factor of 16."""
    return -(-value.bit_length() // 4)
