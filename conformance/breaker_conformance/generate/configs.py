"""The configs that the search sends to an adapter that accepts any settings."""

from collections.abc import Collection, Iterator
from ctypes import c_float
from math import gcd
from random import Random

from breaker_spec import TICK_LIMIT, Option

from ..model.trace import Config
from .walk import COMMON_DURATIONS, INTEGER_WIDTHS, MAX_COUNT

type Settings = dict[str, int | None]


def _get_power_neighbors(*widths: int) -> list[int]:
    return [2**bits + offset for bits in widths for offset in (-1, 0, 1)]


SMALL_THRESHOLDS = [1, 1, 2, 2, 2, 3, 3, 4, 5]
THRESHOLDS = [1, 2, 3] * 22 + [4, 5, 6, 10, 11, 20, 21, 50, 101, 2**31, 2**32 + 1]
THRESHOLDS += _get_power_neighbors(3, 4, 5)
LARGE_THRESHOLDS = (*_get_power_neighbors(6, 7, 8), 1025)
DURATIONS = [1, 2, 3, 4, 5, 7] * 6 + [999, 1001, 1234, 2**40 + 1, 2**48]
DURATIONS += _get_power_neighbors(*INTEGER_WIDTHS)
DURATIONS += [seconds * unit for seconds in COMMON_DURATIONS for unit in (1, 1000)]
MAX_SIZE = MAX_COUNT + 1  # a breaker may allocate memory for each slot of a window or a round
WINDOW_OPTIONS: tuple[Option, ...] = ("window", "time_window")


def generate_config(
    random: Random,
    features: Collection[str],
    options: Collection[Option],
    max_duration: int = TICK_LIMIT // 32,
) -> Config:
    """Returns small counts and any durations, with `options` as far as they are compatible.

    An option that needs a window gets one of those in `features`.
    """
    durations = [ticks for ticks in DURATIONS if ticks <= max_duration] or [1]
    threshold = random.choice(SMALL_THRESHOLDS if options else THRESHOLDS)
    cooldown = random.choice([0] * 6 + durations)
    settings: Settings = {"threshold": threshold, "cooldown": cooldown}
    windows = [option for option in WINDOW_OPTIONS if option in options]
    if not windows and not {"slow_calls", "evaluate_on_success"}.isdisjoint(options):
        declared = [option for option in WINDOW_OPTIONS if option in features]
        windows = random.sample(declared, min(len(declared), 1))
    if "probe_timeout" in features and random.random() < (0.6 if options else 0.8):
        settings["probe_timeout"] = random.choice(durations)
    if "margin" in options:
        margins = [1, 2, 3] * 5 + [0, 4, 5, 8, 2**16 + 1, 2**31, 2**32, 2**52]
        settings["margin"] = 0 if windows else random.choice(margins)
    if windows:
        settings |= _choose_window(random, threshold, is_counted="window" in windows)
    if "time_window" in windows:
        settings |= _choose_time_window(random, max_duration)
    if windows and "slow_calls" in options:
        settings["slow_call_duration"] = random.choice([1, 2, 3, 5, random.choice(durations)])
        settings["slow_call_percent"] = _choose_percent(random, threshold + 2)
    if windows and "evaluate_on_success" in options:
        settings["evaluate_on_success"] = int("slow_calls" in options or random.random() < 0.2)
    if "probes" in options:
        settings |= _choose_probes(random)
    if "backoff" in options:
        settings |= _choose_backoff(random, cooldown, max_duration)
    return Config(**settings)


def _choose_percent(random: Random, total: int) -> int | None:
    """Returns None, or a percentage at or next to one that `total` results can have."""
    near = 100 * random.randint(1, total) // total + random.choice((0, 0, 1))
    return random.choice((None, None, 1, 50, 100, *[min(max(near, 1), 100)] * 5))


