from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..adapters.protocol import ProtocolError, parse_features
from ..generate.complete import Suite, select_scopes
from ..generate.search import Search
from ..model import files
from ..model.errors import CannotJudge
from ..model.oracle import get_required_keys
from ..model.trace import FEATURES, Trace, get_missing_features
from ..model.wording import format_count
from .settings import parse_settings


def main(args: Namespace) -> int:
    names = FEATURES if args.features is None else args.features.lower().replace(",", " ").split()
    try:
        features = parse_features(name for name in names if name != "none")
    except ProtocolError as error:
        raise CannotJudge(f"--features: {error}") from None
    settings = list(dict.fromkeys(map(parse_settings, args.settings)))
    golden = (
        trace
        for trace in files.golden_traces()
        if (not settings or trace.config in settings)
        and not get_missing_features(trace.config, trace.steps, features, bool(settings))
    )
    complete = (
        case.to_trace()
        for scope in select_scopes(features, args.deeper, settings)
        for case in Suite(scope, features, get_required_keys(features))
    )
    _write_traces(args.output_directory / "golden.json", golden)
    _write_traces(args.output_directory / "complete.json", complete)
    if settings:  # few golden traces match, and the graph may be too large for a complete suite
        search = Search(0, features, set())
        searched = (case.to_trace() for config in settings for case in search.generate_at(config))
        _write_traces(args.output_directory / "search.json", searched)
    return 0


def _write_traces(path: Path, traces: Iterable[Trace]) -> None:
    lines = [msgspec.json.encode(trace).decode() for trace in traces]
    files.write_text(path, "[\n" + ",\n".join(lines) + "\n]\n")
    print(f"{path}: {format_count(len(lines), 'trace')}")
