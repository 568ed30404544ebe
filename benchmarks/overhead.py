"""The time that a breaker adds to a call, beside five libraries: `python -m benchmarks.overhead`.

It needs those libraries, so run it with the Python of `.peers/venv`.
"""

import atexit
import shutil
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from benchmarks.timing import measure_seconds, print_head, print_row
from breaker_reference import Breaker
from breaker_reference.metrics import instrument

CALL_COUNT, ROUND_COUNT = 300, 150
UNREACHABLE_THRESHOLD = 2**20
COOLDOWN = 3600
REFERENCE = "reference"

type Function = Callable[..., Any]
type Loop = Callable[[], None]


class Interfaces(NamedTuple):
    """The ways in which one library's breaker guards a call. None: it has no such way."""

    decorate: Function
    decorate_async: Function | None = None
    call: Function | None = None
    call_async: Function | None = None
    create_block: Function | None = None  # returns a context manager for one block
    block: Any = None  # a reusable context manager
    decorate_with_fallback: Function | None = None


def get_fallback_value(key: int) -> int:
    return key


def build_reference(threshold: int, **options: Any) -> Interfaces:
    breaker = Breaker(threshold, COOLDOWN, **options)
    with_fallback = breaker(fallback=get_fallback_value)
    return Interfaces(
        breaker, breaker, breaker.call, breaker.call, breaker.guard, None, with_fallback
    )


def build_pybreaker(threshold: int) -> Interfaces:
    breaker = import_module("pybreaker").CircuitBreaker(threshold, COOLDOWN)
    return Interfaces(breaker, call=breaker.call, create_block=breaker.calling)  # async is Tornado


def build_circuitbreaker(threshold: int) -> Interfaces:
    build = partial(import_module("circuitbreaker").CircuitBreaker, threshold, COOLDOWN)
    breaker, with_fallback = build(), build(fallback_function=get_fallback_value)
    return Interfaces(
        breaker, breaker, breaker.call, breaker.call_async, None, breaker, with_fallback
    )


def build_purgatory(threshold: int) -> Interfaces:
    module = import_module("purgatory")
    factory = module.SyncCircuitBreakerFactory(threshold, COOLDOWN)
    async_factory = module.AsyncCircuitBreakerFactory(threshold, COOLDOWN)
    create_block = partial(factory.get_breaker, "service")  # for each block, as its README shows
    return Interfaces(factory("service"), async_factory("service"), create_block=create_block)


def build_aiobreaker(threshold: int) -> Interfaces:
    breaker = import_module("aiobreaker").CircuitBreaker(threshold, timedelta(seconds=COOLDOWN))
    return Interfaces(breaker, breaker, breaker.call, breaker.call_async)


def build_interlock(threshold: int, **options: Any) -> Interfaces:
    module = import_module("interlock")
    defaults = {"window_size": threshold, "minimum_number_of_calls": threshold}
    config = module.Config(
        failure_rate_threshold=1.0, wait_duration_in_open=COOLDOWN, **defaults | options
    )
    breaker = module.CircuitBreaker(name="service", config=config)
    return Interfaces(breaker, breaker, breaker.call_sync, breaker.call_async, block=breaker)


LIBRARIES: dict[str, Callable[[int], Interfaces]] = {
    REFERENCE: build_reference,
    "pybreaker": build_pybreaker,
    "circuitbreaker": build_circuitbreaker,
    "purgatory": build_purgatory,
    "aiobreaker": build_aiobreaker,
    "interlock-cb": build_interlock,
}


# Each loop is written out, since a shared one would add a call to what is measured.


def loop_direct(function: Function) -> None:
    for key in range(CALL_COUNT):
        try:  # noqa: SIM105
            function(key)
        except Exception:
            pass


def loop_through(call: Function, function: Function) -> None:
    for key in range(CALL_COUNT):
        call(function, key)


async def loop_direct_async(function: Function) -> None:
    for key in range(CALL_COUNT):
        try:  # noqa: SIM105
            await function(key)
        except Exception:
            pass


async def loop_through_async(call: Function, function: Function) -> None:
    for key in range(CALL_COUNT):
        await call(function, key)


