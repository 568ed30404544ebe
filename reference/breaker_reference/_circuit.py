"""The mutable state of one breaker. Every change is one `_core.step`, under one lock.

There are three shortcuts. Within its bounds, tests/proof shows that each condition is sound:

1. While `admitting_generation` is set, a call is admitted without the lock.
2. While `healthy_generation` is set, a success or an abandon leaves without the lock.
3. Until `get_batch_deadline`, successes in a window are counted, and applied as one event.

The lock is reentrant, because a signal handler or a finalizer may use the breaker in the middle of
a step. So `set_state` is a compare-and-set, and a step that was overtaken is computed again.
"""

import os
from collections.abc import Callable
from threading import RLock
from typing import NamedTuple, cast
from weakref import WeakSet

from ._clock import Clock
from ._core import get_batch_deadline, get_failure_count, is_slow_call, step
from ._listeners import Listeners, Transition, is_notable
from ._settings import Settings
from ._state import (
    Begin,
    Closed,
    CoreState,
    End,
    Event,
    HalfOpen,
    Open,
    Outcome,
    Reset,
    Skip,
    Successes,
    Switch,
    Ticket,
)


class Result(NamedTuple):
    """How a call ended. `wait` replaces the cooldown and `min_wait` extends it, in microseconds."""

    outcome: Outcome
    wait: int | None = None
    min_wait: int = 0
    cause: str | None = None


OK, ABANDON = Result("ok"), Result("abandon")


class Generation:
    """The calls admitted since the breaker last opened or closed."""

    __slots__ = ("in_flight", "ticket")

    def __init__(self, number: int) -> None:
        self.ticket = Ticket(number)
        self.in_flight: dict[Admission, None] = {}  # a set that is updated without a method call


class Admission:
    """The circuit's view of a call."""

    generation: Generation | None  # None unless it was admitted
    ticket: Ticket  # set on admission
    began_at = 0  # reliable only with `slow_call_duration`
    recording_id: int  # set by the recorder


