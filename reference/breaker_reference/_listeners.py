"""Delivers transitions to the recorder, the log and the listeners, in order and outside locks."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from . import _state
from ._log import event_logger, format_label, log_event, logger
from ._settings import MICROSECONDS_PER_SECOND
from ._state import CoreState, Open, Reset, Skip, State, Ticket
from ._values import Change, Event, EventKind

EVENT_KINDS: dict[State, EventKind] = {
    State.OPEN: "opened",
    State.HALF_OPEN: "half_opened",
    State.CLOSED: "closed",
}


@dataclass(slots=True)
class Transition:
    """One application of `step`."""

    before: CoreState
    event: _state.Event
    after: CoreState
    last_failure: str | None = None
    reason: str = ""  # the argument of `Breaker.kill`
    is_local: bool = True  # False if another process applied it
    answer: Ticket | Skip | None = None  # to a `Begin`
    call: Any = None  # the `Admission` that begins or ends


def is_notable(before: CoreState, after: CoreState) -> bool:
    """Return whether the transition is a change of state, a reset, a kill or a resume."""
    return (
        type(before) is not type(after)
        or before.generation != after.generation
        or before.killed != after.killed
    )


class Listeners:
    def __init__(self, name: str) -> None:
        self.name = name
        self.recorder: Callable[[Transition], None] | None = None  # receives every transition
        self.change_listeners: list[Callable[[Change], object]] = []
        self.event_listeners: list[Callable[[Event], object]] = []
        self.queue = deque[Transition]()
        # The active `dispatch`, by process id. An interrupt or a fork could leave a lock held.
        self._dispatchers: dict[int, object] = {}

    def dispatch(self) -> None:
        """Drain `queue`, unless another caller is draining it. No caller waits for another."""
        queue, dispatchers = self.queue, self._dispatchers
        while queue:
            process_id, token = os.getpid(), object()
            try:
                if dispatchers.setdefault(process_id, token) is not token:
                    return
                if queue:
                    transition = queue[0]
                    if self.recorder:
                        self.recorder(transition)  # repeated if it is interrupted
                    del queue[0]
                    self._publish_transition(transition)
            finally:
                if process_id in dispatchers and dispatchers[process_id] is token:
                    del dispatchers[process_id]

    def _publish_transition(self, transition: Transition) -> None:
        before, after, is_local = transition.before.name, transition.after.name, transition.is_local
        for kind in _list_event_kinds(transition):
            reason = transition.reason if kind == "killed" else ""
            event = Event(kind, self.name, before, after, is_local, reason, transition.last_failure)
            _log_transition(event, transition)
            self._call_listeners(self.event_listeners, event)
        if before != after:
            self._call_listeners(self.change_listeners, Change(before, after, self.name, is_local))

    def _call_listeners[T](self, listeners: list[Callable[[T], object]], payload: T) -> None:
        for listener in tuple(listeners):
            try:
                listener(payload)
            except Exception:
                logger.exception("%s: a listener failed", format_label(self.name))


def _list_event_kinds(transition: Transition) -> Iterator[EventKind]:
    before, after = transition.before, transition.after
    if before.killed != after.killed:
        yield "killed" if after.killed else "resumed"
    if isinstance(transition.event, Reset):
        yield "reset"
    elif before.name != after.name or before.generation != after.generation:
        yield EVENT_KINDS[after.name]


def _log_transition(event: Event, transition: Transition) -> None:
    level = logging.WARNING if event.local and event.kind in ("opened", "killed") else logging.INFO
    if not event_logger.isEnabledFor(level):
        return
    message = event.kind.replace("_", "-")
    if event.kind == "opened" and isinstance(transition.after, Open):
        duration = max(transition.after.open_until - transition.event.now, 0)
        message += f" for {duration / MICROSECONDS_PER_SECOND:g} s"
    if not event.local:
        message += " by another process"
    if event.kind == "opened" and event.last_failure:
        message += f" (last failure: {event.last_failure})"
    log_event(level, event.name, f"{message}: {event.reason!r}" if event.reason else message)
