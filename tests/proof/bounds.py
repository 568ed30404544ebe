"""The bounds of the proof. `make fuzz` raises them."""

import os

IS_DEEP = os.environ.get("HYPOTHESIS_PROFILE") == "fuzz"

MAX_LIVE_PROBES = 3 if IS_DEEP else 2
MAX_RUNS = 3 if IS_DEEP else 2  # in a window; a run holds any number of results
MAX_RUNS_BEFORE_BATCH = 1
BUCKET_DURATION = 10  # for the real windows: Z3 is slow to divide by a variable
# Only `make fuzz` runs these.
SLOW_LEMMAS = ("prove_count_batch", "prove_time_batch", "prove_combined_batch")


def is_in_scope(settings, live_probe_count):
    """Unless IS_DEEP, results are proved with at most one of these three at a time."""
    if IS_DEEP:
        return True
    has_slow_calls = settings.slow_call_duration is not None
    has_backoff = settings.max_cooldown is not None
    return has_slow_calls + has_backoff + (live_probe_count > 1) <= 1
