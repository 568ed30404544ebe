"""Checks the properties on a run of the spec."""

from collections.abc import Iterable
from copy import copy
from typing import Self

from ..machine import Decision, Spec
from ..row import Row
from ..state import Outcome, Ticket
from .history import History, ObservedStep, Property


class ObservedSpec:
    """Forwards each event to `spec`, and adds the properties that it violates to `violations`.

    Copies share `fired_rows` and `applied_properties`, which measure coverage.
    """

    def __init__(self, spec: Spec, properties: Iterable[Property]) -> None:
        self.spec, self.properties = spec, tuple(properties)
        self.history = History()
        self.violations: tuple[str, ...] = ()
        self.fired_rows: set[Row] = set()
        self.applied_properties: set[Property] = set()

    def begin(self, now: int) -> Decision:
        before = copy(self.spec)
        decision = self.spec.begin(now)
        step = ObservedStep(now, "begin", before, self.spec, retry_after=decision.retry_after)
        if decision.ticket:
            step = step._replace(id=decision.ticket.number, admitted=True)
        self._check_step(step)
        return decision

    def end(self, now: int, ticket: Ticket, outcome: Outcome, wait: int | None = None) -> None:
        before = copy(self.spec)
        self.spec.end(now, ticket, outcome, wait)
        step = ObservedStep(now, "end", before, self.spec, ticket.number)
        self._check_step(step._replace(ticket=ticket, outcome=outcome, wait=wait))

    def switch(self, now: int, on: bool) -> None:
        before = copy(self.spec)
        self.spec.switch(now, on)
        self._check_step(ObservedStep(now, "kill" if on else "resume", before, self.spec))

    def reset(self, now: int) -> None:
        before = copy(self.spec)
        self.spec.reset(now)
        self._check_step(ObservedStep(now, "reset", before, self.spec))

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), spec=copy(self.spec))
        return duplicate

    def _check_step(self, step: ObservedStep) -> None:
        self.fired_rows.update(self.spec.fired_rows)
        for check_property in self.properties:
            holds = check_property(self.history, step)
            if holds is not None:  # None: the property does not apply to this step
                self.applied_properties.add(check_property)
                if not holds:
                    self.violations += (f"{check_property.__name__} fails at tick {step.at}",)
        self.history = self.history.apply_step(step)
