from threading import Event

import pytest

from examples.scripted_server import ScriptedServer, reply_with_text
from tests.http.support import AsyncSdk, SyncSdk
from tests.loopback import allow_only_loopback  # noqa: F401


@pytest.fixture
def server():
    with ScriptedServer(reply_with_text("a good answer")) as server:
        yield server


@pytest.fixture(params=[SyncSdk, AsyncSdk])
def sdk(request, server, clock):
    """Builds the real openai client, sync or async, on a transport with the given settings."""
    built = []

    def build(url=server.url, **settings):
        built.append(request.param(url, {"clock": clock} | settings))
        return built[-1]

    yield build
    for each in built:
        each.close()


@pytest.fixture
def release():
    """What a hanging script waits for. It is set when the test ends, at the latest."""
    event = Event()
    yield event
    event.set()
