"""The `breaker-assistant` command."""

import argparse
import codecs
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import NoReturn

from ._breaker_file import BreakerFile
from ._model import LIMIT_FIELDS, Model
from ._notices import NOTICES
from ._question import MAX_CHARACTERS
from ._saved import SavedAnswers
from ._switch import KillSwitch
from ._terminal import escape_line, escape_text, format_local_time
lazy from ._answer import Answer
lazy from ._assistant import Assistant
lazy from ._fallback import build_rejection
lazy from ._reasons import NoAnswer

MAX_LINE_BYTES = 4 * MAX_CHARACTERS  # bytes, at UTF-8's widest


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes once more
        return 141
    except (OSError, ValueError) as error:
        _print_error(str(error))
        return 2


def _run_ask(args: argparse.Namespace) -> int:
    model = Model.from_env(
        max_tokens=args.max_tokens,
        deadline=args.deadline,
        limit_field=args.limit_field,
        extra_body=args.extra_body,
    )
    breakers = BreakerFile()
    if model.url:
        breakers.create()
    assistant = Assistant(
        model,
        store=breakers.url if model.url else None,
        lag=0,  # a run is too short to gain from a cache
        threshold=args.threshold,
        cooldown=args.cooldown,
        language=args.lang,
        saved=not args.no_save,
    )
    questions = [(f"question {number}", text) for number, text in enumerate(args.question, 1)]
    if len(questions) > 2 and all(len(text.split()) == 1 for text in args.question):
        _print_error("each argument is a question of its own; put a sentence in quotes")
    exit_code = 0
    for position, text in questions or _read_stdin_lines():
        items: Iterable[str | Answer]
        try:
            if args.stream:
                items = assistant.stream(text, scope=args.scope, sample=args.sample)
            else:
                items = [assistant.ask(text, scope=args.scope, sample=args.sample)]
        except ValueError as error:
            _print_error(f"{position}: {error}")
            exit_code = 2
            # A program that waits for one answer to each question still gets one.
            items = (
                [build_rejection(NoAnswer("bad_request", str(error)), args.lang)]
                if args.json
                else []
            )
        (_print_json if args.json else _print_answer)(items)
    return exit_code


def _read_stdin_lines() -> Iterator[tuple[str, str]]:
    if sys.stdin is None:
        raise ValueError("no question was given, and stdin is closed")
    reads = iter(lambda: sys.stdin.buffer.readline(MAX_LINE_BYTES + 1), b"")
    for number, line in enumerate((line for read in reads for line in _split_lines(read)), 1):
        position = f"stdin line {number}"
        if len(line) > MAX_LINE_BYTES:
            raise ValueError(
                f"{position}: the question is longer than {MAX_CHARACTERS:,} characters"
            )
        if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError("stdin is UTF-16, and must be UTF-8")
        if text := line.decode("utf-8-sig", "surrogateescape").strip():
            yield position, text


def _split_lines(read: bytes) -> list[bytes]:
    """A carriage return ends a line too. What was read only in part stays whole, to be refused."""
    return read.splitlines() if len(read) <= MAX_LINE_BYTES else [read]


def _print_json(items: Iterable[str | Answer]) -> None:
    for item in items:
        if isinstance(item, Answer):
            print(json.dumps(asdict(item), default=datetime.isoformat), flush=True)


def _print_answer(items: Iterable[str | Answer]) -> None:
    streamed = False
    for item in items:
        if isinstance(item, str):
            _print_text(item, end="")
            streamed = True
        elif streamed and item.source == "model":
            _print_text(f"\n{item.label}")
        else:
            if streamed:
                _print_text("\n[the text above is incomplete, and is not an answer]")
            _print_text(str(item))


def _run_kill(args: argparse.Namespace) -> int:
    switch = KillSwitch()
    try:
        switch.kill(args.reason, allow_saved=args.allow_saved)
    except OSError as error:
        effect = "it counts as on nevertheless" if switch.read() else "it is still OFF"
        raise OSError(f"cannot write {switch.path}: {error.strerror}; {effect}") from None
    _print_switch()
    return 0


