"""An adapter to copy. Check it with: breaker-spec check -- python adapter.py

Replace the lines that touch `breaker`, and list only the features that yours has.
"""

import json
import logging
import sys
from decimal import Decimal

from breaker_reference import Breaker, Skipped

FEATURES = ["found", "retry_after", "kill_switch", "overlap", "abandon", "probe_timeout"]
FEATURES += ["margin", "window", "probes", "backoff", "wait", "reset"]
FEATURES += ["time_window", "evaluate_on_success", "slow_calls"]
TICK = Decimal("0.000001")  # this breaker takes seconds, and counts integer microseconds
DURATIONS = ("cooldown", "probe_timeout", "max_cooldown")
DURATIONS += ("window_duration", "bucket_duration", "slow_call_duration")


def build_arguments(config):
    """A setting that `config` lacks has the spec's default, which may not be the breaker's."""
    defaults = {"margin": 0}
    if "failure_percent" in config:
        defaults["min_calls"] = 1
    if "window_duration" in config:
        defaults["bucket_duration"] = 1
    arguments = {"probe_timeout": None}
    for name, value in (defaults | config).items():
        arguments[name] = value * TICK if name in DURATIONS else value
    return arguments


def run(config, steps):
    now = 0
    breaker = Breaker(**build_arguments(config), clock=lambda: now * TICK)
    in_flight = {}

    def begin_call(call_id):
        try:
            in_flight[call_id] = breaker.begin()
        except Skipped as skip:
            retry_after = skip.retry_after and round(Decimal(skip.retry_after) / TICK)
            return {"admitted": False, "found": skip.found, "retry_after": retry_after}
        return {"admitted": True, "found": in_flight[call_id].found}

    results = []
    for step in steps:
        now, op, call_id = step["at"], step["op"], step.get("id")
        results.append(begin_call(call_id) if op in ("call", "begin") else {})
        if op in ("call", "end") and call_id in in_flight:
            wait = step["wait"] * TICK if "wait" in step else None
            in_flight.pop(call_id).end(step["outcome"], wait=wait)
        if op == "kill":
            breaker.kill() if step["on"] else breaker.resume()
        if op == "reset":
            breaker.reset()
    return results


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # a log record for each opening only costs time
    print(json.dumps({"protocol": 1, "name": "python-example", "features": FEATURES}), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps({"results": run(request["config"], request["steps"])}), flush=True)
