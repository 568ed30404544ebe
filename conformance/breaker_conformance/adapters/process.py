"""An adapter in a child process. Whatever the child does, a reply or an error arrives in time."""

import os
import re
import shlex
import signal
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, Queue, ShutDown, SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from time import monotonic
from typing import IO, Self

from ..model import wording
from ..model.case import Case
from ..model.errors import CannotJudge, escape_text
from ..model.trace import Config
from . import protocol
from .protocol import ProtocolError, Reply, Request

TIMEOUT = 10.0  # seconds for a line, plus one for every STEPS_PER_SECOND steps that it answers
STEPS_PER_SECOND = 10_000
RACE_TIMEOUT_FACTOR = 20  # a search for a race runs its trace many times
EXIT_TIMEOUT = 1.0  # seconds to exit once stdin is closed
MAX_LINE_SIZE, CHUNK_SIZE, BUFFER_SIZE = 128 * 2**20, 2**16, 2**25  # bytes
SHOWN_LINE_COUNT = 15
# Go, Java and Node.js print the cause of a crash before a stack trace of any length.
FATAL_LINE = re.compile(rb"(?i)^\S*(fatal|panic|error:|exception)|^thread .* panicked")


class Process:
    """A context manager, which leaves no process running."""

    def __init__(self, command: Sequence[str], timeout: float = TIMEOUT) -> None:
        self._command, self._timeout = command, timeout

    def __enter__(self) -> Self:
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._chunks: Queue[bytes] = Queue(maxsize=BUFFER_SIZE // CHUNK_SIZE)
        self._buffer = bytearray()
        self._last_lines: deque[bytes] = deque(maxlen=SHOWN_LINE_COUNT)  # of stderr
        self._fatal_lines: deque[bytes] = deque(maxlen=3)
        self._is_closed = self._is_at_eof = False
        try:
            # In its own session, so that its children can be killed with it.
            self._child = child = Popen(
                self._command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
            )
        except OSError as error:
            cause = f"it cannot be started: {error.strerror}"
            if " " in self._command[0]:
                cause += "; no shell is used, so do not quote the whole command"
            raise self._create_error(cause) from None
        # One thread for each pipe, so that a full pipe blocks nothing else.
        self._threads = [
            Thread(target=self._write_stdin, args=[child.stdin], daemon=True),
            Thread(target=self._read_stdout, args=[child.stdout], daemon=True),
            Thread(target=self._read_stderr, args=[child.stderr], daemon=True),
        ]
        try:
            for thread in self._threads:
                thread.start()
            handshake = protocol.decode_handshake(self._read_message("handshake", self._timeout))
        except BaseException as error:
            self._close(EXIT_TIMEOUT / 4)
            if isinstance(error, ProtocolError):
                raise self._create_error(str(error)) from None
            raise
        self.name = escape_text(handshake.name or "adapter", 80)
        self.features: Sequence[str] = handshake.features or ()
        self.settings: Sequence[Config] = protocol.parse_settings(handshake.settings)
        self.max_tick = protocol.parse_max_tick(handshake.max_tick)
        self.races = bool(handshake.races)
        return self

    def __exit__(self, *_: object) -> None:
        self._close(EXIT_TIMEOUT)

    def restart(self) -> bool:
        self._close(EXIT_TIMEOUT / 4)
        self.__enter__()
        return True

    def run(self, requests: Sequence[Case | Request]) -> list[Reply]:
        self._requests.put(b"".join(map(protocol.encode_request, requests)))
        return [self._read_reply(request) for request in requests]

    def format_stderr(self) -> str:
        lines = list(self._last_lines)
        fatal_lines = [line for line in list(self._fatal_lines) if line not in lines]
        earlier = _quote_lines("Earlier on its stderr", fatal_lines)
        return earlier + _quote_lines("The end of its stderr", lines)

    def _read_reply(self, request: Case | Request) -> Reply:
        timeout = self._timeout + len(request.steps) // STEPS_PER_SECOND
        if isinstance(request, Request) and request.race:
            timeout *= RACE_TIMEOUT_FACTOR
        try:
            return protocol.decode_reply(self._read_message("reply", timeout), request)
        except ProtocolError as error:
            stdout = _quote_lines("The rest of its stdout", self._drain_stdout())
            self._close(EXIT_TIMEOUT / 4)
            name, settings = escape_text(request.name, 80), wording.format_settings(request.config)
            raise self._create_error(f"trace {name} ({settings}): {error}", stdout) from None

    def _drain_stdout(self) -> list[bytes]:
        """Returns the next lines that are not replies. Some runtimes print a crash to stdout."""
        self._requests.put(None)
        lines: list[bytes] = []
        deadline = monotonic() + EXIT_TIMEOUT / 4
        with suppress(Empty):
            while len(lines) < SHOWN_LINE_COUNT and monotonic() < deadline:
                if not (line := self._read_line(deadline)):
                    break
                if not line.startswith(b'{"') and line.strip():
                    lines.append(line)
        return lines

    def _read_line(self, deadline: float) -> bytes:
        """Raises Empty if no line is complete by `deadline`. At EOF, returns the remainder."""
        buffer, start = self._buffer, 0
        while not (end := buffer.find(b"\n", start) + 1):
            start = end = len(buffer)
            if self._is_at_eof or end > MAX_LINE_SIZE:
                break
            buffer += (chunk := self._chunks.get(timeout=max(deadline - monotonic(), 0)))
            self._is_at_eof = not chunk
        return buffer.take_bytes(end)

    def _read_message(self, subject: str, timeout: float) -> bytes:
        try:
            line = self._read_line(monotonic() + timeout)
        except Empty:
            if self._child.poll() is None:
                raise ProtocolError(
                    f"timed out: no complete {subject} within {timeout:g} s. It must end each line"
                    " and flush stdout; if it is only slow, raise --timeout"
                ) from None
            line = b""
        if len(line) > MAX_LINE_SIZE:
            raise ProtocolError(f"its {subject} is a line longer than {MAX_LINE_SIZE >> 20} MiB")
        if not line:
            try:
                code = self._child.wait(EXIT_TIMEOUT)
            except TimeoutExpired:
                raise ProtocolError(f"it closed stdout before its {subject}") from None
            cause = f"exited with code {code}" if code >= 0 else f"died of signal {-code}"
            raise ProtocolError(f"it {cause} before its {subject}")
        return line

    def _create_error(self, cause: str, stdout: str = "") -> CannotJudge:
        command, output = escape_text(shlex.join(self._command)), stdout + self.format_stderr()
        return CannotJudge(f"adapter `{command}`: {escape_text(cause, 900)}{output}")

    def _close(self, timeout: float) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self._requests.put(None)
            with suppress(TimeoutExpired):
                self._child.wait(timeout)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._child.kill()
                else:
                    os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
        self._chunks.shutdown(immediate=True)  # stops _read_stdout, even if the queue is full
        for thread in filter(Thread.is_alive, self._threads):
            thread.join(EXIT_TIMEOUT)

    def _write_stdin(self, stdin: IO[bytes]) -> None:
        with suppress(OSError), stdin:
            for data in iter(self._requests.get, None):
                stdin.write(data)
                stdin.flush()

    def _read_stdout(self, stdout: IO[bytes]) -> None:
        chunks = self._chunks  # a restart replaces the attribute
        with suppress(ShutDown), stdout:
            while chunk := os.read(stdout.fileno(), CHUNK_SIZE):
                chunks.put(chunk)
            chunks.put(b"")

    def _read_stderr(self, stderr: IO[bytes]) -> None:
        with stderr:
            while line := stderr.readline(CHUNK_SIZE):
                self._last_lines.append(line)
                if FATAL_LINE.match(line[:300]):
                    self._fatal_lines.append(line)


def _quote_lines(title: str, lines: list[bytes]) -> str:
    texts = (line[:1200].decode(errors="replace").rstrip().expandtabs() for line in lines)
    return f"\n{title}:" * bool(lines) + "".join(f"\n  | {escape_text(text)}" for text in texts)
