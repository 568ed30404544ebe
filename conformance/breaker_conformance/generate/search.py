"""Seeded traces for what the complete suite cannot reach: large values, long runs, late results."""

from collections.abc import Iterable, Iterator, Sequence, Set
from copy import replace
from functools import partial
from itertools import count, islice, product
from random import Random

from breaker_spec import OPTIONS, TICK_LIMIT, Option, Rule

from ..model.case import Case, build_case
from ..model.config import SETTING_FEATURES
from ..model.scaling import get_durations, scale_config
from ..model.step_cache import StepCache
from ..model.trace import Call, Config
from . import configs, moves, scenarios, slow_calls, time_windows
from .random_walk import run_random_moves
from .scenarios import LONG_RUNS, REPEAT_COUNT, LongRun
from .walk import LONG_DURATIONS, MAX_COUNT, Script, Walk

CORE_WALKS = 450  # a third with options, whose walks cover the core rules too
WALKS_PER_OPTION = 30
TIME_WINDOW_SCENARIOS = 150
MAX_STREAK = MAX_COUNT + 1
# Step budgets for one given config. Large settings make long traces, and so fewer of them.
TIME_WINDOW_STEPS = 15_000
PERTURBATION_STEPS = 60_000
RANDOM_WALK_STEPS = 40_000
LONG_RUN_STEPS = 4000

STEP_OPTIONS: tuple[Option, ...] = ("wait", "reset")  # those that no setting enables


