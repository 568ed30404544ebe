"""The properties of the core rules. Each returns None where an option replaces its rule."""

from copy import copy

from ..machine import Spec
from .history import History, ObservedStep, Property, count_consecutive_failures


def check_no_call_while_killed(history: History, step: ObservedStep) -> bool | None:
    """No call is admitted between a kill and the next resume."""
    return not step.admitted if step.op == "begin" and history.killed else None


def check_kill_switch_changes_nothing_else(history: History, step: ObservedStep) -> bool | None:
    """The kill switch changes no other state, and does not alter the effect of a call's end."""
    if step.op in ("kill", "resume") or (step.op == "begin" and history.killed):
        return copy_resumed(step.after) == copy_resumed(step.before)
    if history.killed and step.outcome:
        assert step.ticket, "a step with an outcome needs the ticket of its call"
        expected = copy_resumed(step.before)
        expected.end(step.at, step.ticket, step.outcome, step.wait)
        return copy_resumed(step.after) == expected
    return None


def check_healthy_calls_are_admitted(history: History, step: ObservedStep) -> bool | None:
    """With the kill switch off, a call is skipped only between an opening and the next closing."""
    if step.op == "begin" and not history.killed and history.opened_at is None:
        return step.admitted
    return None


def check_opens_exactly_at_threshold(history: History, step: ObservedStep) -> bool | None:
    """A closed breaker opens exactly when `threshold` consecutive results are failures."""
    if history.opened_at is not None or step.settings.margin or step.settings.has_window:
        return None
    failure_count = count_consecutive_failures(history.get_results(step))
    return compare_transition(step.opened, expected=failure_count == step.settings.threshold)


def check_no_call_during_cooldown(history: History, step: ObservedStep) -> bool | None:
    """No call is admitted less than `cooldown` ticks after an opening."""
    if step.op != "begin" or history.opened_at is None or history.wait is not None:
        return None
    return not step.admitted if step.at < history.opened_at + step.settings.cooldown else None


def check_no_second_probe(history: History, step: ObservedStep) -> bool | None:
    """No call is admitted while a probe is live."""
    if step.op != "begin" or step.settings.probes_at_once > 1:
        return None
    return not step.admitted if history.count_live_probes(step) else None


def check_first_result_decides(history: History, step: ObservedStep) -> bool | None:
    """After an opening, the first result of a probe closes or reopens the breaker."""
    if history.opened_at is None or step.op == "reset":
        return None
    if step.settings.probes > 1 or step.settings.slow_call_duration:
        return None
    failed = [result.failed for result in history.get_results(step)]
    return compare_round_end(step, closes=failed == [False], reopens=failed == [True])


def check_stale_result_changes_nothing(history: History, step: ObservedStep) -> bool | None:
    """The end of a stale call changes no state."""
    if step.op == "end" and step.id not in history.in_flight:
        return step.after == step.before
    return None


def check_retry_after_is_true(history: History, step: ObservedStep) -> bool | None:
    """If nothing else happens, a skipped caller is admitted after `retry_after`, and no earlier."""
    if step.retry_after is None:
        return None
    retry_at = step.at + step.retry_after
    early, on_time = copy(step.after).begin(retry_at - 1), copy(step.after).begin(retry_at)
    return not step.admitted and early.ticket is None and on_time.ticket is not None


def check_healthy_service_closes_it(history: History, step: ObservedStep) -> bool | None:
    """If the kill switch is off and every probe ends or times out, one successful call after the
    cooldown closes the breaker."""
    return can_recover(step) if step.settings.probes == 1 else None


def can_recover(step: ObservedStep) -> bool | None:
    """Whether fast successes close the breaker, however its probes in flight end.

    The current round may already be lost, so up to `2 * probes - 1` calls are allowed.
    """
    probes, settings = step.after.probes_in_flight, step.settings
    if step.after.state == "closed":
        return None
    for outcome in ("ok", "fail", "abandon", None) if probes else (None,):
        spec, now = copy_resumed(step.after), step.at
        if outcome:
            for probe in probes:
                spec.end(now, probe, outcome)
        elif probes and settings.probe_timeout is None:
            continue
        else:
            now += settings.probe_timeout or 0
        for _ in range(2 * settings.probes - 1):
            if spec.state == "closed":
                break
            now += copy(spec).begin(now).retry_after or 0
            if ticket := spec.begin(now).ticket:
                spec.end(now, ticket, "ok")
        if spec.state != "closed":
            return False
    return True


def compare_transition(actual: bool, *, expected: bool) -> bool | None:
    """Returns None if the transition neither occurred nor was expected."""
    return actual == expected if actual or expected else None


def compare_round_end(step: ObservedStep, *, closes: bool, reopens: bool) -> bool | None:
    actual, expected = (step.closed, step.opened), (closes, reopens)
    return actual == expected if any(actual + expected) else None


def copy_resumed(spec: Spec) -> Spec:
    """Returns a copy with the kill switch off."""
    duplicate = copy(spec)
    duplicate.killed = False
    return duplicate


CORE_PROPERTIES: tuple[Property, ...] = (
    check_no_call_while_killed,
    check_kill_switch_changes_nothing_else,
    check_healthy_calls_are_admitted,
    check_opens_exactly_at_threshold,
    check_no_call_during_cooldown,
    check_no_second_probe,
    check_first_result_decides,
    check_stale_result_changes_nothing,
    check_retry_after_is_true,
    check_healthy_service_closes_it,
)
