"""Faulty breakers, each the plain one with a method or two overridden, and the rules to blame."""

# ruff: noqa: E501
from collections.abc import Callable
from ctypes import c_float, c_int32, c_int64
from functools import partial
from typing import NamedTuple

from breaker_conformance import FEATURES, InProcess
from tests.plain_breaker import Plain as P
from tests.plain_breaker import run


class Fault(NamedTuple):
    rules: set  # it breaks these, and no other may be blamed
    overrides: dict


def fault(rules, **overrides):
    return Fault(set(rules.split()), overrides)


class Wrap(NamedTuple):
    """An override that receives the original method as its first argument."""

    method: Callable

    def apply_to(self, original):
        return lambda b, *args: self.method(original, b, *args)


def before(extra):
    return Wrap(lambda original, b, *args: (extra(b, *args), original(b, *args))[1])


def after(extra):
    return Wrap(lambda original, b, *args: (original(b, *args), extra(b, *args))[0])


def unless(condition):
    return Wrap(lambda original, b, *args: None if condition(b, *args) else original(b, *args))


def preserve_fields(*names):
    """Runs the original method, and then restores the fields in `names`."""

    def method(original, b, *args):
        kept = {name: getattr(b, name) for name in names}
        kept = {k: v.copy() if hasattr(v, "copy") else v for k, v in kept.items()}
        original(b, *args)
        b.set(**kept)

    return Wrap(method)


def alter_setting(name, change):
    """Makes the breaker apply `change` to the setting `name`."""
    return after(lambda b, config: name in config and b.set(**{name: change(config[name])}))


def compute_from_count(formula):
    """Computes a doubling backoff below 2^24 from the number of reopenings."""

    def method(original, b):
        b.memo += 1
        is_affected = b.backoff_percent == 200 and b.max_cooldown < 2**24
        return max(formula(b, b.memo), 0) if is_affected else original(b)

    return Wrap(method)


def nothing(*_):
    return None


def round_to_float32(number):
    return c_float(number).value


def is_open(b):
    return b.state == "open"


def is_half_open(b):
    return b.state == "half_open"


def is_closed(b):
    return b.state == "closed"


FLAG, STALE = "kill-switch-is-a-flag", "stale-result-is-ignored"
RETRY, FREES = "retry-after-is-time-left", "abandoned-probe-frees-slot"
STORE_TIME = after(lambda b, *_: b.set(memo=b.now))
COUNT_FROM_ZERO = after(lambda b: b.set(memo=0))

