"""A trace of randomly chosen moves."""

from collections.abc import Sequence
from functools import partial

from breaker_spec import Option

from . import moves, slow_calls, time_windows
from .walk import INTEGER_WIDTHS, LONG_DURATIONS, Move, Script, Walk, limit_count

WALK_STEPS = 50

EPOCHS = [1_800_000_007, 1_800_000_000_007, 1_800_000_000_000_007]  # in s, ms and microseconds
START_TIMES = [0] * 10 + [1, 2**52 + 1, *EPOCHS * 2, *(2**bits - 3 for bits in INTEGER_WIDTHS)]

BASE_MOVES: Script = (Walk.call, moves.trip, Walk.pause_near_deadline)
CORE_MOVES: Script = (
    *(Walk.call, Walk.succeed, Walk.fail, Walk.abandon, Walk.begin, Walk.begin),
    *(Walk.end_oldest, Walk.end_newest, Walk.end_any, moves.run_while_killed, Walk.resume),
    *(Walk.pause, Walk.pause_long, Walk.pause_near_deadline),
    *(Walk.pause_partially, Walk.pause_near_overflow),
    *(moves.almost_trip, moves.trip, moves.trip_slowly, moves.trip_with_concurrent_calls),
    *(moves.recover, moves.fail_round, moves.begin_probe, moves.call_before_deadline),
)
_WINDOW_MOVES = (moves.add_mixed_results, moves.approach_percent, moves.almost_trip, moves.recover)
OPTION_MOVES: dict[Option, Script] = {
    "margin": (moves.begin_calls, Walk.begin, Walk.end_any, moves.almost_trip, moves.recover),
    "window": (*_WINDOW_MOVES, moves.age_failures),
    "probes": (
        *(moves.run_borderline_round, moves.almost_finish_round),
        *(moves.fill_slots, moves.stagger_probes, Walk.end_any),
    ),
    "backoff": (moves.fail_round, moves.fail_round, moves.recover),
    "wait": (moves.fail_round, Walk.fail, moves.call_before_deadline),
    "reset": (Walk.reset, Walk.reset, Walk.kill, Walk.resume),
    "time_window": (
        *(*_WINDOW_MOVES, Walk.pause_until_expiry, Walk.pause_until_uncertain),
        *(time_windows.pause_for_buckets, time_windows.pause_until_offset),
        partial(time_windows.pause_until_offset, offset=-1),
    ),
    "evaluate_on_success": _WINDOW_MOVES,
    "slow_calls": (
        *(slow_calls.run_slow_call, slow_calls.pause_near_slow, Walk.begin, Walk.end_any),
        *(slow_calls.approach_slow_percent, slow_calls.run_borderline_slow_round),
    ),
}


def run_random_moves(walk: Walk, options: Sequence[Option]) -> None:
    random, config, cooldown = walk.random, walk.config, walk.config.cooldown
    walk.probe_delays = (0, 0, 1)
    cap = config.max_cooldown or 2 * cooldown
    waits = (0, 1, max(cooldown - 1, 0), cooldown + 1, cap + 1, random.choice(LONG_DURATIONS))
    walk.waits = (None, None, *random.sample(waits, 3))
    walk.pause_at_most(random.choice(START_TIMES))
    # A small subset of the moves produces each pair of them more often than the full set would.
    chosen: list[Move] = [*BASE_MOVES, *random.sample(CORE_MOVES, random.randint(3, 12))]
    for option in options:
        chosen += random.choices(OPTION_MOVES[option], k=4)
    sizes = (config.threshold, config.window or config.min_calls, config.probes, config.margin)
    length = WALK_STEPS + (2 * sum(limit_count(size or 0) for size in sizes) if options else 0)
    while len(walk.case.steps) < length and random.random() > 1 / (3 * WALK_STEPS):
        move = random.choice(chosen)
        for _ in range(random.choice((2, 3, 6, 12)) if random.random() < 0.1 else 1):
            if len(walk.case.steps) < length:
                move(walk)
    walk.resume()
    random.choice(moves.SUFFIXES)(walk)
