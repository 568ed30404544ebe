"""One event loop in a background thread sends the requests of sync and async callers.

An HTTP client's own timeouts are per read. Only cancelling a task enforces a total deadline, and on
a loop of its own the deadline measures the server, however slowly the caller reads.
"""

import asyncio
import atexit
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from threading import Lock, Thread
from typing import Any


def run_in_thread[R](function: Callable[[], R]) -> Future[R]:
    """Run `function` on a thread of its own, so that it neither queues nor blocks other work."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()
    return future


class _DaemonExecutor(ThreadPoolExecutor):
    """For DNS lookups. The stock pool refuses work once the main thread has ended, and makes
    the process wait at exit for a lookup that hangs."""

    def submit[R](self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        return run_in_thread(partial(fn, *args, **kwargs))


_loop: asyncio.AbstractEventLoop | None = None
_lock = Lock()
_inherited_loops: list[object] = []


def submit_coroutine[R](function: Callable[[], Coroutine[Any, Any, R]]) -> Future[R]:
    """Start `function`. Cancelling the future cancels it."""
    global _loop
    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            loop.set_default_executor(_DaemonExecutor())
            Thread(target=loop.run_forever, name="breaker-assistant", daemon=True).start()
            _loop = loop
    return asyncio.run_coroutine_threadsafe(function(), _loop)


def close_at_exit[R](
    loop: asyncio.AbstractEventLoop, close: Callable[[], Coroutine[Any, Any, R]]
) -> None:
    """Run `close` as the process ends, unless the process is a fork with another loop."""
    atexit.register(lambda: loop is _loop and wait([submit_coroutine(close)], timeout=1))


def _reset_after_fork() -> None:
    """The child has no loop thread. Closing the old loop would unregister the parent's sockets."""
    global _loop, _lock
    _inherited_loops.append(_loop)
    _loop, _lock = None, Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