def loop_in_new_block(create_block: Function, function: Function) -> None:
    for key in range(CALL_COUNT):
        with create_block():
            function(key)


def loop_in_block(block: Any, function: Function) -> None:
    for key in range(CALL_COUNT):
        with block:
            function(key)


def loop_with_manual_fallback(function: Function) -> None:
    for key in range(CALL_COUNT):
        try:
            function(key)
        except Exception:
            get_fallback_value(key)


def run_coroutine(loop: Function, *args: object) -> None:
    """Nothing here suspends, so no event loop is needed."""
    with suppress(StopIteration):
        loop(*args).send(None)


class Service:
    """The guarded code. It counts its calls, so that a skip can be told from a call."""

    def __init__(self, *, is_down: bool = False) -> None:
        self.call_count, self.is_down = 0, is_down

        def fetch_value(key: int) -> int:
            self.call_count += 1
            if self.is_down:
                raise ConnectionError
            return key

        async def fetch_value_async(key: int) -> int:
            return fetch_value(key)

        self.functions: tuple[Function, Function] = fetch_value, fetch_value_async


def build_loop(style: str, interfaces: Interfaces, service: Service) -> Loop | None:
    """Return a loop of `CALL_COUNT` calls to `service`, guarded in that style."""
    function, async_function = service.functions
    match style:
        case "decorator":
            return partial(loop_direct, interfaces.decorate(function))
        case "async" if interfaces.decorate_async:
            guarded = interfaces.decorate_async(async_function)
            return partial(run_coroutine, loop_direct_async, guarded)
        case "call" if interfaces.call:
            return partial(loop_through, interfaces.call, function)
        case "async call" if interfaces.call_async:
            return partial(run_coroutine, loop_through_async, interfaces.call_async, async_function)
        case "with" if interfaces.create_block:
            return partial(loop_in_new_block, interfaces.create_block, function)
        case "with" if interfaces.block:
            return partial(loop_in_block, interfaces.block, function)
        case "fallback" if interfaces.decorate_with_fallback:
            return partial(loop_direct, interfaces.decorate_with_fallback(function))
        case "fallback":
            return partial(loop_with_manual_fallback, interfaces.decorate(function))
    return None


def measure_overheads(loops: Mapping[str, Loop], style: str, *, is_down: bool) -> dict[str, float]:
    """Return the nanoseconds that each loop adds to a bare call."""
    function, async_function = Service(is_down=is_down).functions
    bare: Loop = partial(loop_direct, function)
    if "async" in style:
        bare = partial(run_coroutine, loop_direct_async, async_function)
    best = measure_seconds({"bare": bare, **loops}, ROUND_COUNT)
    return {name: (best[name] - best["bare"]) / CALL_COUNT * 1e9 for name in loops}


class Scenario(NamedTuple):
    name: str
    style: str
    is_down: bool = False
    is_open: bool = False


SCENARIOS = (
    Scenario("decorator", "decorator"),
    Scenario("async decorator", "async"),
    Scenario("failure", "decorator", is_down=True),
    Scenario("async failure", "async", is_down=True),
    Scenario("skip", "decorator", is_open=True),
    Scenario("async skip", "async", is_open=True),
    Scenario("fallback", "fallback", is_open=True),
    Scenario("`call`", "call"),
    Scenario("async `call`", "async call"),
    Scenario("`with`", "with"),
)


def count_service_calls(loop: Loop, service: Service) -> int:
    before = service.call_count
    with suppress(Exception):
        loop()
    return service.call_count - before


def prepare_loop(scenario: Scenario, build: Callable[[int], Interfaces]) -> Loop | str:
    """Return the loop to time, after checking that it does what `scenario` says; or a reason."""
    service = Service(is_down=True)
    if (loop := build_loop(scenario.style, build(1), service)) is None:
        return "none"
    count_service_calls(loop, service)
    service.is_down = False
    if count_service_calls(loop, service):
        return "never skips"
    if not scenario.is_open:
        service.is_down = scenario.is_down
        loop = build_loop(scenario.style, build(UNREACHABLE_THRESHOLD), service)
        assert loop and count_service_calls(loop, service) == CALL_COUNT
    return loop


