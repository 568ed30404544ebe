"""`breaker-spec infer`. Only the settings go to stdout, so that a script can capture them."""

import json
import sys
from argparse import Namespace

from ..adapters.process import TIMEOUT, Process
from ..infer import infer_settings
from ..model.errors import CannotJudge
from ..model.files import write_text
from .report_files import get_report_paths
from .settings import parse_partial_settings


def main(args: Namespace) -> int:
    if not args.command:
        raise CannotJudge("the adapter's command is missing; pass it after --")
    config = parse_partial_settings(args.settings)
    get_report_paths(args, inputs=())  # refuses to overwrite a trace
    with Process(args.command, args.timeout or TIMEOUT) as adapter:
        inference = infer_settings(adapter, config)
    print(inference.format_settings())
    for note in inference.notes:
        print(note, file=sys.stderr)
    if args.json:
        document = {
            "value": inference.format_settings(),
            "settings": inference.settings,
            "ranges": {name: bounds._asdict() for name, bounds in inference.ranges.items()},
            "unseen": inference.unseen,
        }
        write_text(args.json, json.dumps(document, indent=2) + "\n")
    return 0
