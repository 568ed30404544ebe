"""The package's loggers."""

import logging
import os
import time
from threading import RLock, get_ident

logger = logging.getLogger("breaker_reference")
event_logger = logger.getChild("events")
event_logger.addHandler(logging.NullHandler())  # unlike errors, events stay off stderr by default

FORK_TIMEOUT = 1  # seconds
_fork_lock = RLock()
_writer_threads: dict[object, int] = {}  # one entry for each `log_event` in progress


def format_label(name: str) -> str:
    """The name is quoted, so that it cannot forge a log line."""
    return f"breaker {name!r}" if name else "breaker"


def log_event(level: int, name: str, message: str) -> None:
    """A fork waits for this: a child that inherits a file in mid-write deadlocks on its buffer."""
    key = object()
    try:
        with _fork_lock:
            _writer_threads[key] = get_ident()
        event_logger.log(level, "%s %s", format_label(name), message)
    finally:
        _writer_threads.pop(key, None)


def _wait_for_writers() -> None:
    _fork_lock.acquire()
    deadline = time.monotonic() + FORK_TIMEOUT
    while set(_writer_threads.copy().values()) - {get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


def _reset_after_fork() -> None:
    global _fork_lock
    _fork_lock = RLock()
    _writer_threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_writers,
        after_in_parent=lambda: _fork_lock.release(),
        after_in_child=_reset_after_fork,
    )
