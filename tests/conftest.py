"""Hypothesis profiles, the command as a fixture, and the summary of `make verify`."""

import os
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from breaker_conformance.cli.main import main
from tests.clock import Clock

# The deadline and the health check `too_slow` measure wall time, which a loaded machine inflates.
UNTIMED = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow], database=None)
settings.register_profile("verify", UNTIMED, derandomize=True, max_examples=150)
settings.register_profile("fuzz", UNTIMED, derandomize=False, max_examples=5000, print_blob=True)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "verify"))


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def run_command(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return CommandResult(code, *capsys.readouterr())

    return run_command


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def evidence(record_property):
    """Records one line for the summary, which is printed only if every test passed."""
    return lambda line: record_property("evidence", line)


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left running one alone."""
    items.sort(key=lambda item: item.path.parent.name not in ("proof", "spec"))


def pytest_terminal_summary(terminalreporter, exitstatus):
    reasons = Counter(test.longrepr[-1] for test in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")
    passed = terminalreporter.stats.get("passed", [])
    lines = [line for test in passed for key, line in test.user_properties if key == "evidence"]
    if lines and exitstatus == 0:
        terminalreporter.section("evidence")
        for line in sorted(lines):
            terminalreporter.line(line)
