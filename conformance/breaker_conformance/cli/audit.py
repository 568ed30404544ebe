from argparse import Namespace

from ..audit import audit_recording
from ..model.errors import CannotJudge, escape_text
from ..model.files import report_file_errors
from ..model.wording import format_count, format_settings
from .progress import show_progress


def main(args: Namespace) -> int:
    name = escape_text(str(args.recording))
    with report_file_errors(args.recording):
        size = args.recording.stat().st_size
    with show_progress() as progress:
        audit = audit_recording(
            args.recording, lambda done: progress("audit", size and done / size)
        )
    steps, settings = format_count(audit.step_count, "step"), format_settings(audit.config)
    if audit.truncated_line:
        print(f"{name}: line {audit.truncated_line}, the last, is cut short, and was not checked.")
    if audit.deviation:
        print(f"{name} ({settings}): {audit.deviation}")
        return 1
    if audit.tolerated_line:
        raise CannotJudge(
            f"{name}: inconclusive: line {audit.tolerated_line} differs from the spec, but another"
            f" alignment of buckets (bucket_duration {audit.config.bucket_duration}) can explain"
            f" it. No deviation beyond that tolerance was found in {steps}"
        )
    if audit.is_incomplete:
        raise CannotJudge(
            f"{name}: the recording is incomplete: its breaker could not write after {steps}."
            " Those show no deviation; the breaker's log has the cause"
        )
    if not audit.compared_count:
        raise CannotJudge(f"{name}: nothing was checked: no step has an `expect`")
    print(f"{name} conforms: {steps} ({settings}).")
    return 0
