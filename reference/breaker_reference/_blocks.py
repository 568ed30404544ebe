"""Calls whose end the caller controls: a `with` block and a permit."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from weakref import ref

from ._call import Call, Engine
from ._circuit import OK
from ._classifier import parse_result
from ._settings import Seconds
from ._state import Outcome, State


class Guard:
    """The result of `Breaker.guard()`: one call at a time, for `with` or `async with`.

    A generator that is closed inside the block has delivered an item, so that is a success.
    """

    _call: Call | None = None

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __enter__(self) -> None:
        call = self._create_call()
        try:
            if skip := call.begin():
                raise call.create_skipped(skip)
            self._token, self._call = self._engine.current_call.set(call), call
        except BaseException:
            call.release()
            raise

    async def __aenter__(self) -> None:
        call = self._create_call()
        try:
            if skip := await call.begin_async():
                raise call.create_skipped(skip)
            if self._engine.deadline is not None:
                self._timeout = call.enforce_deadline()
                await self._timeout.__aenter__()
            self._token, self._call = self._engine.current_call.set(call), call
        except BaseException:
            call.release()
            raise

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            call.restore_context(self._token)
            if error is None or isinstance(error, GeneratorExit):
                call.finish(OK)
            else:
                call.finish_with_error(error)
        except BaseException:
            call.release()
            raise
        if not isinstance(error, GeneratorExit):  # a finalizer must not wait
            self._engine.circuit.flush()

    async def __aexit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            call.restore_context(self._token)
            if self._engine.deadline is not None:
                try:
                    await self._timeout.__aexit__(error_type, error, traceback)
                except BaseException as deadline_error:
                    await call.finish_with_error_async(deadline_error)
                    raise
            if error is None:
                call.finish(OK)
                await self._engine.circuit.flush_async()
            elif isinstance(error, GeneratorExit):
                call.finish(OK)
            else:
                await call.finish_with_error_async(error)
        except BaseException:
            call.release()
            raise

    def _create_call(self) -> Call:
        if self._call is not None:
            raise RuntimeError("this Guard is in use; call breaker.guard() for each block")
        call = Call(self._engine)
        call.release_with(self)  # an interrupt can arrive before the first line of `__exit__`
        return call


class Permit:
    """An admitted call. Only the first `end` counts, so `finally: permit.end(...)` is safe."""

    __slots__ = ("__weakref__", "_call", "found")

    def __init__(self, call: Call) -> None:
        self._call = call
        if call.skip:
            self.found = call.skip.found
        else:
            is_probe = call.generation is None or call.ticket.probe_number
            self.found = State.HALF_OPEN if is_probe else State.CLOSED
        call.owner_reference = ref(self, lambda _: _limit_leaked_calls(call))

    def end(
        self,
        outcome: Outcome,
        *,
        wait: Seconds | None = None,
        min_wait: Seconds | None = None,
        cause: str | None = None,
    ) -> None:
        """End the call. For a "fail", the other arguments are those of `Failure`."""
        self._call.finish(parse_result(outcome, wait, min_wait, cause))
        self._call.engine.circuit.flush()

    async def end_async(
        self,
        outcome: Outcome,
        *,
        wait: Seconds | None = None,
        min_wait: Seconds | None = None,
        cause: str | None = None,
    ) -> None:
        """As `end`, without blocking the event loop on a store."""
        self._call.finish(parse_result(outcome, wait, min_wait, cause))
        await self._call.engine.circuit.flush_async()

    def interrupted(self, error: BaseException) -> None:
        """End the call with the outcome that a decorated call would get for `error`."""
        self._call.finish_with_error(error)

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """Calls through the same breaker in this block are nested in this call."""
        token = self._call.engine.current_call.set(self._call)
        try:
            yield
        finally:
            self._call.restore_context(token)


def _limit_leaked_calls(call: Call) -> None:
    """A leaked permit stays in flight. The rules count up to `margin` calls, so keep no more."""
    engine = call.engine
    is_surplus = len(engine.circuit.generation.in_flight) > engine.circuit.settings.margin
    if is_surplus and engine.deadline is None and not call.get_probe():
        call.release()
