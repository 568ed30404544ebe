"""Symbolic instances of the real classes, in which every field is unconstrained.

Fields are read from the class, so a new field is arbitrary too. If it affects an answer, the proof
fails until `relation.py` constrains it. A field of an unsupported type fails the proof as well.
"""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import NamedTuple, get_type_hints

from crosshair import IgnoreAttempt, NoTracing, deep_realize, register_type
from crosshair.libimpl.builtinslib import SymbolicBool, SymbolicInt


class OptionalInt(NamedTuple):
    """An `int | None` that forks the search only when it is resolved."""

    is_set: bool
    value: int

    def resolve(self):
        return self.value if self.is_set else None


class Arbitrary:
    """A lemma's argument. A counterexample prints each value that was drawn from it."""

    def __init__(self):
        self.drawn = {}

    def __deepcopy__(self, memo):
        return self

    def __ch_deep_realize__(self, memo):
        return deep_realize(self.drawn)

    def draw_value(self, value_type, name):
        with NoTracing():
            return self._draw_value(value_type, name)

    def _draw_value(self, value_type, name):
        if value_type == int | None:
            return OptionalInt(self._draw_value(bool, f"has {name}"), self._draw_value(int, name))
        assert value_type in (int, bool), f"the proof does not cover {name}: {value_type}"
        assert name not in self.drawn
        self.drawn[name] = SymbolicInt(name) if value_type is int else SymbolicBool(name)
        return self.drawn[name]

    def draw_choice(self, name, choices):
        *others, last = choices
        for choice in others:
            if self.draw_value(bool, f"{name} is {getattr(choice, '__name__', choice)}"):
                return choice
        return last

    def draw_fields(self, cls, name, /, **fixed):
        with NoTracing():
            return {
                field: fixed[field] if field in fixed else self._draw_value(hint, f"{name}.{field}")
                for field, hint in get_field_types(cls)
            }

    def draw_instance(self, cls, name, /, **fixed):
        return cls(**self.draw_fields(cls, name, **fixed))


def assume(condition):
    """State a premise: the paths on which it is false are discarded."""
    if not condition:
        raise IgnoreAttempt


@cache
def get_field_types(cls):
    names = [each.name for each in fields(cls)] if is_dataclass(cls) else cls._fields
    hints = get_type_hints(cls)
    return [(name, hints[name]) for name in names]


def build_lazy_instance(cls, values):
    """Return an instance of a dataclass that resolves each `OptionalInt` when it is read."""
    with NoTracing():
        instance = object.__new__(_build_lazy_class(cls))
        vars(instance).update(values)
    return instance


@cache
def _build_lazy_class(cls):
    def build_property(name):
        def get_value(self):
            value = vars(self)[name]
            return value.resolve() if isinstance(value, OptionalInt) else value

        return property(get_value)

    return type(cls.__name__, (cls,), {f.name: build_property(f.name) for f in fields(cls)})


register_type(Arbitrary, lambda _: Arbitrary())
