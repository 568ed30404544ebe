"""Builds a trace step by step on the spec, so that a move can depend on the spec's state."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from random import Random

from msgspec.structs import replace

from breaker_spec import Outcome, Rule, State, rules

from ..model.case import Case
from ..model.determinacy import ResultLog
from ..model.oracle import Answer, Oracle
from ..model.scaling import get_durations, get_last_tick
from ..model.step_cache import CachedOracle, StepCache
from ..model.trace import Begin, Call, Config, End, Kill, Reset, Step, get_outcomes

INTEGER_WIDTHS = (7, 8, 15, 16, 24, 31, 32)  # bits at which an integer or a float32 overflows
COMMON_DURATIONS = (10, 60, 300, 3600, 86_400, 31 * 86_400, 400 * 86_400)  # in seconds
LONG_DURATIONS = (
    *(2**bits + extra for bits in (*INTEGER_WIDTHS, 40) for extra in (0, 1)),
    *(seconds * unit + 1 for seconds in COMMON_DURATIONS for unit in (1, 1000)),
)
MAX_COUNT = 2**16  # no trace reaches a larger threshold, window or round
MAX_REJECTIONS = 2  # consecutive rejected steps that a loop tolerates
RESERVED_DURATIONS = 16  # multiples of the longest duration that optional pauses leave unused
MAX_PADDING = 3  # successes inserted to make one evaluation unambiguous

type Move = Callable[[Walk], object]
type Script = Sequence[Move]


def limit_count(count: int) -> int:
    """Replaces a count that no trace can reach with a small one."""
    return count if count <= MAX_COUNT else 3


class Walk:
    """A trace under construction. It is always determinate and within `max_tick`.

    A step that needs an undeclared feature or would fire a rule in `avoid` is rejected. A method
    that adds one step returns whether the step was added and, for a call, admitted.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        features: Sequence[str],
        avoid: Set[Rule],
        max_tick: int | None = None,
        cache: StepCache | None = None,
    ) -> None:
        self.case = Case(name, config)
        self.config = config
        self.random = Random(name)
        self.now = 0
        self.last_tick = max(get_last_tick(config, max_tick), 0)
        self.waits: Sequence[int | None] = (None,)  # each failure carries one of these
        self.probe_delays: Sequence[int] = (0,)  # ticks between a deadline and the next probe
        self._oracle = Oracle(config) if cache is None else CachedOracle(config, cache)
        self.log = ResultLog(self._oracle.spec)
        self._is_logging = bool(config.window_duration or config.slow_call_duration)
        self._features = features
        self._outcomes = get_outcomes(features)
        self._avoid = avoid
        self._rejection_count = 0
        self._id_offset = 0
        self._longest_duration = max(get_durations(config).values())

    @property
    def state(self) -> State:
        return self._oracle.spec.state

    @property
    def in_flight_count(self) -> int:
        return len(self._oracle.in_flight)

    def repeat_while(self, state: State, limit: int) -> Iterator[int]:
        """Counts up to `limit` while the breaker is in `state`, not killed, and accepts steps."""
        self._rejection_count = 0
        for index in range(limit):
            spec = self._oracle.spec
            if spec.state != state or spec.killed or self._rejection_count > MAX_REJECTIONS:
                return
            yield index

    def run_moves(self, moves: Iterable[Move]) -> Case:
        """Returns the trace so far."""
        for move in moves:
            move(self)
        return self.case

    def replay_steps(self, steps: Iterable[Step]) -> None:
        """Adds determinate `steps` as they are, even if they fire a rule in `avoid`."""
        for step in steps:
            self.now = step.at
            self._id_offset = step.id if isinstance(step, Begin) else self._id_offset
            self._record_step(step, *self._oracle.step(step))

    def _add_step(self, step: Step, stay_closed: bool = False) -> bool:
        if self._is_logging and self.log.is_ambiguous(step, self._oracle.spec):
            if stay_closed or not self._resolve_ambiguity(step):
                self._rejection_count += 1
                return False
            step = replace(step, at=self.now)
        backup = self._oracle.fork() if self._avoid or stay_closed else None
        answer, fired = self._oracle.step(step)
        if backup and (not self._avoid.isdisjoint(fired) or (stay_closed and self.state == "open")):
            self._oracle = backup
            self._rejection_count += 1
            return False
        self._rejection_count = 0
        self._record_step(step, answer, fired)
        return answer.admitted is not False

    def _record_step(self, step: Step, answer: Answer, fired: tuple[Rule, ...]) -> None:
        self.case.add(step, answer, fired)
        if self._is_logging:
            self.log.record(step, answer, self._oracle.spec)

    def _resolve_ambiguity(self, step: Step) -> bool:
        """Adds successes, and then lets results expire, until `step` is unambiguous at `now`."""
        padding_count = 0
        while self.log.is_ambiguous(replace(step, at=self.now), self._oracle.spec):
            if padding_count < MAX_PADDING:
                padding_count += 1
                self._add_step(Call(self.now, "ok"), stay_closed=True)
            elif self.now < self.last_tick:
                self.pause_until_expiry()
            else:
                return False
        return not isinstance(step, Call | End) or step.wait == self._limit_wait(step.wait)

    # Single steps

    def call(self, outcome: Outcome | None = None, *, stay_closed: bool = False) -> bool:
        outcome = outcome or self.random.choice(self._outcomes)
        step = Call(self.now, outcome, self._choose_wait(outcome))
        return outcome in self._outcomes and self._add_step(step, stay_closed)

    def succeed(self) -> bool:
        return self.call("ok")

    def fail(self) -> bool:
        return self.call("fail")

    def abandon(self) -> bool:
        return self.call("abandon")

    def begin(self) -> bool:
        step = Begin(self.now, self._id_offset + len(self.case.steps) + 1)
        return "overlap" in self._features and self._add_step(step)

    def end_oldest(self, outcome: Outcome | None = None) -> bool:
        return self._end_call(next(iter(self._oracle.in_flight), 0), outcome)

    def end_newest(self, outcome: Outcome | None = None) -> bool:
        return self._end_call(next(reversed(self._oracle.in_flight), 0), outcome)

    def end_any(self) -> bool:
        return self._end_call(self.random.choice([*self._oracle.in_flight] or [0]), None)

    def _end_call(self, call_id: int, outcome: Outcome | None) -> bool:
        outcome = outcome or self.random.choice(self._outcomes)
        step = End(self.now, call_id, outcome, self._choose_wait(outcome))
        return call_id > 0 and outcome in self._outcomes and self._add_step(step)

    def _choose_wait(self, outcome: Outcome) -> int | None:
        if outcome != "fail" or "wait" not in self._features:
            return None
        return self._limit_wait(self.random.choice(self.waits))

    def _limit_wait(self, wait: int | None) -> int | None:
        return wait and min(wait, (self.last_tick + self._longest_duration - self.now) // 4)

    def kill(self) -> bool:
        return "kill_switch" in self._features and self._add_step(Kill(self.now, True))

    def resume(self) -> bool:
        return "kill_switch" in self._features and self._add_step(Kill(self.now, False))

    def reset(self) -> bool:
        return "reset" in self._features and self._add_step(Reset(self.now))

    # Pauses

    def pause(self, ticks: int = 1) -> None:
        self.now = max(min(self.now + ticks, self.last_tick), self.now)

    def get_spare_ticks(self) -> int:
        """Returns the longest pause that leaves enough time for the rest of the trace."""
        return (
            max(self.last_tick - self.now - RESERVED_DURATIONS * self._longest_duration, 0) * 5 // 8
        )

    def pause_at_most(self, ticks: int) -> None:
        self.pause(min(ticks, self.get_spare_ticks()))

    def get_ticks_left(self) -> int:
        return self._oracle.get_ticks_left(self.now)

    def pause_long(self) -> None:
        cooldowns = self.config.cooldown * self.random.choice((2, 3, 11, 101)) + 1
        self.pause_at_most(self.random.choice((*LONG_DURATIONS, *[cooldowns] * 3)))

    def pause_near_deadline(self) -> None:
        """Pauses until within one tick of the next deadline or, without one, of a cooldown."""
        self.pause((self.get_ticks_left() or self.config.cooldown) + self.random.randint(-1, 1))

    def pause_partially(self) -> None:
        self.pause(self.random.randint(0, self.get_ticks_left() or self.config.cooldown))

    def pause_near_overflow(self) -> None:
        """Pauses until a new cooldown would end beyond the next of the INTEGER_WIDTHS."""
        limit = next((2**bits for bits in INTEGER_WIDTHS if 2**bits > self.now), 0)
        self.pause_at_most(limit - self.now - self.random.randint(0, self.config.cooldown))

    def pause_until_probe(self) -> None:
        """Pauses until the cooldown ends, or the next probe times out."""
        if self.state != "closed":
            boundary = rules.EXACT_COOLDOWN if self.state == "open" else rules.EXACT_TIMEOUT
            delay = 1 if boundary in self._avoid else self.random.choice(self.probe_delays)
            self.pause(self.get_ticks_left() + delay)

    def pause_until_expiry(self) -> None:
        """Pauses until the oldest result has expired for every bucket alignment."""
        self.pause(self.log.get_ticks_until_age(self.log.max_age + 1, self.now))

    def pause_until_uncertain(self) -> None:
        """Pauses until the last tick at which every bucket alignment counts the oldest result."""
        self.pause(self.log.get_ticks_until_age(self.log.max_certain_age, self.now))
