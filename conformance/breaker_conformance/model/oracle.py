"""Runs steps on the spec, to get the required answers and the rules that give them."""

from collections.abc import Hashable, Iterable
from copy import copy
from functools import lru_cache
from typing import Self, assert_never, get_args

import msgspec

from breaker_spec import Rule, Snapshot, Spec, State, Ticket, get_deadlines, get_state_key
from breaker_spec.rules import RETRY_AFTER

from .trace import Begin, Call, Config, End, Expect, Kill, MalformedError, Nothing, Reset, Step


class Answer(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A breaker's answer to one step. Unlike `Expect`, it admits a faulty breaker's values."""

    admitted: bool | None = None
    found: str | None = None
    retry_after: int | float | None = None


NO_ANSWER = Answer()
ADMITTED = {state: Answer(True, state) for state in get_args(State)}
Keys = tuple[str, ...]
ALL_KEYS: Keys = Answer.__struct_fields__


def get_required_keys(features: Iterable[str]) -> Keys:
    """Returns the keys that an adapter with `features` must report."""
    return tuple(key for key in ALL_KEYS if key in ("admitted", *features))


def get_differing_keys(expected: Answer | Expect, actual: Answer | Expect, keys: Keys) -> Keys:
    return tuple(key for key in keys if getattr(expected, key) != getattr(actual, key))


@lru_cache(maxsize=1024)
def compare_answer(
    expect: Expect | Nothing | None, answer: Answer, strict: bool
) -> tuple[Keys, Keys]:
    """Returns the keys that a step's `expect` constrains, and those at which `answer` differs."""
    if not isinstance(expect, Expect):
        return (), ()
    keys = tuple(key for key in ALL_KEYS if getattr(expect, key) is not None)
    if strict and "retry_after" not in keys:
        keys += ("retry_after",)
    return keys, get_differing_keys(expect, answer, keys)


def get_violated_rule(fired_rules: tuple[Rule, ...], wrong_keys: Keys) -> Rule:
    """Returns the rule that gave the spec's answer for `wrong_keys`."""
    return RETRY_AFTER if wrong_keys == ("retry_after",) else fired_rules[0]


class Oracle:
    """One instance of the spec, with the tickets of its calls in flight by id, oldest first."""

    def __init__(self, config: Config) -> None:
        self.spec = Spec(**config.to_dict())
        self.in_flight: dict[int, Ticket] = {}

    def step(self, step: Step) -> tuple[Answer, tuple[Rule, ...]]:
        match step:
            case Call() | Begin():
                ticket, found, retry_after, rules = self.spec.begin(step.at)
                if ticket is None:
                    return Answer(False, found, retry_after), rules
                if isinstance(step, Begin):
                    self.in_flight[step.id] = ticket
                else:
                    rules += self.spec.end(step.at, ticket, step.outcome, step.wait)
                if retry_after is None:
                    return ADMITTED[found], rules
                return Answer(True, found, retry_after), rules
            case End():
                if (ticket := self.in_flight.pop(step.id, None)) is None:
                    raise MalformedError(
                        f"the end of id {step.id} has no admitted begin: it was skipped"
                    )
                return NO_ANSWER, self.spec.end(step.at, ticket, step.outcome, step.wait)
            case Kill():
                return NO_ANSWER, self.spec.switch(step.at, step.on)
            case Reset():
                return NO_ANSWER, self.spec.reset(step.at)
            case _:
                assert_never(step)

    def get_snapshot(self) -> Snapshot:
        return self.spec.get_snapshot()

    def get_state_key(self, now: int) -> Hashable:
        return get_state_key(self.spec, now, self.in_flight.values())

    def get_ticks_left(self, now: int) -> int:
        """Returns the ticks until a cooldown ends, a probe times out or a bucket expires, or 0."""
        return next((at - now for at in get_deadlines(self.spec) if at > now), 0)

    def fork(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), spec=copy(self.spec), in_flight=dict(self.in_flight))
        return clone
