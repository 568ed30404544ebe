"""Faults in the options, each listed with the fewest features that can show it."""

# ruff: noqa: E501
from math import ceil
from typing import NamedTuple

from tests.faults import (
    Wrap,
    after,
    alter_setting,
    before,
    is_closed,
    is_half_open,
    is_open,
    preserve_fields,
    round_to_float32,
    unless,
)
from tests.plain_breaker import Plain as P


class FeatureFault(NamedTuple):
    features: tuple
    overrides: dict


def fault(features, **overrides):
    return FeatureFault(tuple(sorted(features.split())), overrides)


def build_margin_fault(**overrides):
    return fault("margin overlap", **overrides)


def build_window_fault(more="", **overrides):
    return fault(f"window {more}", **overrides)


def build_probes_fault(more="", **overrides):
    return fault(f"probes {more}", **overrides)


def build_backoff_fault(more="", **overrides):
    return fault(f"backoff {more}", **overrides)


def keep_high_bits(original, b):
    """Only the low word of the ring is cleared."""
    high = b.window and b.window > 32 and sum(list(b.results)[32:])
    b.memo = b.memo if is_open(b) and not high else high or b.memo
    original(b)
    if is_closed(b) and b.memo:
        b.set(count=b.memo, memo=0)


# fmt: off
FEATURE_FAULTS = {
    "margin is taken at the streak's start": build_margin_fault(count_failure=before(lambda b: b.count or b.set(memo=P.get_margin(b))), get_margin=lambda b: b.memo),
    "margin uses the most that were in flight": build_margin_fault(admit=after(lambda b: b.set(memo=max(b.memo, b.in_flight_count - 1))), enter=after(lambda b, _: b.set(memo=0)), get_margin=lambda b: min(b.margin, b.memo)),
    "margin is at most the threshold": build_margin_fault(get_margin=lambda b: min(P.get_margin(b), b.threshold)),
    "closing probe stays in the margin": build_margin_fault(recover=after(lambda b: b.set(in_flight_count=1))),
    "success forgets the calls in flight": build_margin_fault(succeed=after(lambda b: b.clear_in_flight())),
    "margin only in the first generation": build_margin_fault(get_margin=lambda b: 0 if b.generation else P.get_margin(b)),
    "margin drops calls past the timeout": fault("margin overlap probe_timeout", admit=after(lambda b: b.set(memo=b.now) if b.in_flight_count == 1 else None), get_margin=lambda b: 0 if b.probe_timeout and b.now - b.memo >= b.probe_timeout else P.get_margin(b)),
    "other probes stay in the margin": fault("margin overlap probe_timeout", recover=preserve_fields("in_flight_count")),
    "margin is a signed byte": build_margin_fault(get_margin=lambda b: min(P.get_margin(b), 127)),
    "margin 0 means 1 beside a window": fault("margin window overlap", __init__=after(lambda b, c: b.set(memo=c.get("margin") == 0)), has_min_failures=lambda b: b.count >= b.threshold + min(b.memo, b.in_flight_count)),

    "window rounded up to a power of two": build_window_fault(get_capacity=lambda b: 1 << (b.window - 1).bit_length()),
    "large window rounded up to a word": build_window_fault(get_capacity=lambda b: b.window if b.window <= 64 else ceil(b.window / 64) * 64),
    "window of 53 bits": build_window_fault(get_capacity=lambda b: min(b.window, 53)),
    "mask of exactly 32 bits is empty": build_window_fault(get_capacity=lambda b: 1 if b.window == 32 else b.window),
    "mask of exactly 64 bits is empty": build_window_fault(get_capacity=lambda b: 1 if b.window == 64 else b.window),
    "window has 16 bits": build_window_fault(__init__=alter_setting("window", lambda n: n % 65536 or 1)),
    "high bits survive": build_window_fault(clear_window=Wrap(keep_high_bits)),
    "ring stops on its third lap": build_window_fault(enter=after(lambda b, _: b.set(memo=0)), drop_oldest=Wrap(lambda original, b: b.set(memo=b.memo + 1) or (original(b) if b.memo <= 2 * b.window else b.results.popleft()))),
    "result total is a byte": build_window_fault(enter=after(lambda b, _: b.set(memo=0)), add_to_window=after(lambda b, _: b.set(memo=(b.memo + 1) % 256)), has_min_calls=lambda b: b.memo >= b.min_calls),
    "percent of all results ever": build_window_fault(enter=after(lambda b, _: b.set(memo=0)), add_to_window=after(lambda b, _: b.set(memo=b.memo + 1)), has_reached_percent=lambda b, f, n, p: 100 * f >= p * b.memo),
    "min_calls counts calls in flight": build_window_fault("overlap", has_min_calls=lambda b: len(b.results) + b.in_flight_count >= b.min_calls),
    "min_calls only the first time": build_window_fault(has_min_calls=lambda b: b.generation or P.has_min_calls(b)),
    "min_calls needs a percent": build_window_fault(has_min_calls=lambda b: not b.failure_percent or P.has_min_calls(b)),
    "percent defaults to 50": build_window_fault(failure_percent=50),
    "percent 1 is a whole": build_window_fault(__init__=alter_setting("failure_percent", lambda n: 100 if n == 1 else n)),
    "percent in 32-bit floats": build_window_fault(has_reached_percent=lambda b, f, n, p: round_to_float32(round_to_float32(f / n) * 100) >= p),
    "percent with an epsilon": build_window_fault(has_reached_percent=lambda b, f, n, p: f / n + 1e-4 >= p / 100),
    "percent product has 16 bits": build_window_fault(has_reached_percent=lambda b, f, n, p: 100 * f % 65536 >= p * n % 65536),
    "window is cleared after an idle hour": build_window_fault(add_to_window=Wrap(lambda original, b, failed: (b.now - b.memo > 3_600_000 and b.clear_window(), b.set(memo=b.now), original(b, failed)))),
    "consecutive failures open beside the window": build_window_fault(add_to_window=after(lambda b, failed: b.set(memo=(b.memo + 1) * failed)), enter=after(lambda b, _: b.set(memo=0)), should_open=lambda b, outcome: P.should_open(b, outcome) or b.memo >= max(b.threshold, 5)),
    "opening by a success has no backoff reset": build_window_fault("backoff", should_open=before(lambda b, outcome: b.set(memo=outcome)), start_backoff=unless(lambda b: b.memo == "ok" and b.backoff)),
    "opening by a success takes an old wait": build_window_fault("wait", release_call=before(lambda b, outcome: b.set(memo=getattr(b, "wait", None) if outcome == "ok" and is_closed(b) else None)), trip=before(lambda b: b.memo is not None and b.set(wait=b.memo))),

    "round evaluated on the calls admitted": build_probes_fault("abandon", take_slot=after(lambda b, _: b.set(memo=b.memo + 1)), clear_round=after(lambda b: b.set(memo=0)), has_round_failed=lambda b, f, n, p: 100 * f >= p * b.memo),
    "safe round closes early": build_probes_fault(is_round_over=lambda b: P.is_round_over(b) or (b.probe_failure_percent and 100 * (b.failures + b.probes - b.round_results) < b.probe_failure_percent * b.probes)),
    "round uses the window's percent": build_probes_fault("window", has_round_failed=lambda b, f, n, p: 100 * f >= (b.failure_percent or p) * n),
    "last success always closes": build_probes_fault(add_to_round=after(lambda b, _, failed: b.set(memo=failed)), has_round_failed=lambda b, f, n, p: b.memo and P.has_round_failed(b, f, n, p)),
    "needed probe failures rounded down": build_probes_fault(has_round_failed=lambda b, f, n, p: f >= max(p * n // 100, 1)),
    "timed-out probes fill the round": build_probes_fault("overlap probe_timeout", has_room_in_round=lambda b: b.probes == 1 or b.round_results + len(b.slots) < b.probes),
    "one timed-out probe frees all slots": build_probes_fault("overlap probe_timeout", count_live_probes=lambda b: 0 if b.probes > 1 and not all(map(b.is_live, b.slots)) else P.count_live_probes(b)),
    "timed-out result frees a live slot": build_probes_fault("overlap probe_timeout", free_slot=Wrap(lambda original, b, call: original(b, call if b.probes == 1 or b.is_live(call) else b.slots[-1]))),
    "third probe's timeout is strict": build_probes_fault("overlap probe_timeout", is_live=lambda b, p: P.is_live(b, p) or (len(b.slots) > 2 and b.now == p.began_at + b.probe_timeout)),
    "slots are a word of 32 bits": build_probes_fault("overlap", free_slot=unless(lambda b, call: call in b.slots[32:] or len(b.slots) > 32)),
    "a result frees every slot": build_probes_fault("overlap", add_to_round=after(lambda b, *_: b.clear_slots())),
    "kill restarts the round": build_probes_fault("kill_switch", switch=after(lambda b, on: b.clear_round())),
    "long round starts over": build_probes_fault(begin=before(lambda b: is_half_open(b) and b.now - b.get_deadline() > 100 * (b.cooldown + 1) and b.clear_round())),
    "probes capped at 1000": build_probes_fault(__init__=alter_setting("probes", lambda n: min(n, 1000))),
    "round counts down from the second time": build_probes_fault(reopen=after(lambda b: b.set(round_results=int(b.probes > 2)))),

    "backoff divides first": build_backoff_fault(grow_backoff=lambda b: b.backoff // 100 * b.backoff_percent if b.backoff > 2**31 else P.grow_backoff(b)),
    "backoff in 32-bit floats": build_backoff_fault(grow_backoff=lambda b: int(round_to_float32(P.grow_backoff(b)))),
    "backoff grows by at least 1": build_backoff_fault(grow_backoff=lambda b: max(P.grow_backoff(b), b.backoff + (b.backoff_percent > 100))),
    "backoff starts over after the cap": build_backoff_fault(grow_backoff=lambda b: b.cooldown if b.backoff == b.max_cooldown else P.grow_backoff(b)),
    "backoff overflows long after the cap": build_backoff_fault(start_backoff=after(lambda b: b.set(memo=0)), grow_backoff=lambda b: b.set(memo=b.memo + 1) or (P.grow_backoff(b) if b.memo < 64 or b.backoff < b.max_cooldown else 0)),
    "backoff count is a byte": build_backoff_fault(start_backoff=after(lambda b: b.set(memo=0)), grow_backoff=lambda b: b.set(memo=b.memo + 1) or (P.grow_backoff(b) if b.memo % 256 else b.cooldown)),
    "backoff halves on recovery": build_backoff_fault(start_backoff=lambda b: b.set(backoff=max(b.cooldown, b.backoff // 4))),
    "backoff from the time really open": build_backoff_fault(admit=before(lambda b: is_half_open(b) and b.max_cooldown and b.wait is None and b.set(backoff=b.now - b.opened_at))),
    "a good probe restarts the backoff": build_backoff_fault("probes", add_to_round=after(lambda b, _, failed: failed or b.start_backoff())),
    "backoff grows for each failed probe": build_backoff_fault("probes", reopen=before(lambda b: b.failures > 1 and b.max_cooldown and b.set(backoff=b.cap_backoff(b.grow_backoff())))),
    "resume restarts the backoff": build_backoff_fault("kill_switch", switch=after(lambda b, on: on or b.start_backoff())),
    "percent has 16 bits": build_backoff_fault(__init__=alter_setting("backoff_percent", lambda n: n % 65536)),
    "retry_after ignores the backoff": build_backoff_fault("retry_after", skip_open=lambda b: P.skip_open(b) - (b.backoff - b.cooldown)),

    "wait has 32 bits": fault("wait", get_wait=lambda b: b.wait % 2**32),
    "wait is added": fault("wait", get_wait=lambda b: b.wait + b.backoff),
    "wait becomes the cooldown": fault("wait", get_wait=after(lambda b: b.set(cooldown=b.wait))),
    "wait runs from the call's begin": fault("wait overlap", end=before(lambda b, call, *_: b.set(memo=b.now - call.began_at)), get_wait=lambda b: b.wait - b.memo),
    "round takes the longest wait": fault("wait probes", add_to_round=after(lambda b, *_: b.set(memo=max(b.memo, b.wait or 0))), reopen=before(lambda b: b.memo and b.set(wait=b.memo)), clear_round=after(lambda b: b.set(memo=0))),
    "wait is lost under the margin": fault("wait margin overlap", trip=before(lambda b: b.count > b.threshold and not b.window and b.set(wait=None))),
    "wait on the first opening skips the backoff's start": fault("wait backoff", start_backoff=unless(lambda b: b.wait is not None and b.backoff and b.max_cooldown)),
    "wait is ignored while killed": fault("wait kill_switch overlap", get_wait=lambda b: b.backoff if b.killed else b.wait),

    "reset keeps the count": fault("reset", reset=Wrap(lambda original, b: original(b) if b.window else preserve_fields("count").method(original, b))),
    "reset goes half-open": fault("reset", reset=Wrap(lambda original, b: b.set(open_duration=0) if is_open(b) else original(b))),
    "reset of a clean breaker does nothing": fault("reset overlap", reset=unless(lambda b: is_closed(b) and not b.count and not b.results)),
    "reset restarts the generations": fault("reset overlap", reset=after(lambda b: b.set(generation=0))),
    "reset keeps the slots": fault("reset overlap", reset=preserve_fields("slots"), trip=preserve_fields("slots")),
    "reset keeps the window's successes": fault("reset window", reset=Wrap(lambda original, b: (good := [x for x in b.results if not x], original(b), b.results.extend(good)))),
}
# fmt: on
