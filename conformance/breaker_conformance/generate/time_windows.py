"""Constructed traces for time windows, because random ones rarely reach a large `min_calls`.

Each puts results into the window, pauses until an edge of the tolerance or beyond it, and then
measures what the window still holds by how many further results open the breaker.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from random import Random
from typing import NamedTuple

from breaker_spec import Outcome

from ..model.case import Case
from ..model.trace import Config
from . import moves, slow_calls
from .walk import LONG_DURATIONS, Move, Script, Walk, limit_count

MAX_PERIODIC_CALLS = 24
MAX_FILLED_BUCKETS = 128
BYTE_OVERFLOW = 2**8 + 4

type Traffic = Callable[[Walk, int], object]  # adds steps before the given tick


def _get_durations(config: Config) -> tuple[int, int]:
    return config.window_duration or 1, config.bucket_duration or 1


def pause_until_offset(walk: Walk, offset: int = 0) -> None:
    """Pauses until `offset` ticks after a multiple of `bucket_duration`."""
    walk.pause((offset - walk.now) % _get_durations(walk.config)[1])


def _choose_interval(walk: Walk) -> int:
    window, bucket = _get_durations(walk.config)
    bucket *= max(window // bucket // 10, 1)
    return walk.random.choice((bucket, bucket, bucket + 1, 2 * bucket - 1, 2 * bucket, 3 * bucket))


def pause_for_buckets(walk: Walk) -> None:
    walk.pause(_choose_interval(walk))


def spread_results(walk: Walk, laps: int = 1) -> None:
    """Adds results to every bucket, or to every few, for `laps` times the window's duration."""
    interval, end = _choose_interval(walk), walk.now + laps * (walk.log.max_age + 1)
    count = max(moves.get_window_size(walk.config) // 12, 1)
    for _ in range(MAX_PERIODIC_CALLS * laps):
        moves.add_mixed_results(walk, count)
        if walk.now + interval >= end:
            return
        walk.pause(interval)


def _call_in_every_bucket(walk: Walk, outcome: Outcome) -> None:
    """Adds a result to each bucket of one window but the last, or stops when the breaker opens."""
    window, bucket = _get_durations(walk.config)
    interval = bucket * -(-window // bucket // MAX_FILLED_BUCKETS)
    for _ in walk.repeat_while("closed", (window - bucket) // interval):
        walk.call(outcome)
        walk.pause(interval)


# What precedes the measured results


def _recover_at_boundary(walk: Walk) -> None:
    """Closes at a multiple of `bucket_duration`, where buckets that restart there are aligned."""
    moves.trip(walk)
    walk.pause_until_probe()
    pause_until_offset(walk)
    moves.recover(walk)


def _start_late(walk: Walk) -> None:
    """Starts shortly before a 32-bit time overflows, or at a present-day time in milliseconds."""
    start = walk.random.choice((2**31, 2**32, 1_800_000_000_000))
    walk.pause_at_most(start - walk.log.max_age // 2)


HISTORIES: tuple[Script, ...] = (
    [],
    [_start_late],
    [_recover_at_boundary],
    [spread_results, _recover_at_boundary],
    [spread_results, Walk.reset],
    [partial(_call_in_every_bucket, outcome="ok"), moves.trip, moves.recover],
    [partial(_call_in_every_bucket, outcome="fail"), moves.trip, moves.recover],
    [partial(_call_in_every_bucket, outcome="ok"), Walk.reset],
    [partial(spread_results, laps=2)],
    [moves.almost_trip, Walk.pause_until_expiry],
    [Walk.fail, Walk.pause_long],
)

# The measured results


def _reach_limit(walk: Walk, shortfall: int) -> None:
    total = limit_count(moves.get_min_results(walk.config))
    moves.reach_percent(walk, total - shortfall, shortfall, "last")


def _run_long_call(walk: Walk) -> None:
    """Adds a failure that began one or more buckets, or windows, before it ends."""
    window, bucket = _get_durations(walk.config)
    walk.begin()
    walk.pause(walk.random.choice((bucket, 2 * window)))
    walk.end_newest("fail")


def _dilute_failures(walk: Walk) -> None:
    """Adds an old success, without which the later results would open the breaker."""
    walk.succeed()
    pause_for_buckets(walk)
    _reach_limit(walk, shortfall=0)


def _add_successes(walk: Walk) -> None:
    moves.add_successes(walk, moves.get_window_size(walk.config))


def _fill_every_bucket(walk: Walk, has_failures: bool) -> None:
    """Adds a success to every bucket, and enough results to the last to decide an evaluation.

    After an idle gap, a breaker that expires only some buckets or results at each step still
    counts the last bucket, so its decision on the first result differs.
    """
    _call_in_every_bucket(walk, "ok")
    moves.add_successes(walk, 2 * moves.get_window_size(walk.config))
    if has_failures:
        moves.almost_trip(walk)


def _overflow_bucket(walk: Walk) -> None:
    moves.add_successes(walk, BYTE_OVERFLOW)


def _overflow_bucket_failures(walk: Walk) -> None:
    """Adds more failures than a byte can count, after successes that keep the breaker closed."""
    percent = walk.config.failure_percent or 100
    moves.add_successes(walk, BYTE_OVERFLOW * (100 - percent) // percent + 1)
    moves.almost_trip(walk)


_ALMOST_AT_LIMIT: Move = partial(_reach_limit, shortfall=1)
LOADS: tuple[Move, ...] = (
    *(moves.almost_trip, _ALMOST_AT_LIMIT, Walk.fail, Walk.succeed, _add_successes),
    *(_run_long_call, _dilute_failures, spread_results),
    partial(_fill_every_bucket, has_failures=True),
)

# What happens during the pause


def _add_nothing(walk: Walk, end: int = 0) -> None:
    pass


def _call_periodically(walk: Walk, end: int, outcome: Outcome) -> None:
    interval = _choose_interval(walk)
    for _ in range(min((end - walk.now) // interval, MAX_PERIODIC_CALLS)):
        walk.pause(interval)
        walk.call(outcome, stay_closed=True)


def _kill_until(walk: Walk, end: int) -> None:
    walk.kill()
    walk.pause(end - walk.now)
    if walk.random.random() < 0.5:
        walk.call("ok")
    walk.resume()


def _span_with_call(walk: Walk, end: int) -> None:
    walk.begin()
    walk.pause(end - walk.now)
    walk.end_newest(walk.random.choice(("fail", "fail", "ok")))


def _add_late_results(walk: Walk, end: int) -> None:
    walk.pause(end - walk.now - walk.random.randint(0, walk.log.max_certain_age))
    moves.add_mixed_results(walk, walk.random.randint(1, moves.get_window_size(walk.config)))


TRAFFIC: tuple[Traffic, ...] = (
    *(_add_nothing, _kill_until, _span_with_call, _add_late_results),
    *(partial(_call_periodically, outcome=outcome) for outcome in ("ok", "fail", "abandon")),
)
FIRST_STEPS: tuple[Move, ...] = (_add_nothing, _add_nothing, Walk.succeed, Walk.abandon, Walk.begin)


class Scenario(NamedTuple):
    history: Script
    offset: int  # of the load, from the start of a bucket
    has_anchor: bool  # a success starts that bucket, for buckets that are aligned to a result
    load: Move
    gap: int | None  # ticks after the load; None: until its oldest result has expired
    traffic: Traffic = _add_nothing
    first_step: Move = _add_nothing  # after the gap
    slack: int | None = None  # for `trip_at_limit`; None: only failures follow
    is_slow: bool = False  # the load has a slow result, and slow results measure the window

    def run(self, walk: Walk) -> Case:
        walk.run_moves(self.history)
        if self.is_slow:
            slow_calls.begin_slow_calls(walk)
        pause_until_offset(walk)
        if self.has_anchor:
            walk.succeed()
        walk.pause(self.offset)
        self.load(walk)
        if self.is_slow:
            walk.end_oldest("ok")
        expiry = walk.log.get_ticks_until_age(walk.log.max_age + 1, walk.now)
        gap = expiry if self.gap is None else self.gap
        end = walk.now + min(gap, max(walk.get_spare_ticks(), walk.log.max_age + 1))
        self.traffic(walk, end)
        walk.pause(end - walk.now)
        self.first_step(walk)
        if self.slack is None:
            moves.observe_opening(walk)
        else:
            slow_calls.trip_at_limit(walk, self.is_slow, self.slack)
        return walk.case


def generate_edge_scenarios(config: Config) -> Iterator[Scenario]:
    """Yields the scenarios in which an error of one tick, or one mishandled step, must show."""
    window, bucket = _get_durations(config)
    edges = (window - bucket, window)
    starts = [(0, False), (bucket - 1, False), (bucket - 1, True), (window - 1, True), (1, False)]
    for (offset, has_anchor), gap in product(dict.fromkeys(starts), edges):
        yield Scenario([], offset, has_anchor, moves.almost_trip, gap)
        yield Scenario([], offset, has_anchor, _ALMOST_AT_LIMIT, gap, slack=0)
    for gap in edges:
        for traffic in TRAFFIC[1:]:
            yield Scenario([], 0, False, moves.almost_trip, gap, traffic)
            yield Scenario([], 0, False, Walk.fail, gap, traffic, slack=0)
        for history in HISTORIES[1:]:
            yield Scenario(history, 0, False, Walk.fail, gap, slack=0)
        for load in (*LOADS[3:], _overflow_bucket):
            yield Scenario([], 0, False, load, gap)
        for first_step in FIRST_STEPS[2:]:
            yield Scenario([], 0, False, Walk.fail, gap, first_step=first_step)
        for slack in (0, 2) if config.slow_call_duration else ():
            yield Scenario([], 0, False, _add_nothing, gap, slack=slack, is_slow=True)
    for first_step in FIRST_STEPS[2:]:
        yield Scenario([], 0, False, _dilute_failures, None, first_step=first_step)
    # These measure immediately what a closing or an expiry has left in the window.
    for history, optional_slack in product(HISTORIES[2:], (None, 0)):
        yield Scenario(history, 0, False, _add_nothing, 0, slack=optional_slack)
    for gap in (0, window) if 5 <= (config.failure_percent or 0) < 100 else ():
        yield Scenario([], 0, False, _overflow_bucket_failures, gap, slack=0 if gap else None)
    for has_failures, gap in product((True, False), (bucket, window, 3 * window)):
        yield Scenario([], 0, False, partial(_fill_every_bucket, has_failures=has_failures), gap)
    yield Scenario([], 0, False, _dilute_failures, None, _kill_until)
    for gap in _get_long_gaps(config):
        yield Scenario([], 0, False, moves.almost_trip, gap)


def _get_long_gaps(config: Config) -> list[int]:
    """Returns gaps after which a ring index, or a 32-bit age, is at or near its old value."""
    window, bucket = _get_durations(config)
    return [window + bucket, 2 * window - bucket, 2 * window, 3 * window, 256 * window, 2**32]


def choose_scenario(random: Random, config: Config) -> Scenario:
    window, bucket = _get_durations(config)
    other_gaps = (*_get_long_gaps(config), random.choice(LONG_DURATIONS), random.randint(0, window))
    is_slow = bool(config.slow_call_duration) and random.random() < 0.6
    return Scenario(
        history=random.choice(([], random.choice(HISTORIES), random.choice(HISTORIES))),
        offset=random.choice((0, 0, bucket - 1, window - 1, random.randrange(window))),
        has_anchor=random.random() < 0.3,
        load=random.choice(LOADS),
        gap=random.choice((window - bucket, window, None, random.choice(other_gaps))),
        traffic=random.choice((_add_nothing, *TRAFFIC)),
        first_step=random.choice(FIRST_STEPS),
        slack=random.choice((0, 0, 2) if is_slow else (None, 0, 0, 2)),
        is_slow=is_slow,
    )