def _run_resume(args: argparse.Namespace) -> int:
    KillSwitch().resume()
    _print_switch()
    return 0


def _run_status(args: argparse.Namespace) -> int:
    _print_switch()
    for line in BreakerFile().format_statuses():
        _print_text(escape_line(line))
    return 0


def _print_switch() -> None:
    switch = KillSwitch()
    if kill := switch.read():
        _print_text(
            "kill switch: on" + (f" since {format_local_time(kill.since)}" if kill.since else "")
        )
        _print_text(f"reason: {escape_line(kill.reason) or 'none given'}")
        _print_text(f"saved answers: {'allowed' if kill.allow_saved else 'withheld'}")
    else:
        _print_text("kill switch: off")
    _print_text(f"home: {switch.path.parent}")


def _run_forget(args: argparse.Namespace) -> int:
    saved = SavedAnswers()
    saved.forget()
    _print_text(f"no saved answers are left in {saved.path.parent}")
    return 0


def _print_text(text: str, end: str = "\n") -> None:
    print(escape_text(text), end=end, flush=True)


def _print_error(message: str) -> None:
    print(f"breaker-assistant: {escape_text(message)}", file=sys.stderr)


def _parse_json_object(text: str) -> object:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"not JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('not a JSON object, such as {"temperature": 0}')
    return value


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_text(message))


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="breaker-assistant",
        description="Ask a model through a circuit breaker, with a labeled fallback.",
        epilog="AI_URL, AI_KEY and AI_MODEL name the model. Saved answers, breakers and the kill "
        "switch are kept in BREAKER_ASSISTANT_HOME (default: your data directory).",
    )
    parser.add_argument("--version", action="version", version="%(prog)s 3.0.0")
    add = parser.add_subparsers(required=True, metavar="COMMAND").add_parser

    ask = add("ask", help="answer questions, through a breaker that all runs share")
    ask.set_defaults(run=_run_ask)
    ask.add_argument(
        "question",
        nargs="*",
        metavar="QUESTION",
        help="each argument is one question; with none, each line of stdin is",
    )
    ask.add_argument("--json", action="store_true", help="print one JSON object per answer")
    ask.add_argument("--stream", action="store_true", help="show the model's text as it comes")
    ask.add_argument("--sample", metavar="TEXT", help="a recorded answer to fall back on")
    ask.add_argument("--scope", default="", help="whose saved answers to use, such as a user id")
    ask.add_argument("--no-save", action="store_true", help="neither save answers nor serve any")
    ask.add_argument("--lang", choices=NOTICES, default="en", help="the language of notices")
    for flag, kind, default, unit, meaning in (
        ("--max-tokens", int, Model.max_tokens, "N", "the longest answer"),
        ("--deadline", float, Model.deadline, "SECONDS", "time for a whole call"),
        ("--threshold", int, 3, "N", "consecutive failures that open the breaker"),
        ("--cooldown", float, 30, "SECONDS", "time until it lets a probe through"),
    ):
        ask.add_argument(
            flag, type=kind, default=default, metavar=unit, help=f"{meaning} (default {default})"
        )
    ask.add_argument(
        "--limit-field",
        choices=LIMIT_FIELDS,
        default="",
        help="what the server calls the token limit (default: detected)",
    )
    ask.add_argument(
        "--extra-body",
        type=_parse_json_object,
        default={},
        metavar="JSON",
        help="""further fields of each request, such as '{"temperature": 0}'""",
    )

    kill = add("kill", help="stop calls to the model, in every process")
    kill.set_defaults(run=_run_kill)
    kill.add_argument("--reason", default="", metavar="TEXT", help="why; status shows it")
    kill.add_argument("--allow-saved", action="store_true", help="go on serving saved answers")

    add("resume", help="lift the kill switch").set_defaults(run=_run_resume)
    add("status", help="show the kill switch, and each model's breaker").set_defaults(
        run=_run_status
    )
    add("forget", help="delete every saved answer").set_defaults(run=_run_forget)
    return parser
