"""Decides whether a caller's timeout caused a cancellation.

A timeout is a failure and any other cancellation is not, but asyncio has no public way to tell them
apart: both raise the same `CancelledError`, and there is no list of active timeouts. However, each
`asyncio.Timeout` is referenced by the coroutine that entered it, and is "expiring" from its
cancellation until its block exits. So this module searches the tasks that are being cancelled.
"""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from types import MethodType
from typing import Any
from weakref import ref
lazy import asyncio

MAX_TASK_COUNT = 128
MAX_CONTAINER_LENGTH = 100  # a larger container is user data, not part of a context manager


def is_caused_by_timeout(error: BaseException, future: object = None) -> bool:
    """`error` is not an `Exception`, and ended `future` or else the running task. Never raises."""
    try:
        if "asyncio" in sys.modules and isinstance(error, asyncio.CancelledError):
            is_anyio_deadline = "deadline exceeded" in str(error)
            tasks = _list_cancelled_tasks(future or asyncio.current_task())
            return is_anyio_deadline or any(map(_has_expiring_timeout, tasks))
        if (trio := sys.modules.get("trio")) and isinstance(error, trio.Cancelled):
            return bool(error.source == "deadline")
        modules = filter(None, map(sys.modules.get, ("gevent", "eventlet")))
        return any(isinstance(error, module.Timeout) for module in modules)
    except Exception:  # no running event loop, or a change in the internals used here
        return False


def _list_cancelled_tasks(future: Any) -> Iterator[Any]:
    """Yield each task that passed a cancellation down to `future`, nearest first.

    `asyncio.capture_call_graph` reads the same attribute, but recurses and revisits tasks.
    """
    futures, seen = [future], set()
    for each in futures:
        if each in seen or (isinstance(each, asyncio.Task) and not each.cancelling()):
            continue
        if isinstance(each, asyncio.Task):
            yield each
        seen.add(each)
        if len(seen) == MAX_TASK_COUNT:
            return
        futures += getattr(each, "_asyncio_awaited_by", None) or ()


def _has_expiring_timeout(task: Any) -> bool:
    if (awaited := task._fut_waiter) is None:
        return _search_task(task)
    return _search_suspended_task(ref(task), ref(awaited), task.cancelling())


@lru_cache(2 * MAX_TASK_COUNT)
def _search_suspended_task(task: Any, awaited: object, cancel_count: int) -> bool:
    """The answer holds until the task resumes or is cancelled again, so those form the key."""
    return _search_task(task())


def _search_task(task: asyncio.Task[Any]) -> bool:
    """Follow the task's chain of awaits, and the parts of async context managers on the way."""
    holders: list[object] = [task.get_coro()]
    seen = set(map(id, holders))
    for holder in holders:
        is_frame = _is_resumable(type(holder))  # a frame's containers are user data
        for referent in gc.get_referents(holder):
            kind = type(referent)
            if issubclass(kind, asyncio.Timeout):
                if "[expiring]" in repr(referent):
                    return True
            elif id(referent) not in seen and (
                _is_resumable(kind)
                or hasattr(kind, "__aexit__")
                or (not is_frame and _is_small_container(referent))
            ):
                seen.add(id(referent))
                holders.append(referent)
    return False


def _is_resumable(kind: type) -> bool:
    return hasattr(kind, "throw") or hasattr(kind, "athrow")


def _is_small_container(value: Any) -> bool:
    kind = type(value)
    return kind is MethodType or (
        kind in (deque, tuple, dict) and len(value) <= MAX_CONTAINER_LENGTH
    )
