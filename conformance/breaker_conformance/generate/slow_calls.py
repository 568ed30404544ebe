"""Moves and scripts for slow calls."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from math import gcd

from breaker_spec import Outcome

from ..model.trace import Config
from . import moves
from .moves import Position
from .walk import LONG_DURATIONS, MAX_COUNT, Move, Script, Walk, limit_count

ROUNDING_RANGE = 200  # with this many results, a rate can be within 0.5 of any percentage


def pause_until_slow(walk: Walk, extra: int = 0) -> None:
    walk.pause((walk.config.slow_call_duration or 0) + extra)


def pause_near_slow(walk: Walk) -> None:
    pause_until_slow(walk, walk.random.randint(-1, 1))


def _begin_when_admitted(walk: Walk) -> None:
    if walk.state == "open":
        moves.call_before_deadline(walk)
    moves.begin_probe(walk)


def run_slow_call(walk: Walk, outcome: Outcome | None = None, is_killed: bool = False) -> None:
    """With `is_killed`, the kill switch is on for the duration of the call."""
    _begin_when_admitted(walk)
    if is_killed:
        walk.kill()
    pause_until_slow(walk)
    walk.resume()
    walk.end_newest(outcome)


def _count_needed(config: Config, total: int) -> int:
    return moves.apply_percent(config.slow_call_percent or 100, total)


def reach_slow_percent(
    walk: Walk, total: int, shortfall: int, position: Position, failures: int = 0, extra: int = 0
) -> None:
    """Adds `total` results, with `shortfall` fewer slow ones than open the breaker.

    The slow calls last `extra` ticks longer than they must, and the last `failures` of them
    fail. The other calls are one tick short of slow.
    """
    slow_count = _count_needed(walk.config, total) - shortfall
    moves.begin_calls(walk, slow_count)
    walk.pause_at_most(extra)
    walk.pause(1)
    moves.begin_calls(walk, total - slow_count)
    pause_until_slow(walk, -1)
    for is_slow in moves.arrange_flags(walk, total, slow_count, position):
        if is_slow:
            walk.end_oldest("fail" if slow_count <= failures else "ok")
            slow_count -= 1
        else:
            walk.end_newest("ok")


def approach_slow_percent(walk: Walk) -> None:
    random, total = walk.random, moves.choose_result_count(walk)
    failures, extra = random.randint(0, 1), random.choice((0, 0, 1, random.choice(LONG_DURATIONS)))
    position = moves.choose_position(walk)
    reach_slow_percent(walk, total, random.randint(0, 1), position, failures, extra)


def run_slow_round(walk: Walk, shortfall: int, position: Position, failures: int = 0) -> None:
    """Runs a round with `shortfall` fewer slow probes than reopen it. `failures` of them fail."""
    probes = limit_count(walk.config.probes or 1)
    slow_count = _count_needed(walk.config, probes) - shortfall
    for index, is_slow in enumerate(moves.arrange_flags(walk, probes, slow_count, position)):
        if index and walk.state != "half_open":
            return
        _begin_when_admitted(walk)
        pause_until_slow(walk, 0 if is_slow else -1)
        walk.end_newest("fail" if is_slow and failures > 0 else "ok")
        failures -= is_slow


def run_borderline_slow_round(walk: Walk) -> None:
    shortfall, failures = walk.random.randint(0, 1), walk.random.choice((0, 0, 1))
    run_slow_round(walk, shortfall, moves.choose_position(walk), failures)


def begin_slow_calls(walk: Walk) -> None:
    """Leaves slow calls in flight, for `trip_at_limit` to end at any later tick."""
    moves.begin_calls(walk, moves.get_window_size(walk.config) * 5 // 4 + 4)
    pause_until_slow(walk)


def trip_at_limit(walk: Walk, is_slow: bool, slack: int) -> None:
    """Adds successes, and then failures or slow successes until the breaker opens.

    With `slack` 0 it opens at exactly the percentage, so one result more in its window changes
    the answer. With `slack` 2 it misses the percentage by one result, so one fewer does.
    """
    config = walk.config
    result_count, failed, slow = walk.log.count_results(walk.now)
    percent = (config.slow_call_percent or 100) if is_slow else config.failure_percent
    if percent and percent < 100:
        period = 100 // gcd(percent, 100)
        total = max(limit_count(moves.get_min_results(config)) + 2, result_count + 1)
        total += -total % period if period <= 20 else 0
        missing = moves.apply_percent(percent, total + slack) - (slow if is_slow else failed)
        moves.add_successes(walk, total + slack - result_count - max(missing, 1))
    elif percent and slack:
        walk.succeed()
    for _ in walk.repeat_while("closed", walk.in_flight_count if is_slow else 0):
        walk.begin()  # an end has no answer, so only this call shows an early opening
        walk.end_oldest("ok")
    moves.observe_opening(walk)


def _slide_window(walk: Walk) -> None:
    """Adds slow results, and then enough fast ones to push them out of a count window."""
    run_slow_call(walk, "ok")
    moves.add_successes(walk, moves.get_window_size(walk.config))


def _trip_with_calls_in_flight(walk: Walk, is_killed: bool = False) -> None:
    """Opens on slow results alone, which makes two further calls stale."""
    moves.begin_calls(walk, limit_count(walk.config.min_calls or 1) + 2)
    pause_until_slow(walk)
    if is_killed:
        walk.kill()
    for _ in range(walk.in_flight_count - 2):
        walk.end_oldest("ok")
    walk.resume()


def _miss_slow_percent_narrowly(walk: Walk) -> None:
    """Chooses the number of results at which a rounded rate is most likely to open the breaker."""
    config = walk.config
    minimum = limit_count(config.min_calls or 1)
    maximum = max(min(minimum + ROUNDING_RANGE, config.window or MAX_COUNT), minimum)
    totals = range(minimum, maximum + 1)
    total = max(totals, key=lambda total: (_count_needed(config, total) - 1) / total)
    reach_slow_percent(walk, total, shortfall=1, position="last")


def generate_scripts(config: Config) -> Iterator[Script]:
    """Yields both sides of each limit on slow calls, and state that must not be counted."""
    minimum = limit_count(config.min_calls or 1)
    positions: tuple[Position, ...] = ("first", "last")
    totals = sorted({max(minimum - 1, 1), minimum, moves.get_window_size(config)})
    for total, shortfall, position in product(totals, (0, 1), positions):
        reach = partial(reach_slow_percent, total=total, shortfall=shortfall, position=position)
        yield [reach]
        if position == "last":
            yield [partial(reach, failures=1)]
    slow_trip = partial(reach_slow_percent, total=minimum, shortfall=0, position="last")
    for duration in (2**16, 2**31, 2**32, LONG_DURATIONS[-1]):
        yield [partial(slow_trip, extra=max(duration - (config.slow_call_duration or 0), 1))]
    yield [partial(moves.run_with_wait, move=partial(slow_trip, failures=1))]
    yield [_miss_slow_percent_narrowly]
    fail_oldest: Move = partial(Walk.end_oldest, outcome="fail")
    measure: Move = partial(trip_at_limit, is_slow=False, slack=0)
    yield [partial(_trip_with_calls_in_flight, is_killed=True)]
    yield [_trip_with_calls_in_flight, Walk.pause, fail_oldest, moves.call_before_deadline]
    yield [_trip_with_calls_in_flight, moves.begin_probe, fail_oldest, moves.recover]
    yield [_trip_with_calls_in_flight, moves.recover, fail_oldest, measure]
    for shortfall, position, failures in product((0, 1), positions, (0, 1)):
        run = partial(run_slow_round, shortfall=shortfall, position=position, failures=failures)
        yield [moves.trip, run, moves.trip, run_borderline_slow_round]
    abandon_slowly: Move = partial(run_slow_call, outcome="abandon")
    yield [moves.trip, abandon_slowly, partial(run_slow_round, shortfall=1, position="last")]
    prefixes: list[Script] = [
        [partial(run_slow_call, outcome="ok")],
        [partial(run_slow_call, outcome="fail")],
        [Walk.succeed, partial(run_slow_call, outcome="ok", is_killed=True)],
        [Walk.fail],
        [abandon_slowly],
        [Walk.succeed, _slide_window],
        [slow_trip, moves.recover],
        [partial(slow_trip, shortfall=1), Walk.reset],
        [moves.trip, partial(run_slow_round, shortfall=1, position="last")],
        [
            Walk.begin,
            moves.trip,
            pause_until_slow,
            moves.recover,
            partial(Walk.end_oldest, outcome="ok"),
        ],
    ]
    for prefix in prefixes:
        yield [*prefix, measure]
        for slack in (0, 2):
            yield [*prefix, begin_slow_calls, partial(trip_at_limit, is_slow=True, slack=slack)]
