"""Whole runs of `breaker-spec`, small and large, as a Markdown table of wall-clock seconds."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.audit import write_recording
from benchmarks.timing import print_head, print_row
from breaker_conformance.model import files
from breaker_conformance.model.case import build_case
from breaker_conformance.model.lesson import CONFIG, generate_calls
from breaker_spec import Outcome

ADAPTERS = Path(__file__).parents[1] / "conformance/adapters"
COMMAND = [Path(sys.executable).with_name("breaker-spec")]
MIN_SINGLE_RUN_SECONDS = 1  # a shorter command is timed as the median of three runs
SIMPLE = "threshold=5,cooldown=60000"
LARGE = "threshold=1,cooldown=60000,window=100,min_calls=100,failure_percent=50,probes=10"
HUGE = "threshold=1,cooldown=60000,window=1000,min_calls=1000,failure_percent=50,probes=100"
SLOW_CALLS = f"{LARGE},slow_call_duration=60000,slow_call_percent=50"
POLLY = (
    "threshold=1,cooldown=5000,window_duration=30000,bucket_duration=3000,min_calls=100,"
    "failure_percent=10,evaluate_on_success=0"
)
OUTCOMES: list[Outcome] = ["ok", "fail"]

type Run = tuple[list[object], int]  # the command, and the exit code that it must give


def write_traces(directory: Path, trace_count: int, step_count: int) -> Path:
    random = Random(0)
    for number in range(trace_count):
        case = build_case(
            f"t{number}", CONFIG, generate_calls(random.choices(OUTCOMES, k=step_count))
        )
        files.write_text(directory / f"{number}.json", files.format_trace(case.to_trace()))
    return directory


def write_node_adapter(directory: Path, file: str, old: str, new: str) -> list[object]:
    shutil.copytree(ADAPTERS, directory, ignore=shutil.ignore_patterns("peers"))
    source = (directory / file).read_text()
    assert old in source
    (directory / file).write_text(source.replace(old, new))
    return ["node", directory / "adapter.mjs"]


def list_runs(scratch: Path) -> dict[str, Run]:
    def build_run(*words: object, code: int = 0) -> Run:
        return [*COMMAND, *words], code

    def build_check(*words: object, code: int = 0) -> Run:
        return build_run("check", *words, code=code)

    node = ["--", "node", ADAPTERS / "adapter.mjs"]
    python_basic = scratch / "adapter.py"
    python_basic.write_text((ADAPTERS / "adapter.py").read_text().replace("FEATURES +=", "_ ="))
    breaker = "example-breaker.mjs"
    basic = write_node_adapter(scratch / "basic", "adapter.mjs", "features.push", "void ")
    boundary = write_node_adapter(scratch / "boundary", breaker, "< openUntil", "<= openUntil")
    rare = write_node_adapter(scratch / "rare", breaker, "> window", "> Math.min(window, 64)")
    no_expiry = write_node_adapter(scratch / "no-expiry", breaker, ">= windowDuration", "< 0")
    no_slow = write_node_adapter(scratch / "no-slow", breaker, ">= slowCallDuration", "< 0")
    known, own_known = scratch / "known.toml", scratch / "own-known.toml"
    for step_count in (100_000, 1_000_000):
        write_recording(scratch / f"{step_count}.jsonl", 0.3, step_count)
    medium = write_traces(scratch / "medium", 1, 10_000)
    long = write_traces(scratch / "long", 1, 100_000)
    some_files = write_traces(scratch / "some", 1000, 20)
    many_files = write_traces(scratch / "many", 10_000, 20)
    return {
        "Python alone, for comparison": ([sys.executable, "-c", ""], 0),
        "`--help`": build_run("--help"),
        "`lesson`": build_run("lesson"),
        "`run`, 20 outcomes": build_run("run", "10" * 10),
        "`run`, a trace of 10,000 steps": build_run("run", medium / "0.json"),
        "`run`, a trace of 100,000 steps": build_run("run", long / "0.json"),
        "`check`, the golden traces": build_check(),
        "`check`, 1,000 files of 20 steps": build_check(some_files),
        "`check`, 10,000 files of 20 steps": build_check(many_files),
        "`check`, a trace of 10,000 steps": build_check(medium),
        "`check`, a trace of 100,000 steps": build_check(long),
        "`check`, the Python adapter without options": build_check(
            "--", sys.executable, python_basic
        ),
        "`check`, the Python adapter": build_check("--", sys.executable, ADAPTERS / "adapter.py"),
        "`check`, the Node adapter without options": build_check("--", *basic),
        "`check`, the Node adapter": build_check(*node),
        "the same, with `--deeper 1`": build_check("--deeper", 1, *node),
        "the same, at threshold 5 and cooldown 60,000": build_check("--settings", SIMPLE, *node),
        "the same, at a window of 100 and 10 probes": build_check("--settings", LARGE, *node),
        "the same, at a window of 1,000 and 100 probes": build_check("--settings", HUGE, *node),
        "the same, at Polly's defaults": build_check("--settings", POLLY, *node),
        "the same, failing there": build_check("--settings", POLLY, "--", *no_expiry, code=1),
        "the same, failing at slow calls in a window of 100": build_check(
            "--settings", SLOW_CALLS, "--", *no_slow, code=1
        ),
        "the same, failing at the cooldown's boundary": build_check("--", *boundary, code=1),
        "the same, failing only at a window above 64": build_check("--", *rare, code=1),
        "`pin`, the fault at the boundary, at threshold 5": build_run(
            "pin", own_known, "--settings", SIMPLE, "--", *boundary
        ),
        "`check --known`, at threshold 5": build_check("--known", own_known, "--", *boundary),
        "`pin`, the same fault, at any settings": build_run("pin", known, "--", *boundary),
        "`check --known`, at any settings": build_check("--known", known, "--", *boundary),
        "`infer`, at threshold 5": build_run("infer", "--settings", SIMPLE, *node),
        "`infer`, at Polly's defaults": build_run("infer", "--settings", POLLY, *node),
        "`infer`, at a window of 100": build_run("infer", "--settings", LARGE, *node),
        "`infer`, at a window of 1,000": build_run("infer", "--settings", HUGE, *node),
        "`audit`, 100,000 steps": build_run("audit", scratch / "100000.jsonl"),
        "`audit`, 1,000,000 steps": build_run("audit", scratch / "1000000.jsonl"),
        "`simulate`, an hour at 10 calls a second": build_run("simulate"),
        "`simulate`, an hour at 100 calls a second": build_run("simulate", "--rps", 100),
        "`export`": build_run("export", scratch / "export"),
        "`export --deeper 1`": build_run("export", scratch / "deeper", "--deeper", 1),
    }


def measure_run(run: Run) -> float:
    command, expected_code = run
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode != expected_code:
        sys.exit(f"{command} gave exit {process.returncode}:\n{process.stdout}{process.stderr}")
    return time.perf_counter() - start_time


def main() -> None:
    if not shutil.which("node"):
        print("\nThe commands were not timed: that needs Node.js on PATH.")
        return
    print_head("`breaker-spec`", "seconds")
    with TemporaryDirectory() as scratch:
        for name, run in list_runs(Path(scratch)).items():
            seconds = measure_run(run)
            if seconds < MIN_SINGLE_RUN_SECONDS:
                seconds = median([seconds, measure_run(run), measure_run(run)])
            print_row(name, f"{seconds:.2f}")


if __name__ == "__main__":
    main()
