"""Checks the real libraries that `make peers` installs, and rewrites their tables in the docs.

It uses only what users get: the adapter protocol, and the output of `breaker-spec`.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from breaker_spec import RULES, SETTINGS

from .blocks import fill_block, format_table

ROOT = Path(__file__).parents[1]
ADAPTERS = Path("conformance/adapters/peers")
PAGE, README = Path("docs/libraries.md"), Path("README.md")
# Each is configured as close to the rules without options as possible, and accepts any settings.
LIBRARIES = {
    "pybreaker": "pybreaker_adapter.py",
    "circuitbreaker": "circuitbreaker_adapter.py",
    "purgatory": "purgatory_adapter.py",
    "aiobreaker": "aiobreaker_adapter.py",
    "interlock-cb": "interlock_cb_adapter.py",
    "cockatiel": "cockatiel_adapter.mjs",
    "opossum": "opossum_adapter.mjs",
    "go-resiliency": "go_resiliency_adapter_test.go",
}
# Each has a typical configuration, which its handshake declares.
CONFIGURED = {
    "interlock-cb with its defaults": "interlock_cb_defaults_adapter.py",
    "interlock-cb with a backoff": "interlock_cb_backoff_adapter.py",
    "interlock-cb with a time window and slow calls": "interlock_cb_time_window_adapter.py",
    "pybreaker with success_threshold": "pybreaker_success_threshold_adapter.py",
    "cockatiel with its count policy": "cockatiel_count_adapter.mjs",
    "cockatiel with its sampling policy": "cockatiel_sampling_adapter.mjs",
    "cockatiel with a backoff": "cockatiel_backoff_adapter.mjs",
    "opossum with its defaults": "opossum_defaults_adapter.mjs",
}
SOURCES = LIBRARIES | CONFIGURED
INFERENCE_CONFIG = {"threshold": 3, "cooldown": 60}  # sent to an adapter without settings
# Where a library does not behave as it is configured, `infer` must report the behavior.
EFFECTIVE_SETTINGS: dict[str, dict[str, int | None]] = {
    "purgatory": {"cooldown": 61},  # a strict comparison
    "opossum": {"threshold": 1, "window": 3, "min_calls": 3, "evaluate_on_success": 0},
    "go-resiliency": {"window_duration": 61},  # a longer pause clears the count
    "cockatiel with its count policy": {"failure_percent": 21},  # a strict comparison
    "opossum with its defaults": {"failure_percent": 51},
    # More than 20% of 30 calls is 7, and an idle gap of any length expires only one bucket.
    "cockatiel with its sampling policy": {
        "threshold": 7,
        "window": 10**9,
        "window_duration": None,
        "bucket_duration": 1,
    },
}
BASE_RULES = [rule.name for rule in RULES.values() if rule.level != "options"]
STATUSES = SAME, DIFFERS, NOT_CHECKED = "same", "differs", "not checked"

type Json = dict[str, Any]


class PeerResult(NamedTuple):
    title: str
    report: Json  # as `check --json` writes it
    output: str
    settings: Json | None  # from the handshake
    lesson_calls: str

    def get_status(self, rule: str) -> str:
        if any(finding["rule"] == rule for finding in self.report["findings"]):
            return DIFFERS
        # A rule is also excluded if its failures are reported under a more general one.
        is_checked = rule not in [*self.report["unchecked"], *self.report["steered_round"]]
        return SAME if is_checked else NOT_CHECKED

    def format_link(self, text: str, prefix: str = "../") -> str:
        return f"[{text}]({prefix}{ADAPTERS.as_posix()}/{SOURCES[self.title]})"


def get_command(title: str) -> list[str]:
    source = ROOT / ADAPTERS / SOURCES[title]
    return {
        ".py": [str(ROOT / ".peers/venv/bin/python"), str(source)],
        ".mjs": ["node", str(source)],
        ".go": [str(ROOT / ".peers/go-adapter")],
    }[source.suffix]


def run_adapter(command: list[str], request: str = "") -> list[str]:
    result = subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True)
    return result.stdout.splitlines()


def run_checker(title: str, arguments: Sequence[object], command: list[str]) -> tuple[Json, str]:
    """Returns the JSON report and the output of a `breaker-spec` command."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "report.json")
        words = [sys.executable, "-m", "breaker_conformance", *arguments, "--json", path, "--"]
        result = subprocess.run([*map(str, words), *command], capture_output=True, text=True)
        if result.returncode not in (0, 1) or not path.exists():
            sys.exit(f"{title}: {arguments[0]} was inconclusive:\n{result.stdout}{result.stderr}")
        return json.loads(path.read_text(encoding="utf-8")), result.stdout


