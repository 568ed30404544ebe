"""Traces that bring a breaker to a transition, where a race would change its later answers."""

from collections.abc import Collection, Iterator
from itertools import count

from msgspec.structs import replace

from breaker_spec import Outcome

from ..model.oracle import Oracle
from ..model.trace import Begin, Call, Config, End, Step

# The steps before the race, and either two concurrent steps or one call to cancel.
type Scenario = tuple[list[Step], list[Step]]

MAX_CALL_COUNT = 20_000  # no trace is built for settings that need more calls to open or close
MAX_SLOW_CALL_COUNT = 256  # in flight at once, each with its own thread or task


def generate_race_configs(base: Config, features: Collection[str]) -> Iterator[Config]:
    """Yields `base`, and then its cooldown with each option that adds state to a breaker."""
    cooldown, size = base.cooldown, 2 * base.threshold
    rate = {"min_calls": base.threshold + 1, "failure_percent": 50}
    slow = {"slow_call_duration": cooldown, "slow_call_percent": 50}
    options = [
        {"probe_timeout": cooldown},
        {"probes": 3, "probes_at_once": 2},
        {"probes": 3, "probes_at_once": 2, "probe_failure_percent": 60},
        {"backoff_percent": 200, "max_cooldown": 8 * cooldown},
        {"window": size, **rate},
        {"window": size, **rate, **slow},
        {"window_duration": 4 * cooldown, **rate},
        {"window_duration": 4 * cooldown, **rate, **slow},
    ]
    yield base
    for settings in options:
        config = Config(base.threshold, cooldown, **settings)
        if config.get_features() <= set(features):
            yield config


def generate_race_traces(
    config: Config, features: Collection[str]
) -> Iterator[tuple[list[Step], range]]:
    """Yields the steps of each trace, and the indices of those that race."""
    oracle = Oracle(config)
    failure_count = 0  # that opens the breaker
    while failure_count <= MAX_CALL_COUNT and oracle.step(Call(0, "fail"))[0].found == "closed":
        failure_count += 1
    if max(failure_count, config.probes or 1) > MAX_CALL_COUNT:
        return
    ids = count(1)
    for prefix, racing in (
        *_generate_closed_scenarios(failure_count, ids),
        *_generate_window_scenarios(config, failure_count, ids),
        *_generate_half_open_scenarios(config, failure_count, ids),
    ):
        steps = prefix + racing
        indices = range(len(prefix), len(steps))
        steps += _build_suffix(config, racing, failure_count, ids)
        if "overlap" not in features:
            if len(racing) > 1 or any(isinstance(step, Begin) for step in prefix):
                continue
            steps = [Call(s.at, "ok") if isinstance(s, Begin) else s for s in steps]
        if "abandon" in features or all(getattr(s, "outcome", "") != "abandon" for s in steps):
            yield list(_renumber_calls(steps)), indices


def _renumber_calls(steps: list[Step]) -> Iterator[Step]:
    ids: dict[int, int] = {}
    for step in steps:
        if isinstance(step, Begin | End):
            step = replace(step, id=ids.setdefault(step.id, len(ids) + 1))
        yield step


def _generate_closed_scenarios(failure_count: int, ids: Iterator[int]) -> Iterator[Scenario]:
    one_short: list[Step] = [Call(0, "fail")] * (failure_count - 1)
    yield _race_ends(one_short[1:], 0, "fail", "fail", ids)
    yield _race_ends(one_short, 0, "fail", "fail", ids)
    yield _race_ends(one_short, 0, "fail", "ok", ids)
    yield _race_ends([], 0, "ok", "ok", ids)
    yield _race_end_and_begin(one_short, 0, "fail", ids)
    yield one_short, [Begin(0, next(ids)), Begin(0, next(ids))]
    yield one_short, [Call(0, "abandon")]


