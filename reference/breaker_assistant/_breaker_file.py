"""The file in the home directory through which runs of the command share their breakers."""

import logging
import math
import os
import sqlite3
from contextlib import closing, suppress

lazy from breaker_reference.stores.status import Status, read_statuses

from ._home import create_file, delete_database, find_home

logger = logging.getLogger("breaker_assistant")

CORRUPTION_CODES = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}


class BreakerFile:
    def __init__(self) -> None:
        self._path = find_home(None) / "breakers.sqlite3"
        self.url = f"sqlite:///{self._path}"

    def create(self) -> None:
        """Create the file, or replace a corrupt one. The breaker logs any other error."""
        with suppress(OSError):
            if self._is_corrupt():
                logger.warning("%s is corrupt, and is replaced", self._path)
                delete_database(self._path)
            create_file(self._path)

    def format_statuses(self) -> list[str]:
        """A line for each breaker."""
        try:
            statuses = read_statuses(self.url) if os.path.lexists(self._path) else []
        except OSError as error:
            return [f"breakers: {error}"]
        return [f"breaker {status.name}: {_format_status(status)}" for status in statuses]

    def _is_corrupt(self) -> bool:
        uri = f"{self._path.as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(uri, timeout=0, uri=True)) as db:
                return bool(db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
        except sqlite3.DatabaseError as error:
            return getattr(error, "sqlite_errorcode", 0) & 0xFF in CORRUPTION_CODES


def _format_status(status: Status) -> str:
    if status.state is None:
        return f"cannot be read: {status.error}"
    parts = [status.state.replace("_", "-")]
    if status.failures:
        parts.append(f"{status.failures} consecutive failure{'s' * (status.failures > 1)}")
    if status.retry_after:
        parts.append(f"{math.ceil(status.retry_after)} s of cooldown left")
    if status.last_failure:
        parts.append(f"last failure {status.last_failure}")
    if status.killed:
        parts.append("killed until breaker-ctl resumes it")
    return ", ".join(parts)
