"""Cancels an async call at its `deadline`, under asyncio or trio."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal
lazy import asyncio

from ._values import DeadlineExceeded


def get_async_library() -> Literal["asyncio", "trio"] | None:
    """Return the library whose event loop is running on this thread."""
    if (trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task():
        return "trio"
    return "asyncio" if "asyncio" in sys.modules and asyncio._get_running_loop() else None


@asynccontextmanager
async def enforce_deadline(seconds: float, on_expiry: Callable[[], None]) -> AsyncIterator[None]:
    """`on_expiry` is called even if the block suppresses the cancellation."""
    match get_async_library():
        case "asyncio":
            timeout = asyncio.timeout(seconds)
            try:
                async with timeout:
                    yield
            except TimeoutError as error:
                if timeout.expired():
                    raise _create_error(seconds) from error
                raise
            finally:
                if timeout.expired():
                    on_expiry()
        case "trio":
            scope = sys.modules["trio"].move_on_after(seconds)
            try:
                with scope:
                    yield
            finally:
                if scope.cancel_called:
                    on_expiry()
            if scope.cancelled_caught:
                raise _create_error(seconds)
        case None:
            yield


def _create_error(seconds: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"no answer within {seconds:g} s")
