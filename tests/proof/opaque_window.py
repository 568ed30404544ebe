"""A window reduced to its counts, so that the lemmas on steps hold for any contents.

Both sides get the same one. `window_lemmas.py` shows that the real windows have equal counts.
"""

from typing import NamedTuple

from z3 import And, Or

import breaker_spec
from breaker_reference._window import Run, Window
from tests.proof.formulas import are_equal, formula


class OpaqueWindow(NamedTuple):
    total: Run
    next_total: Run | None  # after the next result
    added: tuple[bool, bool] | None = None  # whether that result failed, and whether it was slow

    # The core's interface

    def add_results(self, settings, now, count, *, is_failure, is_slow):
        return OpaqueWindow(self.next_total, None, (is_failure, is_slow))

    # The spec's interface

    buckets = ()
    result_count = property(lambda self: self.total.result_count)
    failure_count = property(lambda self: self.total.failure_count)
    slow_count = property(lambda self: self.total.slow_count)

    def append(self, failed, slow, timestamp):
        return OpaqueWindow(self.next_total, None, (failed, slow))

    def drop_oldest(self, count):
        return self


@formula
def is_valid_run(settings, run):
    return And(
        run.result_count >= 1,
        And(run.failure_count >= 0, run.failure_count <= run.result_count),
        And(run.slow_count >= 0, run.slow_count <= run.result_count),
        Or(settings.slow_call_duration.is_set, run.slow_count == 0),
    )


@formula
def are_same_window(in_spec, in_core):
    if isinstance(in_spec, OpaqueWindow):
        return are_equal(in_spec, in_core)
    return in_spec == breaker_spec.Window() and in_core == Window()
