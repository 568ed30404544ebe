"""Saved answers, in SQLite. An unusable file is logged, and acts as an empty one."""

import logging
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from threading import Lock
from typing import NamedTuple

from ._home import Home, create_file, delete_database, find_home

logger = logging.getLogger("breaker_assistant")

LOCK_TIMEOUT = 1  # seconds that the file may stay locked with no operation completing
MIN_BYTES = 2**17
MAX_BYTES = 128 * 2**20
MAX_AGE = 7 * 24 * 3600
YEAR = 365 * 24 * 3600
PAGE_SLACK = 2**15  # what one insert may add beyond its text, by splitting pages

# Errors of the environment. Any other error of SQLite's means that the file is corrupt.
ENVIRONMENT_CODES = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("BUSY", "LOCKED", "FULL", "IOERR", "CANTOPEN", "PERM", "PROTOCOL", "READONLY")
}

# The journal makes a write safe against a killed process with no flush to disk. A power cut may
# corrupt the file; then the checksum keeps wrong text from being served, and the file is replaced.
# `bounds` holds the limits under which each answer was saved. They are not columns of `answers`,
# because release 1.0.0 treats a change in that table as corruption.
BEGIN_WRITE = """
    PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS answers (question BLOB UNIQUE, saved_at REAL, text TEXT, crc INT);
    CREATE TABLE IF NOT EXISTS bounds (answer INTEGER PRIMARY KEY, expires_at REAL, max_bytes INT);
    CREATE INDEX IF NOT EXISTS by_expiry ON bounds (expires_at);
    CREATE INDEX IF NOT EXISTS by_size ON bounds (max_bytes);
"""
ADD_MISSING_BOUNDS = """
    INSERT INTO bounds SELECT rowid, saved_at + ?, ? FROM answers
    WHERE rowid > (SELECT coalesce(max(answer), 0) FROM bounds)
"""

# A connection lasts for one operation, so a replaced file is noticed and nothing needs closing.
# SQLite's locks do not survive a fork, so a fork waits until no connection is open.
_lock = Lock()
_completed_count = 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Saved(NamedTuple):
    text: str
    saved_at: datetime


