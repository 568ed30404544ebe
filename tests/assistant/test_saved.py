import os
import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from breaker_assistant import Assistant, Model, SavedAnswers, _saved
from examples.scripted_server import reply_with_error, reply_with_text
from tests.assistant.support import echo_question


def start_python(code, *args):
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code, *args], stdout=pipe, stderr=pipe)


def test_the_same_question_means_conversation_model_address_and_scope(server):
    talk = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "q"}]

    def get_source(messages=talk, url=server.url, name="tiny", scope="first"):
        return Assistant(Model(url, name=name)).ask(messages, scope=scope).source

    assert get_source() == "model"
    server.script = reply_with_error()
    assert get_source() == get_source(url=server.url + "/v1/") == "saved"
    assert get_source(messages=talk[1:]) == "notice"
    assert get_source(messages=[{**talk[0], "role": "user"}, talk[1]]) == "notice"
    assert get_source(url=server.url + "/other") == "notice"
    assert get_source(name="large") == "notice"
    assert get_source(scope="second") == get_source(scope="") == "notice"


def test_threads_that_share_an_assistant_each_get_their_own_answer(server, assistant):
    questions = [f"q{number}" for number in range(24)]
    for server.script, source in ((echo_question, "model"), (reply_with_error(), "saved")):
        with ThreadPoolExecutor(8) as pool:
            replies = [(a.text, a.source) for a in pool.map(assistant.ask, questions)]
        assert replies == [(f"re: {question}", source) for question in questions]


def test_only_the_owner_can_read_the_directory_the_file_and_its_journal(home, monkeypatch):
    modes = {}
    measure = _saved._get_used_bytes

    def record_modes(db):
        modes.update({p.name: stat.S_IMODE(p.stat().st_mode) for p in (home, *home.iterdir())})
        return measure(db)

    monkeypatch.setattr(_saved, "_get_used_bytes", record_modes)
    umask = os.umask(0)
    try:
        SavedAnswers().save(b"q", "private")
    finally:
        os.umask(umask)
    assert modes == {"home": 0o700, "answers.sqlite3": 0o600, "answers.sqlite3-journal": 0o600}


def test_an_old_answer_is_not_served_and_the_next_save_erases_it(clock):
    saved = SavedAnswers(max_age=60, clock=clock)
    saved.save(b"q", "old news")
    clock.now = 60
    assert saved.find(b"q").text == "old news"
    clock.now = 61
    assert saved.find(b"q") is None
    saved.save(b"other", "x")
    assert b"old news" not in saved.path.read_bytes()


def test_the_file_stays_within_its_bound_and_the_oldest_go_first():
    saved = SavedAnswers(max_bytes=2**17)
    for number in range(100):
        saved.save(b"%d" % number, "x" * (number * 997 % 9000))
        assert saved.path.stat().st_size <= 2**17
    saved.save(b"huge", "x" * 2**17)
    kept = [saved.find(b"%d" % number) is not None for number in range(100)]
    assert kept == sorted(kept)
    assert 10 <= sum(kept) < 100


