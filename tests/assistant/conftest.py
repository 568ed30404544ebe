import os
from threading import Event

import pytest

from breaker_assistant import Assistant, Model
from examples.scripted_server import ScriptedServer, reply_with_text
from tests.assistant.support import ASK_METHODS, KEY
from tests.loopback import allow_only_loopback  # noqa: F401


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's own model or home directory."""
    for name in list(os.environ):
        if name.startswith("AI_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BREAKER_ASSISTANT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def server(home, monkeypatch):
    with ScriptedServer(reply_with_text("a good answer")) as server:
        monkeypatch.setenv("AI_URL", server.url)
        monkeypatch.setenv("AI_KEY", KEY)
        monkeypatch.setenv("AI_MODEL", "tiny")
        yield server


@pytest.fixture
def assistant(server, clock):
    return Assistant(Model.from_env(), clock=clock)


@pytest.fixture(params=ASK_METHODS)
def ask(request):
    """Each of the four ways to ask, as a function that returns the answer."""
    return ASK_METHODS[request.param]


@pytest.fixture
def release():
    """What a hanging script waits for. It is set when the test ends, at the latest."""
    event = Event()
    yield event
    event.set()