class SavedAnswers:
    """The oldest answers go first. `max_age` is in seconds, and `clock` gives Unix time."""

    def __init__(
        self,
        home: Home = None,
        *,
        max_bytes: int = MAX_BYTES,
        max_age: float = MAX_AGE,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not MIN_BYTES <= max_bytes < 2**63:
            raise ValueError(f"max_bytes must be finite and at least {MIN_BYTES}, not {max_bytes}")
        if not 0 < max_age < math.inf:
            raise ValueError(f"max_age must be finite and above 0, not {max_age}")
        self.path = find_home(home) / "answers.sqlite3"
        self._forget_counter = self.path.with_name("forgets")  # one byte for each `forget`
        self._max_bytes = max_bytes
        self._max_age = float(max_age)
        self._clock = clock
        self._last_save = math.inf

    def find(self, question: bytes) -> Saved | None:
        def read_saved(db: sqlite3.Connection) -> Saved | None:
            if not db.execute("SELECT 1 FROM sqlite_schema").fetchone():
                return None  # the first save has not finished
            if (row := _read_answer(db, question)) and abs(self._clock() - row[1]) <= self._max_age:
                return Saved(row[0], datetime.fromtimestamp(row[1], UTC))
            return None

        return self._run_safely(read_saved, create=False)

    def save(self, question: bytes, text: str, *, forget_count: int | None = None) -> None:
        """Nothing is saved if `forget_count`, from `count_forgets`, is out of date."""
        data = text.encode()
        if len(data) > self._max_bytes / 4:
            return  # one answer must not push out all the others
        now = float(self._clock())

        def write_answer(db: sqlite3.Connection) -> None:
            db.executescript(BEGIN_WRITE)
            # A later `forget` deletes the file that is open here, and this answer with it.
            if forget_count not in (None, self.count_forgets()):
                return
            self._evict_answers(db, now, len(data) + PAGE_SLACK)
            _delete_answers(db, "SELECT rowid FROM answers WHERE question = ?", question)
            row = (question, now, text, _compute_checksum(question, now, data))
            answer = db.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", row).lastrowid
            bounds = (answer, now + self._max_age, self._max_bytes)
            db.execute("INSERT OR REPLACE INTO bounds VALUES (?, ?, ?)", bounds)
            if _read_answer(db, question) != (text, now):
                raise sqlite3.DatabaseError("an answer does not read back as it was written")
            db.execute("COMMIT")
            self._last_save = now

        self._run_safely(write_answer, create=True)

    def forget(self) -> None:
        """Delete every saved answer, and keep the calls in flight from saving theirs.

        Unlike `find` and `save`, it raises if it cannot.
        """
        try:
            create_file(self._forget_counter, private=False)
            descriptor = os.open(self._forget_counter, os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0))
            with os.fdopen(descriptor, "wb") as file:
                file.truncate(self.count_forgets() + 1)  # needs no room on a full disk
        finally:
            delete_database(self.path)

    def count_forgets(self) -> int:
        try:
            return self._forget_counter.stat().st_size
        except OSError:
            return 0

    def _evict_answers(self, db: sqlite3.Connection, now: float, needed_bytes: int) -> None:
        """Each answer is evicted by the bounds that it was saved under."""
        file = self.path.stat()
        # Answers of release 1.0.0 have no bounds, and get at least the defaults.
        default_bounds = max(self._max_age, MAX_AGE), max(self._max_bytes, MAX_BYTES, file.st_size)
        db.execute(ADD_MISSING_BOUNDS, default_bounds)
        # Our clock may be ahead. It is trusted only as far as the file's last change, plus the
        # time that we have seen pass since our own last save.
        elapsed = now - self._last_save
        trusted_now = min(now, file.st_mtime + (elapsed if 0 < elapsed < YEAR else 0))
        _delete_answers(db, "SELECT answer FROM bounds WHERE expires_at < ?", trusted_now)
        largest = "SELECT max(coalesce(max(max_bytes), 0), ?) FROM bounds"
        while (
            _get_used_bytes(db) + needed_bytes
            > db.execute(largest, (self._max_bytes,)).fetchone()[0]
        ):
            if not _delete_answers(db, "SELECT rowid FROM answers ORDER BY rowid LIMIT ?", 1):
                break

    def _run_safely[R](
        self, operation: Callable[[sqlite3.Connection], R], *, create: bool
    ) -> R | None:
        try:
            try:
                return self._run_locked(operation, create)
            except (sqlite3.DatabaseError, UnicodeError, TypeError) as error:
                if not self._is_corruption(error):
                    raise
                logger.warning("%s is corrupt, and is replaced: %s", self.path, error)
                delete_database(self.path)
                return self._run_locked(operation, create)
        except Exception as error:  # the caller must still get an answer
            logger.warning("%s cannot be used: %s", self.path, error)
            return None

    def _is_corruption(self, error: Exception) -> bool:
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_READONLY:  # the header can say so too
            return os.access(self.path, os.W_OK)
        return code & 0xFF not in ENVIRONMENT_CODES

    def _run_locked[R](
        self, operation: Callable[[sqlite3.Connection], R], create: bool
    ) -> R | None:
        global _completed_count
        # A long queue of threads is no reason to give up, as long as it advances.
        seen_count = _completed_count
        while not _lock.acquire(timeout=LOCK_TIMEOUT):
            if seen_count == (seen_count := _completed_count):
                raise TimeoutError(f"it has been locked for {LOCK_TIMEOUT} s")
        try:
            if create:
                self._make_private()
            elif not self.path.exists():
                return None
            # With mode=rw, SQLite never creates the file, which it would make world-readable.
            uri = f"{self.path.as_uri()}?mode=rw"
            db = sqlite3.connect(uri, timeout=LOCK_TIMEOUT, isolation_level=None, uri=True)
            with closing(db):
                result = operation(db)
            _completed_count += 1
            return result
        finally:
            _lock.release()

    def _make_private(self) -> None:
        """The journal takes its mode from this file."""
        try:
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o600)
        except FileNotFoundError:
            create_file(self.path)


def _read_answer(db: sqlite3.Connection, question: bytes) -> tuple[str, float] | None:
    query = "SELECT CAST(text AS BLOB), saved_at, crc FROM answers WHERE question = ?"
    match db.execute(query, (question,)).fetchone():
        case (bytes(text), float(at), crc) if crc == _compute_checksum(question, at, text):
            return text.decode(), at
    return None


def _delete_answers(db: sqlite3.Connection, query: str, value: object) -> bool:
    """Delete the answers whose row numbers the query gives. Returns whether there were any."""
    if rows := db.execute(query, (value,)).fetchall():
        db.executemany("DELETE FROM answers WHERE rowid = ?", rows)
        db.executemany("DELETE FROM bounds WHERE answer = ?", rows)
    return bool(rows)


def _compute_checksum(question: bytes, saved_at: float, text: bytes) -> int:
    return zlib.crc32(question + saved_at.hex().encode() + text)


def _get_used_bytes(db: sqlite3.Connection) -> int:
    names = ("page_count", "freelist_count", "page_size")
    pages, free, size = (int(db.execute(f"PRAGMA {name}").fetchone()[0]) for name in names)
    return (pages - free) * size
