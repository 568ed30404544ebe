"""The home directory, which holds the saved answers and the kill switch.

An operator's commands often run as root. What root creates goes to the owner of the directory that
contains it, or the service could no longer read its own home.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

lazy from platformdirs import user_data_path

type Home = str | os.PathLike[str] | None


def find_home(home: Home) -> Path:
    directory = home or os.environ.get("BREAKER_ASSISTANT_HOME")
    if not directory:
        return user_data_path("breaker-assistant", appauthor=False)
    # Absolute, so that a later chdir does not change which switch is read.
    return Path(os.path.expanduser(directory)).absolute()  # noqa: PTH111 (Path's own may raise)


def create_file(path: Path, text: str = "", *, private: bool = True) -> None:
    """Create a file and its directories, unless it exists.

    Only its owner may read a private file. Whoever may enter the directory may read any other.
    """
    _create_directory(path.parent)
    directory = path.parent.stat()
    mode = 0o600 if private else 0o600 | (directory.st_mode & 0o011) << 2
    with (
        suppress(FileExistsError),
        open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        _set_owner_and_mode(file.fileno(), directory, mode)
        file.write(text)


def delete_database(path: Path) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def remove_empty_home(home: Path) -> None:
    """Under /tmp, root cannot know whose home it made, so the service must make its own."""
    with suppress(OSError):
        is_root_owned = home.stat().st_uid == 0 and stat.S_IMODE(home.stat().st_mode) == 0o775
        if _is_root() and is_root_owned and home.parent.stat().st_mode & stat.S_IWOTH:
            home.rmdir()


def _create_directory(directory: Path) -> None:
    if directory.exists():
        return
    _create_directory(directory.parent)
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700)
        if _is_root():
            parent = directory.parent.stat()
            # Under root's directory, the service has access through the group or other bits.
            mode = 0o700 if parent.st_uid else parent.st_mode & 0o775
            descriptor = os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                _set_owner_and_mode(descriptor, parent, mode)
            finally:
                os.close(descriptor)


def _set_owner_and_mode(descriptor: int, directory: os.stat_result, mode: int) -> None:
    with suppress(PermissionError):  # some file systems have no owners or modes
        os.fchmod(descriptor, mode)
        if _is_root():
            os.fchown(descriptor, directory.st_uid, directory.st_gid)


def _is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0
