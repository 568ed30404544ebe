"""The Go adapter and the node:test runner pass as shipped, and fail on a planted fault."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from breaker_conformance import golden_traces

ROOT = Path(__file__).parents[2]
ADAPTERS = ROOT / "conformance/adapters"
needs_go = pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")


def replace_in_file(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def build_go_adapter(directory, *replacement):
    shutil.copytree(ADAPTERS / "go", directory, dirs_exist_ok=True)
    if replacement:
        replace_in_file(directory / "breaker.go", *replacement)
    subprocess.run(["go", "build", "-trimpath", "-o", "adapter", "."], cwd=directory, check=True)
    return directory / "adapter"


@needs_go
@pytest.mark.parametrize(
    "traces",
    [pytest.param([ROOT / "traces"], id="golden"), pytest.param([], marks=pytest.mark.slow)],
)
def test_the_go_adapter_conforms(cli, tmp_path, traces):
    assert cli("check", *traces, "--", build_go_adapter(tmp_path)).code == 0


@needs_go
def test_the_go_adapter_fails_if_stale_results_count(cli, tmp_path):
    adapter = build_go_adapter(tmp_path, "generation == b.generation", "generation >= 0")
    code, output, _ = cli("check", ROOT / "traces/stale-failure-while-open.json", "--", adapter)
    assert (code, "FAILED stale-result-is-ignored" in output) == (1, True)


@pytest.fixture
def run_golden_tests(tmp_path):
    """Runs a copy of the runner. Returns its exit code, and the names that passed and failed."""
    for path in ADAPTERS.glob("*.mjs"):
        shutil.copy(path, tmp_path)

    def run(known_failures=None, traces=ROOT / "traces"):
        environment = os.environ | {"TRACES": str(traces)}
        if known_failures is not None:
            (tmp_path / "known.txt").write_text("\r\n".join(known_failures), encoding="utf-8-sig")
            environment["KNOWN_FAILURES"] = "known.txt"
        command = [
            "node",
            "--test",
            "--test-isolation=none",
            "--test-reporter=tap",
            "golden.test.mjs",
        ]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        passed = set(re.findall(r"(?m)^ok \d+ - ([\w-]+)$", result.stdout))
        return (
            result.returncode,
            passed,
            set(re.findall(r"(?m)^not ok \d+ - ([\w-]+)", result.stdout)),
        )

    return run


@needs_node
def test_the_node_runner_passes_every_golden_trace(run_golden_tests):
    assert run_golden_tests() == (0, {trace.name for trace in golden_traces()}, set())


@needs_node
def test_the_node_runner_accepts_exactly_the_known_failures(run_golden_tests, tmp_path):
    breaker = tmp_path / "example-breaker.mjs"
    replace_in_file(
        breaker, "if (this.killed) return {};", "if (this.killed) return { retryAfter: 1 };"
    )
    code, _, failed = run_golden_tests()
    assert code == 1
    assert "retry-after-not-while-killed" in failed  # only `strict` excludes that retry_after
    known_failures = [f"{name}  # on purpose" for name in failed]
    assert run_golden_tests(known_failures)[0] == 0
    assert run_golden_tests([*known_failures, "threshold-one"])[::2] == (1, {"threshold-one"})
    assert run_golden_tests([*known_failures, "no-such-trace"])[0] == 1


@needs_node
def test_the_node_runner_fails_without_traces(run_golden_tests, tmp_path):
    assert run_golden_tests(traces=tmp_path)[0] == 1


@needs_node
@pytest.mark.slow
def test_the_node_runner_reads_an_export(run_golden_tests, cli, tmp_path):
    assert cli("export", tmp_path / "export", "--settings", "threshold=2,cooldown=10").code == 0
    code, passed, _ = run_golden_tests(traces=tmp_path / "export")
    assert (code, len(passed) > 20) == (0, True)
