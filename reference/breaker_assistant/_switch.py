"""The kill switch: a file whose presence stops every process that shares the home directory."""

import json
import os
import stat
from dataclasses import dataclass
from datetime import UTC, datetime

from ._home import Home, create_file, find_home, remove_empty_home

MAX_REASON_LENGTH = 1000  # characters


@dataclass(frozen=True, slots=True)
class Kill:
    since: datetime | None = None  # None: not known, as when the file cannot be read
    reason: str = ""
    allow_saved: bool = False


class KillSwitch:
    def __init__(self, home: Home = None) -> None:
        self.path = find_home(home) / "kill-switch"

    def read(self) -> Kill | None:
        """None only if the switch is known to be off."""
        try:
            try:
                mode = self.path.lstat().st_mode
            except FileNotFoundError:
                if self.path.parent.is_symlink():
                    self.path.parent.stat()  # a link to a lost volume hides the switch
                return None
            if stat.S_ISREG(mode):
                with self.path.open("rb") as file:
                    match json.loads(file.read(16 * MAX_REASON_LENGTH)):
                        case {
                            "since": str(since),
                            "reason": str(reason),
                            "allow_saved": bool(allow),
                        }:
                            return Kill(datetime.fromisoformat(since), reason, allow)
        except OSError as error:
            return Kill(reason=f"the switch cannot be read: {error.strerror}")
        except ValueError, RecursionError:
            pass
        return Kill(reason="the switch cannot be read: its file is corrupt")

    def kill(self, reason: str = "", *, allow_saved: bool = False) -> None:
        """A second kill keeps the first one's time, and its reason unless a new one is given."""
        if len(reason) > MAX_REASON_LENGTH:
            raise ValueError(f"the reason is longer than {MAX_REASON_LENGTH:,} characters")
        since = datetime.now(UTC)
        if (previous := self.read()) and previous.since:
            since, reason = previous.since, reason or previous.reason
        record = {"since": since.isoformat(), "reason": reason, "allow_saved": bool(allow_saved)}
        # An empty file already counts as on, and a full disk usually has room for one.
        create_file(self.path, private=False)
        temporary_path = self.path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            create_file(temporary_path, json.dumps(record) + "\n", private=False)
            temporary_path.replace(self.path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def resume(self) -> None:
        self.path.unlink(missing_ok=True)
        remove_empty_home(self.path.parent)
