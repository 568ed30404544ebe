"""The callers' half of a shared breaker: when the cache is enough, and when to wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, process_time

from .._circuit import OK, Admission, Circuit, Generation, Result
from .._clock import Clock
from .._core import get_batch_deadline, is_slow_call, step
from .._listeners import Listeners
from .._settings import MICROSECONDS_PER_SECOND, Settings
from .._state import Begin, Closed, End, HalfOpen, Reset, Skip, Switch, Ticket
from .._values import StoreError
from .poller import Poller, get_poller
from .replica import Replica
from .request import Request

# In seconds.
CALL_TIMEOUT = 0.2
COMMAND_TIMEOUT = 1.5  # for a kill, resume or reset
FIRST_READ_TIMEOUT = 5.0  # longer, because the record may hold a kill
MIN_BUSY_CPU_TIME = 0.25  # during one such wait; it shows that other threads delay the poller

MAX_FIRST_READ_WAITS = 12


def open_circuit(
    url: str, settings: Settings, listeners: Listeners, *, lag: int, clock: Clock | None
) -> Circuit:
    """Return without waiting for the store. `lag` is in microseconds."""
    if clock and lag:
        raise ValueError(
            f"clock needs lag=0 with a store, not lag={lag / MICROSECONDS_PER_SECOND:g}: "
            "otherwise every process uses the store's clock"
        )
    try:
        listeners.name.encode()
    except UnicodeError:
        raise ValueError(f"name must be valid Unicode, not {listeners.name!r}") from None
    return SharedCircuit(get_poller(url), settings, listeners, lag, clock)


class SharedCircuit(Replica):
    def __init__(
        self,
        poller: Poller,
        settings: Settings,
        listeners: Listeners,
        lag: int,
        clock: Clock | None,
    ) -> None:
        self._poller = poller
        self._last_result: Request | None = None
        super().__init__(settings, listeners, lag, poller.clock, clock)
        self._membership = poller.add_replica(self)

    @property
    def is_store_online(self) -> bool:  # type: ignore[override]
        return not (self._is_offline or self._poller.unresponsive_since)

    def get_cached_generation(self) -> Generation | None:
        return self._cached_generation if monotonic() < self._poller.fresh_until else None

    def admit(self, call: Admission) -> Skip | None:
        if self._needs_first_read:
            self._read_record()
        answer = self._admit_from_cache(call)
        if not isinstance(answer, Request):
            return answer
        with self._submit_request(answer):
            answer.wait(CALL_TIMEOUT)
        return self._complete_admission(call, answer)

    async def admit_async(self, call: Admission) -> Skip | None:
        if self._needs_first_read:
            await self._read_record_async()
        answer = self._admit_from_cache(call)
        if not isinstance(answer, Request):
            return answer
        with self._submit_request(answer):
            await answer.wait_async(CALL_TIMEOUT)
        return self._complete_admission(call, answer)

    def add_success(self, call: Admission) -> bool:
        settings = self.settings
        if settings.slow_call_duration and is_slow_call(settings, self.clock() - call.began_at):
            return False
        # There is no call between the clock and the increment, so this is atomic.
        now, in_flight = monotonic(), self.generation.in_flight
        if now >= self._success_deadline or call not in in_flight:
            return False
        del in_flight[call]
        self._success_count += 1
        self._last_success_at = now
        if self._is_reported and not in_flight:
            self._withdraw_report()
        return True

    def record(self, call: Admission, result: Result) -> None:
        if (generation := call.generation) is None or call not in generation.in_flight:
            return
        if result is OK and self.add_success(call):
            return
        with self.lock:
            self._is_offline |= self._poller.error is not None
            self._queue_successes()
            if result.outcome != "ok" or not self._start_success_batch(call):
                self._queue_result(call, generation, result)
        self._poller.activate(self)
        if not self.is_store_online:
            self.listeners.dispatch()

    def flush(self) -> None:
        if (request := self._last_result) and self._has_unsent_result():
            with self._monitor_request(request):
                for timeout in self._generate_flush_timeouts(request):
                    request.wait(timeout)

    async def flush_async(self) -> None:
        if (request := self._last_result) and self._has_unsent_result():
            with self._monitor_request(request):
                for timeout in self._generate_flush_timeouts(request):
                    await request.wait_async(timeout)

    def refresh(self) -> None:
        with self.lock:
            self._queue_successes()
        if self._needs_first_read or (self.is_store_online and self._is_cache_stale()):
            self._read_record()

    def set_killed(self, is_killed: bool, reason: str = "") -> None:
        request = Request(Switch(self.clock(), is_killed), reason=reason)
        if (error := self._run_command(request, "kill" if is_killed else "resume")) is None:
            return
        if is_killed:
            with self.lock:
                self._record, _ = self._apply_request(self._record, request)
                self._cache_request(request)
            self._poller.activate(self)
            self.listeners.dispatch()
            error.add_note("The kill stops only this process until the store recovers.")
        raise error

    def reset(self) -> None:
        if error := self._run_command(Request(Reset(self.clock())), "reset"):
            raise error

    def reset_after_fork(self) -> None:
        self._last_result = None
        super().reset_after_fork()

    def _read_record(self) -> None:
        with self._submit_request(request := Request()):
            for timeout in self._generate_read_timeouts(request):
                request.wait(timeout)
        self._needs_first_read = False

    async def _read_record_async(self) -> None:
        with self._submit_request(request := Request()):
            for timeout in self._generate_read_timeouts(request):
                await request.wait_async(timeout)
        self._needs_first_read = False

    def _generate_read_timeouts(self, request: Request) -> Iterator[float]:
        """The first read is extended while the delay is this process's, and not the store's."""
        if not self._needs_first_read:
            yield CALL_TIMEOUT
            return
        outage_duration = monotonic() - (self._poller.unresponsive_since or monotonic())
        for _ in range(MAX_FIRST_READ_WAITS):
            cpu_time = process_time()
            yield max(CALL_TIMEOUT, FIRST_READ_TIMEOUT - outage_duration)
            is_process_busy = process_time() - cpu_time >= MIN_BUSY_CPU_TIME
            if request.is_done or self._poller.unresponsive_since or not is_process_busy:
                return

    def _has_unsent_result(self) -> bool:
        request = self._last_result
        return request is not None and not (request.is_done or request.is_cached)

    def _generate_flush_timeouts(self, request: Request) -> Iterator[float]:
        """A rejected write shows that the store works, so contention extends the wait."""
        deadline = monotonic() + COMMAND_TIMEOUT
        while not request.is_done and (started_at := monotonic()) < deadline:
            yield CALL_TIMEOUT
            if self._conflicted_at < started_at:
                return

    def _is_cache_stale(self) -> bool:
        return not self._lag or monotonic() >= self._poller.fresh_until or self._has_unsent_result()

    def _admit_from_cache(self, call: Admission) -> Skip | Request | None:
        """Return the request to submit if only the store can decide."""
        self._is_used = True
        if (generation := self.get_cached_generation()) is None:
            if not self.is_store_online:
                return self._admit_locally(call)
            with self.lock:
                begin = Begin(self.clock())
                if self._is_cache_stale() or not self._stored_record:
                    return Request(begin, call)
                _, answer = step(self.settings, self.state, begin)
                if isinstance(answer, Skip):
                    return answer
                if not isinstance(self.state, Closed):
                    return Request(begin, call)
                generation = self._cached_generation = self.generation
        if self.settings.slow_call_duration:
            call.began_at = self.clock()
        call.generation, call.ticket = generation, generation.ticket
        generation.in_flight[call] = None
        self._poller.activate(self)
        return None

    def _complete_admission(self, call: Admission, request: Request) -> Skip | None:
        if not request.is_confirmed:
            return self._admit_locally(call)
        return request.answer if isinstance(request.answer, Skip) else None

    def _admit_locally(self, call: Admission) -> Skip | None:
        skip = super().admit(call)
        if not (skip or self._is_offline or self._poller.error) and call.ticket.probe_number:
            # The store is only slow. It needs this probe in order to count its result.
            self.queue_request(Request(Begin(call.ticket.began_at), call, is_cached=True))
        self._poller.activate(self)
        return skip

    def _start_success_batch(self, call: Admission) -> bool:
        """Count the success of `call` as the first of a batch, unless it may open the breaker."""
        state, now = self.state, self.clock()
        if not self._lag or self._is_offline or not isinstance(state, Closed):
            return False
        deadline = math.inf
        if self.settings.has_window:
            window = state.window.drop_expired(self.settings.window_duration, now)
            deadline = get_batch_deadline(self.settings, state._replace(window=window), now)
        self._success_ticket = Ticket(state.generation)
        self._success_deadline = monotonic() + (deadline - now) / MICROSECONDS_PER_SECOND
        return self.add_success(call)

    def _queue_result(self, call: Admission, generation: Generation, result: Result) -> None:
        request = Request(self._create_end(call, result, self.clock()), result=result)
        is_ignored = result.outcome == "abandon" and self._lag and not call.ticket.probe_number
        if call not in generation.in_flight:
            return
        del generation.in_flight[call]
        if self._is_offline:
            self._cache_request(request)
            if (
                isinstance(stored := self._record.state, HalfOpen)
                and call.ticket in stored.live_probes
            ):
                self._release_probe(call.ticket)
        elif not is_ignored and call.ticket.generation == self.state.generation:
            self._requests += (request,)
            self._last_result, self._cached_generation, self._success_deadline = request, None, 0.0
            if self._poller.unresponsive_since:
                self._cache_results()
            self._poller.request_sync(self)
        elif self._is_reported and not generation.in_flight:
            self._withdraw_report()

    def _withdraw_request(self, request: Request) -> None:
        if not isinstance(request.event, End):  # a result counts even if nobody waits for it
            with self.lock:
                request.is_done = True

    def _withdraw_report(self) -> None:
        """Other processes should stop counting this one's calls before the next poll."""
        self._is_reported = False
        self._poller.request_sync(self)

    def _run_command(self, request: Request, command: str) -> StoreError | None:
        with self._submit_request(request):
            request.wait(COMMAND_TIMEOUT)
        if request.is_confirmed:
            return None
        cause = self._format_error or self._poller.describe_outage()
        return StoreError(f"the store did not confirm the {command} of {self.name!r}: {cause}")

    @contextmanager
    def _submit_request(self, request: Request) -> Iterator[None]:
        """Queue `request`. The block waits for it."""
        with self._monitor_request(request):
            self.queue_request(request)
            self._poller.request_sync(self)
            yield

    @contextmanager
    def _monitor_request(self, request: Request) -> Iterator[None]:
        """Surrounds a wait for `request`. After a timeout, fall back to local state."""
        waiter = object()
        try:
            self._waiters.add(waiter)
            yield
            if not request.is_done:
                if self._conflicted_at < monotonic() - CALL_TIMEOUT:
                    self._poller.report_outage(request.created_at)
                with self.lock:
                    self._cache_results()
            self._withdraw_request(request)
            self.listeners.dispatch()
        finally:
            self._waiters.discard(waiter)
            self._withdraw_request(request)
