"""`breaker-spec check`."""

import os
import shlex
import shutil
from argparse import Namespace
from contextlib import nullcontext
from hashlib import sha256
from pathlib import Path

from ..adapters.process import TIMEOUT, Process
from ..adapters.reference import REFERENCE
from ..baseline.entries import Baseline
from ..baseline.file import read_baseline
from ..findings.report import Report, Result
from ..model import files
from ..model.case import Case
from ..model.checked_trace import CheckedTrace
from ..model.errors import CannotJudge, escape_text
from ..model.wording import format_count
from ..reports.terminal import format_report
from ..run.checker import check_adapter
from .progress import show_progress
from .report_files import get_report_paths, invalidate_reports, write_error, write_reports
from .settings import parse_settings_options

SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".jar", ".sh"}


def main(args: Namespace) -> int:
    # However this run ends, even by SIGKILL, no report of an earlier run may remain.
    invalidate_reports(args.words[: -len(args.command) or None], "The check did not finish.")
    outputs = get_report_paths(args, inputs=[*args.traces, *filter(None, [args.known])])
    try:
        report = _run_check(args)
    except CannotJudge as error:
        write_error(outputs, str(error))
        raise
    write_reports(outputs, report)
    return report.exit_code


def _run_check(args: Namespace) -> Report:
    baseline = read_baseline(args.known) if args.known else Baseline()
    settings = parse_settings_options(args.settings)
    if not args.command:
        _reject_adapter_arguments(args)
    paths = files.expand_paths(args.traces or ([] if args.command else [files.GOLDEN]))
    cases, contradictions = _read_cases(paths)

    process = Process(args.command, args.timeout or TIMEOUT) if args.command else None
    with process or nullcontext(REFERENCE) as adapter, show_progress() as progress:
        report = check_adapter(
            adapter,
            cases if paths else None,
            settings=settings,
            baseline=baseline,
            seed=args.seed,
            deeper=args.deeper,
            progress=progress,
        )
    if contradictions and not cases:
        report.problems.clear()  # the contradictions say why nothing was checked
    report.results += contradictions

    for finding in report.findings:
        finding.rerun_command = shlex.join(["breaker-spec", *args.words])
    try:
        if args.save:
            _save_findings(report, args.save, args.command)
    finally:  # print the findings even if a file cannot be written
        if process or report.exit_code or report.count_results("unsupported"):
            print(format_report(report))
            if process and report.count_results("errored"):
                print(process.format_stderr().lstrip())
        else:
            traces = format_count(len(cases), "trace")
            steps = format_count(report.step_count, "step")
            print(f"The spec and the reference agree with {traces}, {steps}.")
    return report


def _reject_adapter_arguments(args: Namespace) -> None:
    hint = "give the adapter's command after --"
    if args.known or args.settings or args.seed or args.deeper:
        raise CannotJudge(f"--known, --settings, --seed and --deeper need an adapter; {hint}")
    for path in args.traces:
        if path.suffix in SCRIPT_SUFFIXES or (not os.path.lexists(path) and shutil.which(path)):
            raise CannotJudge(f"{escape_text(str(path))}: this is a program; {hint}")


def _read_cases(paths: list[Path]) -> tuple[list[Case], list[Result]]:
    """Returns the cases, and a failed result for each trace that the spec contradicts."""
    cases, contradictions = [], []
    for path in paths:
        for trace in files.load(path):
            with files.report_file_errors(path):
                case, contradiction = CheckedTrace.from_trace(trace)
            if contradiction:
                detail = f"{escape_text(str(path))}: {contradiction}"
                contradictions.append(Result("given", trace.name, "failed", detail))
            else:
                cases.append(case)
    return cases, contradictions


def _save_findings(report: Report, output_directory: Path, command: list[str]) -> None:
    for finding in report.deviations:
        text = files.format_trace(finding.to_trace())
        digest = sha256(text.encode()).hexdigest()[:6]  # so it never replaces another trace
        path = output_directory / f"{finding.rule.name}-{digest}.json"
        files.write_text(path, text)
        adapter = ["--", *command] if command else []
        finding.rerun_command = shlex.join(["breaker-spec", "check", str(path), *adapter])
