"""Calls through a breaker that wraps a function, held inside that function until they end.

Each call has its own thread or task, as in production, so locks and cancellation are real.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from functools import cached_property
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

type Wrapper = Callable[[Callable[[], Any]], Any]  # the harness's `call`
type JobQueue = SimpleQueue[Callable[[], None] | None]

BLOCKED_AFTER = 0.0002  # seconds without progress, after which a thread counts as blocked


class HeldCall:
    """`start` and `release` return immediately, and `wait` lets the call run.

    A switch point is a place at which the scheduler can run another call.
    """

    def __init__(self, wrapper: Wrapper, get_state: Callable[[], object], timeout: float) -> None:
        self._wrapper, self._get_state, self._timeout = wrapper, get_state, timeout
        self.entry_count = 0
        self.found: object = None  # read inside the function, where no lock of the call blocks it
        self.returned: object = None
        self.raised: BaseException | None = None
        self.error: BaseException | None = None  # what the function raises once it is released
        self.is_released = self.is_done = False
        self.pause_index: int | None = None  # the switch point for `run_until_paused`

    def start(self) -> None:
        raise NotImplementedError

    def release(self, error: BaseException | None) -> None:
        self.error, self.is_released = error, True

    async def wait(self) -> None:
        """Waits until the call is settled. Raises TimeoutError if the breaker blocks it."""
        raise NotImplementedError

    async def run_until_paused(self) -> bool:
        """Runs to switch point `pause_index`. Returns False if the call settles before it."""
        raise NotImplementedError

    def run_until_blocked(self) -> None:
        """Runs while another call is paused. A task needs no help to do so."""

    def is_settled(self) -> bool:
        return self.is_done or (self.entry_count > 0 and not self.is_released)

    def _enter_function(self) -> None:
        self.found = self._get_state()
        self.entry_count += 1
        if self.entry_count > 1:
            raise RuntimeError("the function was called again")


class CountingLoop(asyncio.EventLoop):
    """Counts the callbacks that it runs, which shows when another task has passed an `await`."""

    callback_count = 0

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        def run_callback() -> None:
            self.callback_count += 1
            callback(*args)

        return super().call_soon(run_callback, context=context)


class TaskCall(HeldCall):
    """Its switch points are the `await`s that suspend its task, or a task that it starts."""

    @cached_property
    def _released(self) -> asyncio.Event:
        return asyncio.Event()

    def start(self) -> None:
        self._task = asyncio.create_task(self._run_call(), eager_start=True)

    def release(self, error: BaseException | None) -> None:
        super().release(error)
        if isinstance(error, asyncio.CancelledError):
            self._task.cancel()
        else:
            self._released.set()

    def cancel_admission(self) -> None:
        """If the breaker suppresses the cancel and calls the function, that is cancelled too."""
        self.release(asyncio.CancelledError())
        self._released.set()

    async def wait(self) -> None:
        await self._wait_until(self.is_settled)
        if self.is_done and (self.entry_count or self.pause_index is not None):
            await asyncio.sleep(0)  # for a breaker that counts the result in a callback

    async def run_until_paused(self) -> bool:
        loop: Any = asyncio.get_running_loop()
        for _ in range(self.pause_index or 0):
            deadline, is_idle = time.monotonic() + self._timeout, True
            while is_idle and not self.is_settled() and time.monotonic() < deadline:
                expected_count = loop.callback_count + 1  # this task's own callback
                await asyncio.sleep(0)
                is_idle = loop.callback_count == expected_count
        return not self.is_settled()

    async def _run_call(self) -> None:
        try:
            self.returned = await self._wrapper(self._run_function)
        except BaseException as error:
            self.raised = error
        self.is_done = True

    async def _run_function(self) -> None:
        self._enter_function()
        await self._released.wait()
        if self.error:
            raise self.error

    async def _wait_until(self, predicate: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._timeout
        while not predicate():
            is_late = time.monotonic() > deadline
            await asyncio.sleep(0)
            if is_late and not predicate():
                raise TimeoutError


class ThreadPool:
    """Daemon threads. A blocked thread of `concurrent.futures` would keep the process alive."""

    def __init__(self) -> None:
        self.idle_workers: list[tuple[Thread, JobQueue]] = []

    def submit(self, job: Callable[[], None]) -> tuple[Thread, JobQueue]:
        """Returns the worker, which the caller adds to `idle_workers` after the job."""
        if not self.idle_workers:
            jobs: JobQueue = SimpleQueue()
            self.idle_workers.append((Thread(target=_run_jobs, args=[jobs], daemon=True), jobs))
            self.idle_workers[0][0].start()
        worker = self.idle_workers.pop()
        worker[1].put(job)
        return worker

    def close(self) -> None:
        while self.idle_workers:
            thread, jobs = self.idle_workers.pop()
            jobs.put(None)
            thread.join()


def _run_jobs(jobs: JobQueue) -> None:
    while job := jobs.get():
        job()


class ThreadCall(HeldCall):
    """Its switch points are those of CPython: entering a function, and returning from a built-in.

    Acquiring and releasing a lock are calls of built-ins.
    """

    def __init__(self, *args: Any, pool: ThreadPool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pool = pool
        self._notifications: SimpleQueue[None] = SimpleQueue()
        self._releases: SimpleQueue[None] = SimpleQueue()
        self._resumes: SimpleQueue[None] = SimpleQueue()
        self._is_paused = False
        self._switch_count = 0

    def start(self) -> None:
        self._workers = [self._pool.submit(self._run_call)]

    def release(self, error: BaseException | None) -> None:
        super().release(error)
        self._releases.put(None)

    async def wait(self) -> None:
        if self.pause_index is not None:
            self._resumes.put(None)
        self._wait_until(self.is_settled)
        self.pause_index = None
        if self.is_done and self._workers:
            self._pool.idle_workers.append(self._workers.pop())

    async def run_until_paused(self) -> bool:
        self._wait_until(lambda: self._is_paused or self.is_settled())
        return self._is_paused

    def run_until_blocked(self) -> None:
        deadline, previous_count = time.monotonic() + self._timeout, -1
        while not self.is_settled() and time.monotonic() < deadline:
            if 0 < self._switch_count == previous_count:
                break  # for example on a lock that the paused call holds
            previous_count = self._switch_count
            time.sleep(BLOCKED_AFTER)

    def _run_call(self) -> None:
        self._set_profiler(True)
        try:
            self.returned = self._wrapper(self._run_function)
        except BaseException as error:
            self.raised = error
        self._set_profiler(False)
        self.is_done = True
        self._notifications.put(None)

    def _run_function(self) -> None:
        self._set_profiler(False)
        self._enter_function()
        if not self.is_released:
            self._notifications.put(None)
        self._releases.get()
        self._set_profiler(True)
        if self.error:
            raise self.error

    def _set_profiler(self, is_enabled: bool) -> None:
        if self.pause_index is not None:
            sys.setprofile(self._count_switch_point if is_enabled else None)

    def _count_switch_point(self, frame: object, event: str, argument: object) -> None:
        if self.is_done:  # the breaker ran the function on a thread of its own
            sys.setprofile(None)
        elif event in ("call", "c_return"):
            if self._switch_count == self.pause_index:
                self._is_paused = True
                self._notifications.put(None)
                self._resumes.get()
            self._switch_count += 1

    def _wait_until(self, predicate: Callable[[], bool]) -> None:
        try:
            while not predicate():
                self._notifications.get(timeout=self._timeout)
        except Empty:
            raise TimeoutError from None
