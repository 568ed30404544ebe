"""`breaker-spec pin`."""

from argparse import Namespace

from ..adapters.process import TIMEOUT, Process
from ..baseline.entries import Baseline
from ..baseline.file import read_baseline, write_baseline
from ..model.errors import CannotJudge
from ..reports.terminal import format_pin_result
from ..run.pinning import pin_adapter
from .progress import show_progress
from .settings import parse_settings_options


def main(args: Namespace) -> int:
    if not args.command:
        raise CannotJudge("give the adapter's command after --")
    old = read_baseline(args.file) if args.file.exists() else Baseline()
    settings = parse_settings_options(args.settings)
    with Process(args.command, args.timeout or TIMEOUT) as adapter, show_progress() as progress:
        report, new = pin_adapter(
            adapter,
            old,
            settings=settings,
            reason=args.reason,
            seed=args.seed,
            deeper=args.deeper,
            progress=progress,
        )
    if new:
        write_baseline(args.file, new)
    print(format_pin_result(report, old, new, args.file))
    return report.exit_code
