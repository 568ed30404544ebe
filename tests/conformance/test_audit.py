"""Recordings, from the reference to `breaker-spec audit`."""

import json
import random
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from breaker_conformance import golden_traces
from breaker_conformance.adapters.reference import run_steps
from breaker_conformance.audit import MAX_LINE_LENGTH, audit_recording
from breaker_conformance.model.files import format_trace
from breaker_conformance.model.trace import Begin, Call
from breaker_reference import Breaker, Skipped
from tests.faults import build_breaker
from tests.plain_breaker import Plain, run
from tests.window_faults import TIME_WINDOW_FAULTS
from tests.window_variants import VARIANTS, LongestDuration, Ring, ShortestDuration

HEADER = '{"format": 1, "config": {"threshold": 1, "cooldown": 4}}\n'
FAILS = '{"at": 1, "op": "call", "outcome": "fail", "expect": {"admitted": true}}\n'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live.jsonl"


def record_trace(path, trace):
    trace = json.loads(format_trace(trace))
    with path.open("w") as file:
        list(run_steps(trace["config"], trace["steps"], partial(Breaker, record=file)))


def test_each_golden_scenario_is_recorded_so_that_it_conforms(path):
    for trace in golden_traces():
        record_trace(path, trace)
        audit = audit_recording(path)
        assert (audit.deviation, audit.tolerated_line) == (None, None)
        assert audit.compared_count == sum(isinstance(step, Call | Begin) for step in trace.steps)


def test_eight_threads_on_the_real_clock_raise_no_false_alarm(cli, path):
    def run_calls(seed):
        generator = random.Random(seed)
        for _ in range(1500):
            if generator.random() < 0.02:
                generator.choice([breaker.kill, breaker.resume, breaker.resume, breaker.resume])()
            with suppress(Skipped):
                permit = breaker.begin()
                time.sleep(0)
                permit.end(generator.choice(["ok", "fail", "fail", "abandon"]))

    saved_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with path.open("w") as file, ThreadPoolExecutor(8) as pool:
            breaker = Breaker(2, 0.0001003, probe_timeout=0.0000507, record=file)
            list(pool.map(run_calls, range(8)))
    finally:
        sys.setswitchinterval(saved_interval)
    code, out, _ = cli("audit", path)
    assert (code, "conforms" in out) == (0, True), out
    for seen in ("half_open", "retry_after", "abandon", '"kill"'):
        assert seen in path.read_text()


def test_a_deviation_gives_the_line_the_rule_and_the_steps_before(cli, path):
    skip = '{"at": %d, "op": "call", "outcome": "ok", "expect": {"admitted": false}}\n'
    path.write_text(HEADER + FAILS + 500 * (skip % 2) + skip % 5)
    code, out, _ = cli("audit", path)
    assert code == 1
    assert "line 503 breaks exact-cooldown-is-enough" in out
    assert "threshold-opens" in out  # 500 lines back, but it caused the deviation
    assert len(out.splitlines()) < 20


def test_a_wrong_time_left_is_a_deviation(cli, path):
    line = '{"at": 2, "op": "begin", "id": 1, "expect": {"admitted": false, "retry_after": 1}}\n'
    path.write_text(HEADER + FAILS + line)
    code, out, _ = cli("audit", path)
    assert (code, "line 3 breaks retry-after-is-time-left" in out) == (1, True)


def test_a_last_line_cut_anywhere_is_reported_and_the_rest_checked(cli, path):
    for length in range(1, len(FAILS) - 1):
        path.write_text(HEADER + FAILS + FAILS[:length])
        code, out, _ = cli("audit", path)
        assert (code, "line 3, the last, is cut short" in out) == (0, True)
        assert "conforms: 1 step " in out


def test_a_bom_crlf_and_blank_lines_change_nothing(cli, path):
    path.write_text(HEADER + FAILS)
    clean = cli("audit", path)
    path.write_text(f"\n{HEADER}\n{FAILS}\n", encoding="utf-8-sig", newline="\r\n")
    assert cli("audit", path) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the recording is empty"),
        (HEADER, "nothing was checked"),
        (FAILS, "line 1: "),
        (HEADER.replace('"format": 1', '"format": 4'), "format 4"),
        (HEADER + FAILS[:30] + "\n" + FAILS, "line 2: not JSON"),
        (HEADER + FAILS + FAILS.replace("1", "0"), "line 3: "),
        (HEADER + '{"at": 1, "op": "end", "id": 7, "outcome": "ok"}\n', "line 2: "),
        (HEADER + "x" * MAX_LINE_LENGTH, "line 2: longer than the limit"),
    ],
    ids=range(8),
)
def test_a_bad_recording_gets_exit_2_with_file_line_and_cause(cli, path, text, cause):
    path.write_text(text)
    code, _, err = cli("audit", path)
    assert (code, path.name in err, cause in err) == (2, True, True), err


