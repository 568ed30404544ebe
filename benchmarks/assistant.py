"""What the assistant and the transport cost, in tables: `python -m benchmarks.assistant`."""

import asyncio
import os
import random
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import httpx2
from openai import OpenAI

from benchmarks.timing import measure_seconds, print_head, print_row
from breaker_assistant import Assistant, Model, SavedAnswers
from breaker_assistant._saved import _compute_checksum
from breaker_reference.http import AsyncBreakerClient, BreakerClient
from examples.scripted_server import ScriptedServer, reply_with_text

SAVED_COUNT = 100_000
EVENT_COUNT = 5_000
TEXT = "word " * 100  # about what 100 tokens come to

type Cases = dict[str, Callable[[], object]]


def print_rows(columns: Sequence[Cases], rounds: int) -> None:
    cells = {(name, n): case for n, column in enumerate(columns) for name, case in column.items()}
    timings = measure_seconds(cells, rounds, median)
    for name in columns[0]:
        row = (1000 * timings[name, n] for n in range(len(columns)))
        print_row(name, *(f"{ms:.{0 if ms >= 10 else 2}f}" for ms in row))


def create_saved_answers(home: str, count: int) -> SavedAnswers:
    """In one transaction, since so many saves would take a minute."""
    saved, now = SavedAnswers(home), time.time()
    saved.save(b"the first makes the tables", TEXT)
    questions = [random.randbytes(32) for _ in range(count)]
    rows = ((each, now, TEXT, _compute_checksum(each, now, TEXT.encode())) for each in questions)
    with closing(sqlite3.connect(saved.path)) as db, db:
        db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)
    saved.save(b"the next gives them their bounds", TEXT)
    assert all(map(saved.find, questions[:1])), "the store must hold them all"
    return saved


def build_cases(url: str, client: httpx2.Client, home: str, count: int) -> tuple[Cases, Cases]:
    saved = create_saved_answers(home, count)
    model = Model(url)
    healthy = Assistant(model, home=home)
    opened = Assistant(model, home=home, threshold=1, cooldown=3600)
    opened.breaker.begin().end("fail")
    env = {**os.environ, "AI_URL": url, "AI_KEY": "", "BREAKER_ASSISTANT_HOME": home}

    def start_python(*args: str) -> Callable[[], object]:
        command = [sys.executable, *args]
        return lambda: subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)

    def ask(assistant: Assistant, source: str) -> None:
        assert assistant.ask("q").source == source

    commands = {
        "Python alone, for comparison": start_python("-c", ""),
        "`breaker-assistant status`": start_python("-m", "breaker_assistant", "status"),
        "`breaker-assistant ask`, one question": start_python(
            "-m", "breaker_assistant", "ask", "q"
        ),
    }
    body = {"messages": [{"role": "user", "content": "q"}], "max_tokens": 100}
    calls: Cases = {
        "a bare httpx2 request": lambda: client.post(model.address, json=body).json(),
        "an answer from the model, with its save": lambda: ask(healthy, "model"),
        "a skip answered from the store": lambda: ask(opened, "saved"),
        "a save": lambda: saved.save(random.randbytes(32), TEXT),
    }
    return commands, calls


SERVE = f"""
from examples.scripted_server import ScriptedServer, reply_with_text
small, long = reply_with_text({TEXT!r}), reply_with_text("word " * {EVENT_COUNT})
with ScriptedServer(lambda request: (long if request.body["stream"] else small)(request)) as server:
    print(server.url, flush=True)
    input()
"""


@contextmanager
def run_server_process() -> Iterator[str]:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", SERVE], stdin=pipe, stdout=pipe) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.communicate(b"\n")


def print_transport(url: str, runner: asyncio.Runner) -> None:
    def read(client: httpx2.Client, stream: bool) -> None:
        with client.stream("POST", f"{url}/chat/completions", json={"stream": stream}) as response:
            assert sum(map(len, response.iter_bytes()))

    async def read_async(client: httpx2.AsyncClient, stream: bool) -> None:
        async with client.stream(
            "POST", f"{url}/chat/completions", json={"stream": stream}
        ) as response:
            assert sum([len(chunk) async for chunk in response.aiter_bytes()])

    def run(client: httpx2.AsyncClient, stream: bool) -> None:
        runner.run(read_async(client, stream))

    def read_by_sdk(sdk: OpenAI) -> None:
        assert (
            len(list(sdk.chat.completions.create(model="m", messages=[], stream=True)))
            > EVENT_COUNT
        )

    sync_clients = httpx2.Client(trust_env=False), BreakerClient(trust_env=False)
    async_clients = httpx2.AsyncClient(trust_env=False), AsyncBreakerClient(trust_env=False)
    readers = {
        "sync": [partial(read, each) for each in sync_clients],
        "async": [partial(run, each) for each in async_clients],
    }
    stream = f"a stream of {EVENT_COUNT:,} events"
    print_head("median, in ms", "httpx2's own transport", "with the breaker")
    for kind, pair in readers.items():
        print_rows([{f"a small reply, {kind}": partial(each, False)} for each in pair], 1000)
        print_rows([{f"{stream} as bytes, {kind}": partial(each, True)} for each in pair], 21)
    sdks = [OpenAI(base_url=url, api_key="none", http_client=each) for each in sync_clients]
    print_rows([{f"{stream} through the openai SDK": partial(read_by_sdk, s)} for s in sdks], 7)


def main() -> None:
    with run_server_process() as url, asyncio.Runner() as runner:
        print_transport(url, runner)
    print_head("median, in ms", "empty store", f"{SAVED_COUNT:,} saved answers")
    with (
        TemporaryDirectory() as directory,
        ScriptedServer(reply_with_text(TEXT)) as server,
        httpx2.Client(trust_env=False) as client,
    ):
        columns = [
            build_cases(server.url, client, f"{directory}/{count}", count)
            for count in (0, SAVED_COUNT)
        ]
        print_rows([commands for commands, _ in columns], rounds=9)
        print_rows([calls for _, calls in columns], rounds=300)


if __name__ == "__main__":
    main()