CORRUPTIONS = {
    "not a database": lambda data: b"invalid" * 1000,
    "cut in half": lambda data: data[: len(data) // 2],
    "pages overwritten": lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    "a column renamed": lambda data: data.replace(b"saved_at REAL", b"saved_it REAL"),
    "a word changed": lambda data: data.replace(b"good", b"evil"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("read_first", [True, False])
def test_a_corrupt_store_costs_no_answer_and_is_repaired(server, assistant, corruption, read_first):
    assistant.ask("q")
    path, working = assistant.saved.path, server.script
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    if read_first:
        server.script = reply_with_error()
        assert assistant.ask("q").source == "notice"
    server.script = working
    assert assistant.ask("q").source == "model"
    server.script = reply_with_error()
    assert assistant.ask("q").text == "a good answer"


def test_a_locked_store_costs_no_answer_and_is_not_taken_for_corrupt(assistant, monkeypatch):
    monkeypatch.setattr(_saved, "LOCK_TIMEOUT", 0.01)
    assistant.saved.save(b"q", "kept")
    with closing(sqlite3.connect(assistant.saved.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert assistant.ask("q").source == "model"
    assert assistant.saved.find(b"q").text == "kept"


WRITER = """
import itertools, sys
from breaker_assistant import SavedAnswers
saved = SavedAnswers()
for number in itertools.count():
    question = f"{sys.argv[1]}{number}"
    saved.save(question.encode(), question * 5000)
    if number == 20:
        print(flush=True)
        if sys.argv[1] != "endless":
            break
"""


def test_processes_share_the_store_and_survive_a_kill_9():
    with start_python(WRITER, "a") as first, start_python(WRITER, "b") as second:
        assert first.communicate() == second.communicate() == (b"\n", b"")
    with start_python(WRITER, "endless") as killed_process:
        killed_process.stdout.readline()
        killed_process.kill()
    saved = SavedAnswers()
    for question in (f"{name}{number}" for name in ("a", "b", "endless") for number in range(21)):
        assert saved.find(question.encode()).text == question * 5000
    with closing(sqlite3.connect(saved.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_answers_do_not_go_outside_a_given_home(tmp_path):
    with pytest.raises(ValueError, match="outside home"):
        Assistant(home=tmp_path / "other", saved=SavedAnswers(max_age=60))


def test_nothing_that_began_before_a_forget_is_saved(server, assistant, ask):
    def forget_then_reply(request):
        SavedAnswers().forget()
        return reply_with_text("a wrong answer")(request)

    server.script = forget_then_reply
    assert ask(assistant, "q").source == "model"
    server.script = reply_with_text("a right answer")
    ask(assistant, "later")
    server.script = reply_with_error()
    assert [ask(assistant, question).source for question in ("q", "later")] == ["notice", "saved"]


def test_with_saved_false_nothing_is_stored_or_served(server, home, ask):
    assistant = Assistant(saved=False)
    assert ask(assistant, "q").source == "model"
    assert not home.exists()
    Assistant().ask("q")
    server.script = reply_with_error()
    assert ask(assistant, "q").source == "notice"


@pytest.mark.parametrize(
    "other",
    [
        {"clock": lambda: 0},
        {"clock": lambda: 2**33},
        {"max_age": 1},
        {"max_bytes": 2**17},
    ],
)
def test_no_answer_is_lost_to_anothers_clock_or_bounds(other):
    saved = SavedAnswers(clock=lambda: time.time() - 3600)
    questions = [b"%d" % number for number in range(30)]
    for question in questions:
        saved.save(question, "x" * 10_000)
    for _ in range(2):
        SavedAnswers(**other).save(b"other", "x")
    assert all(map(SavedAnswers().find, questions))


def find_unrepaired_flips(step):
    saved = SavedAnswers()
    saved.save(b"q", "good")
    whole = saved.path.read_bytes()
    schema = range(whole.index(b"CREATE") - 40, 4096)
    for bit in (8 * byte + bit for byte in (*range(120), *schema) for bit in range(8)):
        if bit % step == 0:
            corrupt = bytearray(whole)
            corrupt[bit // 8] ^= 1 << bit % 8
            saved.path.write_bytes(corrupt)
            saved.save(b"new", "fresh")
            if not saved.find(b"new"):
                yield bit


@pytest.mark.parametrize("step", [19, pytest.param(1, marks=pytest.mark.slow)])
def test_a_flipped_bit_in_the_header_or_schema_is_repaired(step):
    assert list(find_unrepaired_flips(step)) == []


@pytest.mark.parametrize(
    "key", ["ollama", "none", "EMPTY", "lm-studio", "placeholder", "sk-no-key-required"]
)
def test_a_key_that_is_only_a_word_does_not_keep_an_answer_from_being_saved(server, key):
    assistant = Assistant(Model(server.url, key))
    server.script = reply_with_text(f"Use {key} here.")
    assistant.ask("q")
    server.script = reply_with_error()
    assert assistant.ask("q").text == f"Use {key} here."
