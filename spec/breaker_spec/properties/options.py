"""The properties of the options."""

from fractions import Fraction

from ..machine import Spec
from ..settings import Settings
from .core import can_recover, compare_round_end, compare_transition, copy_resumed
from .history import History, ObservedStep, Property, Result, count_consecutive_failures


def check_core_is_unchanged_without_options(history: History, step: ObservedStep) -> bool | None:
    """Without options, no rule of an option applies."""
    settings = step.settings
    core_settings = Settings(settings.threshold, settings.cooldown, settings.probe_timeout)
    if settings != core_settings or step.op == "reset" or step.wait is not None:
        return None
    return all(rule.level != "options" for row in step.after.fired_rows for rule in row.rules)


def check_margin_raises_threshold(history: History, step: ObservedStep) -> bool | None:
    """With a margin, the breaker opens exactly when consecutive failures reach `threshold` plus
    one for each other call in flight, up to `margin`."""
    settings = step.settings
    if history.opened_at is not None or not settings.margin:
        return None
    surplus = count_consecutive_failures(history.get_results(step)) - settings.threshold
    other_count = len(history.in_flight) - 1
    expected = surplus >= 0 and surplus >= min(settings.margin, other_count)
    return compare_transition(step.opened, expected=expected)


def check_window_decides(history: History, step: ObservedStep) -> bool | None:
    """With a window, the breaker opens exactly when an evaluation finds `min_calls` results, and
    enough of them failed or were slow. Time alone never opens it."""
    settings = step.settings
    if history.opened_at is not None or not settings.has_window:
        return None
    results = _select_window(history.get_results(step), settings, step.at)
    is_evaluated = step.outcome == "fail" or settings.evaluate_on_success == 1
    if not is_evaluated or len(results) < settings.min_calls:
        return compare_transition(step.opened, expected=False)
    failed = [result.failed for result in results]
    is_failing = sum(failed) >= settings.threshold and _reaches(failed, settings.failure_percent)
    is_slow = _reaches([result.slow for result in results], settings.slow_call_percent)
    return compare_transition(step.opened, expected=is_failing or is_slow)


def check_round_admits_while_it_has_room(history: History, step: ObservedStep) -> bool | None:
    """While half-open and not killed, a call is admitted exactly when fewer than `probes_at_once`
    probes are live, and fewer than `probes` are live or have a result."""
    settings = step.settings
    if step.op != "begin" or history.killed or step.after.state != "half_open":
        return None
    live_count = history.count_live_probes(step) + 1
    limit = min(settings.probes_at_once, settings.probes - len(history.results))
    return step.admitted == (live_count <= limit)


def check_round_decides(history: History, step: ObservedStep) -> bool | None:
    """Resets aside, a round ends at its last result or, without `probe_failure_percent`, at its
    first failure. It closes the breaker unless too many probes failed or were slow."""
    settings = step.settings
    if history.opened_at is None or step.op == "reset":
        return None
    results, percent = history.get_results(step), settings.probe_failure_percent
    failed, slow = [result.failed for result in results], [result.slow for result in results]
    is_complete = len(results) == settings.probes
    is_failing = any(failed) if percent is None else is_complete and _reaches(failed, percent)
    reopens = is_failing or (is_complete and _reaches(slow, settings.slow_call_percent))
    return compare_round_end(step, closes=is_complete and not reopens, reopens=reopens)


def check_opening_lasts_wait_or_backoff(history: History, step: ObservedStep) -> bool | None:
    """The breaker stays open for the `wait` of the failure that opened it, if there is one, or else
    for `cooldown`, grown by the backoff once for each reopening since the latest closing."""
    if not step.opened:
        return None
    settings, duration = step.settings, step.settings.cooldown
    if settings.max_cooldown is not None:
        for _ in range(history.apply_step(step).reopening_count):
            duration = min(duration * settings.backoff_percent // 100, settings.max_cooldown)
    retry_after = copy_resumed(step.after).begin(step.at).retry_after or 0
    return retry_after == (duration if step.wait is None else step.wait)


def check_reset_restores_initial_state(history: History, step: ObservedStep) -> bool | None:
    """After a reset, the breaker responds to failures as a new one does, and the kill switch is
    unchanged."""
    if step.op != "reset":
        return None
    initial = type(step.after)(**vars(step.settings))
    actual, expected = _fail_until_open(step.after, step.at), _fail_until_open(initial, step.at)
    return actual == expected and step.after.killed == history.killed


def check_failing_service_opens_it(history: History, step: ObservedStep) -> bool | None:
    """With the kill switch off, a bounded number of failures opens the breaker from any state.
    With a time window, they must fall within one window, after earlier results have expired."""
    if step.after.state == "open":
        return None
    return _fail_until_open(step.after, step.at + (step.settings.window_duration or 0)) is not None


def check_slow_calls_open_it(history: History, step: ObservedStep) -> bool | None:
    """With `slow_call_duration`, a bounded number of slow successes within one window opens a
    closed breaker."""
    settings = step.settings
    if step.after.state != "closed" or settings.slow_call_duration is None:
        return None
    spec, now = copy_resumed(step.after), step.at + (settings.window_duration or 0)
    for ticket in [spec.begin(now).ticket for _ in range(settings.window or settings.min_calls)]:
        if ticket:
            spec.end(now + settings.slow_call_duration, ticket, "ok")
    return spec.state == "open"


def check_healthy_service_closes_any_round(history: History, step: ObservedStep) -> bool | None:
    """If the kill switch is off and every probe ends or times out, at most `2 * probes - 1` fast
    successes close the breaker from any state."""
    return can_recover(step)


def _select_window(results: tuple[Result, ...], settings: Settings, now: int) -> list[Result]:
    selected = list(results[-settings.window :] if settings.window else results)
    if duration := settings.window_duration:
        bucket = settings.bucket_duration
        return [each for each in selected if each.ended_at // bucket * bucket + duration > now]
    return selected


def _reaches(flags: list[bool], percent: int | None) -> bool:
    """Whether at least `percent` of the flags are set. None is no condition."""
    return percent is None or Fraction(sum(flags), len(flags)) >= Fraction(percent, 100)


def _fail_until_open(start: Spec, now: int) -> tuple[int, int | None] | None:
    """Returns the number of failures at `now` that open a copy of `start`, and its `retry_after`.

    Returns None if more are needed than the settings allow.
    """
    spec, settings, probes = copy_resumed(start), start.settings, list(start.probes_in_flight)
    limit = settings.window or max(settings.threshold + settings.margin, settings.min_calls)
    if start.state != "closed":
        limit += settings.probes
    for failure_count in range(1, limit + 1):
        if ticket := probes.pop() if probes and spec.probes_in_flight else spec.begin(now).ticket:
            spec.end(now, ticket, "fail")
        if spec.state == "open":
            return failure_count, spec.begin(now).retry_after
    return None


OPTION_PROPERTIES: tuple[Property, ...] = (
    check_core_is_unchanged_without_options,
    check_margin_raises_threshold,
    check_window_decides,
    check_round_admits_while_it_has_room,
    check_round_decides,
    check_opening_lasts_wait_or_backoff,
    check_reset_restores_initial_state,
    check_failing_service_opens_it,
    check_slow_calls_open_it,
    check_healthy_service_closes_any_round,
)