def _generate_window_scenarios(
    config: Config, failure_count: int, ids: Iterator[int]
) -> Iterator[Scenario]:
    """Races two results that reach a rate exactly, and two that both expire an old bucket."""
    if config.failure_percent:
        total, needed = _compute_limit(config, config.failure_percent, config.threshold)
        prefix: list[Step] = [Call(0, "ok")] * (total - needed)
        yield _race_ends(prefix + [Call(0, "fail")] * (needed - 2), 0, "fail", "fail", ids)
    if now := config.slow_call_duration:
        total, needed = _compute_limit(config, config.slow_call_percent or 100, 1)
        if needed <= MAX_SLOW_CALL_COUNT:
            begins = [Begin(0, next(ids)) for _ in range(needed)]
            ends: list[Step] = [End(now, begin.id, "ok") for begin in begins]
            yield [*begins, *[Call(now, "ok")] * (total - needed), *ends[:-2]], ends[-2:]
    if now := config.window_duration:
        prefix, ends = _race_ends([Call(0, "fail")] * (failure_count > 1), 0, "fail", "fail", ids)
        yield prefix, [replace(end, at=now) for end in ends]


def _compute_limit(config: Config, percent: int, min_count: int) -> tuple[int, int]:
    """Returns a number of results, and the fewest of them, at least 2, that reach `percent`."""
    total = max(config.min_calls or 1, min_count)
    if min_count < 2 and total * percent <= 100:  # the first of the two would open the breaker
        total = 100 // percent + 2
    total = min(total, config.window or total)
    return total, max(-(-total * percent // 100), min_count, 2)


def _generate_half_open_scenarios(
    config: Config, failure_count: int, ids: Iterator[int]
) -> Iterator[Scenario]:
    now, probes, slot_count = config.cooldown + 1, config.probes or 1, config.probes_at_once or 1
    opened: list[Step] = [Call(0, "fail")] * failure_count

    def begin_probes(at: int, probe_count: int) -> list[Step]:
        return [Begin(at, next(ids)) for _ in range(probe_count)]

    # Each prefix leaves one slot free.
    prefixes = [(opened, now), ([*opened, Call(now, "abandon")], now)]
    if config.probe_timeout:
        prefixes.append((opened + begin_probes(now, slot_count), now + config.probe_timeout + 1))
    for prefix, at in prefixes:
        prefix = prefix + begin_probes(at, slot_count - 1)
        yield prefix, begin_probes(at, 2)
        yield prefix, [Call(at, "abandon")]
    if slot_count > 1:
        yield opened, begin_probes(now, 2)
    outcome: Outcome
    for outcome in ("ok", "fail", "abandon"):
        yield _race_end_and_begin(opened + [Call(now, "ok")] * (probes - 1), now, outcome, ids)
        if slot_count > 1:  # the two results complete the round, and decide it
            needed = -(-probes * (config.probe_failure_percent or 0) // 100)
            failures = [Call(now, "fail")] * (needed - 2) * (outcome == "fail")
            successes = [Call(now, "ok")] * (probes - 2 - len(failures))
            yield _race_ends([*opened, *failures, *successes], now, outcome, outcome, ids)


def _race_ends(
    prefix: list[Step], at: int, first: Outcome, second: Outcome, ids: Iterator[int]
) -> Scenario:
    ends = [End(at, next(ids), first), End(at, next(ids), second)]
    return [*prefix, *(Begin(at, end.id) for end in ends)], [*ends]


def _race_end_and_begin(
    prefix: list[Step], at: int, outcome: Outcome, ids: Iterator[int]
) -> Scenario:
    begin = Begin(at, next(ids))
    return [*prefix, begin], [End(at, begin.id, outcome), Begin(at, next(ids))]


def _build_suffix(
    config: Config, racing: list[Step], failure_count: int, ids: Iterator[int]
) -> list[Step]:
    """Steps whose admissions reveal the free slots, the failure count, the next cooldown, and
    whether a call that began in the race has become stale.
    """
    now, slot_count = racing[0].at, config.probes_at_once or 1
    steps: list[Step] = [Begin(now, next(ids)) for _ in range(slot_count + 1)]
    steps += [Call(now, "fail")] * (failure_count + (config.probes or 1) + 2)
    for percent in sorted({100, config.backoff_percent or 100}):
        at = now + config.cooldown * percent // 100 + 1
        steps += [Begin(at, next(ids)) for _ in range(slot_count + 1)]
    steps += [End(at, step.id, "ok") for step in racing if isinstance(step, Begin)]
    return steps + [Begin(at, next(ids)) for _ in range(slot_count + 1)]
