"""What `record=` writes audits as conforming, or as incomplete. Calls continue either way."""

import io
import json
import os
import random
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest

from breaker_reference import Breaker, Skipped, _sinks
from tests.reference.support import (
    try_call,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live.jsonl"


def generate_traffic(breaker, clock, switch_values, step_count=600):
    generator, permits = random.Random(1), []
    for _ in range(step_count):
        clock.now += generator.choice([0, 0.5, 3])
        switch_values[:] = [True] * (generator.random() < 0.1)
        if (roll := generator.random()) < 0.35:
            with suppress(Skipped):
                permits.append(breaker.begin())
        elif roll < 0.97 and permits:
            permit = permits.pop(generator.randrange(len(permits)))
            outcome = generator.choice(["ok", "fail", "fail", "fail", "abandon"])
            if generator.random() > 0.02:  # otherwise it is leaked
                permit.end(outcome, wait=4 if outcome == "fail" and roll < 0.55 else None)
        elif roll >= 0.97:
            generator.choice([breaker.kill, breaker.resume, breaker.resume, breaker.reset])()


def validate_schema(text):
    header, *steps = map(json.loads, text.splitlines())
    schema = Path(__file__).parents[2] / "traces/schema/trace-3.schema.json"
    shapes = {(step["op"], *step, *step.get("expect", ())): step for step in steps}
    assert header["format"] == 3
    jsonschema.Draft202012Validator(json.loads(schema.read_text())).validate(
        header | {"steps": [*shapes.values()]}
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"margin": 0},
        {"window": 6, "min_calls": 4, "failure_percent": 60, "deadline": 9},
        {"window_duration": 20, "evaluate_on_success": False},
        {"window_duration": 30, "window": 9, "slow_call_duration": 4, "slow_call_percent": 60},
        {"probes": 3, "probes_at_once": 2, "probe_failure_percent": 50},
        {"backoff_percent": 100, "max_cooldown": 40, "shadow": True},
    ],
)
def test_a_recording_of_concurrent_calls_conforms(build_breaker, clock, cli, path, options):
    switch_values = []
    with path.open("w") as file:
        breaker = build_breaker(3, record=file, kill_switch=lambda: switch_values, **options)
        generate_traffic(breaker, clock, switch_values)
    validate_schema(path.read_text())
    assert '"found": "half_open"' in path.read_text()
    assert cli("audit", path).code == 0


def test_the_skips_of_kill_switch_are_recorded(build_breaker):
    breaker = build_breaker(record=(file := io.StringIO()), kill_switch=iter([1, 1, 0]).__next__)
    assert [try_call(breaker.call, int) for _ in range(3)] == [Skipped, Skipped, 0]
    steps = [json.loads(line) for line in file.getvalue().splitlines()[1:]]
    assert [step.get("on", step["op"]) for step in steps] == [
        True,
        "begin",
        "begin",
        False,
        "begin",
        "end",
    ]


def assert_incomplete(cli, path):
    code, out, err = cli("audit", path)
    assert (code, "conforms" in out) == (2, False)
    assert "the recording is incomplete" in err


@pytest.mark.parametrize(("size_limit", "mode"), [(4096, "w"), (5003, "a")])
def test_a_full_disk(cli, path, size_limit, mode):
    code = f"""if True:
        import resource, sys
        from breaker_reference import Breaker
        resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))
        with open(sys.argv[1], {mode!r}) as file:
            breaker = Breaker(record=file)
            print(sum(breaker.call(int, 1) for _ in range(1000)))
    """
    done = subprocess.run([sys.executable, "-B", "-c", code, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "1000\n")
    assert done.stderr.count("recording has stopped") == 1
    assert_incomplete(cli, path)


def test_any_other_file_that_fills(cli, path, monkeypatch):
    class Small(io.StringIO):
        def write(self, text):
            if self.tell() + len(text) > 1000:
                raise OSError("full")
            return super().write(text)

    monkeypatch.setattr(_sinks, "WRITE_TIMEOUT", 20)
    breaker = Breaker(record=(file := Small()))
    assert sum(breaker.call(int, 1) for _ in range(100)) == 100
    path.write_text(file.getvalue())
    assert_incomplete(cli, path)


@pytest.mark.parametrize(("calls", "complete"), [(1000, True), (2500, False)])
def test_a_stalled_pipe(cli, path, monkeypatch, calls, complete):
    monkeypatch.setattr(_sinks, "MAX_QUEUED_LINES", 3000)
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as file, path.open("w") as saved:
        breaker = Breaker(record=file)
        worker = threading.Thread(
            target=lambda: [*(breaker.call(int) for _ in range(calls)), breaker.kill()], daemon=True
        )
        worker.start()
        worker.join(30)
        assert breaker.snapshot().killed
        for line in reader:
            saved.write(line)
            if "kill" in line or "incomplete" in line:
                break
    if complete:
        assert f"conforms: {2 * calls + 1:,} steps" in cli("audit", path).out
    else:
        assert_incomplete(cli, path)


def test_a_pipe_that_is_closed_while_it_stalls_loses_no_line(cli, path):
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader:
        with os.fdopen(writing, "w") as file:
            breaker = Breaker(record=file)
            assert sum(breaker.call(int, 1) for _ in range(1000)) == 1000
        path.write_text(reader.read())
    assert "conforms: 2,000 steps" in cli("audit", path).out


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can enlarge a pipe")
def test_a_pipe_that_stalls_until_the_program_ends(cli, path):
    code = """if True:
        import sys
        from breaker_reference import Breaker
        breaker = Breaker(record=sys.stdout)
        sum(breaker.call(int) for _ in range(1000))
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as program:
        assert program.wait(60) == 0
        path.write_bytes(program.stdout.read())
    assert_incomplete(cli, path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_does_not_write_to_its_parents_file(cli, path, caplog):
    with path.open("w") as file:
        breaker = Breaker(record=file)
        breaker.call(int)
        if not (child := os.fork()):
            breaker.call(int)
            file.close()
            os._exit("this process is a fork" not in caplog.text)
        assert os.waitpid(child, 0)[1] == 0
        breaker.call(int)
    assert "conforms: 4 steps" in cli("audit", path).out


def test_a_closed_file_stops_the_recording_and_no_call(caplog):
    breaker = Breaker(record=(file := io.StringIO()))
    file.close()
    assert [breaker.call(int), breaker.call(int)] == [0, 0]
    assert caplog.text.count("recording has stopped") == 1


def test_a_call_during_a_write_is_recorded_after_it(cli, path, monkeypatch):
    """A signal handler or a finalizer may use the breaker there."""

    def write_after_handler(sink, text):
        if handlers:
            handlers.pop()()
        write(sink, text)

    breaker, write = Breaker(record=(file := io.StringIO())), _sinks.DirectSink.write
    handlers = [breaker.kill, lambda: breaker.call(int)]
    monkeypatch.setattr(_sinks.DirectSink, "write", write_after_handler)
    breaker.call(int)
    path.write_text(file.getvalue())
    assert "conforms: 5 steps" in cli("audit", path).out