class Search:
    """No trace fires a rule in `avoid`, which may grow between one trace and the next.

    `scale` multiplies the durations of the configs that the search chooses.
    """

    def __init__(
        self,
        seed: int,
        features: Sequence[str],
        avoid: Set[Rule],
        *,
        scale: int = 1,
        max_tick: int | None = None,
    ) -> None:
        self._seed = seed
        self._features = features
        self._core_features = [feature for feature in features if feature not in OPTIONS]
        self._avoid = avoid
        self._scale = scale
        self._max_tick = max_tick
        # A trace needs room for many durations.
        self._max_duration = max(min(max_tick or TICK_LIMIT, TICK_LIMIT) // 32 // scale, 16)
        self._random = Random(seed)
        self._numbers = count(1)

    def generate_free(self) -> Iterator[Case]:
        """Yields traces for a breaker that accepts any settings, first those without options."""
        options = [option for option in OPTIONS if option in self._features]
        yield from self._generate_core(CORE_WALKS // 3 if options else CORE_WALKS)
        if "time_window" in options:
            yield from self._generate_time_windows(options)
        if "slow_calls" in options:
            for config in self._fit_configs(configs.generate_slow_call_configs(self._features)):
                yield from self._generate_slow_calls(config)
        if options:
            yield from self._generate_options(options)

    def generate_at(self, config: Config) -> Iterator[Case]:
        """Yields traces for exactly `config`."""
        features, random = self._features, self._random
        cycle: Script = [moves.trip, moves.fail_round, moves.recover]
        yield from self._run_scripts(config, [cycle, *scenarios.generate_boundaries(config)])
        if config.max_cooldown is not None:
            yield from self._run_scripts(config, [scenarios.BACKOFF_OVERFLOW])
        if "wait" in features:
            yield self._generate_long_waits(config)
        if config.window_duration:
            yield from self._generate_edges(config)
            chosen = (time_windows.choose_scenario(random, config) for _ in range(600))
            cases = (scenario.run(self._start_walk(config, features)) for scenario in chosen)
            yield from _limit_steps(cases, TIME_WINDOW_STEPS)
        yield from self._generate_slow_calls(config)
        yield from _limit_steps(self._generate_perturbations(config, features), PERTURBATION_STEPS)
        options = [option for option in OPTIONS if option in config.get_features()]
        step_options = [option for option in STEP_OPTIONS if option in features]
        cache: StepCache = {}
        walks = (
            self._generate_random_walk(
                config, [*options, *(o for o in step_options if random.random() < 0.5)], cache
            )
            for _ in range(2 * CORE_WALKS)
        )
        yield from _limit_steps(walks, RANDOM_WALK_STEPS // (5 if config.window_duration else 1))
        yield from self._generate_long_runs(config, features, LONG_RUNS.values())
        yield from self._generate_long_calls(config)

    # The stages of `generate_free`

    def _generate_core(self, walk_count: int) -> Iterator[Case]:
        core = self._core_features
        for config in self._fit_configs([Config(1, 0 if self._scale == 1 else 1)]):
            yield from self._generate_perturbations(config, core)
        for config in self._choose_configs((), walk_count):
            yield self._generate_random_walk(config, ())
        script = [moves.almost_trip, Walk.succeed, moves.observe_recovery]
        for config in self._fit_configs(Config(each, 5) for each in configs.LARGE_THRESHOLDS):
            yield self._start_walk(config, core, {}).run_moves(script)
        timeout = 3 if "probe_timeout" in core else None
        for run in LONG_RUNS.values():
            for config in self._fit_configs([Config(run.threshold, 5, timeout)]):
                yield from self._generate_long_runs(config, core, [run])
        for config in self._fit_configs(dict.fromkeys([Config(2, 5), Config(2, 5, timeout)])):
            yield from self._generate_long_calls(config)
        yield _build_longest_streak(f"search-{self._seed}-longest-streak", 5 * self._scale)

    def _generate_time_windows(self, options: Sequence[Option]) -> Iterator[Case]:
        for config in self._fit_configs(configs.TIME_WINDOW_CONFIGS):
            yield from self._generate_edges(config)
        for config in self._fit_configs(configs.LARGE_TIME_WINDOW_CONFIGS):
            for scenario in islice(time_windows.generate_edge_scenarios(config), 2):
                yield scenario.run(self._start_walk(config, self._features))
        for _ in range(TIME_WINDOW_SCENARIOS):
            others = [option for option in options if self._random.random() < 0.3]
            for config in self._choose_configs(["time_window", *others], 1):
                scenario = time_windows.choose_scenario(self._random, config)
                yield scenario.run(self._start_walk(config, self._features))

    def _generate_options(self, options: Sequence[Option]) -> Iterator[Case]:
        features, random = self._features, self._random
        typical = list(self._fit_configs(configs.get_typical_configs(features)))
        for config in typical:
            yield from self._generate_perturbations(config, features)
        for _ in range(WALKS_PER_OPTION * (len(options) + 3)):
            chosen = random.sample(options, min(random.choice((1, 1, 2, 2, 3, 5)), len(options)))
            for config in self._choose_configs(chosen, 1):
                yield self._generate_random_walk(config, chosen)
        if "wait" in features:
            yield from map(self._generate_long_waits, typical[:1])
        for config in self._fit_configs(configs.generate_large_configs(self._max_duration)):
            is_brief = 2**8 < (config.margin or config.window or config.probes or 0) <= MAX_COUNT
            for script in scenarios.generate_boundaries(config, is_brief):  # a cache rarely hits
                yield self._start_walk(config, features).run_moves([*script, moves.observe_opening])
        for config in self._fit_configs(configs.generate_percent_configs(features)):
            script = scenarios.get_exact_percent_script(config)
            yield self._start_walk(config, features).run_moves(script)
        for config in self._fit_configs(configs.OVERFLOW_CONFIGS):
            yield from self._run_scripts(config, [scenarios.BACKOFF_OVERFLOW])
        runs = [LONG_RUNS[name] for name in scenarios.OPTION_RUNS]
        for config in typical:
            yield from self._generate_long_runs(config, features, runs)
            yield from self._generate_long_calls(config)

    def _choose_configs(self, options: Sequence[Option], count: int) -> Iterator[Config]:
        choose = partial(configs.generate_config, self._random, self._features, options)
        return self._fit_configs(choose(self._max_duration) for _ in range(count))

    def _fit_configs(self, candidates: Iterable[Config]) -> Iterator[Config]:
        """Scales the configs, and omits those beyond the adapter's features or `max_tick`."""
        for config in candidates:
            is_declared = config.get_features().issubset(self._features)
            fits = max(get_durations(config).values()) <= 4 * self._max_duration
            if is_declared and fits and (scaled := scale_config(config, self._scale)):
                yield scaled

    # Traces for one config

    def _start_walk(
        self, config: Config, features: Sequence[str], cache: StepCache | None = None
    ) -> Walk:
        name = f"search-{self._seed}-{next(self._numbers)}"
        return Walk(name, config, features, self._avoid, self._max_tick, cache)

    def _run_scripts(self, config: Config, scripts: Iterable[Script]) -> Iterator[Case]:
        cache: StepCache = {}
        for script in scripts:
            walk = self._start_walk(config, self._features, cache)
            yield walk.run_moves([*script, moves.observe_opening])

    def _generate_edges(self, config: Config) -> Iterator[Case]:
        cache: StepCache = {}
        for scenario in time_windows.generate_edge_scenarios(config):
            yield scenario.run(self._start_walk(config, self._features, cache))

    def _generate_slow_calls(self, config: Config) -> Iterator[Case]:
        if config.slow_call_duration and "overlap" in self._features:
            yield from self._run_scripts(config, slow_calls.generate_scripts(config))

    def _generate_perturbations(self, config: Config, features: Sequence[str]) -> Iterator[Case]:
        """Gives every script one suffix before it gives any script a second one."""
        scripts, suffixes = list(scenarios.generate_perturbations(config, features)), moves.SUFFIXES
        self._random.shuffle(scripts)
        cache: StepCache = {}
        for shift, (index, script) in product(range(len(suffixes)), enumerate(scripts)):
            suffix = suffixes[(shift + index) % len(suffixes)]
            yield self._start_walk(config, features, cache).run_moves([*script, suffix])

    def _generate_long_calls(self, config: Config) -> Iterator[Case]:
        if "overlap" in self._features:
            scripts = scenarios.generate_long_calls()
            yield from self._run_scripts(config, ([*s, moves.observe_reopening] for s in scripts))

    def _generate_long_waits(self, config: Config) -> Case:
        waits = (0, 1, *LONG_DURATIONS)
        rounds = (partial(moves.run_with_wait, move=moves.fail_round, ticks=t) for t in waits)
        walk = self._start_walk(config, self._features)
        return walk.run_moves([moves.trip, *rounds, moves.observe_reopening])

    def _generate_random_walk(
        self, config: Config, options: Sequence[Option], cache: StepCache | None = None
    ) -> Case:
        walk = self._start_walk(config, [*self._core_features, *options], cache)
        run_random_moves(walk, options)
        return walk.case

    def _generate_long_runs(
        self, config: Config, features: Sequence[str], runs: Iterable[LongRun]
    ) -> Iterator[Case]:
        available = config.get_features() | (set(features) - SETTING_FEATURES)
        budget = LONG_RUN_STEPS // (3 if config.window_duration else 1)
        for run in runs:
            if run.feature is None or run.feature in available:
                walk = self._start_walk(config, features, {})
                walk.run_moves(run.setup)
                for move in [*run.body] * REPEAT_COUNT:
                    if len(walk.case.steps) < budget:
                        move(walk)
                yield walk.run_moves([*run.teardown, Walk.resume, moves.observe_recovery])


def _limit_steps(cases: Iterable[Case], step_budget: int) -> Iterator[Case]:
    for case in cases:
        yield case
        step_budget -= len(case.steps)
        if step_budget <= 0:
            return


def _build_longest_streak(name: str, cooldown: int) -> Case:
    """Repeats the middle step of a streak of three, which is faster than running the spec."""
    short = build_case(name, Config(3, cooldown), [Call(0, "fail")] * 4)
    case = Case(name, replace(short.config, threshold=MAX_STREAK))
    for index in (0, *[1] * (MAX_STREAK - 2), 2, 3):
        case.add(short.steps[index], short.expected[index], short.rules[index])
    return case
