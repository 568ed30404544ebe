"""Faults in time windows and slow calls, as overrides of a conforming variant."""

# ruff: noqa: E501
from fractions import Fraction
from typing import NamedTuple

from tests.faults import (
    STORE_TIME,
    Wrap,
    after,
    alter_setting,
    before,
    is_closed,
    is_half_open,
    nothing,
    preserve_fields,
    round_to_float32,
    unless,
)
from tests.plain_breaker import Plain as P
from tests.window_variants import (
    ClosingRing,
    FirstResultRing,
    LazyBuckets,
    RealigningRing,
    Ring,
    ShiftedRing,
)

RINGS = (Ring, ShiftedRing, FirstResultRing, ClosingRing, RealigningRing)
QUEUES = (P, LazyBuckets)


class WindowFault(NamedTuple):
    bases: tuple  # the variants in which it is planted
    overrides: dict


def in_rings(**overrides):
    return WindowFault(RINGS, overrides)


def in_queues(**overrides):
    return WindowFault(QUEUES, overrides)


def in_both(**overrides):
    return WindowFault((Ring, LazyBuckets), overrides)


def add_result(b, failed):
    if b.window_duration and is_closed(b):
        b.add_to_window(failed)


def evaluate(b, *_):
    if b.window_duration and is_closed(b):
        b.expire_results()
        if b.has_min_calls() and b.is_failing():
            b.set(wait=None)
            b.trip()


def expire_after_evaluating(original, b, outcome):
    decision = original(b, outcome)
    if b.window_duration:
        type(b).__base__.expire_results(b)
    return decision


def expire_at_most(limit, get_key):
    """Expires the results with the `limit` oldest keys, and leaves the rest for a later step."""

    def expire_results(b):
        keys = {}
        while b.results and b.is_expired(b.now - b.results[0].timestamp):
            keys[get_key(b.results[0])] = b.results[0]
            if len(keys) > limit:
                return
            b.drop_oldest()

    return expire_results


def spare_previous_bucket(original, b):
    kept = b.buckets and b.buckets[b.head - 1]
    original(b)
    if kept:
        b.buckets[b.head - 1] = kept
        b.add_to_totals(*kept)


def clear_before_rotating(b):
    b.evict_bucket(b.head)
    b.head = (b.head + 1) % len(b.buckets)


def pause_clock_while_killed(b, on):
    if b.killed and not on and b.head_start is not None:
        b.head_start += b.now - b.memo
    b.memo = b.memo if b.killed else b.now


def clear_only_on_opening(original, b, state):
    if state == "closed" and b.state != "closed":
        preserve_fields("results", "count").method(original, b, state)
    else:
        original(b, state)


STORE_CALL = before(lambda b, call, *_: b.set(memo=call))
STORE_OUTCOME = before(lambda b, outcome: b.set(memo=outcome))
KEEP_WINDOW = unless(lambda b: b.window_duration)

