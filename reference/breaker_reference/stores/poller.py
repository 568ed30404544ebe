"""The one thread for each store that does all of a process's I/O with it.

Callers only wait for this thread, so no store or network can block them beyond their timeout.
A poll finds the records that have changed. A sync reads records, and writes them by
compare-and-set. The cost of a poll does not depend on the number of idle breakers.
"""

import atexit
import math
import os
import queue
from collections.abc import Callable, Collection
from functools import partial
from threading import RLock, Thread
from time import monotonic
from weakref import WeakSet, WeakValueDictionary

from .._log import logger
from .backend import ROUND_TRIP_TIMEOUT, Backend, Head, ReadResult
from .clock import StoreClock
from .replica import Replica
from .request import Request
from .updates import MIN_CLOCK_JUMP
from .url import create_backend

RETRY_INTERVAL = 0.1  # seconds between polls while the store is offline
STALE_AFTER = 0.5  # seconds beyond `lag` without a poll, as when the process was suspended
RECOVERY_LOG_DELAY = 1.0  # seconds without an error before the recovery is logged
SAMPLE_SIZE = 4  # records read at each poll, in rotation, to find a deleted or corrupt one


class Poller:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.clock = StoreClock()
        self._groups = WeakValueDictionary[str, WeakSet[Replica]]()  # by name
        self._interval = math.inf
        self.reset_after_fork()

    def reset_after_fork(self) -> None:
        self.fresh_until = 0.0  # the monotonic time until which caches may be used
        self.error: str | None = None  # set while the store is offline
        self.unresponsive_since: float | None = None  # set while it is offline or slow
        self._last_error_at: float | None = None  # set from an outage's log line to its recovery's
        self._active: set[Replica] = set()  # synced at each poll; keeps a dropped breaker alive
        self._head: Head | None = None  # at the last poll; None makes the next sync every replica
        self._sample_names: list[str] = []
        self._lock = RLock()
        self._inbox: queue.SimpleQueue[Replica] | None = None  # None unless the thread is running

    def add_replica(self, replica: Replica) -> object:
        """`replica` is polled for as long as it holds the returned object."""
        with self._lock:
            group = self._groups.setdefault(replica.name, WeakSet())
            group.add(replica)
            self._interval = min(self._interval, replica.poll_interval)
        self.request_sync(replica)
        return group

    def activate(self, replica: Replica) -> None:
        """Sync `replica` at each poll, and immediately if it was idle."""
        if replica not in self._active:
            self._active.add(replica)
            if not self.error:
                self.request_sync(replica)

    def request_sync(self, replica: Replica) -> None:
        self._active.add(replica)
        with self._lock:
            inbox = self._start_polling() if self._inbox is None else self._inbox
        inbox.put(replica)

    def report_outage(self, since: float) -> None:
        """Stop callers from waiting until the store answers."""
        self.unresponsive_since = self.unresponsive_since or since
        is_logged, self._last_error_at = self._last_error_at is not None, monotonic()
        if not is_logged:
            cause = self.describe_outage()
            logger.error("%s; this process uses local state until the store recovers", cause)

    def describe_outage(self) -> str:
        return self.error or f"{self.backend.label}: timed out"

    def flush_replicas(self) -> None:
        """Wait for the pending writes, as the process exits."""
        deadline = monotonic() + ROUND_TRIP_TIMEOUT
        for replica in self._active.copy():
            if not self.error:
                replica.queue_request(request := Request())
                self.request_sync(replica)
                request.wait(deadline - monotonic())

    def _start_polling(self) -> queue.SimpleQueue[Replica]:
        is_started = False
        try:
            # The queue is created only now, since gevent may have patched it after a fork.
            self._inbox = inbox = queue.SimpleQueue[Replica]()
            is_started = _start_thread(partial(self._run, inbox), "breaker-store")
        finally:
            if not is_started:
                self._inbox = None
        atexit.unregister(_flush_pollers)  # multiprocessing clears the hooks in a child
        atexit.register(_flush_pollers)
        return inbox

    def _run(self, inbox: queue.SimpleQueue[Replica]) -> None:
        polled_at, conflicts = -math.inf, set[Replica]()
        try:
            while self._keep_running(inbox):
                poll_at = polled_at + (RETRY_INTERVAL if self.error else self._interval)
                conflicts |= _receive_replicas(inbox, 0 if conflicts else poll_at - monotonic())
                if should_poll := bool(self.error) or monotonic() >= polled_at + self._interval:
                    polled_at = monotonic()
                conflicts = self._run_round(conflicts, should_poll=should_poll)
        finally:
            with self._lock:
                if self._inbox is inbox:
                    self._inbox, self.fresh_until = None, 0.0

    def _keep_running(self, inbox: queue.SimpleQueue[Replica]) -> bool:
        with self._lock:
            if self._inbox is inbox and not self._groups:
                self.backend.close()
                self._inbox, self.fresh_until = None, 0.0
            return self._inbox is inbox

    def _run_round(self, replicas: set[Replica], *, should_poll: bool) -> set[Replica]:
        """Return the replicas whose write was rejected."""
        started_at, conflicts = monotonic(), set[Replica]()
        try:
            if should_poll:
                replicas |= self._poll_changes()
                replicas |= self._active.copy()
            conflicts = self._sync_replicas(replicas)
        except Exception as error:
            self.error, self._head = self.backend.format_error(error), None
            self.report_outage(started_at)
            self.backend.close()
            replicas |= self._active.copy()
            self._active -= replicas
            for replica in replicas:
                replica.abort_sync(is_busy=self.backend.is_busy_error(error))
        if should_poll and not self.error:
            self.fresh_until = started_at + 2 * self._interval + STALE_AFTER
            for replica in replicas:
                self._active.discard(replica)
                if replica.check_activity():
                    self._active.add(replica)
        # A listener may be slow or use the breaker, so it must not run on this thread.
        if dispatchers := [each for replica in replicas if (each := replica.get_dispatcher())]:
            _start_thread(lambda: [dispatch() for dispatch in dispatchers], "breaker-listeners")
        return conflicts

    def _poll_changes(self) -> set[Replica]:
        """Return the replicas whose record may have changed."""
        self._sample_names = self._sample_names or list(self._groups)
        sample = self._read(self._sample_names[-SAMPLE_SIZE:])
        del self._sample_names[-SAMPLE_SIZE:]
        known, head = self._head, sample.head
        self._head = head
        names = []
        if known is None or known.epoch != head.epoch or known.version > head.version:
            names = list(self._groups)
        elif known != head:
            names = self.backend.list_changed_names(known.version)
        return {replica for name in names for replica in self._groups.get(name, ())} | {
            replica
            for name, data in sample.records.items()
            for replica in self._groups.get(name, ())
            if replica.stored_data != data
        }

    def _sync_replicas(self, replicas: set[Replica]) -> set[Replica]:
        report_names, lock = set(), None  # one lock at most, so that processes cannot deadlock
        for replica in replicas:
            needs_reports, needs_lock = replica.begin_sync()
            report_names |= {replica.name} if needs_reports else set()
            lock = replica.name if needs_lock else lock
        writes = {}
        if replicas:
            result = self._read({replica.name for replica in replicas}, report_names, lock)
            writes = {each: write for each in replicas if (write := each.prepare_write(result))}
        replies = self.backend.write([*writes.values()]) if writes else []
        conflicts = {replica for replica, reply in zip(writes, replies, strict=True) if not reply}
        self._report_recovery()
        for replica in replicas:
            replica.end_sync(is_accepted=replica not in conflicts)
        if lock and not any(write.name == lock and write.new for write in writes.values()):
            self.backend.unlock(lock)
        return conflicts

    def _read(
        self, names: Collection[str], report_names: Collection[str] = (), lock: str | None = None
    ) -> ReadResult:
        sent_at = monotonic()
        result = self.backend.read(names, report_names, lock)
        if self.clock.correct(result.now, sent_at) < -MIN_CLOCK_JUMP:
            self._head = None
        return result

    def _report_recovery(self) -> None:
        self.error = self.unresponsive_since = None
        if self._last_error_at and monotonic() > self._last_error_at + RECOVERY_LOG_DELAY:
            self._last_error_at = None
            logger.warning("%s: the store has recovered", self.backend.label)


def _receive_replicas(inbox: queue.SimpleQueue[Replica], timeout: float) -> set[Replica]:
    try:
        first = inbox.get(timeout=max(timeout, 0))
    except queue.Empty:
        return set()
    return {first, *(inbox.get() for _ in range(inbox.qsize()))}


def _start_thread(target: Callable[[], object], name: str) -> bool:
    try:
        Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:  # the interpreter is finalizing, or the thread limit is reached
        return False
    return True


_pollers = WeakValueDictionary[str, Poller]()


def get_poller(url: str) -> Poller:
    """A SQLite store is identified by its absolute path."""
    key = create_backend(url).label if url.strip().lower().startswith("sqlite:") else url
    return _pollers.get(key) or _pollers.setdefault(key, Poller(create_backend(url)))


def _flush_pollers() -> None:
    for poller in _pollers.values():
        poller.flush_replicas()


def _reset_pollers_after_fork() -> None:
    for poller in _pollers.values():
        poller.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pollers_after_fork)
