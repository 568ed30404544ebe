"""Enforces `deadline` and `stream_idle_timeout` on one request. Times are in seconds."""

import math
from collections.abc import Callable

import httpx2

from .._call import Engine
from .._settings import MICROSECONDS_PER_SECOND
from .._values import DeadlineExceeded


class Timer:
    """Measures the time spent waiting for the server, and not the time that the reader takes."""

    def __init__(self, engine: Engine, request: httpx2.Request) -> None:
        self.idle_timeout = math.inf
        self.paused_at: float | None = None  # since when the reader has had control
        self._clock = engine.circuit.clock
        self._deadline = (engine.deadline or math.inf) / MICROSECONDS_PER_SECOND
        self._started_at = self.progressed_at = self.read_clock()
        self._timeouts = dict(request.extensions.get("timeout", {}))
        request.extensions = {**request.extensions, "timeout": self._timeouts}

    def read_clock(self) -> float:
        return self._clock() / MICROSECONDS_PER_SECOND

    def cap_timeouts(self) -> None:
        """A full pool must be detected before the deadline, since it is not a failure."""
        limits = dict.fromkeys(("connect", "write"), self._deadline)
        limits |= {"pool": self._deadline / 2, "read": min(self._deadline, self.idle_timeout)}
        for name, limit in limits.items():
            if (timeout := self._timeouts.get(name)) is None or limit < timeout:
                self._timeouts[name] = None if limit == math.inf else limit

    def get_expiry(self) -> float:
        return min(self._started_at + self._deadline, self.progressed_at + self.idle_timeout)

    def resume(self) -> float:
        """Return the time left."""
        now = self.read_clock()
        if self.paused_at is not None:
            self._started_at += now - self.paused_at
            self.progressed_at += now - self.paused_at
            self.paused_at = None
        return self.get_expiry() - now

    def read_until_expiry(self, read: Callable[..., bytes], size: int, timeout: float) -> bytes:
        return read(size, min(timeout, max(self.resume(), 0.001)))  # 0 would mean non-blocking

    def create_error(self) -> Exception:
        if self.get_expiry() == self._started_at + self._deadline:
            return DeadlineExceeded(f"no complete response within deadline={self._deadline:g}")
        return httpx2.ReadTimeout(f"no event within stream_idle_timeout={self.idle_timeout:g}")
