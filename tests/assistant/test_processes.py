"""What only a real process shows: pipes, signals, limits, fork and exit."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from threading import Event

import pytest

from breaker_assistant import KillSwitch
from breaker_assistant.cli import main
from examples.scripted_server import ScriptedServer, reply_with_text
from tests.assistant.support import echo_question
from tests.loopback import run_socks_proxy


def start_process(*args):
    command = [sys.executable, "-W", "always::ResourceWarning", *args]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)


def run_python(code):
    with start_process("-c", code) as process:
        try:
            return process.communicate(timeout=60)
        finally:
            process.kill()


def test_a_running_command_answers_line_by_line_and_obeys_the_switch(server, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with start_process("-m", "breaker_assistant", "ask", "--json") as process:

        def get_reason():
            print("q", file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["reason"]

        assert get_reason() == "answered"
        KillSwitch().kill()
        assert get_reason() == "killed"
        KillSwitch().resume()
        assert get_reason() == "answered"

        process.stdout.close()
        print("nobody reads this answer", file=process.stdin, flush=True)
        assert (process.wait(), process.stderr.read()) == (141, "")


def test_ctrl_c_ends_a_waiting_command_quietly(server, release):
    asked = Event()

    def block_request(request):
        asked.set()
        release.wait()
        raise ConnectionError

    server.script = block_request
    # A process started in the background inherits an ignored SIGINT.
    code = """
import signal
from breaker_assistant.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
raise SystemExit(main(["ask", "q"]))
"""
    with start_process("-c", code) as process:
        assert asked.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "")
        assert process.returncode == 130


def test_a_full_disk_costs_neither_an_answer_nor_a_kill(server):
    out, err = run_python("""
import resource
from breaker_assistant.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
main(["ask", "q"]), main(["kill"]), main(["ask", "q"])
""")
    assert out.startswith("a good answer\n[model")
    assert "switched off" in out
    assert "answers.sqlite3 cannot be used" in err
    assert "counts as on nevertheless" in err


def test_it_works_across_a_fork_and_after_the_main_thread_and_skips_proxies(server, monkeypatch):
    server.script = echo_question
    monkeypatch.setenv("AI_URL", server.url.replace("127.0.0.1", "localhost"))
    with ScriptedServer(reply_with_text("from the proxy")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        out, err = run_python("""
import os, threading, warnings
from breaker_assistant import Assistant
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
assistant = Assistant()
say = lambda question: print(assistant.ask(question).text, flush=True)
say("before")
if os.fork():
    os.wait()
    say("parent")
else:
    warnings.simplefilter("ignore", ResourceWarning)  # the parent's socket is not ours to close
    threading.Thread(target=lambda: (threading.main_thread().join(), say("child"))).start()
""")
    assert (out, err) == ("re: before\nre: child\nre: parent\n", "")
    assert not proxy.requests


def test_the_switch_commands_do_not_load_the_http_client(server):
    main(["ask", "q"])  # so that there is a breaker to show
    out, _ = run_python("""
import sys
from breaker_assistant.cli import main
main(["kill"]), main(["status"]), main(["resume"])
print(sorted({"httpx2", "asyncio"} & set(sys.modules)))
""")
    assert out.endswith("[]\n")


def test_a_socks_proxy_is_used(server, monkeypatch):
    with run_socks_proxy(server) as (url, hosts):
        monkeypatch.setenv("ALL_PROXY", url)
        out, err = run_python("""
import socket
from breaker_assistant import Assistant, Model
socket.getaddrinfo = None  # only the proxy may learn the name
print(Assistant(Model("http://model.invalid")).ask("q").text)
""")
    assert (out, err, hosts) == ("a good answer\n", "", ["model.invalid"])


def test_more_callers_than_open_files_are_all_answered(server):
    out, err = run_python("""
import asyncio, resource
from breaker_assistant import Assistant
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def main(assistant):
    return await asyncio.gather(*(assistant.ask_async("q") for _ in range(100)))
print({answer.reason for answer in asyncio.run(main(Assistant(saved=False)))})
""")
    assert (out, err) == ("{'answered'}\n", "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize(("owner", "mode"), [(4321, 0o700), (0, 0o755), (0, 0o1777)])
def test_root_and_the_service_see_the_same_switch(owner, mode):
    def read_as_the_service():
        os.seteuid(4321)
        try:
            return switch.read()
        finally:
            os.seteuid(0)

    with TemporaryDirectory() as parent:
        os.chown(parent, owner, owner)
        Path(parent).chmod(mode)
        switch = KillSwitch(f"{parent}/data/home")
        switch.kill("wrong prices")
        assert read_as_the_service().reason == "wrong prices"
        switch.resume()
        assert read_as_the_service() is None
