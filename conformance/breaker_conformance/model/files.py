"""Reading and writing trace files, with errors that name the file, the step and the cause."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import msgspec

from .config import normalize_integer
from .errors import CannotJudge, escape_text
from .trace import FORMAT, Header, MalformedError, Step, StepValidator, Trace

GOLDEN = Path(__file__).parents[1] / "golden"
MAX_BYTES = 256 * 2**20

type Pairs = list[tuple[str, Any]]

_STEP_TYPES = {struct_type.__struct_config__.tag: struct_type for struct_type in get_args(Step)}
_CHOICES = {
    "op": "call, begin, end, kill or reset",
    "outcome": "ok, fail or abandon",
    "found": "closed, open or half_open",
}


@contextmanager
def report_file_errors(path: Path) -> Iterator[None]:
    """Converts an I/O, encoding or format error into a CannotJudge that names `path`."""
    try:
        yield
    except OSError as error:
        raise CannotJudge(f"{escape_text(str(path))}: {error.strerror or error}") from None
    except UnicodeError as error:
        raise CannotJudge(f"{escape_text(str(path))}: save it as UTF-8 ({error})") from None
    except MalformedError as error:
        raise CannotJudge(f"{escape_text(str(path))}: {escape_text(str(error), 500)}") from None


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytearray:
    data = bytearray()
    with path.open("rb") as file:
        while chunk := file.read(2**16):  # read(limit) would allocate `limit` bytes
            data += chunk
            if len(data) > limit:
                raise MalformedError(f"larger than the limit of {limit >> 20} MiB")
    return data


def write_text(path: Path, text: str) -> None:
    with report_file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def load(path: Path) -> list[Trace]:
    """Returns the traces in a file, which holds one trace or an array of them."""
    with report_file_errors(path):
        if path.suffix.lower() == ".jsonl":
            raise MalformedError("a .jsonl file is a recording; give it to `breaker-spec audit`")
        document = parse_json(_decode_text(read_bytes(path)), _build_step_or_object)
        if not isinstance(document, list):
            return [parse_trace(document, path.stem)]
        traces = []
        for number, item in enumerate(document, 1):
            try:
                traces.append(parse_trace(item, f"{path.stem}-{number}"))
            except MalformedError as error:
                raise MalformedError(f"trace {number}: {error}") from None
        return traces


def expand_paths(paths: Iterable[Path]) -> list[Path]:
    """Replaces each directory with the .json files in it."""
    expanded = []
    for path in paths:
        with report_file_errors(path):
            if not path.is_dir():
                expanded.append(path)
            elif children := sorted(p for p in path.iterdir() if p.suffix.lower() == ".json"):
                expanded += children
            else:
                raise MalformedError("no .json files in this directory")
    return expanded


def golden_traces() -> list[Trace]:
    return [trace for path in expand_paths([GOLDEN]) for trace in load(path)]


def parse_json(text: str, make_object: Callable[[Pairs], object] | None = None) -> Any:
    try:
        hook = make_object or _build_object
        return json.loads(text, object_pairs_hook=hook, parse_float=_parse_float)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise MalformedError(f"{where}: not JSON: {error.msg}") from None
    except RecursionError:
        raise MalformedError("nested too deeply to be a trace") from None
    except MalformedError:
        raise
    except ValueError:
        raise MalformedError("a number is too long") from None


def convert_document[H: Header](document: Any, struct_type: type[H]) -> H:
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise MalformedError(
            f"format {version} is newer than format {FORMAT}; upgrade breaker-spec"
        )
    try:
        return msgspec.convert(document, struct_type)
    except msgspec.ValidationError as error:
        raise MalformedError(format_decode_error(error)) from None


def format_decode_error(error: msgspec.DecodeError) -> str:
    """Rewords "cause - at `$.steps[0].op`" as "step 1: op: cause"."""
    cause, _, path = str(error).partition(" - at `$")
    location = re.sub(
        r"^\.steps\[(\d+)\]\.?", lambda m: f"step {int(m[1]) + 1}: ", path.rstrip("`")
    )
    location = location.strip(".: ")
    cause = cause.replace("Object contains unknown field", "unknown key")
    cause = cause.replace("Object missing required field", "missing key").replace("enum ", "")
    if choices := _CHOICES.get(re.split(r"[. ]", location)[-1]):
        cause += f"; use {choices}"
    return f"{location}: {cause}" if location else cause


def format_trace(trace: Trace) -> str:
    """Returns JSON with one step on each line."""
    header = msgspec.to_builtins(trace)
    steps = ",\n".join(f"  {json.dumps({'at': step['at']} | step)}" for step in header.pop("steps"))
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in header.items()]
    return "{" + ",\n ".join([*lines, f'"steps": [\n{steps}\n ]']) + "}\n"


def parse_trace(document: Any, default_name: str) -> Trace:
    trace = convert_document(document, Trace)
    validator = StepValidator(trace)
    for number, step in enumerate(trace.steps, 1):
        try:
            validator.check_step(step)
        except MalformedError as error:
            raise MalformedError(f"step {number}: {error}") from None
    return trace if trace.name else msgspec.structs.replace(trace, name=default_name)


def _decode_text(data: bytearray) -> str:
    return data.decode(json.detect_encoding(data), "surrogatepass")


def _build_step_or_object(pairs: Pairs) -> object:
    """Converts a step immediately, to save memory. `convert_document` reports a malformed one."""
    fields = _build_object(pairs)
    if "op" not in fields:
        return fields
    try:
        return msgspec.convert(fields, _STEP_TYPES[fields["op"]])
    except KeyError, TypeError, msgspec.ValidationError:
        return fields


def _parse_float(text: str) -> float:
    return normalize_integer(float(text))


def _build_object(pairs: Pairs) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        duplicate = next(a for a, b in pairwise(keys) if a == b)
        raise MalformedError(
            f"the key `{duplicate}` is given twice in the object with {fields!r:.80}"
        )
    return fields
