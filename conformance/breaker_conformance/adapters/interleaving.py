"""Searches for a schedule under which a breaker's answers match no sequential order of its calls.

The breaker is compared with itself, so a deviation from the spec is never taken for a race. A
schedule runs one step to a switch point, and there starts the other step or cancels the call.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from operator import eq

from .harness import Execution
from .held_calls import CountingLoop, TaskCall
from .protocol import Json

type Answers = list[bool | None]  # `admitted` for each step
type Schedule = Callable[[Execution], Awaitable[dict[int, Json] | None]]

MAX_SWITCH_POINTS = 200  # for each of the two orders
STEP_BUDGET = 50_000  # lowers that limit for a long trace


class RaceSearch:
    """`indices` are those of two adjacent steps to run concurrently, or of one call to cancel."""

    def __init__(
        self, create_execution: Callable[[], Execution], steps: list[Json], indices: Sequence[int]
    ) -> None:
        self._create_execution, self._steps, self._indices = create_execution, steps, indices
        self.point_limit = min(MAX_SWITCH_POINTS, 4 + STEP_BUDGET // len(steps))
        self.is_truncated = False  # whether `find_race` stopped at `point_limit`

    def find_race(self) -> str | None:
        is_cancel = len(self._indices) == 1
        orders = [self._indices, () if is_cancel else self._indices[::-1]]
        allowed = [self._run_trace(partial(self._run_in_order, order)) or [] for order in orders]
        schedule = self._cancel_call if is_cancel else self._interleave_steps
        first, last = (self._steps[index] | {"id": 0} for index in (orders[0][0], orders[0][-1]))
        for order in orders[: 1 if first == last else 2]:  # equal steps are interchangeable
            for point in range(self.point_limit):
                try:
                    answers = self._run_trace(partial(schedule, order, point))
                except Exception as error:
                    effect = "a call blocked" if isinstance(error, TimeoutError) else repr(error)
                else:
                    if answers is None:
                        break
                    if answers in allowed:
                        continue
                    effect = self._format_answers(answers, allowed)
                action = "was cancelled" if is_cancel else f"was overtaken by step {order[1] + 1}"
                return (
                    f"Step {order[0] + 1} {action} at its switch point {point + 1}. Then {effect}."
                    " No sequential order of the same calls does that."
                )
            else:
                self.is_truncated = True
        return None

    def _run_trace(self, schedule: Schedule) -> Answers | None:
        """Returns None if the schedule's switch point does not exist."""

        async def run_steps() -> Answers | None:
            execution, start = self._create_execution(), self._indices[0]
            answers = [await execution.run_step(step) for step in self._steps[:start]]
            if (raced := await schedule(execution)) is not None:
                answers += [raced.get(index, {}) for index in self._indices]
                answers += [await execution.run_step(s) for s in self._steps[len(answers) :]]
            await execution.end_remaining_calls()
            return None if raced is None else [answer.get("admitted") for answer in answers]

        return asyncio.run(run_steps(), loop_factory=CountingLoop)

    async def _run_in_order(self, order: Sequence[int], execution: Execution) -> dict[int, Json]:
        answers = {index: await execution.run_step(self._steps[index]) for index in order}
        return answers if len(order) > 1 else {}  # a cancelled call has no answer

    async def _interleave_steps(
        self, order: Sequence[int], point: int, execution: Execution
    ) -> dict[int, Json] | None:
        steps = [self._steps[index] for index in order]
        first, second = execution.start_step(steps[0], point), None
        if first and await first.run_until_paused():
            second = execution.start_step(steps[1], pause_index=-1)  # counted, and never paused
        if second:
            second.run_until_blocked()
        answers = {order[0]: await execution.finish_step(steps[0], first)}
        answers[order[1]] = await execution.finish_step(steps[1], second)
        return answers if second else None

    async def _cancel_call(
        self, order: Sequence[int], point: int, execution: Execution
    ) -> dict[int, Json] | None:
        step = self._steps[order[0]]
        call = execution.start_step(step, point)
        assert isinstance(call, TaskCall)
        is_paused = await call.run_until_paused()
        call.cancel_admission()
        await execution.finish_step(step, call)
        return {} if is_paused else None

    def _format_answers(self, answers: Answers, allowed: list[Answers]) -> str:
        """Gives the answers to the racing steps, and the first one that no order explains."""
        mismatch = max(list(map(eq, answers, each, strict=True)).index(False) for each in allowed)
        return " and ".join(
            f"step {index + 1} was {'admitted' if answers[index] else 'skipped'}"
            for index in sorted({*self._indices, mismatch})
            if answers[index] is not None
        )
