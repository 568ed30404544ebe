"""Applies the steps of one trace to a user's harness."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from inspect import iscoroutine
from typing import Any

from .held_calls import HeldCall
from .protocol import Json

type ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]


class ServiceDown(ConnectionError):
    """What a failing call raises. `wait` is in ticks."""

    def __init__(self, wait: int | None = None) -> None:
        super().__init__("the service is down")
        self.wait = wait


class IgnoredError(Exception):
    """What an abandoned call raises. Configure the breaker to ignore it."""


class Clock:
    """Replaces a clock function or the module `time`. A tick is a second."""

    now = 0
    was_read = False

    def __call__(self) -> int:
        self.was_read = True
        return self.now

    def time_ns(self) -> int:
        return self() * 10**9

    def clock_gettime(self, clock_id: int) -> int:
        return self()

    def clock_gettime_ns(self, clock_id: int) -> int:
        return self.time_ns()

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)  # `sleep`, for example

    ticks = property(__call__)
    time = monotonic = perf_counter = __call__
    monotonic_ns = perf_counter_ns = time_ns


@dataclass
class Execution:
    """One run of one trace. `observed_keys` are the optional keys of an answer to report."""

    harness: Any
    clock: Clock
    create_call: Callable[..., HeldCall]
    skipped: ErrorTypes
    create_failure: Callable[..., Exception]
    create_abandon: Callable[[], BaseException]
    observed_keys: frozenset[str]

    def __post_init__(self) -> None:
        self._in_flight: dict[int, HeldCall] = {}

    async def run_step(self, step: Json) -> Json:
        call = self.start_step(step)
        if call and step["op"] == "call" and not call.is_released:
            await call.wait()
            call.release(self._create_error(step))
        return await self.finish_step(step, call)

    def start_step(self, step: Json, pause_index: int | None = None) -> HeldCall | None:
        """Returns the call that the step starts or releases, if there is one."""
        self.clock.now, call = step["at"], None
        match step["op"]:
            case "call" | "begin":
                get_state = self.harness.found if "found" in self.observed_keys else lambda: None
                call = self.create_call(self.harness.call, get_state)
                call.pause_index = pause_index
                if step.get("outcome") in ("ok", "fail"):  # which saves two context switches
                    call.release(self._create_error(step))
                call.start()
            case "end":
                if call := self._in_flight.pop(step["id"], None):
                    call.pause_index = pause_index
                    call.release(self._create_error(step))
            case "kill":
                self.harness.switch(step["on"])
            case "reset":
                self.harness.reset()
            case unknown:
                raise ValueError(f"unknown op {unknown!r}")
        return call

    async def finish_step(self, step: Json, call: HeldCall | None) -> Json:
        if call is None:
            return {}
        await call.wait()
        if call.is_done:
            self._validate_result(call)
        else:
            self._in_flight[step["id"]] = call
        if step["op"] == "end":
            return {}
        answer: Json = {"admitted": call.entry_count > 0}
        if "found" in self.observed_keys:
            answer["found"] = call.found if call.entry_count else self.harness.found()
        if "retry_after" in self.observed_keys and not call.entry_count:
            answer["retry_after"] = self.harness.retry_after(call.raised or call.returned)
        return answer

    async def end_remaining_calls(self) -> None:
        for call in self._in_flight.values():
            call.release(None)
            await call.wait()

    def _create_error(self, step: Json) -> BaseException | None:
        if step["outcome"] == "fail":
            return self.create_failure(**{"wait": step["wait"]} if "wait" in step else {})
        return self.create_abandon() if step["outcome"] == "abandon" else None

    def _validate_result(self, call: HeldCall) -> None:
        """A crash in the breaker must not be taken for a skip, or for the call's own error."""
        if iscoroutine(call.returned):
            call.returned.close()
            raise TypeError("call() returned a coroutine: make it `async def`, and await that")
        if call.entry_count > 1:
            raise RuntimeError("the breaker called the function again: turn its retries off")
        if (raised := call.raised) is None or isinstance(raised, self.skipped):
            return
        own_error = call.error if call.entry_count or call.pause_index is not None else None
        if not (own_error and type(own_error) in (type(raised), type(raised.__cause__))):
            raise RuntimeError(f"call() raised {raised!r}; if that is a skip, add it to skipped=")