def test_memory_does_not_grow_with_the_recording(path):
    def measure_peak(calls):
        with path.open("w") as file:
            breaker = Breaker(record=file)
            for _ in range(calls):
                breaker.call(int)
        tracemalloc.start()
        try:
            assert audit_recording(path).step_count == 2 * calls
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak(500) + 20_000 > measure_peak(10_000)


def test_an_integer_may_have_a_decimal_point_as_in_a_trace(cli, path):
    path.write_text(HEADER + FAILS.replace('"at": 1', '"at": 120.0'))
    assert cli("audit", path).code == 0
    path.write_text(HEADER + FAILS.replace('"at": 1', '"at": 120.5'))
    assert "line 2: at: Expected `int`, got `float`" in cli("audit", path).err


def test_a_recording_of_release_2_0_0_is_audited_to_its_end():
    audit = audit_recording(Path(__file__).parents[1] / "fixtures/2.0.0/audit-recording.jsonl")
    assert (audit.step_count, audit.compared_count, audit.deviation) == (44, 24, None)


def test_an_incomplete_recording_is_no_pass(cli, path):
    path.write_text(HEADER + FAILS + '{"incomplete": true}\n')
    code, _, err = cli("audit", path)
    assert (code, "is incomplete" in err) == (2, True)


TIME_WINDOW = {"threshold": 2, "cooldown": 5, "window_duration": 10, "bucket_duration": 5}


def write_answers(path, config, steps, breaker_class):
    """Writes a recording with the answers of a planted breaker."""
    lines, admitted_ids = [{"format": 3, "strict": True, "config": config}], set()
    for step, result in zip(steps, run(config, steps, breaker_class), strict=True):
        if result.get("admitted"):
            admitted_ids.add(step.get("id"))
        if step["op"] != "end" or step["id"] in admitted_ids:
            lines.append(step | {"expect": result})
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def build_calls(*times):
    return [{"at": at, "op": "call", "outcome": "fail"} for at in times]


@pytest.mark.parametrize(
    ("variant", "times"), [(LongestDuration, (4, 12, 12)), (ShortestDuration, (0, 8, 8))]
)
def test_a_difference_within_the_tolerance_is_inconclusive(cli, path, variant, times):
    write_answers(path, TIME_WINDOW, build_calls(*times), Plain)
    assert cli("audit", path).code == 0
    write_answers(path, TIME_WINDOW, build_calls(*times), variant)
    code, _, err = cli("audit", path)
    assert (code, "inconclusive: line 4 differs" in err) == (2, True)


@pytest.mark.parametrize("variant", [Plain, LongestDuration])
def test_a_deviation_after_an_ambiguous_evaluation_is_still_reported(cli, path, variant):
    fault = TIME_WINDOW_FAULTS["expiry is strict"]
    steps = [*build_calls(4, 12), {"at": 12, "op": "call", "outcome": "ok"}]
    steps += [{"at": 20, "op": "reset"}, *build_calls(20, 30, 30)]
    write_answers(path, TIME_WINDOW, steps, build_breaker(fault, base=variant))
    code, out, _ = cli("audit", path)
    assert (code, "line 8 breaks" in out) == (1, True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_bucket_alignment_is_reported_as_a_deviation(path, variant):
    generator, steps, in_flight, now = random.Random(0), [], [], 0
    for call_id in range(800):
        now += generator.randrange(3)
        if len(in_flight) > generator.randrange(8):
            outcome = generator.choice(["ok", "ok", "fail"])
            steps.append({"at": now, "op": "end", "id": in_flight.pop(0), "outcome": outcome})
        else:
            steps.append({"at": now, "op": "begin", "id": call_id})
            in_flight.append(call_id)
    config = TIME_WINDOW | {"min_calls": 4, "failure_percent": 50, "slow_call_duration": 7}
    write_answers(path, config, steps, variant)
    audit = audit_recording(path)
    assert (audit.deviation, audit.tolerated_line is None) == (None, variant in (Plain, Ring))
    assert audit.step_count == len(path.read_text().splitlines()) - 1


def test_a_time_window_needs_format_3(cli, path):
    path.write_text(json.dumps({"format": 2, "config": TIME_WINDOW}) + "\n" + FAILS)
    code, _, err = cli("audit", path)
    assert (code, 'write "format": 3' in err) == (2, True)
