"""A private Redis server on loopback, for the tests and the benchmark."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

PROGRAM = (
    os.environ.get("REDIS_SERVER") or shutil.which("redis-server") or shutil.which("valkey-server")
)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class RedisServer:
    """It has no automatic persistence, so a restart loses its data."""

    def __init__(self, directory: Path, *options: str, password: str | None = None) -> None:
        assert PROGRAM, "no redis-server or valkey-server on PATH"
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client: Any = redis.Redis(
            "127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 0)
        )
        self._command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", str(directory), "--requirepass", password or "", *options]

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                self.client.ping()
                return
            except redis.ConnectionError:
                time.sleep(0.01)
        raise RuntimeError(f"{self._command[0]} did not start")

    def stop(self) -> None:
        self.client.connection_pool.disconnect()
        self._process.kill()
        self._process.wait()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def count_commands(self) -> int:
        """Return the total so far, including the commands that scripts ran."""
        return int(self.client.info("stats")["total_commands_processed"])

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