def print_libraries() -> None:
    print_head("ns above the bare call", *LIBRARIES)
    for scenario in SCENARIOS:
        prepared = {name: prepare_loop(scenario, build) for name, build in LIBRARIES.items()}
        loops = {name: loop for name, loop in prepared.items() if callable(loop)}
        costs = measure_overheads(loops, scenario.style, is_down=scenario.is_down)
        cells = (f"{costs[n]:,.0f}" if n in costs else str(prepared[n]) for n in LIBRARIES)
        print_row(scenario.name, *cells)


def measure_decorators(
    decorators: Mapping[str, Function], style: str, *, is_down: bool = False
) -> dict[str, float]:
    service, loops = Service(is_down=is_down), {}
    for name, decorate in decorators.items():
        loop = build_loop(style, Interfaces(decorate, decorate), service)
        assert loop
        loops[name] = loop
    costs = measure_overheads(loops, style, is_down=is_down)
    assert service.call_count == len(loops) * CALL_COUNT * ROUND_COUNT, "a call was skipped"
    return costs


def print_windows() -> None:
    size = UNREACHABLE_THRESHOLD
    by_time = {"window_type": import_module("interlock").WindowType.TIME_BASED, "window_size": 10}
    windows: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "count": ({"window": size}, {}),
        "time": ({"window_duration": 10}, by_time),
        "time, slow calls": ({"window_duration": 10, "slow_call_duration": 60}, by_time),
    }
    print_head("window, ns above the bare call", "call", REFERENCE, "interlock-cb")
    for name, (options, peer_options) in windows.items():
        for scenario in SCENARIOS[:3]:
            decorators = {
                REFERENCE: build_reference(size, **options).decorate,
                "peer": build_interlock(size, **peer_options).decorate,
            }
            costs = measure_decorators(decorators, scenario.style, is_down=scenario.is_down)
            print_row(name, scenario.name, *(f"{cost:,.0f}" for cost in costs.values()))


def print_options() -> None:
    sdk = import_module("opentelemetry.sdk.metrics")
    provider = sdk.MeterProvider([import_module(f"{sdk.__name__}.export").InMemoryMetricReader()])
    directory = Path(mkdtemp())
    atexit.register(shutil.rmtree, directory)  # the store writes to it until then
    with (directory / "live.jsonl").open("w") as file:
        breakers = {
            "no option": Breaker(),
            "`judge_error`": Breaker(judge_error=lambda error: "fail"),
            "`judge_result`": Breaker(judge_result=lambda value: "ok"),
            "`kill_switch`": Breaker(kill_switch=lambda: False),
            "`deadline`": Breaker(deadline=60),
            "metrics": instrument(Breaker(name="service"), provider),
            "a recording on disk": Breaker(record=file),
            "a SQLite store": Breaker(name="service", store=f"sqlite:///{directory}/breakers.db"),
        }
        columns = [measure_decorators(breakers, style) for style in ("decorator", "async")]
    print_head("a healthy call with, ns above the bare call", "decorator", "async decorator")
    for name in breakers:
        print_row(name, *(f"{column[name]:,.0f}" for column in columns))


def print_concurrency(thread_count: int = 4, call_count: int = 20) -> None:
    def call_service(key: int) -> None:
        time.sleep(0.001)

    def run_calls(function: Function) -> None:
        for key in range(call_count):
            function(key)

    functions: dict[str, Function] = {"bare": call_service}
    for name, build in LIBRARIES.items():
        functions[name] = build(UNREACHABLE_THRESHOLD).decorate(call_service)
    with ThreadPoolExecutor(thread_count) as pool:

        def run_threads(function: Function) -> None:
            list(pool.map(run_calls, [function] * thread_count))

        cases = {name: partial(run_threads, function) for name, function in functions.items()}
        best = measure_seconds({"serial": partial(run_calls, call_service), **cases}, rounds=7)
    print_head(f"{thread_count} threads around a 1 ms call", *functions)
    ratios = (thread_count * best["serial"] / best[name] for name in functions)
    print_row("concurrent calls", *(f"{ratio:.1f}" for ratio in ratios))


def main() -> None:
    print_libraries()
    print_windows()
    print_options()
    print_concurrency()


if __name__ == "__main__":
    main()
