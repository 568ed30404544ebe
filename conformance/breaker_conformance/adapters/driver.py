"""An adapter for a Python breaker that wraps a function, sync or async."""

import asyncio
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, redirect_stdout, suppress
from functools import partial
from inspect import iscoroutinefunction

import msgspec

from ..model.case import Case, build_case
from ..model.config import parse_config
from ..model.oracle import get_required_keys
from ..model.trace import Step
from .harness import Clock, ErrorTypes, Execution
from .harness import IgnoredError as IgnoredError
from .harness import ServiceDown as ServiceDown
from .held_calls import TaskCall, ThreadCall, ThreadPool
from .interleaving import RaceSearch
from .protocol import (
    PROTOCOL_VERSION,
    Handshake,
    InProcess,
    Json,
    Reply,
    Request,
    Settings,
    Unsupported,
    encode_request,
)

# In seconds, 6,300 years: within the range of `datetime` from any start before the year 3600.
DEFAULT_MAX_TICK = 200_000_000_000
# Pinned files store the notes that contain these, so their wording is part of format 3.
CANCEL, IGNORED = "a cancel", "an ignored error"
FEATURE_METHODS = {
    "found": "found",
    "retry_after": "retry_after",
    "kill_switch": "switch",
    "reset": "reset",
}
BLOCKED_MESSAGE = (
    "a call was neither run nor skipped, or did not return, within {:g} s; "
    "if the breaker holds a lock during a call, pass overlap=False"
)
CLOCK_MESSAGE = (
    "the breaker opened, but the clock was not read: pass the harness's `clock` to the breaker, "
    "or patch the name from which the breaker reads the time"
)


