"""A malformed trace gives exit 2 with the file, the position and the cause."""

import json
import tracemalloc

import pytest

from breaker_conformance import CannotJudge
from breaker_conformance.model import files

CONFIG = {"threshold": 1, "cooldown": 4}
FAIL = {"at": 5, "op": "call", "outcome": "fail", "expect": {"admitted": True}}
BEGIN = {"at": 6, "op": "begin", "id": 1}
END = {"at": 7, "op": "end", "id": 1, "outcome": "ok"}


def build_trace(*steps, **changes):
    return json.dumps({"format": 1, "config": CONFIG, "steps": [FAIL, *steps]} | changes, indent=1)


MALFORMED = {
    "unknown key `colour`": build_trace(colour="red"),
    "step 2: unknown key `when`": build_trace(FAIL | {"when": 1}),
    "step 2: op: Invalid value 'wait'; use call, begin, end, kill or reset": build_trace(
        FAIL | {"op": "wait"}
    ),
    "step 2: outcome: Invalid value 'OK'; use ok, fail or": build_trace(FAIL | {"outcome": "OK"}),
    "step 2: at: Expected `int`, got `float`": build_trace(FAIL | {"at": 5.5}),
    "step 2: time goes back, from 5 to 4": build_trace(FAIL | {"at": 4}),
    "step 2: the time 9007199254740990 plus a setting": build_trace(FAIL | {"at": 2**53 - 2}),
    "step 2: the end of id 1 has no admitted begin": build_trace(END),
    "step 3: the end of id 1 has no admitted begin: it was skipped": build_trace(BEGIN, END),
    "step 4: the end of id 1 has no admitted begin": build_trace(
        *(step | {"at": 20} for step in (BEGIN, END, END))
    ),
    "step 3: begin ids must increase": build_trace(BEGIN, BEGIN),
    "config.threshold: Expected `int` >= 1": build_trace(config=CONFIG | {"threshold": 0}),
    "config: missing key `cooldown`": build_trace(config={"threshold": 1}),
    "format 4 is newer than format 3": build_trace(format=4, novelty=True),
    "config: `window` is an option, which format 1 lacks": build_trace(
        config=CONFIG | {"window": 5}
    ),
    'config: `window_duration` is an option, which format 2 lacks; write "format": 3': build_trace(
        format=2, config=CONFIG | {"window_duration": 5}
    ),
    "step 2: `wait` is an option, which format 1 lacks": build_trace(FAIL | {"wait": 0}),
    "step 2: `reset` is an option, which format 1 lacks": build_trace({"at": 5, "op": "reset"}),
    "config: min_calls needs window": build_trace(format=2, config=CONFIG | {"min_calls": 1}),
    "config: margin 1 cannot be combined with window": build_trace(
        format=2, config=CONFIG | {"margin": 1, "window": 2}
    ),
    "step 2: `wait` goes only with the outcome fail": build_trace(
        FAIL | {"outcome": "ok", "wait": 1}, format=2
    ),
    "step 2: the time 5 plus its wait": build_trace(FAIL | {"wait": 2**53 - 5}, format=2),
    "the key `format` is given twice": '{"format": 1, "format": 1}',
    "line 1, column 14: not JSON": '{"format": 1,,',
    "line 1, column 1: not JSON": "",
    "nested too deeply": "[" * 1_000_000,
    "a number is too long": "9" * 5000,
    "trace 2: missing key `format`": f"[{build_trace()}, {{}}]",
}


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("cause", MALFORMED)
def test_it_names_file_position_and_cause(cli, tmp_path, command, cause):
    (path := tmp_path / "bad.json").write_text(MALFORMED[cause])
    code, out, err = cli(command, path)
    assert (code, out) == (2, "")
    assert err.startswith(f"breaker-spec: {path}: {cause}")


def test_a_missing_file_an_empty_directory_and_a_recording(cli, tmp_path):
    assert "gone.json: No such file" in cli("check", tmp_path / "gone.json").err
    assert "no .json files" in cli("check", tmp_path).err
    assert "breaker-spec audit" in cli("check", tmp_path / "live.jsonl").err


def test_a_file_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "big.json").write_text(" " * (2**20 + 1))
    with pytest.raises(CannotJudge, match="limit of 1 MiB"), files.report_file_errors(path):
        files.read_bytes(path, 2**20)


@pytest.mark.parametrize("steps", [1, 10_000])
def test_memory_follows_the_input(cli, tmp_path, steps):
    calls = [FAIL | {"at": at, "outcome": "ok"} for at in range(10, 10 + steps)]
    (path := tmp_path / "long.json").write_text(
        build_trace(*calls).replace("\n", "").replace("  ", "")
    )
    assert cli("check", path).code == 0  # and what it imports is not counted
    tracemalloc.start()
    try:
        cli("check", path)
        assert tracemalloc.get_traced_memory()[1] < 2**19 + 400 * steps
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("error", [MemoryError, RuntimeError])
def test_an_internal_error_is_not_reported_as_a_deviation(cli, monkeypatch, error):
    def fail(path):
        raise error

    monkeypatch.setattr(files, "load", fail)
    assert cli("check").code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (clean := tmp_path / "a.json").write_text(build_trace(name="a"))
    (saved := tmp_path / "B.JSON").write_text(
        f"\n{build_trace(name='a')}\n\n", encoding, newline="\r\n"
    )
    assert files.load(saved) == files.load(clean)
    assert files.expand_paths([tmp_path]) == [saved, clean]


def test_a_wrong_expectation_is_a_deviation_and_names_the_rule(cli, tmp_path):
    (path := tmp_path / "wrong.json").write_text(build_trace(FAIL | {"at": 6}))
    code, out, _ = cli("check", path)
    assert code == 1
    assert f"{path}: step 2 (call fail at 6) contradicts the spec" in out
    assert "cooldown-skips: An open breaker skips" in out


def test_a_trace_that_expects_nothing_is_no_pass(cli, tmp_path):
    (path := tmp_path / "idle.json").write_text(build_trace(steps=[BEGIN]))
    code, out, _ = cli("check", path)
    assert code == 2
    assert "nothing was checked" in out


def test_what_is_written_is_read_back(tmp_path):
    for golden in files.golden_traces():
        files.write_text(tmp_path / "copy.json", files.format_trace(golden))
        assert files.load(tmp_path / "copy.json") == [golden]


def test_an_integer_may_have_a_decimal_point(cli, tmp_path):
    (path := tmp_path / "trace.json").write_text(
        '{"format": 1.0, "config": {"threshold": 1.0, "cooldown": 4e0}, "steps": ['
        '{"at": 0.0, "op": "call", "outcome": "fail"},'
        '{"at": 1.0, "op": "call", "outcome": "ok", "expect": {"retry_after": 3.0}}]}'
    )
    assert cli("check", path).code == 0
