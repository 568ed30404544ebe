"""The check as an assertion, for a Python breaker's own test suite."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NoReturn
from unittest import SkipTest

from .adapters.protocol import Adapter, Settings, parse_settings
from .baseline.entries import Baseline
from .baseline.file import parse_waivers, read_baseline, write_baseline
from .model.checked_trace import CheckedTrace
from .model.trace import Trace
from .reports.terminal import format_pin_result, format_report
from .run.checker import check_adapter
from .run.pinning import pin_adapter
from .run.settings import RequestedSettings


def assert_conforms(
    adapter: Adapter,
    trace: Trace | None = None,
    *,
    known: Mapping[str, str] | os.PathLike[str] | str | None = None,
    seed: int = 0,
    settings: Settings | Literal["auto"] | None = None,
) -> None:
    """Checks one trace or, with none, all three sources.

    `known` is a file of known deviations, or maps rule names to reasons. With BREAKER_SPEC_PIN=1
    in the environment, the deviations are pinned into that file, and the test is skipped.

    `settings` is one config or a list of them, and the breaker is checked at only those. "auto"
    infers them. A trace that needs other settings, or a feature that the adapter lacks, skips the
    test.
    """
    __tracebackhide__ = True
    if isinstance(settings, str) and settings != "auto":
        raise ValueError(f'settings must be "auto", a mapping or a list, not {settings!r:.80}')
    requested: RequestedSettings = "auto" if isinstance(settings, str) else parse_settings(settings)
    if not isinstance(known, str | os.PathLike):
        baseline = parse_waivers(known or {})
    elif os.environ.get("BREAKER_SPEC_PIN") != "1":
        baseline = read_baseline(Path(known))
    elif trace is None:
        _pin_and_skip(adapter, Path(known), requested, seed)
    else:
        raise SkipTest("deviations are being pinned")
    cases = None
    if trace is not None:
        case, contradiction = CheckedTrace.from_trace(trace)
        if contradiction:
            raise AssertionError(f"{case.name}: {contradiction}")
        cases = [case]
    report = check_adapter(adapter, cases, settings=requested, baseline=baseline, seed=seed)
    if cases and report.count_results("unsupported"):
        raise SkipTest(next(each.detail for each in report.results if each.status == "unsupported"))
    if report.exit_code:
        raise AssertionError("\n" + format_report(report))


def _pin_and_skip(adapter: Adapter, path: Path, settings: RequestedSettings, seed: int) -> NoReturn:
    __tracebackhide__ = True
    old = read_baseline(path) if path.exists() else Baseline()
    report, new = pin_adapter(adapter, old, settings=settings, seed=seed or None)
    text = format_pin_result(report, old, new, path)
    if not new:
        raise AssertionError("\n" + text)
    write_baseline(path, new)
    print(text)
    raise SkipTest(f"pinned the deviations in {path}")
