"""A home directory that an earlier release wrote opens whole."""

import shutil
from datetime import UTC, datetime

import pytest

from breaker_assistant import Assistant, KillSwitch, Model, SavedAnswers
from tests.assistant.support import ROOT

SAVED_AT = 1_798_000_000
CONVERSATION = [
    {"role": "system", "content": "Antworte kurz."},
    {"role": "user", "content": "Größe?"},
]
ANSWERS = [
    ("", "", "What is a breaker?", "", "A fuse for calls."),
    ("/v1/", "tiny", CONVERSATION, "user-17", "Zwölf 😀"),
    ("/v1beta/openai/", "tiny", "q", "", "Under a base path."),
    ("/v2/chat/completions", "tiny", "q", "", "Under a whole path."),
]


@pytest.fixture(autouse=True, params=["assistant-1.0.0", "2.0.0/assistant"])
def copy_home(home, request):
    shutil.copytree(ROOT / "tests/fixtures" / request.param, home)


def test_the_kill_switch():
    kill = KillSwitch().read()
    assert (kill.reason, kill.allow_saved) == ("wrong prices: 5 €", True)
    assert f'"since": "{kill.since.isoformat()}"' in KillSwitch().path.read_text()


@pytest.mark.parametrize("save_first", [False, True])
def test_every_saved_answer(save_first):
    saved = SavedAnswers(clock=lambda: SAVED_AT + 3600)
    if save_first:
        SavedAnswers(max_age=1, clock=lambda: SAVED_AT + 3600).save(b"new", "a new answer")
        assert saved.find(b"new").text == "a new answer"
    for path, name, question, scope, text in ANSWERS:
        # The switch is on, so nothing is sent to this address.
        assistant = Assistant(Model(f"http://127.0.0.1:8080{path}", name=name), saved=saved)
        answer = assistant.ask(question, scope=scope)
        assert (answer.source, answer.reason, answer.text) == ("saved", "killed", text)
        assert answer.saved_at == datetime.fromtimestamp(SAVED_AT, UTC)
