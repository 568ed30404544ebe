import pytest

from breaker_assistant import Assistant, KillSwitch
from examples.scripted_server import reply_with_error


def test_the_switch_leaves_count_and_state_alone(server, assistant, clock):
    server.script = reply_with_error()
    for _ in range(2):
        assistant.ask("q")
    KillSwitch().kill("wrong answers")
    clock.now = 1000
    answer = assistant.ask("q")
    assert (answer.reason, answer.retry_after) == ("killed", None)
    assert answer.text == "The assistant is switched off."
    assert "wrong answers" in answer.detail
    KillSwitch().resume()
    assert assistant.ask("q").retry_after == 30, "the third consecutive failure"
    assert len(server.requests) == 3


def test_a_kill_while_the_call_is_in_flight_withholds_the_saved_answer(server, assistant):
    assistant.ask("q")

    def kill_then_fail(request):
        KillSwitch().kill()
        return reply_with_error()(request)

    server.script = kill_then_fail
    assert assistant.ask("q").text == "The assistant is switched off."


def test_the_breakers_own_switch_withholds_saved_answers_too(assistant):
    assistant.ask("q")
    assistant.breaker.kill()
    assert assistant.ask("q").text == "The assistant is switched off."


def test_a_second_kill_keeps_time_and_reason_but_not_the_allowance():
    switch = KillSwitch()
    switch.kill("costs", allow_saved=True)
    first = switch.read()
    switch.kill()
    second = switch.read()
    assert (second.since, second.reason, second.allow_saved) == (first.since, "costs", False)
    switch.kill("wrong answers")
    assert switch.read().reason == "wrong answers"


def replace_home(path, make):
    path.parent.rename(path.parent.with_name("moved"))
    make(path.parent)


UNREADABLE = {
    "empty": lambda path: path.touch(),
    "binary": lambda path: path.write_bytes(b"\xff\x00\xfe"),
    "wrong shape": lambda path: path.write_text('{"allow_saved": true}'),
    "a directory": lambda path: path.mkdir(),
    "a dead link": lambda path: path.symlink_to("nowhere"),
    "home is a file": lambda path: replace_home(path, lambda home: home.touch()),
    "home is a dead link": lambda path: replace_home(path, lambda home: home.symlink_to("nowhere")),
}


@pytest.mark.parametrize("how", UNREADABLE)
def test_a_switch_that_cannot_be_read_counts_as_on(server, assistant, how):
    assistant.ask("q")
    UNREADABLE[how](assistant.kill_switch.path)
    answer = assistant.ask("q")
    assert (answer.source, answer.reason) == ("notice", "killed")
    assert "cannot be read" in answer.detail
    assert len(server.requests) == 1


def test_a_relative_home_survives_a_change_of_directory(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assistant = Assistant(home="here")
    KillSwitch("here").kill()
    monkeypatch.chdir("here")
    assert assistant.ask("q").reason == "killed"