# fmt: off
# Each of these can show at Polly's defaults.
TIME_WINDOW_FAULTS = {
    "nothing expires": in_both(expire_results=unless(lambda b: b.count_results())),
    "expiry is strict": in_queues(is_expired=lambda b, age: age > b.window_duration),
    "expiry is one tick early": in_queues(is_expired=lambda b, age: age >= b.window_duration - 1),
    "expiry is measured from the bucket's end": in_queues(is_expired=lambda b, age: age - b.bucket_duration >= b.window_duration),
    "expiry is one bucket early": in_queues(is_expired=lambda b, age: age + b.bucket_duration >= b.window_duration),
    "timestamp is rounded up": WindowFault((P,), {"get_timestamp": lambda b: b.now + -b.now % b.bucket_duration}),
    "timestamp is rounded to nearest": WindowFault((P,), {"get_timestamp": lambda b: round(b.now / b.bucket_duration) * b.bucket_duration}),
    "timestamp is a 32-bit float": WindowFault((P,), {"get_timestamp": lambda b: round_to_float32(P.get_timestamp(b))}),
    "age has 32 bits": in_queues(is_expired=lambda b, age: age % 2**32 >= b.window_duration),
    "age is measured from the begin": WindowFault((P,), {"end": STORE_CALL, "get_timestamp": lambda b: b.memo.began_at - b.memo.began_at % b.bucket_duration}),
    "one result expires at a time": in_queues(expire_results=lambda b: b.results and b.is_expired(b.now - b.results[0].timestamp) and b.drop_oldest()),
    "at most 3 buckets expire at a time": in_queues(expire_results=expire_at_most(3, lambda result: result.timestamp)),
    "at most 9 buckets expire at a time": in_queues(expire_results=expire_at_most(9, lambda result: result.timestamp)),
    "at most 16 results expire at a time": in_queues(expire_results=expire_at_most(16, id)),
    "each step catches up 9 buckets": in_rings(count_elapsed_buckets=lambda b: min(Ring.count_elapsed_buckets(b), 9)),
    "window expires as a whole": in_queues(expire_results=lambda b: b.results and b.is_expired(b.now - b.results[0].timestamp) and b.clear_window()),
    "each result renews the window": in_queues(expire_results=lambda b: b.results and b.is_expired(b.now - b.results[-1].timestamp) and b.clear_window()),
    "a new bucket starts one tick late": WindowFault((LazyBuckets,), {"get_timestamp": Wrap(lambda original, b:
        b.now - b.bucket_duration if b.results and b.now - b.results[-1].timestamp == b.bucket_duration else original(b))}),
    "expiry follows the evaluation": in_queues(expire_results=nothing, should_open=Wrap(expire_after_evaluating)),
    "only a success expires results": in_queues(release_call=STORE_OUTCOME, expire_results=unless(lambda b: b.memo != "ok")),
    "only an admission expires results": in_queues(expire_results=nothing,
        admit=before(lambda b: b.window_duration and P.expire_results(b))),

    "ring has one bucket more": in_rings(count_buckets=lambda b: Ring.count_buckets(b) + 1),
    "ring has one bucket fewer": in_rings(count_buckets=lambda b: max(Ring.count_buckets(b) - 1, 1)),
    "ring has at most 8 buckets": in_rings(count_buckets=lambda b: min(Ring.count_buckets(b), 8)),
    "idle gap rotates one bucket": in_rings(count_rotations=lambda b, elapsed: 1),
    "idle gap rotates modulo the ring": in_rings(count_rotations=lambda b, elapsed: elapsed % len(b.buckets)),
    "idle gap spares one bucket": in_rings(count_rotations=lambda b, elapsed: min(elapsed, len(b.buckets) - 1)),
    "gap beyond the window clears nothing": in_rings(count_rotations=lambda b, elapsed: elapsed * (elapsed <= len(b.buckets))),
    "gap of exactly the window clears nothing": in_rings(count_rotations=Wrap(lambda original, b, elapsed: original(b, elapsed) * (elapsed != len(b.buckets)))),
    "gap of two buckets clears the ring": in_rings(count_rotations=lambda b, elapsed: len(b.buckets) if elapsed > 1 else 1),
    "each step catches up one bucket": in_rings(count_elapsed_buckets=lambda b: min(Ring.count_elapsed_buckets(b), 1)),
    "rotation drops the remainder": in_rings(move_start=lambda b, elapsed: b.set(head_start=b.now)),
    "rotation is one tick late": in_rings(count_elapsed_buckets=lambda b: max(b.now - b.head_start - 1, 0) // b.bucket_duration),
    "rotation clears the old head": in_rings(rotate=clear_before_rotating),
    "rotation skips index 0": in_rings(evict_bucket=unless(lambda b, index: index == 0)),
    "rotation skips the last index": in_rings(evict_bucket=unless(lambda b, index: index == len(b.buckets) - 1)),
    "ring stops on its third lap": in_rings(rotate=after(lambda b: b.set(memo=b.memo + 1)), evict_bucket=unless(lambda b, _: b.memo >= 2 * len(b.buckets))),
    "write index lags the head": in_rings(get_write_index=lambda b: b.head - 1),
    "evicted bucket is not cleared": in_rings(evict_bucket=lambda b, index: b.add_to_totals(*(-n for n in b.buckets[index]))),
    "evicted failures stay in the total": in_rings(evict_bucket=preserve_fields("count")),
    "evicted results stay in the total": in_rings(evict_bucket=preserve_fields("total")),
    "bucket's failure counter is a byte": in_rings(evict_bucket=before(lambda b, index: b.buckets[index].__setitem__(1, b.buckets[index][1] % 256))),
    "failure total is a byte": in_rings(add_to_totals=after(lambda b, *_: b.set(count=b.count % 256))),
    "full ring is cleared": in_rings(rotate=before(lambda b: all(bucket[0] for bucket in b.buckets) and [b.evict_bucket(i) for i in range(len(b.buckets))])),
    "closing spares the bucket before the head": in_rings(clear_window=Wrap(spare_previous_bucket)),
    "bucket counter is a byte": in_rings(evict_bucket=before(lambda b, index: b.buckets[index].__setitem__(0, b.buckets[index][0] % 256))),
    "only the written slot is cleared": in_rings(count_rotations=lambda b, elapsed: b.set(head=(b.head + elapsed - 1) % len(b.buckets)) or 1),
    "result is added before the rotation": in_rings(add_to_window=Wrap(lambda original, b, failed:
        (b.append_result(failed), b.expire_results()) if b.buckets else original(b, failed))),
    "only a failure rotates the ring": in_rings(release_call=STORE_OUTCOME, count_elapsed_buckets=lambda b: Ring.count_elapsed_buckets(b) * (b.memo == "fail")),
    "idle gap resets the head but not the buckets": in_rings(count_rotations=lambda b, elapsed:
        elapsed if elapsed < len(b.buckets) else b.set(head=0, total=0, count=0) or 0),
    "rate is the mean of the buckets' rates": in_rings(has_reached_percent=Wrap(lambda original, b, f, n, p:
        original(b, sum(rates := [Fraction(x[1], x[0]) for x in b.buckets if x[0]]), len(rates), p) if b.buckets else original(b, f, n, p))),
    "rate is that of the head": in_rings(has_reached_percent=Wrap(lambda original, b, f, n, p:
        original(b, *b.buckets[b.head][1::-1], p) if b.buckets else original(b, f, n, p))),
    "a bucket's first result is not evaluated": in_rings(is_evaluated=lambda b, outcome:
        P.is_evaluated(b, outcome) and not (b.buckets and b.total > b.buckets[b.head][0] == 1)),
    "kill delays the next rotation": in_rings(switch=after(lambda b, on: on or b.set(head_start=b.now))),
    "failed probe enters the next window": in_rings(reopen=after(lambda b: b.set(memo=True)), trip=before(lambda b: b.set(memo=False)),
        recover=after(lambda b: b.memo and add_result(b, True))),

    "window survives a closing": in_both(clear_window=KEEP_WINDOW),
    "buckets survive a closing": in_rings(clear_buckets=nothing),
    "closing clears only the head": in_rings(clear_buckets=lambda b: b.buckets and b.clear_bucket(b.head)),
    "successes survive a closing": in_rings(clear_window=Wrap(lambda original, b: (kept := b.total - b.count, original(b), b.set(total=kept)))),
    "window survives a reset": in_both(reset=before(lambda b: b.set(memo=True)), clear_window=unless(lambda b: b.window_duration and b.memo),
        open=before(lambda b: b.set(memo=False))),
    "probe enters the window": in_both(recover=after(lambda b: add_result(b, False))),
    "skip enters the window": in_queues(enter=Wrap(clear_only_on_opening), skip_open=before(lambda b: b.window_duration and b.add_to_window(False))),
    "killed call enters the window": in_both(skip_killed=lambda b: add_result(b, False)),
    "abandon enters as a success": in_both(abandon=lambda b: add_result(b, False)),
    "abandon enters as a failure": in_both(abandon=lambda b: add_result(b, True)),
    "stale failure enters the window": in_both(end_stale=lambda b, outcome, _: outcome == "fail" and add_result(b, True)),
    "stale success enters the window": in_both(end_stale=lambda b, outcome, _: outcome == "ok" and add_result(b, False)),
    "calls in flight count as results": in_both(has_min_calls=lambda b: b.count_results() + b.in_flight_count >= b.min_calls),
    "call longer than the window is dropped": in_both(end=unless(lambda b, call, *_: is_closed(b) and b.now - call.began_at >= (b.window_duration or 2**53))),
    "rotation makes calls stale": in_both(is_stale=lambda b, call: P.is_stale(b, call) or (
        is_closed(b) and b.window_duration and b.now // b.bucket_duration != call.began_at // b.bucket_duration)),
    "results do not age under a kill": in_rings(switch=before(pause_clock_while_killed)),
    "resume clears the window": in_both(switch=after(lambda b, on: b.window_duration and not on and b.clear_window())),
    "admission evaluates the window": in_both(begin=before(evaluate)),
    "resume evaluates the window": in_both(switch=after(lambda b, on: on or evaluate(b))),
    "abandon evaluates the window": in_both(abandon=evaluate),
    "success is always evaluated": in_both(is_evaluated=lambda b, outcome: True),
    "unevaluated success is not added": in_both(add_to_window=unless(lambda b, failed: not (failed or b.evaluate_on_success))),
    "unevaluated success expires nothing": in_rings(release_call=STORE_OUTCOME,
        expire_results=unless(lambda b: b.memo == "ok" and not b.evaluate_on_success)),
    "unevaluated probe does not close": in_both(recover=unless(lambda b: not b.evaluate_on_success and not b.clear_round())),
    "min_calls is strict": in_both(has_min_calls=lambda b: b.count_results() > b.min_calls - (not b.window_duration)),
    "min_calls counts expired results": in_both(add_to_window=after(lambda b, _: b.set(memo=b.memo + 1)),
        enter=after(lambda b, _: b.set(memo=0)), has_min_calls=lambda b: b.memo >= b.min_calls),
    "percent is strict": in_both(has_reached_percent=lambda b, f, n, p: 100 * f > p * n - (not b.window_duration)),
    "percent is rounded": in_both(has_reached_percent=lambda b, f, n, p: round(100 * f / n) >= p),
    "percent is of min_calls": in_both(has_reached_percent=lambda b, f, n, p: 100 * f >= p * (b.min_calls if b.window_duration else n)),
}
# These need settings that Polly's defaults do not have.
OTHER_WINDOW_FAULTS = {
    "success is never evaluated": in_both(is_evaluated=lambda b, outcome: outcome == "fail" or not b.window_duration),
    "threshold is ignored": in_both(has_min_failures=lambda b: b.count >= (1 if b.window_duration else b.threshold)),
    "count window is ignored": in_queues(get_capacity=lambda b: 2**53 if b.window_duration else b.window),
    "duration is ignored with a count window": in_queues(expire_results=unless(lambda b: b.window)),
    "only a full count window expires": in_queues(expire_results=unless(lambda b: b.window and len(b.results) < b.window)),
    "duration is rounded down to buckets": in_queues(is_expired=lambda b, age: age >= b.window_duration - b.window_duration % b.bucket_duration),
    "duration is rounded up to buckets": in_queues(is_expired=lambda b, age: age >= b.window_duration + -b.window_duration % b.bucket_duration),
    "bucket_duration defaults to a tenth": in_rings(__init__=before(lambda b, config: b.set(bucket_duration=config.get("window_duration", 0) // 10 or 1))),
    "ring has at most 1000 buckets": in_rings(count_buckets=lambda b: min(Ring.count_buckets(b), 1000)),
    "queue holds 1000 results": in_queues(append_result=before(lambda b, _: b.window_duration and len(b.results) >= 1000 and b.drop_oldest())),
    "bucket_duration is a tenth": in_rings(__init__=Wrap(lambda original, b, config:
        original(b, config | {"bucket_duration": config.get("window_duration", 0) // 10 or 1}))),
    "count window is one longer with a duration": in_queues(get_capacity=lambda b: b.window + bool(b.window_duration)),
    "flag defaults to 0": in_both(evaluate_on_success=0),
    "min_calls needs a percent in a time window": in_both(has_min_calls=lambda b: (b.window_duration and not b.failure_percent) or P.has_min_calls(b)),
    "flag is ignored with a count window": in_queues(is_evaluated=lambda b, outcome: b.window or P.is_evaluated(b, outcome)),
}
SLOW_CALL_FAULTS = {
    "nothing is slow": in_both(is_slow=lambda b, call, outcome: False),
    "slow duration is strict": in_both(__init__=alter_setting("slow_call_duration", lambda n: n + 1)),
    "slow duration is one short": in_both(__init__=alter_setting("slow_call_duration", lambda n: n - 1)),
    "call duration has 32 bits": in_both(is_slow=lambda b, call, _: (b.now - call.began_at) % 2**32 >= b.slow_call_duration),
    "duration runs from the latest begin": in_both(admit=STORE_TIME, is_slow=lambda b, *_: b.now - b.memo >= b.slow_call_duration),
    "duration restarts on resume": in_both(switch=STORE_TIME, is_slow=lambda b, call, _: b.now - max(call.began_at, b.memo) >= b.slow_call_duration),
    "failure is never slow": in_both(is_slow=lambda b, call, outcome: outcome == "ok" and P.is_slow(b, call, outcome)),
    "failure is always slow": in_both(is_slow=lambda b, call, outcome: outcome == "fail" or P.is_slow(b, call, outcome)),
    "slow success is a failure": in_both(append_result=Wrap(lambda original, b, failed: original(b, failed or b.is_result_slow))),
    "slow failure is no failure": in_both(append_result=Wrap(lambda original, b, failed: original(b, failed and not b.is_result_slow))),
    "slow abandon enters the window": in_both(abandon=lambda b: b.is_result_slow and b.add_to_window(False)),
    "slow percent is strict": in_both(is_too_slow=lambda b: 100 * b.slow_count > b.slow_call_percent * b.count_results()),
    "slow percent is rounded down": in_both(has_reached_slow_percent=lambda b, s, n: s >= max(b.slow_call_percent * n // 100, 1)),
    "slow percent is failure_percent": in_both(has_reached_slow_percent=lambda b, s, n: 100 * s >= (b.failure_percent or b.slow_call_percent) * n),
    "slow percent is rounded": in_both(has_reached_slow_percent=lambda b, s, n: round(100 * s / n) >= b.slow_call_percent),
    "nothing is slow while killed": in_both(is_slow=lambda b, call, outcome: not b.killed and P.is_slow(b, call, outcome)),
    "slow opening makes no call stale": in_both(trip=Wrap(lambda original, b:
        (b.set(generation=b.generation - (not b.count)), original(b)))),
    "slow calls ignore min_calls": in_both(should_open=lambda b, outcome: P.should_open(b, outcome) or b.is_too_slow()),
    "slow calls need a failure": in_both(is_too_slow=lambda b: b.has_min_failures() and P.is_too_slow(b)),
    "only a slow result evaluates slowness": in_both(is_too_slow=lambda b: b.is_result_slow and P.is_too_slow(b)),
    "slow results never expire": WindowFault((Ring,), {"evict_bucket": preserve_fields("slow_count")}),
    "slow count survives a closing": in_both(clear_window=preserve_fields("slow_count")),
    "slow probe enters the window": in_both(recover=after(lambda b: b.is_result_slow and b.add_to_window(False))),
    "probes are never slow": in_both(is_round_slow=nothing),
    "slow probe is a failure": in_both(add_to_round=Wrap(lambda original, b, call, failed: original(b, call, failed or b.is_result_slow))),
    "slow probe ends the round": in_both(is_round_over=lambda b: P.is_round_over(b) or b.is_result_slow),
    "failed probe is never slow": in_both(is_slow=lambda b, call, outcome: not (is_half_open(b) and outcome == "fail") and P.is_slow(b, call, outcome)),
    "round's slow percent is strict": in_both(is_round_slow=lambda b: 100 * b.round_slow_count > b.slow_call_percent * b.probes),
    "round's slow count survives": in_both(clear_round=preserve_fields("round_slow_count")),
    "abandoned probe counts as slow": in_both(abandon_probe=after(lambda b, _: b.set(round_slow_count=b.round_slow_count + b.is_result_slow))),
}
# These need further settings.
OTHER_SLOW_CALL_FAULTS = {
    "slow percent defaults to 50": in_both(slow_call_percent=50),
    "slow results stay in a count window": in_queues(drop_oldest=preserve_fields("slow_count")),
    "single probe is never slow": in_both(is_round_slow=lambda b: b.probes > 1 and P.is_round_slow(b)),
    "duration is counted in buckets": in_both(is_slow=lambda b, call, _:
        b.now - b.now % b.bucket_duration - (call.began_at - call.began_at % b.bucket_duration) >= b.slow_call_duration),
    "timed-out probe is never slow": in_both(is_slow=lambda b, call, outcome: (is_closed(b) or b.is_live(call)) and P.is_slow(b, call, outcome)),
    "round uses probe_failure_percent": in_both(is_round_slow=lambda b: 100 * b.round_slow_count >= (b.probe_failure_percent or b.slow_call_percent) * b.probes),
    "hopelessly slow round ends early": in_both(is_round_over=lambda b: P.is_round_over(b) or b.is_round_slow()),
    "slow and failed results are added": in_both(is_too_slow=lambda b: b.slow_count and b.has_reached_slow_percent(b.slow_count + b.count, b.count_results())),
    "slow percent in floats": in_both(has_reached_slow_percent=lambda b, s, n: s / n * 100 >= b.slow_call_percent),
    "slow round does not back off": in_both(grow_backoff=lambda b: P.grow_backoff(b) if b.failures else b.backoff),
    "slow opening ignores the wait": in_both(trip=before(lambda b: b.slow_count and not b.is_failing() and b.set(wait=None))),
}
# fmt: on