# fmt: off
# The golden traces show each of these.
GOLDEN_FAULTS = {
    # Kinds of fault that users of real libraries have reported.
    "trips early": fault("failure-counts", has_reached_threshold=lambda b: b.count + 1 >= b.threshold + b.get_margin()),
    "trips late": fault("threshold-opens", has_reached_threshold=lambda b: b.count > b.threshold + b.get_margin()),
    "success does not reset": fault("success-resets-count", succeed=nothing),
    "count decays": fault("threshold-opens",
        count_failure=before(lambda b: b.set(count=b.count * (b.now - b.memo < 60), memo=b.now))),
    "open at exactly the cooldown": fault("exact-cooldown-is-enough", is_cooldown_active=lambda b: b.now <= b.get_deadline()),
    "skip restarts the cooldown": fault("cooldown-skips", skip_open=after(lambda b: b.set(opened_at=b.now))),
    "failed probe needs threshold": fault("probe-failure-reopens",
        reopen=unless(lambda b: b.set(count=b.count + 1) or (b.count < b.threshold and not b.clear_round()))),
    "failed probe keeps old cooldown": fault("probe-failure-reopens", reopen=preserve_fields("opened_at")),
    "time since for time left": fault(RETRY, skip_open=lambda b: b.now - b.opened_at),
    "many probes": fault("one-probe-at-a-time", has_room=lambda b: b.probes == 1 or P.has_room(b)),
    "slot leaks": fault(FREES, abandon_probe=unless(lambda b, call: b.probes == 1)),
    "lost probe blocks": fault("overdue-probe-is-replaced", is_live=lambda b, probe: True),
    "cancel is a failure": fault("abandon-changes-nothing",
        end=lambda b, call, outcome, wait: P.end(b, call, "fail" if outcome == "abandon" and is_closed(b) else outcome, wait)),
    "cancel is a success": fault("abandon-changes-nothing", abandon=P.succeed),
    "cancelled probe closes": fault(FREES, abandon_probe=lambda b, call: b.slots[-1:] == [call] and b.recover()),
    "cancelled probe reopens": fault(FREES, abandon_probe=lambda b, call: b.slots[-1:] == [call] and b.reopen()),
    "stale failure extends cooldown": fault(STALE,
        end_stale=lambda b, outcome, _: is_open(b) and outcome == "fail" and b.set(opened_at=b.now)),
    "stale success closes": fault(STALE, end_stale=lambda b, outcome, _: is_open(b) and outcome == "ok" and b.recover()),
    "stale result is the probe's": fault(STALE, is_stale=lambda b, call: P.is_stale(b, call) and not is_half_open(b)),
    "stale abandon frees the slot": fault(STALE, end_stale=lambda b, outcome, _: outcome == "abandon" and b.clear_slots()),
    "stale failures trip again": fault(STALE, is_stale=lambda b, call: P.is_stale(b, call) and not is_closed(b)),
    "nothing is stale": fault(STALE, is_stale=nothing),
    "kill expires": fault("killed-skips",
        switch=STORE_TIME, is_killed=lambda b: b.killed and b.now - b.memo <= b.cooldown),
    "kill resets count": fault(FLAG, switch=after(lambda b, on: on and b.clear_window())),
    "resume closes": fault(FLAG, switch=after(lambda b, on: on or b.recover())),
    "kill pauses cooldown": fault(FLAG,
        switch=before(lambda b, on: b.set(opened_at=b.opened_at + (b.now - b.memo) * b.killed, memo=b.now))),
    "killed call promotes": fault(FLAG,
        skip_killed=before(lambda b: is_open(b) and not b.is_cooldown_active() and (b.set(state="half_open"), b.admit()))),

    # Other logic errors.
    "starts with a failure": fault("failure-counts", count=1),
    "success takes one off": fault("success-resets-count", succeed=lambda b: b.set(count=max(b.count - 1, 0))),
    "count survives recovery": fault("probe-success-closes", recover=after(lambda b: b.set(count=b.threshold - 1))),
    "two successes to close": fault("probe-success-closes",
        recover=unless(lambda b: b.set(memo=not b.memo) or (b.memo and not b.clear_round()))),
    "cooldown one short": fault("cooldown-skips", is_cooldown_active=lambda b: b.now + 1 < b.get_deadline()),
    "cooldown doubled": fault("cooldown-over-probes", is_cooldown_active=lambda b: b.now < b.get_deadline() + b.cooldown),
    "cooldown from first failure": fault("threshold-opens",
        count_failure=before(lambda b: b.count or b.set(memo=b.now)),
        trip=after(lambda b: b.window or b.set(opened_at=b.memo))),
    "cooldown from probe's begin": fault("probe-failure-reopens",
        take_slot=STORE_TIME, reopen=after(lambda b: b.set(opened_at=b.memo))),
    "backs off": fault("probe-failure-reopens", reopen=after(lambda b: b.set(open_duration=b.open_duration + b.cooldown))),
    "retry_after while probing": fault(RETRY, skip_half_open=lambda b: 1),
    "retry_after while killed": fault(RETRY,
        skip_killed=lambda b: b.skip_open() if is_open(b) and b.is_cooldown_active() else None),
    "timeout boundary": fault("exact-timeout-is-overdue",
        is_live=lambda b, probe: not b.probe_timeout or b.now <= probe.began_at + b.probe_timeout),
    "skip restarts the timeout": fault("one-probe-at-a-time",
        skip_half_open=lambda b: setattr(b.slots[-1], "began_at", b.now)),
    "new probe keeps old timeout": fault("overdue-probe-is-replaced",
        take_slot=after(lambda b, call: b.probes == 1 and setattr(call, "began_at", b.slots[0].began_at))),
    "replaced probe is stale": fault("overdue-verdict-counts", take_slot=after(lambda b, call: b.set(memo=call)),
        end_probe=unless(lambda b, call, outcome: b.probes == 1 and call is not b.memo)),
    "any probe frees the slot": fault("abandon-changes-nothing",
        abandon_probe=after(lambda b, call: b.probes == 1 and b.clear_slots())),
    "kill drops results": fault(FLAG, is_stale=lambda b, call: P.is_stale(b, call) or b.killed),
    "kill frees the slot": fault(FLAG, switch=after(lambda b, on: b.clear_slots())),
    "kill toggles": fault(FLAG, switch=lambda b, on: b.set(killed=on and not b.killed)),
    "kills nest": fault(FLAG, switch=lambda b, on: b.set(killed=max(b.killed + (1 if on else -1), 0))),
    "probe ignores kill": fault("killed-skips", is_killed=lambda b: b.killed and (not is_open(b) or b.is_cooldown_active())),
    "threshold at least 2": fault("threshold-opens", __init__=alter_setting("threshold", lambda n: max(n, 2))),
    "cooldown 0 means default": fault("cooldown-over-probes",
        is_cooldown_active=lambda b: b.now < b.get_deadline() + 30 * (b.cooldown == 0)),
    "opened at 0 means never": fault("cooldown-skips", is_cooldown_active=lambda b: b.opened_at and P.is_cooldown_active(b)),
    "kill expires after a day": fault("killed-skips",
        switch=STORE_TIME, is_killed=lambda b: b.killed and b.now - b.memo < 86_400),
    "no timeout means an hour": fault("one-probe-at-a-time", probe_timeout=3600),
}
# These show only with large numbers, in long runs, or in rare combinations.
SEARCH_FAULTS = {
    "count is a byte": fault("threshold-opens", count_failure=lambda b: b.set(count=(b.count + 1) % 256)),
    "count has 16 bits": fault("threshold-opens", count_failure=lambda b: b.set(count=(b.count + 1) % 65536)),
    "threshold capped at 100": fault("failure-counts", __init__=alter_setting("threshold", lambda n: min(n, 100))),
    "cooldown capped at an hour": fault("cooldown-skips",
        is_cooldown_active=lambda b: P.is_cooldown_active(b) and b.now < b.opened_at + 3600),
    "elapsed has 32 bits": fault("cooldown-over-probes", is_cooldown_active=lambda b: (b.now - b.opened_at) % 2**32 < b.open_duration),
    "deadline has 32 bits": fault("cooldown-skips", get_deadline=lambda b: P.get_deadline(b) % 2**32),
    "idle breaker closes itself": fault("cooldown-over-probes",
        begin=before(lambda b: is_open(b) and not b.killed and b.now > b.get_deadline() + 86_400 and b.recover())),
    "hundredth skip is let through": fault("cooldown-skips",
        is_cooldown_active=lambda b: P.is_cooldown_active(b) and (b.set(memo=b.memo + 1) or b.memo % 100)),
    "gives up after ten probes": fault("probe-failure-reopens", recover=after(lambda b: b.set(memo=0)),
        reopen=after(lambda b: b.set(memo=b.memo + 1, open_duration=b.open_duration + b.cooldown * (b.memo >= 9)))),
    "twentieth timed-out result is dropped": fault("overdue-verdict-counts",
        end_probe=unless(lambda b, call, outcome: outcome != "abandon" and not b.is_live(call) and (b.set(memo=b.memo + 1) or b.memo >= 20))),
    "very late failure is dropped": fault("overdue-verdict-counts probe-failure-reopens",
        end_probe=unless(lambda b, call, outcome: outcome == "fail" and b.now - call.began_at > 10**10)),
    "stale for two periods only": fault(STALE, is_stale=lambda b, call: (b.generation - call.generation) % 4),
    "generation is a byte": fault(STALE, is_stale=lambda b, call: (b.generation - call.generation) % 256),
    "times are 32-bit floats": fault(f"cooldown-skips cooldown-over-probes {RETRY}",
        get_deadline=lambda b: int(round_to_float32(P.get_deadline(b)))),
    "stale by the clock while closed": fault(STALE,
        enter=STORE_TIME, is_stale=lambda b, call: call.began_at < b.memo if is_closed(b) else P.is_stale(b, call)),
    "an older probe keeps the slot": fault(FREES,
        abandon_probe=lambda b, call: (b.probes > 1 or b.slots[0] is call) and b.free_slot(call)),
    "a forgotten timer frees the slot": fault("one-probe-at-a-time",
        take_slot=after(lambda b, call: b.set(timers=(*b.timers[-3:], b.now))), timers=(),
        has_room=lambda b: P.has_room(b) or (b.probes == 1 and b.probe_timeout and any(
            b.timers[-1] < at + b.probe_timeout <= b.now for at in b.timers))),
}

