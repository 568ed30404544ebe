"""Conditions as single Z3 formulas. Python's `and` and `or` would fork CrossHair's search."""

from dataclasses import is_dataclass
from functools import wraps
from types import SimpleNamespace

import z3
from crosshair import NoTracing
from crosshair.libimpl.builtinslib import SymbolicBool, SymbolicInt
from crosshair.tracers import is_tracing


def formula(function):
    """The decorated function receives Z3's terms in place of CrossHair's values."""

    @wraps(function)
    def apply_to_terms(*values):
        if not is_tracing():  # called from another formula
            return function(*values)
        with NoTracing():
            return _wrap_terms(function(*map(_unwrap_terms, values)))

    return apply_to_terms


def _unwrap_terms(value):
    if isinstance(value, SymbolicBool | SymbolicInt):
        return value.var
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_unwrap_terms, value))
    if is_dataclass(value):
        return SimpleNamespace({name: _unwrap_terms(each) for name, each in vars(value).items()})
    return value


def _wrap_terms(value):
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_wrap_terms, value))
    if z3.is_expr(value):
        return SymbolicBool(value) if z3.is_bool(value) else SymbolicInt(value)
    return value


@formula
def implies(premise, conclusion):
    return z3.Implies(premise, conclusion)


@formula
def all_of(*conditions):
    return z3.And(conditions)


@formula
def any_of(*conditions):
    return z3.Or(conditions)


@formula
def get_minimum(first, second):
    return z3.If(first < second, first, second)


@formula
def get_maximum(first, second):
    return z3.If(first > second, first, second)


@formula
def are_equal(first, second):
    """Compare values, or nested tuples of them."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        is_same_shape = type(first) is type(second) and len(first) == len(second)
        return is_same_shape and z3.And([*map(are_equal, first, second, strict=True)])
    return first is second if first is None or second is None else first == second
