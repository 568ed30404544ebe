"""The output of a recording. A call never waits long for a write, or fails because of one."""

import atexit
import io
import os
import stat
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TextIO
from weakref import finalize
lazy import fcntl

INCOMPLETE_MARKER = '\n{"incomplete": true}\n'  # a partial line may precede it
WRITE_TIMEOUT = 0.25  # seconds
MAX_QUEUED_LINES = 10_000


def create_sink(file: TextIO) -> DirectSink | ThreadSink:
    """Bypass the file's buffer, where a partial line could linger or be copied by a fork."""
    file.flush()
    inner = getattr(file, "file", file)  # of a `NamedTemporaryFile`
    buffer = inner.buffer if type(inner) is io.TextIOWrapper else None
    raw = getattr(buffer, "raw", buffer)
    if type(raw) is io.FileIO:
        is_regular = stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
        return DirectSink(raw) if is_regular else ThreadSink(DirectSink(raw))
    return DirectSink(file) if type(file) is io.StringIO else ThreadSink(DirectSink(file))


class DirectSink:
    """Writes on the caller's thread."""

    def __init__(self, file: TextIO | io.FileIO) -> None:
        self.file: Any = file
        self.is_raw = type(file) is io.FileIO
        self._last_text = ""

    def write(self, text: str) -> None:
        """Writes each object once. No signal handler runs between the assignment and the write."""
        if text is not self._last_text:
            data = text.encode() if self.is_raw else text
            self._last_text = text
            written_count = self.file.write(data)
            if not self.is_raw:
                self.file.flush()
            elif written_count != len(data):
                raise OSError(f"wrote only {written_count} of {len(data)} bytes")

    def mark_incomplete(self) -> None:
        """The disk may be full, so the marker replaces the last characters."""
        if self._last_text is not INCOMPLETE_MARKER:
            with suppress(Exception):
                self.file.seek(max(self.file.tell() - len(INCOMPLETE_MARKER), 0))
                self.file.truncate()
            with suppress(Exception):
                self.write(INCOMPLETE_MARKER)


class ThreadSink:
    """Writes on a thread, because a pipe or a socket may stall. Lines are queued meanwhile."""

    def __init__(self, sink: DirectSink) -> None:
        self._last_text = ""
        self._stalled_write = Lock()  # locked until the write that exceeded WRITE_TIMEOUT completes
        self._writer = _Writer(sink)
        finalize(self, self._writer.queue.put, None)

    def write(self, text: str) -> None:
        if self._writer.queue.qsize() >= MAX_QUEUED_LINES:
            raise OSError(f"the file has accepted none of the last {MAX_QUEUED_LINES:,} lines")
        if text is not self._last_text:
            self._enqueue_text(text)
        if self._writer.error:
            raise self._writer.error

    def mark_incomplete(self) -> None:
        self._enqueue_text(INCOMPLETE_MARKER)

    def _enqueue_text(self, text: str) -> None:
        (completion := Lock()).acquire()
        self._last_text = text
        self._writer.queue.put((text, completion))
        if self._stalled_write.locked() or not completion.acquire(timeout=WRITE_TIMEOUT):
            self._stalled_write = completion


class _Writer(Thread):
    def __init__(self, sink: DirectSink) -> None:
        super().__init__(name="breaker-recording", daemon=True)
        self.queue = SimpleQueue[tuple[str, Lock] | None]()
        self.error: Exception | None = None
        self._sink, self._user_file = sink, sink.file
        self.start()
        atexit.register(self._drain_at_exit)

    def run(self) -> None:
        sink = self._sink
        for text, completion in iter(self.queue.get, None):
            try:
                if sink.is_raw and sink.file is self._user_file:
                    # With a duplicate, queued lines arrive even if the user closes the file.
                    sink.file = io.FileIO(os.dup(sink.file.fileno()), "w")
                if text is INCOMPLETE_MARKER:
                    sink.mark_incomplete()
                elif not self.error:
                    sink.write(text)
            except Exception as error:
                self.error = error
            if self.queue.empty():
                self._close_duplicate()
            completion.release()
        if self.error:
            sink.mark_incomplete()
        self._close_duplicate()
        atexit.unregister(self._drain_at_exit)

    def _close_duplicate(self) -> None:
        duplicate, self._sink.file = self._sink.file, self._user_file
        if duplicate is not self._user_file:
            duplicate.close()

    def _drain_at_exit(self) -> None:
        """If a pipe is still stalled, enlarge it so that the marker fits."""
        self.queue.put(None)
        self.join(WRITE_TIMEOUT)
        if self.is_alive():
            self.error = OSError("the program has exited")
            with suppress(Exception):  # only Linux can resize a pipe
                size = fcntl.fcntl(self._sink.file, fcntl.F_GETPIPE_SZ)
                fcntl.fcntl(self._sink.file, fcntl.F_SETPIPE_SZ, 2 * size)
            self.join(4 * WRITE_TIMEOUT)
