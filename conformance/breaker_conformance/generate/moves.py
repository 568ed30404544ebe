"""Moves of several steps. The settings decide which steps to try, and the spec answers them."""

from collections.abc import Iterator
from math import log
from typing import Literal

from breaker_spec import Outcome

from ..model.trace import Config
from .walk import LONG_DURATIONS, MAX_COUNT, Move, Walk, limit_count

MAX_CONCURRENT_CALLS = 5000
MAX_REOPENINGS = 8000  # enough for 110% to overflow a double
MIN_REOPENINGS = 2**8 + 4  # enough to overflow a byte that counts them

Position = Literal["first", "last", "random"]


def apply_percent(percent: int | None, total: int) -> int:
    """Returns `percent` of `total`, rounded up."""
    return -(-(percent or 0) * total // 100)


def get_min_results(config: Config) -> int:
    """Returns the number of consecutive failures that opens a new breaker."""
    return max(config.threshold, config.min_calls or 1)


def get_window_size(config: Config) -> int:
    """Returns the size of the count window or, without one, a size that can open the breaker."""
    return limit_count(config.window or get_min_results(config) + 2)


def arrange_flags(walk: Walk, total: int, true_count: int, position: Position) -> list[bool]:
    flags = [index < true_count for index in range(total)]
    if position == "random":
        walk.random.shuffle(flags)
    return flags[::-1] if position == "last" else flags


def arrange_outcomes(walk: Walk, total: int, failures: int, position: Position) -> list[Outcome]:
    return ["fail" if flag else "ok" for flag in arrange_flags(walk, total, failures, position)]


def choose_position(walk: Walk) -> Position:
    return walk.random.choice(("first", "last", "random"))


# While closed


def _repeat_until_open(walk: Walk) -> Iterator[int]:
    needed = get_min_results(walk.config)
    result_count, failure_count, _ = walk.log.count_results(walk.now)
    diluting = limit_count(walk.config.window or 0) or result_count - failure_count
    limit = needed + 2 * diluting + walk.in_flight_count
    return walk.repeat_while("closed", limit if needed <= MAX_COUNT else limit_count(needed))


def trip(walk: Walk) -> None:
    """Fails until the breaker opens."""
    for attempt in range(2 if walk.config.window_duration else 1):
        if attempt and walk.state == "closed":  # only expiry removes the successes
            walk.pause(walk.log.max_age + 1)
        for _ in _repeat_until_open(walk):
            if not walk.fail():  # a success may bypass the avoided rule
                walk.succeed()


def almost_trip(walk: Walk) -> None:
    for _ in _repeat_until_open(walk):
        if not walk.call("fail", stay_closed=True):
            return


def trip_slowly(walk: Walk) -> None:
    ticks = walk.random.choice((1, walk.config.cooldown + 1, *LONG_DURATIONS))
    for _ in _repeat_until_open(walk):
        walk.pause_at_most(ticks)
        walk.fail()


def begin_calls(walk: Walk, count: int | None = None) -> None:
    """Begins `count` calls; by default, about as many as the margin."""
    if count is None:
        count = limit_count(walk.config.margin or 1) + walk.random.randint(-1, 1)
    for _ in range(min(count, MAX_CONCURRENT_CALLS)):
        walk.begin()


def trip_with_concurrent_calls(walk: Walk) -> None:
    extra = walk.random.randint(0, 2 + 2 * limit_count(walk.config.margin or 0))
    begin_calls(walk, limit_count(get_min_results(walk.config)) + extra)
    walk.pause(walk.random.randint(0, 2))
    for _ in walk.repeat_while("closed", walk.in_flight_count):
        walk.end_oldest("fail")


def add_successes(walk: Walk, count: int) -> None:
    for _ in walk.repeat_while("closed", count):
        walk.succeed()


def add_mixed_results(walk: Walk, count: int | None = None) -> None:
    """Adds successes, and at most as many failures as leave the breaker closed."""
    config, random, size = walk.config, walk.random, get_window_size(walk.config)
    limit = max(config.threshold / size, (config.failure_percent or 0) / 100)
    probability = limit * random.choice((0.5, 0.9, 1.2))
    for _ in walk.repeat_while("closed", count or random.randint(1, 2 * size + 2)):
        if not (random.random() < probability and walk.call("fail", stay_closed=True)):
            walk.succeed()


def reach_percent(walk: Walk, total: int, shortfall: int, position: Position) -> None:
    """Adds `total` results, with `shortfall` fewer failures than open the breaker."""
    failures = max(walk.config.threshold, apply_percent(walk.config.failure_percent, total))
    outcomes = arrange_outcomes(walk, total, failures - shortfall, position)
    for index in walk.repeat_while("closed", total):
        walk.call(outcomes[index])


def choose_result_count(walk: Walk) -> int:
    minimum, maximum = limit_count(walk.config.min_calls or 1), get_window_size(walk.config)
    return walk.random.choice((minimum, minimum, maximum, walk.random.randint(1, maximum)))


def approach_percent(walk: Walk) -> None:
    reach_percent(walk, choose_result_count(walk), walk.random.randint(0, 1), choose_position(walk))


def age_failures(walk: Walk, extra: int | None = None) -> None:
    """Almost trips, and then succeeds until the next result is the last to share a count window
    with the first of those failures. Then adds `extra` more successes."""
    size = get_window_size(walk.config)
    if walk.config.failure_percent or walk.config.min_calls:
        add_successes(walk, size)
    start = len(walk.case.steps)
    almost_trip(walk)
    extra = walk.random.randint(0, 1) if extra is None else extra
    add_successes(walk, size - 1 - (len(walk.case.steps) - start) + extra)


# While open or half-open


def call_before_deadline(walk: Walk) -> None:
    if ticks_left := walk.get_ticks_left():
        walk.pause(ticks_left - 1)
        walk.call()


def add_probe_result(walk: Walk, outcome: Outcome) -> None:
    """Ends a new probe with `outcome` or, if none is admitted, a probe in flight."""
    if walk.state == "open":
        call_before_deadline(walk)
        walk.pause_until_probe()
    if not walk.call(outcome):
        walk.end_newest(outcome)


def _finish_round(walk: Walk, outcome: Outcome) -> None:
    add_probe_result(walk, outcome)
    for _ in walk.repeat_while("half_open", limit_count(walk.config.probes or 1) - 1):
        add_probe_result(walk, outcome)


def recover(walk: Walk) -> None:
    _finish_round(walk, "ok")


def fail_round(walk: Walk) -> None:
    _finish_round(walk, "fail")


def begin_probe(walk: Walk) -> None:
    walk.pause_until_probe()
    walk.begin()


def fill_slots(walk: Walk, interval: int = 0) -> None:
    """Begins probes until one is skipped."""
    if walk.state == "open":
        begin_probe(walk)
    for _ in walk.repeat_while("half_open", limit_count(walk.config.probes_at_once or 1) + 1):
        walk.pause(interval)
        if not walk.begin():
            return


def stagger_probes(walk: Walk) -> None:
    fill_slots(walk, interval=1)


def run_round(walk: Walk, shortfall: int, position: Position, is_concurrent: bool) -> None:
    """Runs a round with `shortfall` fewer failures than reopen the breaker."""
    probes = limit_count(walk.config.probes or 1)
    failures = max(apply_percent(walk.config.probe_failure_percent, probes), 1) - shortfall
    for index, outcome in enumerate(arrange_outcomes(walk, probes, failures, position)):
        if index and walk.state != "half_open":
            return
        if is_concurrent:
            fill_slots(walk)
        if not (is_concurrent and walk.end_oldest(outcome)):
            add_probe_result(walk, outcome)


def run_borderline_round(walk: Walk) -> None:
    run_round(walk, walk.random.randint(0, 1), choose_position(walk), walk.random.random() < 0.5)


def almost_finish_round(walk: Walk) -> None:
    probes = limit_count(walk.config.probes or 1)
    failures = apply_percent(walk.config.probe_failure_percent, probes) - 1
    for outcome in arrange_outcomes(walk, probes - 1, failures, "random"):
        add_probe_result(walk, outcome)


def back_off_to_cap(walk: Walk) -> None:
    """Fails rounds until three consecutive openings have the same duration."""
    durations = [walk.get_ticks_left()]
    while len(durations) <= MIN_REOPENINGS and durations[-3:] != [durations[-1]] * 3:
        fail_round(walk)
        durations.append(walk.get_ticks_left())


def back_off_past_overflow(walk: Walk) -> None:
    """Fails rounds until the uncapped backoff factor exceeds 2^1024, the range of a double."""
    growth = log(max(walk.config.backoff_percent or 0, 101) / 100, 2)
    limit = MAX_REOPENINGS // limit_count(walk.config.probes or 1)
    for _ in range(max(min(int(1024 / growth) + 4, limit), 70)):
        if walk.last_tick - walk.now > 8 * walk.get_ticks_left():
            fail_round(walk)


# In any state


def run_with_wait(walk: Walk, move: Move, ticks: int | None = None) -> None:
    """Runs `move` with a wait on every failure. The default wait differs from the cooldown."""
    saved, walk.waits = walk.waits, [2 * walk.config.cooldown + 3 if ticks is None else ticks]
    move(walk)
    walk.waits = saved


def run_while_killed(walk: Walk) -> None:
    """Sets the kill switch once or twice, adds random steps, and clears it."""
    pauses = (walk.pause_near_deadline, walk.pause_long)
    actions = (walk.call, walk.call, *pauses, walk.end_any, walk.begin)
    for _ in range(walk.random.choice((1, 1, 2))):
        walk.kill()
    for _ in range(walk.random.randint(0, 5)):
        walk.random.choice(actions)()
    walk.resume()


# Suffixes. Each reveals a part of the breaker's internal state through `admitted` alone.


def observe_opening(walk: Walk) -> None:
    """Shows when the breaker next opens, and for how long."""
    if walk.state == "closed":
        trip(walk)
    elif walk.state == "half_open":
        fail_round(walk)
    call_before_deadline(walk)
    begin_probe(walk)
    walk.call()


def observe_reopening(walk: Walk) -> None:
    if walk.state == "open" and walk.get_ticks_left():
        walk.succeed()  # after a deviation, the breaker's deadline may precede the spec's
    observe_opening(walk)
    fail_round(walk)
    observe_opening(walk)


def observe_recovery(walk: Walk) -> None:
    if walk.state == "closed":
        trip(walk)
    recover(walk)
    observe_opening(walk)


def observe_slots(walk: Walk) -> None:
    """Shows how many probes the breaker admits, at first and as each one times out."""
    if walk.state == "closed":
        begin_calls(walk, 2)  # with cooldown 0, nothing else shows that it is closed
    trip(walk)
    fill_slots(walk)
    for _ in range(2 if walk.get_ticks_left() else 0):
        call_before_deadline(walk)
        walk.pause_until_probe()
        fill_slots(walk)
    for _ in walk.repeat_while("half_open", walk.in_flight_count):
        walk.end_oldest("ok")
        walk.abandon()
    observe_opening(walk)


SUFFIXES: tuple[Move, ...] = (observe_reopening, observe_recovery, observe_slots)
