"""The public class. It validates the arguments and offers each way to guard a call."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any, Self, TextIO, cast, overload

from ._blocks import Guard, Permit
from ._call import Call, Engine
from ._circuit import Circuit
from ._classifier import Classifier, ErrorTypes, Judgement
from ._clock import create_system_clock, wrap_clock
from ._core import get_failure_count, step
from ._fallback import Fallback, Function
from ._listeners import Listeners
from ._recorder import Recorder
from ._settings import (
    MICROSECONDS_PER_SECOND,
    RANGES,
    Seconds,
    convert_to_microseconds,
    parse_settings,
)
from ._state import Begin, Skip, State
from ._values import Change, Event, Snapshot
from ._wrappers import wrap_callable
lazy from .stores import open_circuit


class _Secret(str):
    """A URL that may contain a password. Debuggers and crash reports show the `repr` of locals."""

    def __repr__(self) -> str:
        return "<hidden>"


class Breaker:
    """A circuit breaker that threads and tasks may share. Times are seconds or timedeltas.

    threshold      failures that open it: consecutive, or in the window
    cooldown       how long it stays open before it admits a probe
    name           identifies it in skips, events, logs, metrics and a store
    store          the URL of a store, where all breakers with this name share one state
    lag            how old this process's cache of the store may be
    probe_timeout  how long a probe may be in flight before another is admitted; None: no limit
    margin         each other call in flight raises the threshold by one, up to this
    window, window_duration, bucket_duration        count recent results, by number or by age
    min_calls, failure_percent, evaluate_on_success when a window opens the breaker
    slow_call_duration, slow_call_percent           open it when calls in a window are slow
    probes, probes_at_once, probe_failure_percent   try several calls before closing
    backoff_percent, max_cooldown                   lengthen the cooldown at each reopening
    deadline       a call that takes longer is a failure, and is cancelled if it is async
    fallback       answers for a skipped call, given that call's arguments
    fallback_on    exceptions for which the fallback also answers, after the call is counted
    abandon_on     exceptions that say nothing about the service
    judge_error    classifies any other exception; by default it is a failure
    judge_result   classifies a return value; by default it is a success
    kill_switch    read as each call begins; the switch is on if it returns true or raises
    shadow         a call that would be skipped runs uncounted, unless the breaker is killed
    record         an open text file that receives a line for each decision
    clock          returns seconds that never decrease; the default is monotonic
    """

    def __init__(
        self,
        threshold: int = 3,
        cooldown: Seconds = 30,
        *,
        name: str = "",
        store: str | None = None,
        lag: Seconds = 0.1,
        probe_timeout: Seconds | None = 60,
        margin: int | None = None,
        window: int | None = None,
        window_duration: Seconds | None = None,
        bucket_duration: Seconds | None = None,
        min_calls: int | None = None,
        failure_percent: int | None = None,
        evaluate_on_success: bool | None = None,
        slow_call_duration: Seconds | None = None,
        slow_call_percent: int | None = None,
        probes: int | None = None,
        probes_at_once: int | None = None,
        probe_failure_percent: int | None = None,
        backoff_percent: int | None = None,
        max_cooldown: Seconds | None = None,
        deadline: Seconds | None = None,
        fallback: Function | None = None,
        fallback_on: ErrorTypes = (),
        abandon_on: ErrorTypes = (),
        judge_error: Callable[[Exception], Judgement] | None = None,
        judge_result: Callable[[Any], Judgement] | None = None,
        kill_switch: Callable[[], object] | None = None,
        shadow: bool = False,
        record: TextIO | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if isinstance(store, str):
            store = _Secret(store)
        arguments = locals()
        del arguments["self"]
        given = {key: arguments[key] for key in RANGES if arguments[key] is not None}
        settings = parse_settings(given | {"threshold": threshold, "cooldown": cooldown})
        _check_storage(name, store, record)
        _check_error_types(abandon_on=abandon_on, fallback_on=fallback_on)
        _check_callables(fallback=fallback)
        _check_sync_callables(judge_error=judge_error, judge_result=judge_result)
        _check_sync_callables(kill_switch=kill_switch, clock=clock)
        if not isinstance(shadow, bool):
            raise TypeError(f"shadow must be True or False, not {shadow!r}")
        lag_ticks = convert_to_microseconds("lag", lag)
        deadline_ticks = None
        if deadline is not None:
            deadline_ticks = convert_to_microseconds("deadline", deadline, 1)

        listeners = Listeners(name)
        user_clock = None if clock is None else wrap_clock(clock)
        circuit: Circuit
        if store is None:
            read_clock = user_clock or create_system_clock()
            if record is not None:
                listeners.recorder = Recorder(record, name, settings, read_clock()).write_transition
            circuit = Circuit(settings, read_clock, listeners)
        else:
            circuit = open_circuit(store, settings, listeners, lag=lag_ticks, clock=user_clock)
        classifier = Classifier(abandon_on, judge_error, judge_result)
        self._engine = Engine(circuit, classifier, deadline_ticks, kill_switch, shadow)
        self._fallback = Fallback(fallback, fallback_on)
        self._arguments = arguments | {"record": None}

    @overload
    def __call__[F: Function](self, fn: F, /, *, fallback: Function | None = None) -> F: ...
    @overload
    def __call__[F: Function](self, /, *, fallback: Function) -> Callable[[F], F]: ...
    def __call__(
        self, fn: Function | None = None, /, *, fallback: Function | None = None
    ) -> Function:
        """Decorate a function, method, coroutine function or either kind of generator function."""
        if fn is None:
            return partial(self, fallback=fallback)
        if isinstance(fn, staticmethod | classmethod):
            return cast(Function, type(fn)(self(fn.__func__, fallback=fallback)))
        _check_callables(fn=fn, fallback=fallback)
        chosen = self._fallback if fallback is None else self._fallback._replace(function=fallback)
        return wraps(fn)(wrap_callable(self._engine, fn, chosen))

    def call[**P, R](self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `fn` as if it were decorated."""
        guarded: Callable[P, R] = wrap_callable(self._engine, fn, self._fallback)
        return guarded(*args, **kwargs)

    def guard(self) -> Guard:
        """Guard a `with` or `async with` block. A skip raises `Skipped`; `fallback` is unused."""
        return Guard(self._engine)

    def begin(self) -> Permit:
        """Begin a call that `Permit.end` ends. A skip raises `Skipped`; `fallback` is unused."""
        call = Call(self._engine)
        try:
            if skip := call.begin():
                raise call.create_skipped(skip)
            return Permit(call)
        except BaseException:
            call.release()
            raise

    async def begin_async(self) -> Permit:
        """As `begin`, without blocking the event loop on a store."""
        call = Call(self._engine)
        try:
            if skip := await call.begin_async():
                raise call.create_skipped(skip)
            return Permit(call)
        except BaseException:
            call.release()
            raise

    def kill(self, reason: str = "") -> None:
        """Skip every call until `resume`. The state, counts and cooldown are unchanged."""
        self._engine.circuit.set_killed(True, str(reason))

    def resume(self) -> None:
        """Undo `kill`. It has no effect on `kill_switch`."""
        self._engine.circuit.set_killed(False)

    def reset(self) -> None:
        """Close the breaker and clear its counts. It has no effect on `kill`."""
        self._engine.circuit.reset()

    def on_change[L: Callable[[Change], object]](self, listener: L) -> L:
        """Register `listener` for changes of state. Usable as a decorator."""
        _check_sync_callables(listener=listener)
        self._engine.circuit.listeners.change_listeners.append(listener)
        return listener

    def on_event[L: Callable[[Event], object]](self, listener: L) -> L:
        """Register `listener` for changes of state, kills, resumes and resets."""
        _check_sync_callables(listener=listener)
        self._engine.circuit.listeners.event_listeners.append(listener)
        return listener

    def snapshot(self) -> Snapshot:
        """Return the current state, without consuming a probe."""
        is_switch_on = self._engine.read_kill_switch()
        circuit = self._refresh_circuit()
        with circuit.lock:
            state, last_failure, now = circuit.state, circuit.last_failure, circuit.clock()
        if is_switch_on:
            state = state._replace(killed=True)
        _, answer = step(circuit.settings, state, Begin(now))
        skip = answer if isinstance(answer, Skip) else None
        seconds = skip.retry_after / MICROSECONDS_PER_SECOND if skip and skip.retry_after else None
        failure_count = get_failure_count(circuit.settings, state, now)
        return Snapshot(state.name, failure_count, state.killed, seconds, not skip, last_failure)

    @property
    def state(self) -> State:
        """Remains open until a call begins after the cooldown; see `Snapshot.admits`."""
        return self._refresh_circuit().state.name

    @property
    def name(self) -> str:
        return self._engine.circuit.listeners.name

    def _refresh_circuit(self) -> Circuit:
        self._engine.fail_expired_calls()
        self._engine.circuit.refresh()
        return self._engine.circuit

    def __repr__(self) -> str:
        return f"<Breaker{f' {self.name!r}' if self.name else ''}>"

    def __copy__(self) -> Self:
        """A breaker represents a service, so copies of an object that holds it share it."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> tuple[dict[str, Any], bool]:
        """A pickle holds the constructor's arguments and the `kill` flag, and no counts."""
        is_killed = self._arguments["store"] is None and self._engine.circuit.state.killed
        return self._arguments, is_killed

    def __setstate__(self, state: tuple[dict[str, Any], bool]) -> None:
        arguments, is_killed = state
        Breaker.__init__(self, **arguments)
        if is_killed:
            self.kill()


def _check_storage(name: object, store: object, record: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    if record is not None and not hasattr(record, "write"):
        raise TypeError(f"record must be a text file open for writing, not {record!r}")
    if store is None:
        return
    if not isinstance(store, str):
        type_name = type(store).__name__  # its repr may show a password
        raise TypeError(f'store must be a URL such as "sqlite:///breakers.db", not a {type_name}')
    if not name:
        raise ValueError("a breaker with a store needs a name")
    if record is not None:
        raise ValueError("record cannot be combined with store: it would omit other processes")


def _check_callables(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not callable(value):
            raise TypeError(f"{name} must be callable, not {value!r}")


def _check_sync_callables(**arguments: object) -> None:
    _check_callables(**arguments)
    for name, value in arguments.items():
        if iscoroutinefunction(value):
            raise TypeError(f"{name} must be a sync function, not the coroutine function {value!r}")


def _check_error_types(**arguments: ErrorTypes) -> None:
    for name, value in arguments.items():
        types = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in types):
            raise TypeError(f"{name} must be an exception class or a tuple of them, not {value!r}")
