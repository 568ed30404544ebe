"""One call, from admission to result. Every way to guard code uses a `Call`.

A call is nested if it begins while `Engine.current_call` is an unfinished call, its parent.

- Inside a probe, it shares the probe's admission and passes its result to its parent.
- Otherwise its failure counts immediately, and its ancestors then count for nothing.
- A parent holds one nested success in place of its own. Further ones count immediately.
"""

from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar, Token
from inspect import isawaitable, iscoroutine
from typing import Any
from weakref import ref

from ._circuit import ABANDON, OK, Admission, Circuit, Result
from ._classifier import Classifier, create_failure
from ._deadline import enforce_deadline
from ._log import format_label, logger
from ._settings import MICROSECONDS_PER_SECOND
from ._state import HalfOpen, Skip
from ._values import Skipped

EXPIRED = Result("fail", cause="DeadlineExceeded")


class Engine:
    """The configuration and state that the calls of one breaker share."""

    sweep: Callable[[], None] | None = None  # set by a transport, to end its unread responses

    def __init__(
        self,
        circuit: Circuit,
        classifier: Classifier,
        deadline: int | None,
        kill_switch: Callable[[], object] | None,
        is_shadow: bool,
    ) -> None:
        self.circuit = circuit
        self.classifier = classifier
        self.deadline = deadline  # microseconds
        self.kill_switch = kill_switch
        self.is_shadow = is_shadow
        self.current_call = ContextVar[Call | None]("current_call", default=None)
        self.timed_calls = OrderedDict[Call, int]()  # expiry times, ascending
        self.unreleased_calls = set[Call]()  # see `Call.release`
        self.counters: tuple[Counter[str], ...] = ()  # by outcome or skip reason, for `metrics`
        # While these are false, a wrapper may bypass `Call.begin` and `Call.finish`.
        self.has_begin_hooks = bool(
            deadline or kill_switch is not None or circuit.settings.slow_call_duration
        )
        self.has_finish_hooks = bool(deadline or classifier.judge_result is not None)
        self._has_logged_switch_error = False
        if deadline:
            circuit.on_poll = self.fail_expired_calls

    def add_counter(self, counter: Counter[str]) -> None:
        self.counters += (counter,)
        self.has_finish_hooks = True

    def read_kill_switch(self) -> bool:
        """A `kill_switch` that raises counts as on."""
        try:
            value = self.kill_switch is not None and self.kill_switch()
            is_on = bool(value)
        except Exception:
            if not self._has_logged_switch_error:
                label = format_label(self.circuit.listeners.name)
                logger.exception("%s: kill_switch cannot be read, so it counts as on", label)
            self._has_logged_switch_error = True
            return True
        self._has_logged_switch_error = False
        if type(value) is not bool and isawaitable(value):
            if iscoroutine(value):
                value.close()
            raise TypeError("kill_switch returned an awaitable, and nothing would await it")
        return is_on

    def release_stale_calls(self) -> None:
        """End the calls that are over but still in flight, since they would raise the margin."""
        if self.sweep:
            self.sweep()
        for call in self.unreleased_calls.copy():
            call.finish(ABANDON, is_exported=False)
            self.unreleased_calls.discard(call)

    def fail_expired_calls(self) -> None:
        """Sync code cannot be cancelled and may never return, so count its failure on expiry."""
        self.release_stale_calls()
        parents = None
        while self.timed_calls and (call := self._find_expired_call()):
            self.timed_calls.pop(call, None)
            if not call.is_in_flight():
                continue
            parents = parents or {
                each.parent for each in [*self.timed_calls] if each.is_in_flight()
            }
            if call in parents:
                call.has_expired = True
                call.start_timer()  # the nested call expires first, so that one hang counts once
            else:
                call.finish(EXPIRED)

    def _find_expired_call(self) -> Call | None:
        now = self.circuit.clock()  # first: a timer that is stopped later has really expired
        for call, expires_at in self.timed_calls.items():  # atomic, unlike `next(iter(...))`
            return call if now > expires_at else None
        return None