def count_lesson_calls(command: list[str]) -> str:
    lesson = json.loads((ROOT / "traces/lesson.json").read_text(encoding="utf-8"))
    expected = [step.pop("expect")["admitted"] for step in lesson["steps"]]
    request = json.dumps({"config": lesson["config"], "steps": lesson["steps"]})
    reply = json.loads(run_adapter(command, request + "\n")[1])
    actual = [answer["admitted"] for answer in reply["results"]]
    has_other_steps = sum(actual) == sum(expected) and actual != expected
    return f"{sum(actual)}" + ", on other steps" * has_other_steps


def check_peer(title: str, command: list[str], *traces: Path) -> PeerResult:
    report, output = run_checker(title, ["check", *traces], command)
    [settings] = json.loads(run_adapter(command)[0]).get("settings", [None])
    lesson_calls = "" if settings else count_lesson_calls(command)
    return PeerResult(title, report, output, settings, lesson_calls)


def find_inference_errors(expected: Json, inference: Json) -> list[str]:
    """Lists each setting that `infer --json` neither found nor bounded correctly."""
    errors = []
    for name, setting in SETTINGS.items():
        value = expected.get(name, setting.default)
        actual = inference["settings"].get(name, setting.default)
        if value == actual:
            continue
        bounds = inference["ranges"].get(name)
        if not (bounds and value and bounds["minimum"] <= value <= (bounds["maximum"] or value)):
            errors.append(f"inferred {name}={actual}, expected {value}")
    return errors


def check_inference(result: PeerResult) -> list[str]:
    title, config = result.title, result.settings or INFERENCE_CONFIG
    argument = ",".join(f"{name}={value}" for name, value in config.items())
    inference, _ = run_checker(title, ["infer", "--settings", argument], get_command(title))
    errors = find_inference_errors(config | EFFECTIVE_SETTINGS.get(title, {}), inference)
    return [f"{title}: {error}" for error in errors]


def format_summary(results: list[PeerResult], prefix: str) -> str:
    rows = []
    for result in results:
        counts = Counter(map(result.get_status, BASE_RULES))
        link = result.format_link(result.report["adapter"], prefix)
        rows.append((link, result.lesson_calls, *(counts[status] for status in STATUSES)))
    return format_table(["library", "calls made of 20", "rules: same", DIFFERS, NOT_CHECKED], rows)


def format_rule_table(results: list[PeerResult]) -> str:
    rows = []
    for rule in BASE_RULES:
        statuses = [result.get_status(rule) for result in results]
        if DIFFERS in statuses:
            cells = {SAME: SAME, DIFFERS: f"**{DIFFERS}**", NOT_CHECKED: "-"}
            rows.append((f"`{rule}`", *map(cells.get, statuses)))
    return format_table(["rule", *(result.title for result in results)], rows)


def format_configured_table(results: list[PeerResult]) -> str:
    rows = []
    for result in results:
        statuses = {rule: result.get_status(rule) for rule in RULES}
        settings = ", ".join(f"{key}={value}" for key, value in (result.settings or {}).items())
        differing = ", ".join(f"`{rule}`" for rule in RULES if statuses[rule] == DIFFERS)
        same_count = Counter(statuses.values())[SAME]
        rows.append((result.format_link(result.title), settings, same_count, differing or "none"))
    return format_table(["configuration", "checked at", "rules: same", DIFFERS], rows)


def format_sample_finding(result: PeerResult, rule: str) -> str:
    """Returns one finding as `check` prints it, without the command that reruns it."""
    [finding] = re.findall(rf"(?m)^FAILED.* {rule}\b.*\n(?: .*\n|\n)+", result.output)
    return f"```text\n{re.sub(r'(?m)^ *Rerun.*\n', '', finding).strip()}\n```"


def build_blocks(results: dict[str, PeerResult]) -> dict[Path, dict[str, str]]:
    plain, configured = ([results[title] for title in group] for group in (LIBRARIES, CONFIGURED))
    return {
        PAGE: {
            "rules": format_rule_table(plain),
            "configured": format_configured_table(configured),
        },
        README: {
            "libraries": format_summary(plain, ""),
            "report": format_sample_finding(results["aiobreaker"], "stale-result-is-ignored"),
        },
    }


def main() -> None:
    results = {}
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(check_peer, SOURCES, map(get_command, SOURCES)):
            results[result.title] = result
            problems = "".join(f"; {problem}" for problem in result.report["problems"])
            count = len(result.report["findings"])
            print(f"{result.title} differs on {count} of the rules{problems}", flush=True)
        errors = [error for each in pool.map(check_inference, results.values()) for error in each]
    for page, blocks in build_blocks(results).items():
        old_text = text = (ROOT / page).read_text(encoding="utf-8")
        for name, body in blocks.items():
            text = fill_block(text, name, body)
        if text != old_text:
            (ROOT / page).write_text(text, encoding="utf-8")
            print(f"rewrote {page}")
    if errors:
        sys.exit("\n".join(errors))
    print("infer recovered the settings of every library")


if __name__ == "__main__":
    main()
