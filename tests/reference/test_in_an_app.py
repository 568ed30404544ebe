"""The reference around a real HTTP call, in an app whose types mypy can still see."""

import runpy
import subprocess
import sys

import pytest

from examples.scripted_server import ScriptedServer, reply_with_body, reply_with_error

APP = """
from collections.abc import AsyncIterator, Iterator
from typing import assert_type
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from breaker_reference import Breaker

breaker = Breaker(threshold=2, cooldown=3600, fallback_on=OSError)


@breaker(fallback=lambda url, *, timeout=5: b"busy")
def post(url: str, *, timeout: float = 5) -> bytes:
    try:
        with build_opener(ProxyHandler({})).open(url, b"{}", timeout) as response:
            return bytes(response.read())
    except HTTPError as error:
        error.close()  # it holds the response open
        raise


class Client:
    @breaker
    async def ask(self, question: str) -> int:
        return 1

    @breaker
    def words(self) -> Iterator[str]:
        yield ""

    @breaker
    async def stream(self) -> AsyncIterator[str]:
        yield ""


async def typed(client: Client) -> None:
    assert_type(post("url", timeout=1), bytes)
    assert_type(await client.ask("q"), int)
    assert_type(client.words(), Iterator[str])
    assert_type(client.stream(), AsyncIterator[str])
    assert_type(breaker.call(post, "url"), bytes)
    # Strict mypy refuses an ignore that is not needed, so each of these must be an error.
    post(1)  # type: ignore[arg-type]
    await client.ask()  # type: ignore[call-arg]
    breaker.call(post, "url", timeout="1")  # type: ignore[arg-type]
"""


def test_a_failing_server_gets_no_more_requests(tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    post = runpy.run_path(str(app))["post"]
    with ScriptedServer(reply_with_body(b"hello")) as server:
        assert post(server.url) == b"hello"
        server.script = reply_with_error(503)
        assert [post(server.url) for _ in range(5)] == 5 * [b"busy"]
    assert len(server.requests) == 3


@pytest.mark.slow
def test_the_types_survive_mypy(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    command = [sys.executable, "-m", "mypy", "--strict", "app.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
