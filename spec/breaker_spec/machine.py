"""Builds a stock `transitions` machine from the table, and sends it events. It decides nothing."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self, get_args

from transitions import Machine

from .options import OPTION_TABLES
from .row import Row
from .rules import Option, Rule
from .settings import Settings
from .state import BreakerState, Event, Outcome, Snapshot, State, Ticket
from .table import TABLE, get_enabled_options


class Decision(NamedTuple):
    """The answer to a `begin`."""

    ticket: Ticket | None  # None: the call is skipped
    found: State  # the state after the begin
    retry_after: int | None
    rules: tuple[Rule, ...]


class Spec(BreakerState):
    """One breaker, and the machine's model: `Spec(threshold, cooldown, window=10, ...)`.

    Each method returns the rules that it applied. The caller ends each admitted call once, never
    decreases `now`, and validates the settings with `check_settings`.
    """

    table: ClassVar[tuple[Row, ...]] = TABLE
    fired_rows: tuple[Row, ...] = ()  # the rows that matched in the latest step

    def __init__(
        self, threshold: int, cooldown: int, probe_timeout: int | None = None, **options: Any
    ) -> None:
        super().__init__(Settings(threshold, cooldown, probe_timeout, **options))
        self.machine = self.get_machine(get_enabled_options(self.settings))

    def begin(self, now: int) -> Decision:
        event = self._run_step("begin", Event(now, self.state))
        return Decision(event.ticket, self.state, event.retry_after, event.rules)

    def end(
        self, now: int, ticket: Ticket, outcome: Outcome, wait: int | None = None
    ) -> tuple[Rule, ...]:
        return self._run_step(outcome, Event(now, self.state, ticket, outcome, wait)).rules

    def switch(self, now: int, on: bool) -> tuple[Rule, ...]:
        return self._run_step("kill" if on else "resume", Event(now, self.state)).rules

    def reset(self, now: int) -> tuple[Rule, ...]:
        return self._run_step("reset", Event(now, self.state)).rules

    def get_snapshot(self) -> Snapshot:
        return Snapshot(self.state, self.failure_count, self.killed)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    def _run_step(self, trigger: str, event: Event) -> Event:
        self.fired_rows = ()
        run_trigger(trigger, self, event)
        return event

    @classmethod
    @cache
    def get_machine(cls, enabled: frozenset[Option]) -> Machine:
        """The machine has no model of its own, so all breakers with these options share it."""
        return Machine(
            model=None,
            states=get_args(State),
            initial="closed",
            transitions=build_transitions(cls.table, enabled),
            auto_transitions=False,
        )


def build_transitions(rows: Iterable[Row], enabled: frozenset[Option]) -> list[Any]:
    """Returns the `transitions` argument for a `Machine`, or for a `GraphMachine` to draw."""
    return [
        {
            "trigger": trigger,
            "source": row.source,
            "dest": row.dest,
            "conditions": row.guard,
            "before": row.action,
            "after": [
                partial(record_row, row),
                *(partial(run_trigger, name) for name in _get_next_triggers(trigger, row, enabled)),
            ],
        }
        for row in rows
        if row.option is None or row.option in enabled
        for trigger in row.triggers.split()
    ]


def record_row(row: Row, spec: Spec, event: Event) -> None:
    spec.fired_rows += (row,)
    event.rules += row.rules


def run_trigger(trigger: str, spec: Spec, event: Event) -> None:
    # `transitions` takes the model, and then the arguments for each guard and action. It returns
    # False if no guard passes, but the table must have a row for every case.
    if not spec.machine.events[trigger].trigger(spec, spec, event):
        raise LookupError(f"no row for {trigger} in state {spec.state}")


def _get_next_triggers(trigger: str, row: Row, enabled: frozenset[Option]) -> list[str]:
    triggers = [row.then] if row.then else []
    for name, table in OPTION_TABLES.items():
        if name in enabled and table.follow_up and table.follow_up.applies_to(trigger, row):
            triggers.append(table.follow_up.trigger)
    return triggers
