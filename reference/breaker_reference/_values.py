"""The public exceptions and value types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ._settings import Seconds
from ._state import Reason, State


class Skipped(Exception):
    """The breaker did not admit this call.

    A subclass may also inherit from another library's exception: the fields do not depend on
    `args`, and neither `__init__` nor unpickling calls another constructor.
    """

    _blocking_probes: tuple[object, ...] = ()  # see `Call._is_blocked_by_itself`

    def __init__(
        self,
        reason: Reason = "cooldown",
        found: State = State.OPEN,
        retry_after: float | None = None,
        name: str = "",
        last_failure: str | None = None,
    ) -> None:
        self.args = reason, found, retry_after, name, last_failure
        self.reason = reason
        self.found = found
        self.retry_after = retry_after  # seconds of cooldown left; None for the other reasons
        self.name = name
        self.last_failure = last_failure

    def __str__(self) -> str:
        duration = "" if self.retry_after is None else f" for another {self.retry_after:g} s"
        messages = {
            "cooldown": f"the breaker is open{duration}",
            "killed": "the kill switch is on",
            "probing": "a probe is already in flight",
        }
        message = messages.get(self.reason, str(self.reason))
        if self.last_failure and self.reason != "killed":
            message += f" (last failure: {self.last_failure})"
        return f"{self.name}: {message}" if self.name else message

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_exception, (type(self), self.args), vars(self)


def _create_exception(error_type: type[Exception], args: tuple[object, ...]) -> Exception:
    error = error_type.__new__(error_type)
    error.args = args
    return error


class DeadlineExceeded(TimeoutError):
    """An async call exceeded the breaker's `deadline`. It always counts as a failure."""


class StoreError(OSError):
    """The shared store did not complete an operation."""


@dataclass(frozen=True, slots=True)
class Failure:
    """A judge's "fail", with details. `cause` becomes `last_failure`, so keep user data out of it.

    If the failure opens the breaker, `wait` replaces the cooldown and `min_wait` extends it.
    """

    cause: str
    wait: Seconds | None = None
    min_wait: Seconds | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Unpacks to `state, failures, killed, retry_after`."""

    state: State
    failures: int  # consecutive, or in the window; 0 unless closed
    killed: bool
    retry_after: float | None
    admits: bool  # whether a call would be admitted now
    last_failure: str | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.state, self.failures, self.killed, self.retry_after))


@dataclass(frozen=True, slots=True)
class Change:
    """A change of state. Unpacks to `before, after`."""

    before: State
    after: State
    name: str = ""
    local: bool = True  # False if another process caused it

    def __iter__(self) -> Iterator[State]:
        return iter((self.before, self.after))


type EventKind = Literal["opened", "half_opened", "closed", "killed", "resumed", "reset"]


@dataclass(frozen=True, slots=True)
class Event:
    """A change of state, a kill, a resume or a reset."""

    kind: EventKind
    name: str
    before: State
    after: State
    local: bool = True  # False if another process caused it
    reason: str = ""  # the argument of `Breaker.kill`
    last_failure: str | None = None
