"""A typical conforming breaker. The tests plant faults by overriding its methods."""

import time
from contextlib import contextmanager


class CircuitOpen(Exception):
    pass


class CircuitBreaker:
    def __init__(self, threshold, cooldown, clock, ignore):
        self.threshold, self.cooldown, self.clock, self.ignore = threshold, cooldown, clock, ignore
        self.generation = 0
        self.enter_state("closed")

    def enter_state(self, state):
        self.state, self.entered_at, self.failure_count, self.is_probing = (
            state,
            self.clock(),
            0,
            False,
        )
        self.generation += 1

    async def call(self, function):
        with self.guard():
            return await function()

    @contextmanager
    def guard(self):
        if self.state == "open" and self.clock() - self.entered_at >= self.cooldown:
            self.state = "half_open"
        if self.state == "open" or self.is_probing:
            raise CircuitOpen
        self.is_probing = self.state == "half_open"
        generation, record_end = self.generation, self.record_success
        try:
            yield
        except self.ignore:
            record_end = self.record_ignored_error
            raise
        except Exception:
            record_end = self.record_failure
            raise
        except BaseException:
            record_end = self.record_cancel
            raise
        finally:
            if not self.is_stale(generation):
                record_end()

    def is_stale(self, generation):
        return generation != self.generation

    def record_success(self):
        self.failure_count = 0
        if self.is_probing:
            self.enter_state("closed")

    def record_failure(self):
        self.failure_count += 1
        if self.is_probing or self.failure_count >= self.threshold:
            self.enter_state("open")

    def record_ignored_error(self):
        self.is_probing = False

    def record_cancel(self):
        self.is_probing = False


def payments_breaker():
    return CircuitBreaker(5, 60, time.monotonic, ValueError)
