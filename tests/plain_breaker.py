"""A conforming breaker with small methods, so that overriding one or two plants a fault."""

from collections import deque
from dataclasses import dataclass


@dataclass(eq=False)
class Permit:
    generation: int
    began_at: int
    number: int


class Result(int):
    """1 for a failure and 0 for a success."""

    timestamp = 0
    is_slow = False


class Plain:
    probe_timeout = window = failure_percent = probe_failure_percent = max_cooldown = None
    min_calls = probes = probes_at_once = 1
    window_duration = slow_call_duration = None
    bucket_duration = evaluate_on_success = 1
    margin = 0
    backoff_percent = slow_call_percent = 100

    state = "closed"
    killed = False
    now = count = generation = calls = in_flight_count = opened_at = open_duration = backoff = 0
    round_results = failures = round_slow_count = 0  # of the round
    slow_count = 0  # in the window
    is_result_slow = False  # of the call that is ending
    memo = 0  # storage for a fault

    def __init__(self, config):
        self.set(**config)
        self.results = deque()
        self.slots = []

    def set(self, **values):
        vars(self).update(values)

    # Admission. A skip returns its retry_after.

    def begin(self):
        if self.is_killed():
            return self.skip_killed()
        if self.state == "open":
            if self.is_cooldown_active():
                return self.skip_open()
            self.state = "half_open"
        if self.state == "half_open" and not self.has_room():
            return self.skip_half_open()
        return self.admit()

    def is_killed(self):
        return self.killed

    def get_deadline(self):
        return self.opened_at + self.open_duration

    def is_cooldown_active(self):
        return self.now < self.get_deadline()

    def skip_killed(self):
        return None

    def skip_open(self):
        return self.get_deadline() - self.now

    def skip_half_open(self):
        return None

    def is_live(self, probe):
        return self.probe_timeout is None or self.now < probe.began_at + self.probe_timeout

    def count_live_probes(self):
        return len(self.slots) if self.probe_timeout is None else sum(map(self.is_live, self.slots))

    def has_room(self):
        return self.is_below_concurrency_limit() and self.has_room_in_round()

    def is_below_concurrency_limit(self):
        return self.count_live_probes() < self.probes_at_once

    def has_room_in_round(self):
        return self.round_results + self.count_live_probes() < self.probes

    def admit(self):
        self.calls += 1
        self.in_flight_count += 1
        call = Permit(self.generation, self.now, self.calls)
        if self.state == "half_open":
            self.take_slot(call)
        return call

    def take_slot(self, call):
        self.slots.append(call)

    # Outcomes

    def end(self, call, outcome, wait):
        if self.is_stale(call):
            self.end_stale(outcome, wait)
            return
        self.release_call(outcome)
        self.wait = wait
        self.is_result_slow = self.slow_call_duration is not None and self.is_slow(call, outcome)
        if self.state == "half_open":
            self.end_probe(call, outcome)
        elif outcome == "abandon":
            self.abandon()
        elif self.window or self.window_duration:
            self.add_to_window(outcome == "fail")
            if self.should_open(outcome):
                self.trip()
        elif outcome == "ok":
            self.succeed()
        else:
            self.count_failure()
            if self.has_reached_threshold():
                self.trip()

    def is_stale(self, call):
        return call.generation != self.generation

    def is_slow(self, call, outcome):
        return self.now - call.began_at >= self.slow_call_duration

    def end_stale(self, outcome, wait):
        pass

    def release_call(self, outcome):
        self.in_flight_count -= 1

    def abandon(self):
        pass

    def succeed(self):
        self.count = 0

    def count_failure(self):
        self.count += 1

    def get_margin(self):
        return min(self.margin, max(self.in_flight_count, 0))

    def has_reached_threshold(self):
        return self.count >= self.threshold + self.get_margin()

    def get_capacity(self):
        return self.window

    def add_to_window(self, failed):
        if self.window_duration:
            self.expire_results()
        if self.window and len(self.results) >= self.get_capacity():
            self.drop_oldest()
        self.append_result(failed)

    def append_result(self, failed):
        result = Result(failed)
        result.timestamp, result.is_slow = self.get_timestamp(), self.is_result_slow
        self.results.append(result)
        self.count += failed
        self.slow_count += result.is_slow

    def get_timestamp(self):
        return self.now - self.now % self.bucket_duration

    def expire_results(self):
        while self.results and self.is_expired(self.now - self.results[0].timestamp):
            Plain.drop_oldest(self)  # faults in `drop_oldest` concern only the count window

    def is_expired(self, age):
        return age >= self.window_duration

    def drop_oldest(self):
        result = self.results.popleft()
        self.count -= result
        self.slow_count -= result.is_slow

    def count_results(self):
        return len(self.results)

    def should_open(self, outcome):
        is_evaluated = self.is_evaluated(outcome) and self.has_min_calls()
        return is_evaluated and (self.is_failing() or self.is_too_slow())

    def is_evaluated(self, outcome):
        return outcome == "fail" or self.evaluate_on_success

    def is_failing(self):
        percent = self.failure_percent
        return self.has_min_failures() and (
            not percent or self.has_reached_percent(self.count, self.count_results(), percent)
        )

    def is_too_slow(self):
        return self.slow_count and self.has_reached_slow_percent(
            self.slow_count, self.count_results()
        )

    def has_reached_slow_percent(self, slow_count, total):
        return 100 * slow_count >= self.slow_call_percent * total

    def has_min_calls(self):
        return self.count_results() >= self.min_calls

    def has_min_failures(self):
        return self.count >= self.threshold

    def has_reached_percent(self, failures, total, percent):
        return 100 * failures >= percent * total

    def end_probe(self, call, outcome):
        if outcome == "abandon":
            self.abandon_probe(call)
            return
        self.free_slot(call)
        self.add_to_round(call, outcome == "fail")
        percent = self.probe_failure_percent
        if self.is_round_over():
            failed = self.has_round_failed(self.failures, self.probes, percent or 1e-9)
            (self.reopen if failed or self.is_round_slow() else self.recover)()

    def abandon_probe(self, call):
        self.free_slot(call)

    def free_slot(self, call):
        if call in self.slots:
            self.slots.remove(call)

    def add_to_round(self, call, failed):
        self.round_results += 1
        self.failures += failed
        self.round_slow_count += self.is_result_slow

    def is_round_slow(self):
        return self.has_reached_slow_percent(self.round_slow_count, self.probes)

    def is_round_over(self):
        return self.round_results >= self.probes or (
            self.failures and not self.probe_failure_percent
        )

    def has_round_failed(self, failures, probes, percent):
        return 100 * failures >= percent * probes

    # Transitions

    def trip(self):
        self.start_backoff()
        self.open()

    def start_backoff(self):
        self.backoff = self.cooldown

    def reopen(self):
        if self.max_cooldown is not None:
            self.backoff = self.cap_backoff(self.grow_backoff())
        self.open()

    def grow_backoff(self):
        return self.backoff * self.backoff_percent // 100

    def cap_backoff(self, ticks):
        return min(ticks, self.max_cooldown)

    def open(self):
        self.opened_at = self.now
        self.open_duration = self.backoff if self.wait is None else self.get_wait()
        self.enter("open")

    def get_wait(self):
        return self.wait

    def recover(self):
        self.enter("closed")

    def enter(self, state):
        self.state = state
        self.start_generation()
        self.clear_in_flight()
        self.clear_window()
        self.clear_slots()
        self.clear_round()

    def start_generation(self):
        self.generation += 1

    def clear_in_flight(self):
        self.in_flight_count = 0

    def clear_window(self):
        self.count = self.slow_count = 0
        self.results.clear()

    def clear_slots(self):
        self.slots = []

    def clear_round(self):
        self.round_results = self.failures = self.round_slow_count = 0

    def switch(self, on):
        self.killed = on

    def reset(self):
        self.enter("closed")


def run(config, steps, build=Plain):
    breaker, in_flight, results = build(config), {}, []
    for step in steps:
        breaker.now, op, call_id = step["at"], step["op"], step.get("id")
        result = {}
        if op in ("call", "begin"):
            answer = breaker.begin()
            result = {"admitted": isinstance(answer, Permit), "found": breaker.state}
            if result["admitted"]:
                in_flight[call_id] = answer
            else:
                result["retry_after"] = answer
        if op in ("call", "end") and call_id in in_flight:
            breaker.end(in_flight.pop(call_id), step["outcome"], step.get("wait"))
        if op == "kill":
            breaker.switch(step["on"])
        if op == "reset":
            breaker.reset()
        results.append(result)
    return results
