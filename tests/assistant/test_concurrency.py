"""Calls that overlap, time out, or exhaust a resource of the process."""

import asyncio
import errno
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from breaker_assistant import Assistant, Model, SavedAnswers, _saved
from examples.scripted_server import DONE, encode_event, reply_with_error
from tests.assistant.support import collect_items, reply_with_stream


@pytest.mark.parametrize(("margin", "failures"), [(None, 5), (1, 4), (0, 3)])
def test_calls_in_flight_raise_the_threshold(server, release, margin, failures):
    assistant = Assistant(margin=margin)
    server.script = reply_with_stream(encode_event("first"), release.wait, DONE)
    with closing(assistant.stream("a")) as a, closing(assistant.stream("b")) as b:
        next(a), next(b)
        server.script = reply_with_error()
        reasons = [assistant.ask("q").reason for _ in range(6)]
    assert reasons.index("cooldown") == failures


async def ask_under_wait_for(assistant):
    await asyncio.wait_for(assistant.ask_async("q"), 0.01)


async def stream_under_timeout(assistant):
    async with asyncio.timeout(0.01):
        await collect_items(assistant.stream_async("q"))


@pytest.mark.parametrize("call", [ask_under_wait_for, stream_under_timeout])
def test_a_timeout_of_the_callers_is_a_failure(server, assistant, release, call):
    server.script = reply_with_stream(release.wait)

    async def main():
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await call(assistant)
        await asyncio.sleep(0)

    asyncio.run(main())
    assert assistant.breaker.state == "open"


def test_running_out_of_open_files_is_no_failure(server, monkeypatch):
    def raise_emfile(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    assistant = Assistant(Model(server.url.replace("127.0.0.1", "localhost")))
    monkeypatch.setattr(socket, "getaddrinfo", raise_emfile)
    assert {assistant.ask("q").reason for _ in range(4)} == {"shortage"}


def test_a_locked_file_blocks_none_of_the_programs_threads(server, assistant, monkeypatch):
    monkeypatch.setattr(_saved, "LOCK_TIMEOUT", 60)
    assistant.ask("q")

    async def main(lock):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        calls = asyncio.gather(*(assistant.ask_async("q") for _ in range(5)))
        while len(server.requests) < 6:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.05)
        await asyncio.wait_for(asyncio.to_thread(int), 20)
        assert not calls.done()
        lock.rollback()
        return await calls

    with closing(sqlite3.connect(assistant.saved.path)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        assert {answer.source for answer in asyncio.run(main(lock))} == {"model"}


def test_assistants_with_one_store_share_the_models_breaker(server, ask, tmp_path):
    assistants = [Assistant(store=f"sqlite:///{tmp_path}/breakers.db", lag=0) for _ in range(4)]
    server.script = reply_with_error()
    assert [ask(each, "q").reason for each in assistants] == ["server_error"] * 3 + ["cooldown"]


def test_a_process_that_can_start_no_thread_still_gets_its_answer(assistant, ask, monkeypatch):
    def raise_thread_error(**arguments):
        raise RuntimeError("can't start new thread")

    assistant.ask("the first starts the background thread")
    monkeypatch.setattr("breaker_assistant._background.Thread", raise_thread_error)
    assert ask(assistant, "q").text == "a good answer"


def test_a_long_queue_of_saves_loses_no_answer(monkeypatch):
    """Each save takes a tenth of the timeout, and the queue takes four times the timeout."""
    monkeypatch.setattr(_saved, "LOCK_TIMEOUT", 0.5)
    monkeypatch.setattr(_saved, "_get_used_bytes", lambda db: time.sleep(0.05) or 0)
    saved, questions = SavedAnswers(), [b"%d" % number for number in range(40)]
    with ThreadPoolExecutor(len(questions)) as pool:
        pool.map(saved.save, questions, ["text"] * len(questions))
    assert all(map(saved.find, questions))


@pytest.mark.slow
def test_500_concurrent_answers_are_all_saved(server, assistant):
    async def ask_all():
        answers = await asyncio.gather(*(assistant.ask_async(f"q{n}") for n in range(500)))
        return {answer.source for answer in answers}

    assert asyncio.run(ask_all()) == {"model"}
    assistant.kill_switch.kill(allow_saved=True)
    assert asyncio.run(ask_all()) == {"saved"}
