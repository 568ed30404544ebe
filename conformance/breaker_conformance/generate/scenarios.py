"""Scripts for the boundaries of any config, and for state that a breaker must clear."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import gcd
from typing import NamedTuple

from ..model.trace import Config
from . import moves
from .slow_calls import reach_slow_percent
from .walk import COMMON_DURATIONS, Move, Script, Walk, limit_count

REPEAT_COUNT = 2**8 + 4  # enough to overflow a byte that counts trips, probes, skips or calls
POSITIONS: tuple[moves.Position, ...] = ("first", "last")
BACKOFF_OVERFLOW: Script = (moves.trip, moves.back_off_past_overflow, moves.recover)


def generate_boundaries(config: Config, is_brief: bool = False) -> Iterator[Script]:
    """Yields both sides of each limit that the options set. Each script needs a suffix.

    With `is_brief`, it yields only the scripts that show whether a large size is respected.
    """
    if config.margin:
        margin = limit_count(config.margin)
        for count in [margin + 1] if is_brief else sorted({1, margin - 1, margin, margin + 1}):
            yield [partial(moves.begin_calls, count=count)]
        yield [moves.trip_with_concurrent_calls]
    if config.window or config.window_duration:
        yield from _generate_window_boundaries(config, is_brief)
    if config.probes:
        brief_rounds = [(0, False), (0, True) if config.probes_at_once else (1, False)]
        for shortfall, is_concurrent in (
            brief_rounds if is_brief else product((0, 1), (False, True))
        ):
            run = partial(moves.run_round, shortfall=shortfall, is_concurrent=is_concurrent)
            yield [moves.trip, partial(run, position=POSITIONS[not is_concurrent])]
    if config.max_cooldown is not None:
        yield [moves.trip, moves.back_off_to_cap, moves.recover]


def _generate_window_boundaries(config: Config, is_brief: bool) -> Iterator[Script]:
    size, min_calls = moves.get_window_size(config), limit_count(config.min_calls or 1)
    if not (is_brief and config.min_calls):
        for extra in (0, 1) if config.window else ():
            yield [partial(moves.age_failures, extra=extra)]
        yield [partial(moves.add_mixed_results, count=2 * size + 1), moves.trip, moves.recover]
    exact_size = size - size % (100 // gcd(config.failure_percent or 100, 100))
    totals = {min_calls} if is_brief else {min_calls, exact_size or size, size}
    for total, shortfall in product(sorted(totals - {1}), (0, 1)):
        reach = partial(moves.reach_percent, total=total, shortfall=shortfall)
        for position in POSITIONS if total == min_calls and not is_brief else POSITIONS[1:]:
            yield [partial(reach, position=position)]


def get_exact_percent_script(config: Config) -> Script:
    """Returns 100 results with exactly the percentage of a window or a round, and one call."""
    if config.slow_call_duration:
        return [partial(reach_slow_percent, total=100, shortfall=0, position="last"), Walk.succeed]
    if config.min_calls:
        return [partial(moves.reach_percent, total=100, shortfall=0, position="last"), Walk.succeed]
    run_round = partial(moves.run_round, shortfall=0, position="last", is_concurrent=False)
    return [moves.trip, run_round, Walk.succeed]


_fail_oldest: Move = partial(Walk.end_oldest, outcome="fail")
_abandon_oldest: Move = partial(Walk.end_oldest, outcome="abandon")
_succeed_oldest: Move = partial(Walk.end_oldest, outcome="ok")
_fail_newest: Move = partial(Walk.end_newest, outcome="fail")
_abandon_newest: Move = partial(Walk.end_newest, outcome="abandon")
_succeed_newest: Move = partial(Walk.end_newest, outcome="ok")


def _add_wait(move: Move, ticks: int | None = None) -> Move:
    return partial(moves.run_with_wait, move=move, ticks=ticks)


def _get_timeout_prefixes(config: Config) -> list[Script]:
    replaced = [moves.trip, moves.stagger_probes, moves.begin_probe]
    return (
        [replaced, [*replaced, moves.fail_round, moves.begin_probe]] if config.probe_timeout else []
    )


def generate_perturbations(config: Config, features: Sequence[str]) -> Iterator[Script]:
    """Yields every pair of a prefix that reaches a state and an event. Time advances only where
    it must, so that timestamps cannot identify a stale call. Each script needs a suffix."""
    prefixes: list[Script] = [
        [],
        [moves.almost_trip],
        [moves.trip],
        [moves.trip, moves.fail_round, moves.fail_round],
        [moves.trip, moves.recover],
        [moves.trip, moves.fail_round, moves.recover, moves.almost_trip],
    ]
    events: list[Script] = [[], [Walk.succeed], [Walk.pause_long]]
    if config.probes:
        prefixes += [
            [moves.trip, moves.almost_finish_round],
            [moves.trip, moves.run_borderline_round, moves.almost_finish_round],
        ]
    if "abandon" in features:
        events.append([Walk.abandon])
    if "kill_switch" in features:
        events.append([Walk.kill, Walk.pause_until_probe, Walk.fail, Walk.resume])
    if "wait" in features:
        prefixes += [[_add_wait(moves.trip)], [moves.trip, _add_wait(moves.fail_round, 0)]]
        events += [[_add_wait(Walk.fail)], [_add_wait(moves.fail_round)]]
    if "reset" in features:
        events += [[Walk.reset], [Walk.kill, Walk.reset, Walk.call, Walk.resume]]
    stale_events: list[Script] = []
    if "overlap" in features:
        prefixes += [
            [moves.trip, moves.fill_slots],
            [moves.trip, moves.fill_slots, _succeed_newest],
        ]
        prefixes += _get_timeout_prefixes(config)
        stale_events += [[_fail_oldest], [_succeed_oldest], [Walk.begin]]
        if "abandon" in features:
            stale_events.append([_abandon_oldest])
            events += [[_abandon_newest], [_abandon_oldest]]
        if "kill_switch" in features:
            stale_events.append([Walk.kill, _add_wait(_fail_oldest), Walk.resume])
            events.append([Walk.kill, _add_wait(Walk.end_newest), Walk.resume])
        if "wait" in features:
            stale_events.append([_add_wait(_fail_oldest)])
        if "reset" in features:
            stale_events += [
                [Walk.reset, _fail_oldest],
                [Walk.reset, moves.almost_trip, _succeed_oldest],
            ]
    for prefix in prefixes:
        yield from ([*prefix, *event] for event in events)
        yield from ([Walk.begin, *prefix, *event] for event in stale_events)


def _pause_very_long(walk: Walk) -> None:
    config = walk.config
    longest = max(config.max_cooldown or config.cooldown, config.probe_timeout or 0)
    walk.pause_at_most(max(1000 * COMMON_DURATIONS[-1], 101 * longest) + 1)


def generate_long_calls() -> Iterator[Script]:
    """Yields each kind of call with each outcome, long after any timeout. Each needs a suffix."""
    kinds: list[Script] = [
        [moves.almost_trip, Walk.begin],
        [moves.trip, moves.begin_probe],
        [moves.trip, moves.almost_finish_round, moves.begin_probe, moves.begin_probe],
        [Walk.begin, moves.trip],
        [Walk.begin, moves.trip, moves.recover, moves.almost_trip],
    ]
    for kind, end in product(kinds, (_succeed_oldest, _fail_oldest, _abandon_oldest)):
        yield [*kind, _pause_very_long, end]


class LongRun(NamedTuple):
    threshold: int  # where the settings are free
    setup: Script
    body: Script  # repeated REPEAT_COUNT times
    teardown: Script = ()
    feature: str | None = None  # required; if a setting enables it, the config must have it


_MANY_BEGINS = [Walk.begin] * REPEAT_COUNT
_HALF_OPEN = [moves.trip, moves.begin_probe]
_CYCLE = [moves.trip, moves.recover]
_TIMED_OUT = [moves.trip, moves.begin_probe, Walk.pause_until_probe]
LONG_RUNS = {
    "successes": LongRun(2, [], [Walk.succeed] * 4),
    "near-misses": LongRun(2, [], [Walk.fail, Walk.succeed]),
    "abandons": LongRun(2, [Walk.fail], [Walk.abandon], feature="abandon"),
    "skips": LongRun(2, [moves.trip], [Walk.call] * 4),
    "skips-while-probing": LongRun(
        2, [moves.trip, moves.fill_slots], [Walk.call], feature="overlap"
    ),
    "skips-while-killed": LongRun(2, [Walk.fail, Walk.kill], [Walk.call], feature="kill_switch"),
    "kills": LongRun(2, [Walk.fail], [Walk.kill, Walk.call], feature="kill_switch"),
    "toggles": LongRun(2, [moves.trip], [Walk.kill, Walk.call, Walk.resume], feature="kill_switch"),
    "reopenings": LongRun(2, [moves.trip], [moves.fail_round]),
    "recoveries": LongRun(2, [], _CYCLE),
    "abandoned-probes": LongRun(
        2, [moves.trip, Walk.pause_until_probe], [Walk.abandon], feature="abandon"
    ),
    "lost-probes": LongRun(
        2, _HALF_OPEN, [moves.begin_probe], [_abandon_oldest, Walk.call] * REPEAT_COUNT, "overlap"
    ),
    "timed-out-reopenings": LongRun(1, [], [*_TIMED_OUT, _fail_newest], feature="probe_timeout"),
    "timed-out-recoveries": LongRun(1, [], [*_TIMED_OUT, _succeed_newest], feature="probe_timeout"),
    "concurrent-calls": LongRun(2, [], [Walk.begin] * 4, [_fail_oldest, Walk.fail] * 4, "overlap"),
    "stale-while-closed": LongRun(1, _MANY_BEGINS, [*_CYCLE, _fail_oldest], feature="overlap"),
    "stale-while-open": LongRun(
        1, _MANY_BEGINS, [moves.fail_round, Walk.end_oldest], feature="overlap"
    ),
    "stale-while-probing": LongRun(
        1, _MANY_BEGINS, [*_HALF_OPEN, _fail_oldest, _succeed_newest], feature="overlap"
    ),
    "waits": LongRun(2, [moves.trip], [_add_wait(moves.fail_round)], feature="wait"),
    "idle-waits": LongRun(2, [], [_add_wait(Walk.fail), Walk.succeed], feature="wait"),
    "killed-resets": LongRun(
        2, [], [Walk.kill, Walk.reset, Walk.call, Walk.resume], feature="reset"
    ),
    "flaps": LongRun(2, [], [moves.trip, moves.fail_round, moves.recover], feature="backoff"),
    "concurrent-trips": LongRun(
        2, [], [moves.trip_with_concurrent_calls, moves.recover], feature="margin"
    ),
    "borderline-windows": LongRun(2, [], [moves.approach_percent, moves.recover], feature="window"),
    "borderline-rounds": LongRun(2, [], [moves.trip, moves.run_borderline_round], feature="probes"),
    "resets": LongRun(1, _MANY_BEGINS, [Walk.reset, _fail_oldest, Walk.succeed], feature="reset"),
}
OPTION_RUNS = (
    "successes",
    "abandoned-probes",
    "lost-probes",
    "reopenings",
    "recoveries",
    "waits",
    "resets",
    "flaps",
)
