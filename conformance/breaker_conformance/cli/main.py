"""The `breaker-spec` command line. Each command's code is imported only when it runs."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
lazy import logging
lazy import traceback

from ..model.errors import CannotJudge
from . import simulate
lazy from .report_files import invalidate_reports

EXIT_CODES = "exit code: 0 conforms, 1 a deviation, 2 inconclusive"
ADAPTER_COMMANDS = ("check", "pin", "infer")  # these take an adapter's command after --
SETTINGS_METAVAR = "KEY=VALUE,..."

type AddArgument = Callable[..., object]


def build_integer_parser(minimum: int, maximum: int = 2**52) -> Callable[[str], int]:
    def integer(text: str) -> int:  # argparse shows this name in its error message
        if not minimum <= int(text) <= maximum:
            raise argparse.ArgumentTypeError(f"must be from {minimum} to {maximum}, not {text}")
        return int(text)

    return integer


def seconds(text: str) -> float:  # argparse shows this name in its error message
    if not 0 < float(text) <= 86_400:  # NaN fails this too
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 86400, not {text}")
    return float(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="breaker-spec",
        description="The circuit-breaker rules: see them run, test against them.",
    )
    parser.add_argument("--version", action="version", version="%(prog)s 3.0.0")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    non_negative = build_integer_parser(0)

    def add_command(name: str, description: str, **options: Any) -> AddArgument:
        command = commands.add_parser(name, help=description, description=description, **options)
        return command.add_argument

    add = add_command("lesson", "the example of 20 calls, computed by the spec")
    add("--lang", type=str.lower, choices=["en", "de", "fr"], default="en")

    add = add_command("run", "your own outcomes or a trace, step by step, with each step's rule")
    add("what", nargs="+", metavar="OUTCOMES|TRACE", help="1,1,0,0 or ok,fail,abandon, or a file")
    add("--threshold", type=build_integer_parser(1), metavar="N", help="default 3")
    add("--cooldown", type=non_negative, metavar="TICKS", help="default 4; call i is at tick i")
    add("--settings", metavar=SETTINGS_METAVAR, help="any settings, as window=10,probes=2")
    add("--kill", metavar="STEPS", help="the calls with the kill switch on, as 9,10 or 9-12")

    add = add_command(
        "check",
        "traces against the spec and the reference or, after --, against your adapter",
        usage="%(prog)s [TRACE...] [options] [-- COMMAND...]",
        epilog=EXIT_CODES,
    )
    add("traces", nargs="*", type=Path, metavar="TRACE", help="files or directories; default: ours")
    add("--known", type=Path, metavar="FILE", help="your known deviations, as `pin` writes them")
    add("--save", type=Path, metavar="DIR", help="write each finding there as a trace")
    for name, kind in (("junit", "JUnit XML"), ("json", "JSON"), ("html", "one HTML page")):
        add(f"--{name}", type=Path, metavar="FILE", help=f"write the report as {kind}")
    add("--seed", type=non_negative, default=0, metavar="N", help="search other traces; default 0")
    _add_suite_options(add, default_depth=0, allow_auto=True)
    _add_timeout_option(add)

    add = add_command(
        "pin",
        "record how your breaker deviates, so that `check --known` accepts exactly that",
        usage="%(prog)s FILE [options] -- COMMAND...",
    )
    add("file", type=Path, metavar="FILE", help="the TOML file to write; its reasons are kept")
    add("--reason", metavar="TEXT", help="for each deviation that has none yet")
    add("--seed", type=non_negative, metavar="N", help="default: the file's, or 0")
    _add_suite_options(add, default_depth=None, allow_auto=True)
    _add_timeout_option(add)

    add = add_command(
        "infer",
        "the settings that describe your breaker, as a value for --settings",
        usage="%(prog)s [options] -- COMMAND...",
    )
    add("--settings", default="", metavar=SETTINGS_METAVAR, help="the config to send the adapter")
    add("--json", type=Path, metavar="FILE", help="write the settings and the notes as JSON")
    _add_timeout_option(add)

    add = add_command("export", "write the golden and the complete suite as JSON, for your tests")
    add("output_directory", type=Path, metavar="DIR")
    add("--features", metavar="LIST", help="those of your breaker, as a,b or none; default: all")
    _add_suite_options(add, default_depth=0, allow_auto=False)

    add = add_command("audit", "a live breaker's recording against the spec", epilog=EXIT_CODES)
    add("recording", type=Path, metavar="RECORDING")

    add = add_command("simulate", "your traffic through each of several settings; times in seconds")
    simulate.add_flags(add, seed=non_negative)
    return parser


def _add_suite_options(add: AddArgument, default_depth: int | None, allow_auto: bool) -> None:
    text = "only at these settings, as threshold=5,cooldown=60000; can be repeated"
    text += "; `auto` infers them" if allow_auto else ""
    add("--settings", action="append", default=[], metavar=SETTINGS_METAVAR, help=text)
    text = "let the complete suite allow for N more extra states"
    add("--deeper", type=build_integer_parser(0, 3), default=default_depth, metavar="N", help=text)


def _add_timeout_option(add: AddArgument) -> None:
    add("--timeout", type=seconds, metavar="SECONDS", help="for each adapter line; default 10")


def _parse_arguments(words: list[str], split_index: int) -> argparse.Namespace:
    parser = build_parser()
    args, extra = parser.parse_known_args(words[:split_index])
    if args.name == "check" and not any(word.startswith("-") for word in extra):
        args.traces += map(Path, extra)  # argparse stops collecting them at the first option
    elif extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if split_index == len(words) - 1:
        parser.error("give the adapter's command after --")
    args.words, args.command = words, words[split_index + 1 :]
    return args


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    has_adapter = "--" in words and words[0] in ADAPTER_COMMANDS
    split_index = words.index("--") if has_adapter else len(words)
    try:
        args = _parse_arguments(words, split_index)
    except SystemExit as stop:
        if stop.code and words[:1] == ["check"]:
            invalidate_reports(words[:split_index], "The command line was not understood.")
        raise
    if argv is None:
        _configure_process()
        if args.name in ("check", "simulate"):
            logging.disable(logging.WARNING)  # a log record for each opening only costs time
    try:
        code: int = import_module(f"{__package__}.{args.name}").main(args)
        sys.stdout.flush()
    except CannotJudge as error:
        print(f"breaker-spec: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        print("breaker-spec: out of memory", file=sys.stderr)
        return 2
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit would flush again
        if isinstance(error, BrokenPipeError):
            return 141
        print(f"breaker-spec: {error}", file=sys.stderr)
        return 2
    except Exception:  # Python would exit with 1, which means a deviation
        traceback.print_exc()
        return 2
    return code


def _configure_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Exit through the `with` blocks, so that the adapter is stopped too.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
