"""The files of --junit, --json and --html. None overwrites an input or shows a stale pass."""

from argparse import ArgumentError, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..findings.report import Problem, Report
from ..model import files
from ..model.errors import CannotJudge, escape_text
from ..reports.html_report import format_html
from ..reports.json_report import format_json
from ..reports.junit import format_junit

type Outputs = Mapping[str, Path]  # by the name of the option

FORMATTERS = {"junit": format_junit, "json": format_json, "html": format_html}
REPORT_MARKERS = (
    b"<testsuite",
    b'"exit_code"',
    b"<title>breaker-spec",
)  # near the start of one


def get_report_paths(args: Namespace, inputs: Sequence[Path]) -> Outputs:
    outputs = {kind: path for kind in FORMATTERS if (path := getattr(args, kind, None))}
    for output in outputs.values():
        with files.report_file_errors(output):
            if output.is_file() and (
                _is_trace(output) or any(_contains_file(path, output) for path in inputs)
            ):
                raise CannotJudge(
                    f"{escape_text(str(output))}: a report would overwrite this input"
                )
    return outputs


def write_reports(outputs: Outputs, report: Report) -> None:
    try:
        for kind, path in outputs.items():
            files.write_text(path, FORMATTERS[kind](report))
    except CannotJudge as error:
        if not report.exit_code:
            write_error(outputs, str(error))
        raise


def write_error(outputs: Outputs, text: str) -> None:
    report = Report("the adapter", (), None, problems=[Problem("errored", "an error", text)])
    for kind, path in outputs.items():
        with suppress(CannotJudge):  # the first error is the one to report
            files.write_text(path, FORMATTERS[kind](report))


def invalidate_reports(words: Sequence[str], text: str) -> None:
    """Replaces the earlier reports that a command line names, however wrong the rest of it is."""
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    for kind in FORMATTERS:
        parser.add_argument(f"--{kind}", type=Path, nargs="?")
    with suppress(ArgumentError):
        named = vars(parser.parse_known_args(words)[0])
        write_error({kind: path for kind, path in named.items() if path and _is_report(path)}, text)


def _is_report(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # reading a pipe would block
            with path.open("rb") as file:
                head = file.read(2**16)
            return any(marker in head for marker in REPORT_MARKERS) and not _is_trace(path)
    return False


def _is_trace(path: Path) -> bool:
    """As in `check --json a.json b.json`, where both were meant to be checked."""
    with suppress(CannotJudge):
        return bool(files.load(path))
    return False


def _contains_file(given: Path, file: Path) -> bool:
    """Whether the file is this input or, if that is a directory, one of its traces."""
    if given.is_dir():
        return file.suffix.lower() == ".json" and file.parent.samefile(given)
    return given.exists() and file.samefile(given)
