"""Maps a return value or an exception to the `Result` that the breaker counts."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from ._cancellation import is_caused_by_timeout
from ._circuit import ABANDON, OK, Result
from ._settings import Seconds, convert_to_microseconds
from ._state import Outcome
from ._values import DeadlineExceeded, Failure, Skipped

type ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]
type Judgement = Outcome | tuple[Literal["fail"], Seconds | None] | Failure

OUTCOMES = ("abandon", "ok", "fail")  # in ascending priority, for an exception group
MAX_CAUSE_LENGTH = 100


@dataclass(frozen=True, slots=True)
class Classifier:
    abandon_on: ErrorTypes
    judge_error: Callable[[Exception], Judgement] | None
    judge_result: Callable[[Any], Judgement] | None

    def classify_result(self, value: object) -> Result:
        if self.judge_result is None:
            return OK
        return _parse_judgement(self.judge_result(value), value)

    def classify_error(self, error: BaseException, future: object = None) -> Result:
        """`future` is the future that ended with `error`, if the running task did not."""
        if isinstance(error, DeadlineExceeded):
            return create_failure(error)
        # A `Skipped` from another breaker says nothing about this breaker's service.
        if isinstance(error, (Skipped, CancelledError, self.abandon_on)):
            return ABANDON
        if isinstance(error, BaseExceptionGroup):
            results = (self.classify_error(member, future) for member in error.exceptions)
            return max(results, key=_get_priority)
        if not isinstance(error, Exception):
            is_timeout = is_caused_by_timeout(error, future)
            return Result("fail", cause="TimeoutError") if is_timeout else ABANDON
        if self.judge_error is None:
            return create_failure(error)
        return _parse_judgement(self.judge_error(error), error)


def create_failure(subject: object) -> Result:
    """The cause is the type's name. A message could contain a prompt or a key."""
    return _get_failure(type(subject).__name__)


@lru_cache
def _get_failure(cause: str) -> Result:
    return Result("fail", cause=cause)


def parse_result(
    outcome: object,
    wait: Seconds | None = None,
    min_wait: Seconds | None = None,
    cause: str | None = None,
) -> Result:
    """Validate the arguments of `Permit.end`, or what a judge returned."""
    if not isinstance(outcome, str) or outcome not in OUTCOMES:
        raise ValueError(f'outcome must be "ok", "fail" or "abandon", not {outcome!r}')
    if outcome != "fail":
        if wait is not None or min_wait is not None or cause is not None:
            raise ValueError(f'only the outcome "fail" can have a wait or a cause, not {outcome!r}')
        return OK if outcome == "ok" else ABANDON
    if cause is not None and not isinstance(cause, str):
        raise TypeError(f"cause must be a string, not {type(cause).__name__}")
    if cause and (len(cause) > MAX_CAUSE_LENGTH or not cause.isprintable()):
        raise ValueError(f"cause must be at most {MAX_CAUSE_LENGTH} printable characters")
    return Result(
        "fail",
        None if wait is None else convert_to_microseconds("wait", wait),
        0 if min_wait is None else convert_to_microseconds("min_wait", min_wait),
        cause,
    )


def _parse_judgement(judgement: Judgement, subject: object) -> Result:
    if isinstance(judgement, Failure):
        return parse_result("fail", judgement.wait, judgement.min_wait, judgement.cause)
    if isinstance(judgement, tuple) and len(judgement) == 2:
        result = parse_result(*judgement)
    else:
        result = parse_result(judgement)
    return result._replace(cause=type(subject).__name__) if result.outcome == "fail" else result


def _get_priority(result: Result) -> tuple[int, int, int]:
    """Among failures, the longest wait takes priority."""
    wait = -1 if result.wait is None else result.wait
    return OUTCOMES.index(result.outcome), wait, result.min_wait
