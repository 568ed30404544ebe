"""Passes a response's body to its reader. The end of the body is the end of the call."""

import inspect
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, cast

import httpx2

from .._clock import Clock
from .._deadline import enforce_deadline
from .._settings import MICROSECONDS_PER_SECOND
from .._values import DeadlineExceeded
from ._attempt import Attempt

MAX_UNREAD_DURATION = 60  # seconds


class Sweeper:
    """Abandons unread responses, which would otherwise hold a probe or raise the threshold."""

    def __init__(self, clock: Clock) -> None:
        self.attempts: set[Attempt] = set()
        self._clock = clock
        self._next_sweep = 0.0

    def __call__(self) -> None:
        if not self.attempts or (now := self._clock() / MICROSECONDS_PER_SECOND) < self._next_sweep:
            return
        self._next_sweep = now + MAX_UNREAD_DURATION
        for attempt in self.attempts.copy():
            if (paused_at := attempt.timer.paused_at) is None:
                continue
            if now < paused_at + MAX_UNREAD_DURATION:
                self._next_sweep = min(self._next_sweep, paused_at + MAX_UNREAD_DURATION)
            else:
                self.attempts.discard(attempt)
                attempt.finish("abandon")


class BodyStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, attempt: Attempt) -> None:
        self._inner: Any = response.stream
        is_exclusive = attempt.has_pool and "stream_id" not in response.extensions  # not HTTP/2
        self._connection = response.extensions.get("network_stream") if is_exclusive else None
        self._attempt = attempt
        engine = attempt.call.engine
        sweeper = Sweeper(engine.circuit.clock)
        engine.sweep = engine.sweep or sweeper  # no call, so no thread switch
        engine.has_begin_hooks = True
        self._open_attempts = cast(Sweeper, engine.sweep).attempts
        self._open_attempts.add(attempt)

    def __iter__(self) -> Iterator[bytes]:
        with self._attempt as attempt, ExitStack() as stack:
            attempt.timer.cap_timeouts()  # the anthropic SDK has replaced the read timeout by now
            if attempt.timer.resume() < math.inf and (connection := self._connection):
                # httpcore2 takes one timeout for all reads of a body, so cap each at the time left.
                connection.read = partial(attempt.timer.read_until_expiry, connection.read)
                stack.callback(delattr, connection, "read")
            for chunk in self._inner:
                attempt.receive_chunk(chunk)
                yield chunk
                attempt.timer.resume()
        attempt.finish(attempt.body.end())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._inner)
        try:
            with self._attempt as attempt:
                while (chunk := await self._read_chunk(chunks)) is not None:
                    attempt.receive_chunk(chunk)
                    yield chunk
        finally:
            if inspect.isasyncgen(chunks):
                await chunks.aclose()
        attempt.finish(attempt.body.end())

    async def _read_chunk(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        if (seconds := self._attempt.timer.resume()) == math.inf:
            return await anext(chunks, None)
        with suppress(DeadlineExceeded):
            async with enforce_deadline(max(seconds, 0), lambda: None):
                return await anext(chunks, None)
        raise self._attempt.timer.create_error()

    def close(self) -> None:
        self._finish_attempt()
        self._inner.close()
        self._attempt.call.engine.circuit.flush()

    async def aclose(self) -> None:
        self._finish_attempt()
        await self._inner.aclose()
        await self._attempt.call.engine.circuit.flush_async()

    def _finish_attempt(self) -> None:
        self._open_attempts.discard(self._attempt)
        body = self._attempt.body
        self._attempt.finish(body.flush() or ("ok" if body.progress else "abandon"))

    __del__ = _finish_attempt