class Call(Admission):
    """The owner calls `begin`, then `finish`. It calls `release` if an exception interrupts it."""

    shared_probe: Call | None = None  # the probe whose admission this call shares
    skip: Skip | None = None  # in shadow mode, a call with a skip runs uncounted
    expires_at: int | None = None  # None while its timer is stopped
    has_expired = False
    owner_reference: object = None  # a weak reference whose callback ends a dropped call

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.generation = None
        self.parent: Call | None = None
        self.nested_result: Result | None = None  # what the nested calls have passed up
        self.result: Result | None = None  # None until it is finished

    def begin(self) -> Skip | None:
        """Admit the call, or return the reason to skip it."""
        if self._needs_admission() and (skip := self.engine.circuit.admit(self)):
            self.skip = skip
        return self._complete_admission()

    async def begin_async(self) -> Skip | None:
        if self._needs_admission() and (skip := await self.engine.circuit.admit_async(self)):
            self.skip = skip
        return self._complete_admission()

    def _needs_admission(self) -> bool:
        engine = self.engine
        if engine.timed_calls or engine.sweep or engine.unreleased_calls:
            engine.fail_expired_calls()
        if (parent := engine.current_call.get()) is not None and parent.result is None:
            self.parent = parent
        if engine.kill_switch is not None and engine.read_kill_switch():
            self.skip = engine.circuit.skip_as_killed()
            return False
        if self.parent is not None and not engine.circuit.state.killed:
            self.shared_probe = self.parent.get_probe()
        return self.shared_probe is None

    def _complete_admission(self) -> Skip | None:
        engine, skip = self.engine, self.skip
        if skip is not None:
            for counter in engine.counters:
                counter[skip.reason] += 1
            if not engine.is_shadow or skip.reason == "killed":
                # The parent has not reached the service, so a fallback is not its success.
                if self.parent is not None and self.parent.nested_result is None:
                    self.parent.nested_result = ABANDON
                self.result = ABANDON
                return skip
        if engine.deadline is not None:
            self.start_timer()
        return None

    def is_in_flight(self) -> bool:
        return self in self.engine.circuit.generation.in_flight

    def get_probe(self) -> Call | None:
        """Return the probe in flight that this call is, or is part of."""
        probe = self.shared_probe or self
        return probe if probe.is_in_flight() and probe.ticket.probe_number else None

    def create_skipped(self, skip: Skip) -> Skipped:
        circuit = self.engine.circuit
        seconds = None if skip.retry_after is None else skip.retry_after / MICROSECONDS_PER_SECOND
        name, last_failure = circuit.listeners.name, circuit.last_failure
        error = Skipped(skip.reason, skip.found, seconds, name, last_failure)
        if skip.reason == "probing" and isinstance(state := circuit.state, HalfOpen):
            error._blocking_probes = tuple((id(circuit), each) for each in state.live_probes)
        return error

    def run[R](self, function: Callable[..., R], args: Any, kwargs: Any) -> R:
        """Run one step of a stream, with its own `deadline`."""
        self.start_timer()
        try:
            with self.engine.current_call.set(self):
                return function(*args, **kwargs)
        finally:
            self.stop_timer()

    async def run_async[R](
        self, function: Callable[..., Awaitable[R]], args: Any, kwargs: Any
    ) -> R:
        """As `run`, but the step is cancelled at its `deadline`."""
        self.start_timer()
        token = self.engine.current_call.set(self)
        try:
            if self.engine.deadline is None:
                return await function(*args, **kwargs)
            async with self.enforce_deadline():
                return await function(*args, **kwargs)
        finally:
            self.restore_context(token)
            self.stop_timer()

    def restore_context(self, token: Token[Call | None]) -> None:
        try:  # noqa: SIM105 (`suppress` is three times as slow)
            self.engine.current_call.reset(token)
        except ValueError:
            pass  # resumed in another context; the original one ignores a finished call

    def enforce_deadline(self) -> AbstractAsyncContextManager[None]:
        assert self.engine.deadline is not None
        return enforce_deadline(self.engine.deadline / MICROSECONDS_PER_SECOND, self._mark_expired)

    def start_timer(self) -> None:
        engine = self.engine
        if engine.deadline is not None and self.result is None:
            engine.timed_calls.pop(self, None)
            self.expires_at = engine.timed_calls[self] = engine.circuit.clock() + engine.deadline

    def stop_timer(self) -> None:
        if (expires_at := self.expires_at) is not None:
            self.engine.timed_calls.pop(self, None)
            self.has_expired |= self.engine.circuit.clock() > expires_at
            self.expires_at = None

    def _mark_expired(self) -> None:
        self.has_expired = True

    def finish_with_value(self, value: object) -> None:
        classifier = self.engine.classifier
        try:
            result = OK if classifier.judge_result is None else classifier.classify_result(value)
        except Exception as judge_error:
            self.finish(create_failure(judge_error))
            raise
        self.finish(result)

    def finish_with_error(self, error: BaseException, future: object = None) -> None:
        try:
            result = self.engine.classifier.classify_error(error, future)
        except Exception as judge_error:
            self.finish(create_failure(judge_error))
            raise
        self.finish(OK if self._is_blocked_by_itself(error) else result)

    async def finish_with_error_async(self, error: BaseException) -> None:
        """A task that is being cancelled or closed must not wait for a store."""
        self.finish_with_error(error)
        if isinstance(error, Exception):
            await self.engine.circuit.flush_async()

    def finish(self, result: Result, *, is_exported: bool = True) -> None:
        """Only the first result counts. Never waits for a store; see `Circuit.flush`."""
        engine = self.engine
        if self.result is None:
            if engine.deadline is not None:
                self.stop_timer()
                if self.has_expired and result.outcome != "fail":
                    result = EXPIRED
            if engine.counters and is_exported and self.skip is None:
                for counter in engine.counters:
                    counter[result.outcome] += 1
            nested = self.nested_result
            if nested is not None and (nested.outcome == "fail" or result.outcome != "fail"):
                result = nested
            if self.parent is not None and self.skip is None:
                result = self._report_to_parent(self.parent, result)
            self.result = result
            self.parent = None
            if self.shared_probe or self.owner_reference:
                self.shared_probe = self.owner_reference = None
            if (engine.sweep or engine.unreleased_calls) and result.outcome == "fail":
                engine.release_stale_calls()
        engine.circuit.record(self, self.result)

    def release(self) -> None:
        """Make sure that the call is no longer in flight, or leave that to a shallower stack."""
        generation = self.generation
        if self.result is None or (generation is not None and self in generation.in_flight):
            try:
                self.finish(ABANDON, is_exported=False)
            except RecursionError:
                self.engine.unreleased_calls.add(self)

    def release_with(self, owner: object) -> None:
        """Release the call if `owner` is dropped first. A `__del__` would swallow interrupts."""
        self.owner_reference = ref(owner, lambda _: self.release())

    def _report_to_parent(self, parent: Call, result: Result) -> Result:
        """Apply the three rules of nesting, and return the result that this call records."""
        if self.shared_probe is not None:
            if result.outcome != "abandon" or self.nested_result is not None:
                (parent if parent.result is None else self.shared_probe).nested_result = result
        elif result.outcome == "fail" and self.is_in_flight():
            ancestor: Call | None = parent
            while ancestor is not None:
                self.engine.circuit.record(ancestor, ABANDON)
                ancestor.parent, ancestor = None, ancestor.parent  # visit each ancestor once
        elif result is OK and parent.nested_result is not OK and parent.is_in_flight():
            parent.nested_result = OK
            return ABANDON
        return result

    def _is_blocked_by_itself(self, error: BaseException) -> bool:
        """Return whether this probe ended because a call inside it was skipped on its account.

        That call ran on a thread without the probe's context. Every later probe would end the same
        way and the breaker would never close, so the probe succeeds and real traffic decides.
        """
        if type(self.engine.circuit.state) is not HalfOpen or not (probe := self.get_probe()):
            return False
        key = id(self.engine.circuit), probe.ticket
        errors, seen = [error], {id(error)}
        for each in errors:
            if isinstance(each, Skipped) and key in each._blocking_probes:
                return True
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            for linked in (each.__cause__, each.__context__, *members):
                if linked is not None and id(linked) not in seen:
                    seen.add(id(linked))
                    errors.append(linked)
        return False
