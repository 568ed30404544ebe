"""What callers observe: one step, and the part of the earlier steps that the properties need."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..machine import Spec
from ..settings import Settings
from ..state import Outcome, Ticket


class ObservedStep(NamedTuple):
    """One event, with the breaker before and after it."""

    at: int
    op: Literal["begin", "end", "kill", "resume", "reset"]
    before: Spec
    after: Spec
    id: int = 0
    admitted: bool = False
    retry_after: int | None = None
    outcome: Outcome | None = None
    wait: int | None = None
    ticket: Ticket | None = None  # of the call that ends

    @property
    def settings(self) -> Settings:
        return self.before.settings

    @property
    def opened(self) -> bool:
        return self.after.state == "open" != self.before.state

    @property
    def closed(self) -> bool:
        return self.op == "reset" or self.after.state == "closed" != self.before.state


class Result(NamedTuple):
    ended_at: int
    failed: bool
    slow: bool


@dataclass(frozen=True)
class History:
    killed: bool = False
    opened_at: int | None = None  # None while closed
    reopening_count: int = 0
    wait: int | None = None  # of the failure that caused the latest opening
    # Since the latest opening or closing:
    in_flight: frozendict[int, int] = frozendict()  # the begin tick of each call, by id
    results: tuple[Result, ...] = ()

    def apply_step(self, step: ObservedStep) -> History:
        if step.op in ("kill", "resume"):
            return replace(self, killed=step.op == "kill")
        if step.closed:
            return History(self.killed)
        if step.opened:
            reopening_count = 0 if self.opened_at is None else self.reopening_count + 1
            return History(self.killed, step.at, reopening_count, step.wait)
        if step.admitted:
            return replace(self, in_flight=self.in_flight | {step.id: step.at})
        in_flight = frozendict(item for item in self.in_flight.items() if item[0] != step.id)
        return replace(self, in_flight=in_flight, results=self.get_results(step) or self.results)

    def get_results(self, step: ObservedStep) -> tuple[Result, ...]:
        """Returns `results` plus the result of `step`, or () if `step` produces no result."""
        if step.id not in self.in_flight or step.outcome not in ("ok", "fail"):
            return ()
        limit = step.settings.slow_call_duration
        slow = limit is not None and step.at >= self.in_flight[step.id] + limit
        return (*self.results, Result(step.at, step.outcome == "fail", slow))

    def count_live_probes(self, step: ObservedStep) -> int:
        if self.opened_at is None:
            return 0
        timeout = step.settings.probe_timeout
        return sum(timeout is None or step.at < at + timeout for at in self.in_flight.values())


def count_consecutive_failures(results: tuple[Result, ...]) -> int:
    """Returns the number of failures since the latest success."""
    return (*(result.failed for result in reversed(results)), False).index(False)


type Property = Callable[[History, ObservedStep], bool | None]
