"""An event that is queued for the store, and waiting for it in a thread, asyncio or trio."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
lazy import asyncio

from .._circuit import OK, Admission, Result
from .._state import Event, Skip, Ticket


@dataclass(eq=False, slots=True)
class Request:
    """Unlike a `Future`, it has no lock that an interrupted waiter could leave held."""

    event: Event | None = None  # None only reads the record
    call: Admission | None = None  # of a `Begin`
    result: Result = OK  # of an `End`
    reason: str = ""  # of a kill
    created_at: float = field(default_factory=monotonic)
    answer: Ticket | Skip | None = None  # to a `Begin`, in the latest attempt to write it
    is_cached: bool = False  # whether it is applied to the cached state already
    is_confirmed: bool = False  # whether it is applied to the record
    is_done: bool = False  # confirmed, failed or withdrawn
    _callbacks: list[Callable[[], object]] = field(default_factory=list)

    def finish(self) -> None:
        self.is_done = True
        while self._callbacks:
            with suppress(IndexError, RuntimeError):  # another thread ran it, or its loop is closed
                self._callbacks.pop()()

    def wait(self, timeout: float) -> None:
        lock = threading.Lock()
        lock.acquire()
        self._callbacks.append(lock.release)
        if not self.is_done:
            lock.acquire(timeout=max(timeout, 0))

    async def wait_async(self, timeout: float) -> None:
        if (trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task():
            event, token = trio.Event(), trio.lowlevel.current_trio_token()
            self._callbacks.append(lambda: token.run_sync_soon(event.set))
            if not self.is_done:
                with trio.move_on_after(timeout):
                    await event.wait()
        elif loop := asyncio._get_running_loop():
            future = loop.create_future()
            self._callbacks.append(lambda: loop.call_soon_threadsafe(future.set_result, None))
            if not self.is_done:
                await asyncio.wait([future], timeout=timeout)
        else:
            self.wait(timeout)
