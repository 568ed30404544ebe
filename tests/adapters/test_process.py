"""A broken adapter gets exit 2, the cause and the tail of its stderr, and leaves no process."""

import os
import sys

import pytest

from breaker_conformance.adapters import process
from breaker_conformance.model import files

TRACE = files.GOLDEN / "threshold-one.json"
HANDSHAKE = 'send({"protocol": 1, "name": "x", "features": []}); input()\n'
PRELUDE = """
import json, os, signal, sys
send = lambda message: print(json.dumps(message), flush=True)
hang = signal.pause
open(sys.argv[1], "w").write(str(os.getpid()))
print("last line", file=sys.stderr, flush=True)
"""
SCRIPTS_BY_CAUSE = {
    "timed out: no complete handshake": "hang()",
    "timed out: no complete reply": HANDSHAKE + "signal.signal(15, signal.SIG_IGN); hang()",
    "exited with code 0 before its handshake": "",
    "exited with code 3 before its reply": HANDSHAKE + "sys.exit(3)",
    "died of signal 9 before its reply": HANDSHAKE + "os.kill(os.getpid(), 9)",
    "closed stdout before its reply": HANDSHAKE + "os.close(1); hang()",
    "the handshake, is not JSON (print logs to stderr): Hello": "print('Hello')",
    "its reply is not JSON (print logs to stderr): \\x1b[2J": HANDSHAKE + "print('\\x1b[2J')",
    "it gave 1 results for 2 steps": HANDSHAKE + "send({'results': [{'admitted': True}]})",
    "its result for step 1 has no `admitted`": HANDSHAKE + "send({'results': [{}, {}]})",
    "Expected `bool | null`, got `int`": HANDSHAKE + "send({'results': [{'admitted': 1}, {}]})",
    "has no results, unsupported or error": HANDSHAKE + "send({})",
    "its reply is a line longer than 1 MiB": HANDSHAKE + "while True: os.write(1, b'x' * 65536)",
    "uses protocol 2, not 1; upgrade": "send({'protocol': 2})",
    "unknown feature 'magic'": "send({'protocol': 1, 'features': ['magic']})",
    "probe_timeout needs overlap": "send({'protocol': 1, 'features': ['probe_timeout']})",
}


@pytest.fixture
def run_check(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_LINE_SIZE", 2**20)
    monkeypatch.setattr(process, "EXIT_TIMEOUT", 0.4)

    def run(script, *options):
        command = [sys.executable, "-S", "-c", PRELUDE + script, tmp_path / "pid"]
        result = cli("check", TRACE, *options, "--", *command)
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)
        return result

    return run


@pytest.mark.parametrize("cause", SCRIPTS_BY_CAUSE)
def test_the_cause_is_named(run_check, cause):
    code, out, err = run_check(
        SCRIPTS_BY_CAUSE[cause], "--timeout", 1 if "timed out" in cause else 60
    )
    assert (code, out) == (2, "")
    assert cause in err
    assert "\n  | last line\n" in err


def test_a_missing_program_is_named(cli, tmp_path):
    code, _, err = cli("check", "--", tmp_path / "absent")
    assert code == 2
    assert "cannot be started: No such file" in err


def test_an_error_reply_is_counted_apart_and_is_no_pass(run_check):
    code, out, _ = run_check(HANDSHAKE + "send({'error': 'boom'})")
    assert code == 2
    assert "Errored, 1 trace such as threshold-one (threshold 1, cooldown 10): boom" in out
    assert "| last line" in out


def test_a_run_that_checked_nothing_is_no_pass(run_check):
    code, out, _ = run_check(HANDSHAKE + "send({'unsupported': 'threshold 1'})")
    assert code == 2
    assert "nothing was checked" in out


def test_its_children_are_stopped_too(run_check, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = f"held = open({str(pipe)!r}, 'w'); os.fork() or hang()\n{HANDSHAKE}"
    reply = "send({'results': [{'admitted': True}, {'admitted': False}]})"
    assert run_check(script + reply).code == 0
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # EOF arrives only after every writer has exited
    os.close(reader)


def test_a_crash_on_stdout_is_shown_whole_with_the_settings(run_check):
    code, _, err = run_check(
        HANDSHAKE + "print('panic: out of range\\n\\n  at breaker.go:12'); sys.exit(2)"
    )
    assert code == 2
    assert "(threshold 1, cooldown 10): its reply is not JSON" in err
    assert "panic: out of range\nThe rest of its stdout:\n  |   at breaker.go:12\n" in err


@pytest.mark.parametrize("line", ["fatal error: bad timer", "TypeError: x is not a function"])
def test_a_fatal_line_between_logs_and_a_long_stack_trace_is_shown(run_check, line):
    stderr = "log\n" * 500 + line + "\n" + "  at frame\n" * 500
    code, _, err = run_check(HANDSHAKE + f"sys.stderr.write({stderr!r}); sys.exit(2)")
    assert code == 2
    assert f"  | {line}\n" in err
    assert err.count("\n") < 25