class Driver(InProcess):
    """Overlaps calls through a new `harness(config, clock)` for each trace.

    The harness has `call(function)`, sync or async. Each of `found()`, `retry_after(skip)`,
    `switch(on)` and `reset()` that it has declares that feature.

    skipped   what the breaker raises for a skip; returning without a call is a skip too
    options   further features, such as "probe_timeout" or "backoff"
    settings  the only configs to send, for a breaker whose settings are constant
    failure   creates the error of a failing call; it is given `wait=` if the step has one
    ignored   creates an error that the breaker ignores; None if it cannot ignore any
    cancel    whether a call is also abandoned by a cancel, or by KeyboardInterrupt if it is sync
    overlap   False for a breaker that runs one call at a time
    races     False for a breaker that is never used concurrently
    max_tick  the latest time that the breaker can represent
    timeout   real seconds for which the breaker may block a call
    """

    def __init__(
        self,
        harness: type,
        *,
        skipped: ErrorTypes = (),
        options: Iterable[str] = (),
        settings: Settings | None = None,
        failure: Callable[..., Exception] = ServiceDown,
        ignored: Callable[[], Exception] | None = IgnoredError,
        cancel: bool = True,
        overlap: bool = True,
        races: bool = True,
        max_tick: int | None = DEFAULT_MAX_TICK,
        timeout: float = 5,
        name: str | None = None,
    ) -> None:
        if not isinstance(harness, type) or not hasattr(harness, "call"):
            raise TypeError(f"harness must be a class with call(function), not {harness!r}")
        self._harness, self._skipped, self._failure = harness, skipped, failure
        self._timeout, self._is_blocked = timeout, False
        self._clock, self._pool = Clock(), ThreadPool()
        is_async = iscoroutinefunction(harness.call)
        create_thread_call = partial(ThreadCall, pool=self._pool)
        self._create_call = partial(TaskCall if is_async else create_thread_call, timeout=timeout)
        cancel_error = asyncio.CancelledError if is_async else KeyboardInterrupt
        abandons = {CANCEL: cancel_error if cancel else None, IGNORED: ignored}
        self._abandons = {kind: error for kind, error in abandons.items() if error}
        self._cancels_admission = is_async and cancel
        features = [name for name, method in FEATURE_METHODS.items() if hasattr(harness, method)]
        features += ["overlap"] * overlap + ["abandon"] * bool(self._abandons) + [*options]
        super().__init__(self._run_steps, features, name or harness.__name__, settings, max_tick)
        self.races = races

    def run(self, requests: Sequence[Case | Request]) -> list[Reply]:
        with closing(self._pool):
            return super().run(requests)

    def serve(self) -> None:
        """Implements the adapter protocol on stdin and stdout, for `breaker-spec check`."""
        settings = [config.to_dict() for config in self.settings] or None
        features, stdout = list(self.features), sys.stdout
        handshake = Handshake(
            PROTOCOL_VERSION, self.name, features, settings, self.max_tick, self.races
        )
        print(json.dumps(msgspec.to_builtins(handshake)), flush=True)
        with closing(self._pool), redirect_stdout(sys.stderr):
            for line in sys.stdin:
                print(self._handle_line(line), file=stdout, flush=True)

    def _encode_reply(self, request: Case | Request) -> bytes:
        return self._handle_line(encode_request(request)).encode()

    def _handle_line(self, line: str | bytes) -> str:
        request = msgspec.json.decode(line)
        try:
            if self._is_blocked:  # otherwise each of thousands of traces would wait for `timeout`
                raise TimeoutError
            handle = self._search_race if "race" in request else self._run_with_each_abandon
            return msgspec.json.encode(handle(**request)).decode()
        except Unsupported as reason:
            return json.dumps({"unsupported": str(reason)})
        except TimeoutError:
            self._is_blocked = True
            return json.dumps({"error": BLOCKED_MESSAGE.format(self._timeout)})
        except Exception as error:
            return json.dumps({"error": repr(error)})

    def _search_race(self, config: Json, steps: list[Json], race: list[int]) -> Json:
        if len(race) == 1 and not self._cancels_admission:
            raise Unsupported("its calls are not cancelled before they reach the function")
        has_abandon = any(steps[index].get("outcome") == "abandon" for index in race)
        kinds = list(self._abandons) if has_abandon and len(race) > 1 else [*self._abandons][:1]
        note = None
        for kind in kinds or [IGNORED]:
            # `found()` is not called, since it could add a race that the breaker does not have.
            create_execution = partial(self._create_execution, config, kind, frozenset())
            search = RaceSearch(create_execution, steps, race)
            if description := search.find_race():
                return {"race": description}
            if search.is_truncated:
                note = f"the first {search.point_limit} switch points of a call"
        return {"results": self._run_steps(config, steps, next(iter(kinds), IGNORED)), "note": note}

    def _run_with_each_abandon(self, config: Json, steps: list[Json]) -> Json:
        """Replies with the run whose first wrong answer is the earliest."""
        if not any(step.get("outcome") == "abandon" for step in steps):
            return {"results": self._run_steps(config, steps)}
        runs = {kind: self._run_steps(config, steps, kind) for kind in self._abandons}
        first, *others = runs.values()
        if all(first == other for other in others):
            return {"results": first, "note": f"The abandon was {', and then '.join(runs)}."}
        case = build_case("", parse_config(config), msgspec.convert(steps, list[Step]))
        wrong = {kind: _find_wrong_steps(case, run, self.features) for kind, run in runs.items()}
        worst, other = sorted(runs, key=lambda kind: [*wrong[kind], len(steps) + 1])
        rest = f"wrong at step {', '.join(map(str, wrong[other]))}" if wrong[other] else "right"
        note = f"The abandon was {worst}. With {other}, it is {rest}."
        return {"results": runs[worst], "note": note}

    def _run_steps(self, config: Json, steps: list[Json], abandon: str = IGNORED) -> list[Json]:
        async def run_steps() -> list[Json]:
            execution = self._create_execution(config, abandon, frozenset(self.features))
            try:
                return [await execution.run_step(step) for step in steps]
            finally:
                with suppress(TimeoutError):
                    await execution.end_remaining_calls()

        results = asyncio.run(run_steps())
        if not self._clock.was_read and config["cooldown"] and _has_opened(steps, results):
            raise RuntimeError(CLOCK_MESSAGE)
        return results

    def _create_execution(self, config: Json, abandon: str, keys: frozenset[str]) -> Execution:
        self._clock.now = 0
        return Execution(
            harness=self._harness(dict(config), self._clock),
            clock=self._clock,
            create_call=self._create_call,
            skipped=self._skipped,
            create_failure=self._failure,
            create_abandon=self._abandons.get(abandon, IgnoredError),
            observed_keys=keys,
        )


def _has_opened(steps: list[Json], results: list[Json]) -> bool:
    """Returns whether a call was skipped after a failure, while the kill switch was off."""
    is_killed = has_failed = False
    for step, result in zip(steps, results, strict=True):
        is_killed = step.get("on", is_killed)
        if has_failed and not is_killed and result.get("admitted") is False:
            return True
        has_failed |= step.get("outcome") == "fail" and result.get("admitted", True)
    return False


def _find_wrong_steps(case: Case, results: list[Json], features: Sequence[str]) -> list[int]:
    keys = get_required_keys(features)
    return [
        number
        for number, (expected, actual) in enumerate(zip(case.expected, results, strict=False), 1)
        if any(actual.get(key) != getattr(expected, key) for key in keys)
    ]