def _choose_window(random: Random, threshold: int, is_counted: bool) -> Settings:
    size = threshold + random.choice([0, 1, 2, 3, 4, 5, 6] * 3 + [8, 9, 12, 15, 20])
    min_calls = random.choice((None, None, 1, size, *[random.randint(1, size)] * 3))
    percent = _choose_percent(random, random.choice((min_calls or size, size)))
    window = (MAX_SIZE if random.random() < 0.02 else size) if is_counted else None
    return {"window": window, "min_calls": min_calls, "failure_percent": percent}


def _choose_time_window(random: Random, max_duration: int) -> Settings:
    """The number of buckets stays small, because a breaker may allocate each one."""
    bucket_count = random.choice([2, 3, 4, 5, 10] * 3 + [1, 1, 7, 12, 20, 60, 257])
    bucket = random.choice([1, 1, 2, 2, 3, 5, 10, 1000, 3000, random.choice(DURATIONS)])
    bucket = max(min(bucket, max_duration // (bucket_count + 1) // 8), 1)
    remainder = random.randrange(bucket) if random.random() < 0.15 else 0
    return {
        "window_duration": bucket * bucket_count + remainder,
        "bucket_duration": None if bucket == 1 and random.random() < 0.5 else bucket,
    }


def _choose_probes(random: Random) -> Settings:
    probes = random.choice([2, 3, 4] * 4 + [1, 5, 5, 6, 7, 10])
    return {
        "probes": MAX_SIZE if random.random() < 0.02 else probes,
        "probes_at_once": random.choice((None, probes, *[random.randint(1, probes)] * 2)),
        "probe_failure_percent": random.choice((None, *[_choose_percent(random, probes)] * 3)),
    }


def _choose_backoff(random: Random, cooldown: int, max_duration: int) -> Settings:
    percent = random.choice([150, 200] * 3 + [100, 101, 110, 125, 133, 175, 199, 250, 300, 1000])
    limit = min((TICK_LIMIT - 1) // percent, max_duration)
    cooldown = min(cooldown, limit)
    grown = cooldown * percent // 100
    caps = (cooldown, cooldown + 1, grown - 1, grown, grown + 1, 3 * grown + 1, 1000 * grown, limit)
    cap = min(max(random.choice(caps), cooldown), limit)
    return {"cooldown": cooldown, "backoff_percent": percent, "max_cooldown": cap}


def get_typical_configs(features: Collection[str]) -> list[Config]:
    """Returns a few small configs that together have every declared option."""
    groups: dict[str, Settings] = {
        "probe_timeout": {"probe_timeout": 7},
        "margin": {"margin": 2},
        "window": {"window": 5, "min_calls": 3, "failure_percent": 60},
        "time_window": {"window_duration": 24, "bucket_duration": 4, "min_calls": 4},
        "probes": {"probes": 3, "probes_at_once": 2},
        "backoff": {"backoff_percent": 150, "max_cooldown": 14},
    }

    def build_config(*names: str, **probe_settings: int) -> Config:
        chosen = {k: v for name in names if name in features for k, v in groups[name].items()}
        return Config(2, 5, **chosen, **(probe_settings if "probes" in features else {}))

    configs = [
        build_config("margin", "probes", "backoff", "probe_timeout"),
        build_config("window", "probes", "backoff", "probe_timeout", probe_failure_percent=60),
    ]
    if "time_window" in features:
        configs.append(build_config("time_window"))
    return list(dict.fromkeys(configs))


def generate_large_configs(max_duration: int) -> Iterator[Config]:
    """Yields sizes that overflow a machine word, a byte or a fixed array, and long backoffs."""
    for size in (32, 33, 64, 65, 257):
        yield Config(2, 5, margin=size)
        yield Config(2, 5, window=size)
        yield Config(2, 5, probes=size, probes_at_once=size)
        # With the modular inverse, one failure fewer misses the percentage by the least amount.
        percent = pow(size, -1, 100) if gcd(size, 100) == 1 else 50
        yield Config(1, 5, window=size, min_calls=size, failure_percent=percent)
        yield Config(2, 5, probes=size, probe_failure_percent=percent)
    for size in (33, 65):  # a freed slot is observable only in a round with room for more
        yield Config(2, 5, probes=2 * size, probes_at_once=size)
    yield Config(2, 5, margin=1025)
    yield Config(1, 5, window=1025, min_calls=1025, failure_percent=64)  # a product above 2^16
    yield Config(2, 5, probes=1025, probes_at_once=1025)
    for margin in (MAX_SIZE, 2**31, 2**32 + 1):  # reached only if the breaker truncates it
        yield Config(2, 5, margin=margin)
    yield Config(2, 5, window=MAX_SIZE)
    yield Config(2, 5, probes=MAX_SIZE, probes_at_once=MAX_SIZE)
    yield Config(300, 5, window=301, min_calls=300)
    yield Config(2, 5, probes=300, probe_failure_percent=99)
    backoffs = [(1, 200), (3, 150), (1000, 101), (60_000, 133), (1, 2**16 + 101), (2**40 + 1, 107)]
    backoffs += [(100, percent) for percent in range(101, 300, 2)]  # floats round some wrongly
    for cooldown, percent in backoffs:
        cap = 400 if cooldown == 100 else min((TICK_LIMIT - 1) // percent // 2, max_duration)
        if cooldown <= cap:
            yield Config(1, cooldown, backoff_percent=percent, max_cooldown=cap)


def generate_percent_configs(features: Collection[str]) -> Iterator[Config]:
    """Yields the percentages of 100 results that a floating-point comparison can miss."""
    window = {"window" if "window" in features else "window_duration": 100, "min_calls": 100}
    for percent in (28, 29, 53):
        yield Config(1, 5, **window, slow_call_duration=1, slow_call_percent=percent)
    for percent in range(1, 101):
        single = c_float(percent / 100).value
        is_inexact = percent / 100 * 100 != percent or c_float(single * 100).value != percent
        if is_inexact or percent * 0.01 != percent / 100:
            yield Config(1, 5, **window, failure_percent=percent)
            yield Config(1, 5, probes=100, probe_failure_percent=percent)


# Small caps, which a backoff reaches long before its uncapped value overflows.
OVERFLOW_CONFIGS = (
    Config(1, 1, backoff_percent=200, max_cooldown=60),
    Config(1, 1000, backoff_percent=200, max_cooldown=60_000),
    Config(1, 10, backoff_percent=150, max_cooldown=100),
    Config(1, 3, backoff_percent=1000, max_cooldown=100),
)
TIME_WINDOW_CONFIGS = (
    Config(3, 2, window_duration=60),
    Config(2, 2, window_duration=25, bucket_duration=10),
    Config(1, 5, window_duration=30, bucket_duration=3, min_calls=6, failure_percent=50),
    Config(
        *(1, 5000),
        window_duration=30_000,
        bucket_duration=3000,
        min_calls=10,
        failure_percent=20,
        evaluate_on_success=0,
    ),
)
LARGE_TIME_WINDOW_CONFIGS = (
    Config(300, 5, window_duration=20, bucket_duration=2),
    Config(1, 5, window_duration=20, bucket_duration=2, min_calls=1100, failure_percent=60),
    Config(2, 5, window_duration=1025),
)
SLOW_CALL_SETTINGS: tuple[Settings, ...] = (
    {"min_calls": 3, "slow_call_duration": 2},
    {"min_calls": 3, "slow_call_duration": 1, "slow_call_percent": 67},  # 2 of 3, if rounded
    {"min_calls": 4, "failure_percent": 75, "slow_call_duration": 3, "slow_call_percent": 50},
)


def generate_slow_call_configs(features: Collection[str]) -> Iterator[Config]:
    probes = {"probes": 4, "probe_failure_percent": 75} if "probes" in features else {}
    for window in ({"window": 6}, {"window_duration": 40, "bucket_duration": 4}):
        for settings in SLOW_CALL_SETTINGS:
            yield Config(
                2, 5, **settings, **window, **probes if "failure_percent" in settings else {}
            )