DELAYS, RAISED = "margin-delays-opening", "raised-threshold-opens"
MARGIN = f"{DELAYS} {RAISED} margin-is-capped"
SLIDES, EMPTY, ENTERS = "full-window-drops-oldest", "window-starts-empty", "verdict-enters-window"
PERCENT, CALLS = "window-needs-percent", "window-needs-min-calls"
WINDOW = f"{ENTERS} {SLIDES} {PERCENT} {CALLS} window-needs-threshold window-opens exact-percent-opens success-can-open"
AT_ONCE, FULL, ADMITS = "probes-at-once-skips", "full-round-skips", "round-admits-probes"
GOES_ON, REOPENS = "round-goes-on", "round-reopens exact-probe-percent-reopens"
ROUND = f"{AT_ONCE} {FULL} {ADMITS} {GOES_ON} {REOPENS} round-closes first-failure-ends-round"
GROWS, CAPPED, OVER = "backoff-grows", "backoff-is-capped", "backoff-starts-over"
WAITS, NO_WAIT = "wait-sets-cooldown", "other-waits-are-ignored"
ROOM, RESET = "overdue-probe-makes-room", "reset-closes"

OPTION_FAULTS = {
    "margin ignored": fault(DELAYS, get_margin=lambda b: 0),
    "margin uncapped": fault(f"margin-is-capped {RAISED}", get_margin=lambda b: b.margin and b.in_flight_count),
    "margin always added": fault(RAISED, get_margin=lambda b: b.margin),
    "margin counts the call itself": fault(RAISED, get_margin=lambda b: min(b.margin, b.in_flight_count + 1)),
    "margin one short": fault(DELAYS, __init__=alter_setting("margin", lambda n: max(n - 1, 0))),
    "margin requires equality": fault(RAISED, has_reached_threshold=lambda b: b.count == b.threshold + b.get_margin()),
    "margin counts stale calls": fault(f"{RAISED} {STALE}", clear_in_flight=nothing, end_stale=lambda b, outcome, _: b.release_call(outcome)),
    "stale end lowers the margin": fault(STALE, end_stale=lambda b, outcome, _: b.release_call(outcome)),
    "abandon stays in the margin": fault("abandon-changes-nothing", release_call=unless(lambda b, outcome: outcome == "abandon")),
    "abandon is evaluated by the margin": fault("abandon-changes-nothing",
        abandon=lambda b: not b.window and b.has_reached_threshold() and b.trip()),
    "margin is a byte": fault(MARGIN, get_margin=lambda b: min(b.margin, b.in_flight_count % 256)),
    "margin has 32 bits": fault(MARGIN, __init__=alter_setting("margin", lambda n: max(c_int32(n).value, 0))),
    "margin capped at 100": fault(MARGIN, __init__=alter_setting("margin", lambda n: min(n, 100))),
    "killed calls raise the margin": fault(FLAG, skip_killed=lambda b: b.set(in_flight_count=b.in_flight_count + 1)),

    "window one longer": fault(SLIDES, get_capacity=lambda b: b.window + 1),
    "window one shorter": fault(WINDOW, get_capacity=lambda b: max(b.window - 1, 1)),
    "window tumbles": fault(SLIDES, drop_oldest=P.clear_window),
    "window drops the newest": fault(SLIDES, drop_oldest=lambda b: b.set(count=b.count - b.results.pop())),
    "dropped failure still counts": fault(SLIDES, drop_oldest=lambda b: b.results.popleft()),
    "success clears the window": fault(WINDOW, add_to_window=before(lambda b, failed: failed or b.clear_window())),
    "window survives": fault(EMPTY, clear_window=unless(lambda b: b.window)),
    "probe enters the window": fault(EMPTY, recover=after(lambda b: b.window and b.add_to_window(False))),
    "abandon enters the window": fault("abandon-changes-nothing", abandon=lambda b: b.window and b.add_to_window(False)),
    "stale success enters the window": fault(STALE,
        end_stale=lambda b, outcome, _: b.window and is_closed(b) and outcome == "ok" and b.add_to_window(False)),
    "only failures are evaluated": fault("success-can-open", should_open=unless(lambda b, outcome: outcome == "ok")),
    "min_calls ignored": fault(CALLS, has_min_calls=lambda b: True),
    "min_calls one more": fault(WINDOW, __init__=alter_setting("min_calls", lambda n: n + 1)),
    "min_calls defaults to the window": fault(WINDOW,
        __init__=after(lambda b, config: b.set(min_calls=config.get("min_calls", b.window or 1)))),
    "percent replaces threshold": fault("window-needs-threshold",
        has_min_failures=lambda b: b.failure_percent or P.has_min_failures(b)),
    "percent must be exceeded": fault("exact-percent-opens", has_reached_percent=lambda b, f, n, p: 100 * f > p * n),
    "percent of the whole window": fault(WINDOW, has_reached_percent=lambda b, f, n, p: 100 * f >= p * (b.window or n)),
    "percent is rounded": fault(PERCENT, has_reached_percent=lambda b, f, n, p: round(100 * f / n) >= p),
    "percent is rounded to tenths": fault(PERCENT, has_reached_percent=lambda b, f, n, p: round(100 * f / n, 1) >= p),
    "needed failures rounded down": fault(PERCENT, has_reached_percent=lambda b, f, n, p: f >= p * n // 100),
    "rate times 100 in floats": fault("exact-percent-opens", has_reached_percent=lambda b, f, n, p: f / n * 100 >= p),
    "percent over 100 in floats": fault("exact-percent-opens", has_reached_percent=lambda b, f, n, p: f >= p / 100 * n),
    "window of 32 bits": fault(WINDOW, get_capacity=lambda b: min(b.window, 32)),
    "window of 64 bits": fault(WINDOW, get_capacity=lambda b: min(b.window, 64)),
    "window capped at 1000": fault(WINDOW, get_capacity=lambda b: min(b.window, 1000)),
    "window's failures are a byte": fault(WINDOW, has_min_failures=lambda b: b.count % 256 >= b.threshold),

    "one probe more at once": fault(AT_ONCE, is_below_concurrency_limit=lambda b: b.count_live_probes() <= b.probes_at_once),
    "never concurrent probes": fault(ADMITS, is_below_concurrency_limit=lambda b: not b.count_live_probes()),
    "probes_at_once defaults to probes": fault(AT_ONCE,
        __init__=after(lambda b, config: b.set(probes_at_once=config.get("probes_at_once", b.probes)))),
    "round is never full": fault(FULL, has_room_in_round=lambda b: True),
    "round ends one early": fault(ROUND, is_round_over=lambda b: P.is_round_over(b) or b.round_results == b.probes - 1),
    "first failure waits for the round": fault("first-failure-ends-round", is_round_over=lambda b: b.round_results >= b.probes),
    "hopeless round ends early": fault(GOES_ON, is_round_over=lambda b: P.is_round_over(b)
        or 100 * b.failures >= (b.probe_failure_percent or 101) * b.probes),
    "probe percent must be exceeded": fault("exact-probe-percent-reopens", has_round_failed=lambda b, f, n, p: 100 * f > p * n),
    "probe percent is rounded": fault("round-closes", has_round_failed=lambda b, f, n, p: round(100 * f / n) >= p if p >= 1 else f),
    "probe percent in floats": fault("exact-probe-percent-reopens", has_round_failed=lambda b, f, n, p: f / n * 100 >= p),
    "successes survive a reopening": fault(ROUND, reopen=Wrap(lambda original, b: (
        kept := (b.round_results - b.failures) % b.probes, original(b), b.set(round_results=kept)))),
    "probe failures survive a closing": fault(ROUND, recover=preserve_fields("failures"), trip=preserve_fields("failures")),
    "slots survive a reopening": fault(f"{ROUND} {ROOM}", reopen=Wrap(
        lambda original, b: preserve_fields("slots").method(original, b) if b.probes > 1 else original(b))),
    "abandon is a round's result": fault("abandoned-probe-makes-room",
        abandon_probe=after(lambda b, call: b.round_results + 1 < b.probes and b.add_to_round(call, False))),
    "abandon frees the oldest slot": fault(f"abandoned-probe-makes-room {ROOM} abandon-changes-nothing",
        abandon_probe=lambda b, call: b.free_slot(b.slots[0] if b.probes > 1 and call in b.slots else call)),
    "probes share the newest timer": fault(ROOM, is_live=lambda b, probe: P.is_live(b, b.slots[-1])),
    "timed-out result is dropped in a round": fault("overdue-verdict-counts",
        end_probe=unless(lambda b, call, outcome: b.probes > 1 and not b.is_live(call))),
    "at most 64 slots": fault(ADMITS, is_below_concurrency_limit=lambda b: b.count_live_probes() < min(b.probes_at_once, 64)),
    "round's results are a byte": fault(ROUND, add_to_round=after(lambda b, *_: b.set(round_results=b.round_results % 256))),

    "backoff rounds up": fault(GROWS, grow_backoff=lambda b: -(-b.backoff * b.backoff_percent // 100)),
    "backoff rounds to nearest": fault(GROWS, grow_backoff=lambda b: (b.backoff * b.backoff_percent + 50) // 100),
    "backoff keeps fractions": fault(f"{GROWS} {CAPPED}",
        grow_backoff=lambda b: b.backoff * b.backoff_percent / 100, get_deadline=lambda b: b.opened_at + int(b.open_duration)),
    "backoff factor is a float": fault(GROWS, grow_backoff=lambda b: int(b.backoff * (b.backoff_percent / 100))),
    "backoff is linear": fault(f"{GROWS} {CAPPED}", grow_backoff=lambda b: b.backoff + b.cooldown * (b.backoff_percent - 100) // 100),
    "backoff uncapped": fault(CAPPED, cap_backoff=lambda b, ticks: min(ticks, 2**53)),
    "backoff stops below the cap": fault(CAPPED, cap_backoff=lambda b, ticks: b.backoff if ticks > b.max_cooldown else ticks),
    "backoff survives recovery": fault(OVER, start_backoff=unless(lambda b: b.backoff)),
    "backoff has 32 bits": fault(f"{GROWS} {CAPPED}", grow_backoff=lambda b: b.backoff * b.backoff_percent % 2**32 // 100),
    "backoff shift has 32 bits": fault(f"{GROWS} {CAPPED}", start_backoff=COUNT_FROM_ZERO,
        grow_backoff=compute_from_count(lambda b, n: c_int32(b.cooldown << n % 32).value)),
    "backoff shift has 64 bits": fault(f"{GROWS} {CAPPED}", start_backoff=COUNT_FROM_ZERO,
        grow_backoff=compute_from_count(lambda b, n: c_int64(b.cooldown << n).value)),
    "backoff power overflows a double": fault(f"{GROWS} {CAPPED}", start_backoff=COUNT_FROM_ZERO,
        grow_backoff=compute_from_count(lambda b, n: b.cooldown << n if n < 1024 else 0)),
    "backoff stops after 30 rounds": fault(f"{GROWS} {CAPPED}", start_backoff=after(lambda b: b.set(memo=0)),
        grow_backoff=lambda b: b.set(memo=b.memo + 1) or (P.grow_backoff(b) if b.memo <= 30 else b.backoff)),

    "wait 0 means none": fault(WAITS, get_wait=lambda b: b.wait or b.backoff),
    "wait only lengthens": fault(WAITS, get_wait=lambda b: max(b.wait, b.backoff)),
    "wait is capped by the backoff": fault(WAITS, get_wait=lambda b: b.cap_backoff(b.wait) if b.max_cooldown else b.wait),
    "wait is capped at a day in ms": fault(WAITS, get_wait=lambda b: min(b.wait, 86_400_000)),
    "wait feeds the backoff": fault(WAITS, get_wait=after(lambda b: b.max_cooldown and b.set(backoff=b.wait))),
    "wait holds the backoff still": fault(WAITS, grow_backoff=lambda b: P.grow_backoff(b) if b.wait is None else b.backoff),
    "wait only from closed": fault(WAITS, reopen=before(lambda b: b.set(wait=None))),
    "earlier wait is remembered": fault(NO_WAIT, wait=None, open=after(lambda b: b.set(wait=None)),
        end=lambda b, call, outcome, wait: P.end(b, call, outcome, b.wait if wait is None and outcome == "fail" else wait)),
    "stale wait acts": fault(NO_WAIT, end_stale=lambda b, outcome, wait: wait is not None and b.set(open_duration=wait)),

    "reset resumes": fault("reset-keeps-kill-switch", reset=after(lambda b: b.set(killed=False))),
    "reset does nothing while killed": fault("reset-keeps-kill-switch", reset=unless(lambda b: b.killed)),
    "reset does nothing while closed": fault(RESET, reset=unless(is_closed)),
    "reset leaves calls fresh": fault(RESET, reset=preserve_fields("generation")),
    "reset keeps the window": fault(RESET, reset=Wrap(
        lambda original, b: preserve_fields("results", "count").method(original, b) if b.window else original(b))),
    "reset keeps the round": fault(RESET, reset=preserve_fields("round_results"), trip=preserve_fields("round_results")),
    "reset keeps the margin's calls": fault(RESET, reset=preserve_fields("in_flight_count")),
    "reset keeps the backoff": fault(RESET, reset=after(lambda b: b.set(memo=b.backoff)),
        recover=after(lambda b: b.set(memo=0)), start_backoff=lambda b: b.set(backoff=b.memo or b.cooldown, memo=0)),
}
# fmt: on
FAULTS = GOLDEN_FAULTS | SEARCH_FAULTS | OPTION_FAULTS


def build_breaker(*faults, base=P):
    overrides = {}
    for each in faults:
        for name, override in each.overrides.items():
            original = overrides.get(name, getattr(base, name, None))
            assert original or not callable(override), f"{base.__name__} has no method {name}"
            overrides[name] = (
                override.apply_to(original) if isinstance(override, Wrap) else override
            )
    return type("Faulty", (base,), overrides)


def build_faulty_adapter(*names, features=FEATURES, settings=None):
    build = build_breaker(*(FAULTS[name] for name in names))
    return InProcess(partial(run, build=build), features, " and ".join(names), settings)