class Circuit:
    """The state of a breaker in one process. `stores` subclasses it to share the state."""

    has_shortcuts = True
    is_store_online: bool | None = None  # None without a store
    on_poll: Callable[[], None] | None = None  # a store calls it while calls are in flight

    def __init__(self, settings: Settings, clock: Clock, listeners: Listeners) -> None:
        self.settings = settings
        self.clock = clock
        self.listeners = listeners
        self.lock = RLock()
        self.generation = Generation(0)
        self._version = 0
        self._has_window = settings.has_window
        self._batch_size, self._batch_start, self._batch_deadline = 0, 0, 0.0
        self.has_shortcuts &= listeners.recorder is None  # a recording needs every step
        self.set_state(Closed(), None)
        _circuits.add(self)

    def admit(self, call: Admission) -> Skip | None:
        """Add `call` to the calls in flight, or return the reason to skip it."""
        if (generation := self.admitting_generation) is not None:
            if self.settings.slow_call_duration:
                call.began_at = self.clock()
            call.generation, call.ticket = generation, generation.ticket
            generation.in_flight[call] = None
            return None
        with self.lock:
            while True:
                version, before = self._version, self._get_state_after_batch()
                begin = Begin(self.clock())
                after, answer = step(self.settings, before, begin)
                skip = answer if type(answer) is Skip else None
                if skip and after is before and not self.listeners.recorder:
                    return skip
                cause = self.last_failure
                transition = Transition(before, begin, after, cause, answer=answer, call=call)
                if self.set_state(after, cause, transition, version):
                    break
        self.listeners.dispatch()
        return skip

    async def admit_async(self, call: Admission) -> Skip | None:
        return self.admit(call)

    def record(self, call: Admission, result: Result) -> None:
        """Count `result` and remove `call`, if it is in flight. Never waits for a store."""
        if (generation := call.generation) is None or call not in generation.in_flight:
            return
        if generation is self.healthy_generation and result.outcome != "fail":
            generation.in_flight.pop(call, None)
            return
        if result is OK and self.add_success(call):
            return
        settings = self.settings
        with self.lock:
            while call in generation.in_flight:
                version, before = self._version, self._get_state_after_batch()
                end = self._create_end(call, result, self.clock())
                if result.min_wait:
                    end = apply_min_wait(settings, before, end, result.min_wait)
                after, _ = step(settings, before, end)
                cause = get_last_failure(
                    self.last_failure, settings, before, end, after, result.cause
                )
                transition = Transition(before, end, after, cause)
                transition.call = call  # as a keyword argument, it would slow a failure by a tenth
                self.set_state(after, cause, transition, version)
        self.listeners.dispatch()

    def add_success(self, call: Admission) -> bool:
        """Try to count a success by shortcut 3. Return False if it needs `record`."""
        settings, generation = self.settings, call.generation
        if generation is None or not self._has_window:
            return False
        with self.lock:
            version, state, now = self._version, self.state, self.clock()
            if generation is not self.admitting_generation or (
                settings.slow_call_duration and is_slow_call(settings, now - call.began_at)
            ):
                return False
            if self._batch_size:
                start, deadline = self._batch_start, self._batch_deadline
            else:
                start, deadline = now, get_batch_deadline(settings, cast(Closed, state), now)
            if now >= deadline or version != self._version or call not in generation.in_flight:
                return False
            self._version += 1
            self._batch_start, self._batch_deadline = start, deadline
            self._batch_size += 1
            del generation.in_flight[call]
            return True

    def get_cached_generation(self) -> Generation | None:
        """A store's form of shortcut 1, which must first check the age of its cache."""
        return None

    def flush(self) -> None:
        """Wait until a store has the recorded results that must not be lost."""

    async def flush_async(self) -> None:
        """As `flush`, without blocking the event loop."""

    def refresh(self) -> None:
        """Bring `state` up to date."""
        with self.lock:
            while self._batch_size:
                version = self._version
                self.set_state(self._get_state_after_batch(), self.last_failure, None, version)

    def set_killed(self, is_killed: bool, reason: str = "") -> None:
        self._apply_command(lambda now: Switch(now, is_killed), reason)

    def reset(self) -> None:
        self._apply_command(Reset)

    def skip_as_killed(self) -> Skip:
        """Return the skip for a `kill_switch`, which is not part of the state."""
        with self.lock:
            event, state = Begin(self.clock()), self.state
            skip = Skip("killed", state.name)
            if self.listeners.recorder:
                self.listeners.queue.append(Transition(state, event, state, answer=skip))
        self.listeners.dispatch()
        return skip

    def set_state(
        self,
        state: CoreState,
        last_failure: str | None,
        transition: Transition | None = None,
        version: int | None = None,
    ) -> bool:
        """Install `state`, unless `version` is outdated. The caller holds `lock`."""
        generation = self.generation
        if state.generation != generation.ticket.generation:
            generation = Generation(state.generation)
        is_admitting = is_healthy = False
        if type(state) is Closed and self.has_shortcuts and not state.killed:
            is_admitting = True
            is_healthy = not (state.consecutive_failures or self._has_window)
        is_queued = transition and (self.listeners.recorder or is_notable(transition.before, state))
        is_admitted = transition and type(transition.answer) is Ticket

        # CPython runs signal handlers, finalizers and other threads only at a call or a loop.
        # There is neither below, so the update is atomic.
        if version is not None and version != self._version:
            return False
        self._version += 1
        self.state, self.last_failure, self.generation = state, last_failure, generation
        self.admitting_generation = generation if is_admitting else None
        self.healthy_generation = generation if is_healthy else None
        self._batch_size = 0
        if transition and (call := transition.call):
            if is_admitted:
                call.generation, call.ticket = generation, transition.answer
                call.began_at = transition.event.now
                generation.in_flight[call] = None
            elif call.generation and call in call.generation.in_flight:
                del call.generation.in_flight[call]
        if transition and is_queued:
            self.listeners.queue += (transition,)
        return True

    def reset_after_fork(self) -> None:
        """The parent's other threads do not exist in the child, so drop their lock and calls."""
        self.lock = RLock()
        state = self._get_state_after_batch()
        if isinstance(state, HalfOpen):
            state = state._replace(live_probes=())
        self.generation = Generation(state.generation)
        self.listeners.queue.clear()
        self.set_state(state, self.last_failure)

    def _apply_command(self, create_event: Callable[[int], Event], reason: str = "") -> None:
        with self.lock:
            while True:
                version, before = self._version, self._get_state_after_batch()
                event = create_event(self.clock())
                after, _ = step(self.settings, before, event)
                cause = None if isinstance(event, Reset) else self.last_failure
                transition = Transition(before, event, after, cause, reason)
                if self.set_state(after, cause, transition, version):
                    break
        self.listeners.dispatch()

    def _create_end(self, call: Admission, result: Result, now: int) -> End:
        in_flight = self.generation.in_flight
        other_count = len(in_flight) - (call in in_flight)
        return End(now, call.ticket, result.outcome, other_count, result.wait, now - call.began_at)

    def _get_state_after_batch(self) -> CoreState:
        state, size, start = self.state, self._batch_size, self._batch_start
        if not size:
            return state
        return step(self.settings, state, Successes(start, Ticket(state.generation), size))[0]


def apply_min_wait(settings: Settings, state: CoreState, end: End, min_wait: int) -> End:
    """Return `end` with `min_wait` as its wait, if it would open the breaker for less."""
    after, _ = step(settings, state, end)
    if isinstance(after, Open) and after is not state and after.open_until < end.now + min_wait:
        return end._replace(wait=min_wait)
    return end


def get_last_failure(
    previous: str | None,
    settings: Settings,
    before: CoreState,
    event: Event,
    after: CoreState,
    cause: str | None,
) -> str | None:
    """Return `last_failure` after a step. It is "slow call" if slowness opened the breaker."""
    if not isinstance(event, End):
        return None if isinstance(event, Reset) else previous
    if event.ticket.generation != before.generation:
        return previous
    if event.outcome == "fail":
        return cause
    if event.outcome == "ok" and isinstance(after, Open):
        if isinstance(before, HalfOpen):
            failure_count = before.failure_count
        else:
            failure_count = get_failure_count(settings, before, event.now)
        if not failure_count or is_slow_call(settings, event.duration):
            return "slow call"
    return previous


_circuits = WeakSet[Circuit]()


def _reset_circuits_after_fork() -> None:
    for circuit in list(_circuits):
        circuit.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_circuits_after_fork)
