"""Infers the settings that decide when a closed breaker opens."""

from functools import partial

from ..model.errors import CannotJudge
from .experiments import FAIL, MAX_COUNT, OK, SLOW, START_TICK, Results, Subject, build_begins
from .expiry import find_time_window
from .inference import Inference
from .search import Range, find_first, find_percent

MAX_CONCURRENT_CALLS = 2048
MAX_TIMED_WINDOW = 2048  # the largest `window` that is looked for beside a `window_duration`
UNLIMITED_WINDOW = 10**9
NEEDS_OVERLAP = "the adapter does not declare overlap"


def infer_opening(subject: Subject, inference: Inference) -> None:
    settings = inference.settings
    from_new = subject.count_to_open(FAIL, 0, MAX_COUNT)
    if not from_new:
        raise CannotJudge(
            f"{subject.name} skipped its first call"
            if from_new == 0
            else f"{subject.name} skipped no call after {MAX_COUNT:,} failures at one tick:"
            " it does not open, or its cooldown is 0"
        )
    _infer_slow_duration(subject, inference, from_new)
    if time_window := find_time_window(subject, from_new):
        settings |= time_window._asdict()
    window = _infer_window(subject, inference, from_new)

    # Until min_calls is reached, a success can stand in for a failure.
    threshold = find_first(lambda n: subject.opens(OK * (from_new - n) + FAIL * n), 1, from_new)
    settings["threshold"] = threshold = threshold or from_new
    if window == threshold and not time_window and not subject.slow_duration:
        del settings["window"]  # the last `threshold` results all failed: they are consecutive
        _infer_margin(subject, inference)
        return

    min_calls = subject.count_to_open(SLOW, 0, from_new) if subject.slow_duration else None
    settings["min_calls"] = min_calls or from_new
    _infer_percents(subject, inference, window)
    if not subject.slow_duration and not _evaluates_on_success(subject, settings, from_new):
        settings["evaluate_on_success"] = 0
    _remove_implied_settings(inference)


def _infer_slow_duration(subject: Subject, inference: Inference, call_count: int) -> None:
    def opens_at(duration: int) -> bool:
        subject.slow_duration = duration
        return subject.opens(SLOW * call_count)

    duration = None
    if not subject.has_overlap:
        inference.unseen["slow_call_duration"] = NEEDS_OVERLAP
    elif call_count > MAX_CONCURRENT_CALLS:
        inference.unseen["slow_call_duration"] = f"it would need {call_count:,} concurrent calls"
    elif duration := subject.find_duration(opens_at):
        inference.settings["slow_call_duration"] = duration
    subject.slow_duration = duration or 0


def _infer_window(subject: Subject, inference: Inference, from_new: int) -> int:
    """Returns how many results the breaker keeps, if their age does not limit that."""
    is_timed = "window_duration" in inference.settings
    maximum = max(MAX_TIMED_WINDOW if is_timed else MAX_COUNT, 2 * from_new)
    window = None
    for results in [FAIL, SLOW] if subject.slow_duration else [FAIL]:
        if window := _find_window(subject, results, from_new, maximum):
            break
        if subject.count_to_open(results, from_new + 100, 1) is None:
            inference.unseen["window"] = f"the breaker kept at least {maximum:,} results"
            break
    else:
        # One result opens it after any number of successes, so every size behaves the same.
        window = None if is_timed else from_new
    if window or not is_timed:
        inference.settings["window"] = window or UNLIMITED_WINDOW
    return window or UNLIMITED_WINDOW


def _find_window(subject: Subject, results: Results, from_new: int, maximum: int) -> int | None:
    """Fills the window with successes, then finds the gap after which one of `results` has left."""

    def has_left(success_count: int, count: int, gap: int) -> bool:
        return not subject.opens(OK * success_count + results + OK * gap + results * (count - 1))

    success_count = from_new
    count = subject.count_to_open(results, success_count, maximum)
    while count and success_count <= maximum and (count > 1 or success_count < 100):
        next_count = subject.count_to_open(results, 2 * success_count, maximum)
        if count == next_count != 1 and has_left(success_count, count, success_count):
            gap = find_first(partial(has_left, success_count, count), 1, success_count)
            return count + (gap or 1) - 1
        success_count, count = 2 * success_count, next_count
    return None


def _infer_margin(subject: Subject, inference: Inference) -> None:
    if not subject.has_overlap:
        inference.unseen["margin"] = NEEDS_OVERLAP
        return
    threshold = inference.settings["threshold"]
    for in_flight_count in (1, 16, 256, MAX_CONCURRENT_CALLS):
        begins = build_begins(in_flight_count, START_TICK)
        count = subject.count_failures_to_open(begins, START_TICK, threshold + in_flight_count)
        margin = (count or 0) - threshold
        if margin < in_flight_count:
            break
    else:
        inference.ranges["margin"] = Range(margin, None)
    if margin > 0:
        inference.settings["margin"] = margin


def _infer_percents(subject: Subject, inference: Inference, window: int) -> None:
    settings = inference.settings

    def find_percent_of(results: Results, min_count: int) -> Range | None:
        # Beyond this total, no sample gives a new percentage.
        max_total = min(window, max(settings["min_calls"], 100 * min_count) + 100, MAX_COUNT)
        return find_percent(
            lambda count, total: subject.opens(OK * (total - count) + results * count),
            range(settings["min_calls"], max_total + 1),
            min_count,
        )

    if percents := find_percent_of(FAIL, settings["threshold"]):
        inference.set_range("failure_percent", percents)
    elif settings["min_calls"] == window > settings["threshold"] > 1:
        # Only a full window is evaluated, so a count and a percentage say the same.
        lower, upper = (100 * (settings["threshold"] - n) // window for n in (1, 0))
        if lower < upper:
            inference.set_range("failure_percent", Range(lower + 1, upper))
    if subject.slow_duration:
        any_slow_call = Range(1, max(100 // window, 1))
        inference.set_range("slow_call_percent", find_percent_of(SLOW, 1) or any_slow_call)


def _evaluates_on_success(subject: Subject, settings: dict[str, int], from_new: int) -> bool:
    """Also true where no success could open the breaker, since that is the default."""
    threshold, percent = settings["threshold"], settings.get("failure_percent", 100)
    if threshold < from_new:
        return subject.opens(FAIL * threshold + OK * (from_new - threshold))
    # The failure rate also rises when old successes expire.
    duration = settings.get("window_duration", 1)
    if percent == 100 or settings.get("bucket_duration", 1) == duration:
        return True
    failures = FAIL * max(threshold, -(-percent // (100 - percent)))
    successes = OK * (100 * len(failures) // percent)
    return subject.opens(successes + failures) or subject.opens_over_time(
        (0, successes), (duration - 1, failures), (duration, OK)
    )


def _remove_implied_settings(inference: Inference) -> None:
    settings = inference.settings
    threshold, min_calls = settings["threshold"], settings["min_calls"]
    percents = inference.ranges.get("failure_percent")
    percent = settings.get("failure_percent", 0)
    if (percents.minimum if percents else percent) * min_calls > 100 * (threshold - 1):
        settings["threshold"] = 1
    elif min_calls == threshold and "slow_call_duration" not in settings:
        del settings["min_calls"]
    for name in ("min_calls", "bucket_duration"):
        if settings.get(name) == 1:
            del settings[name]
