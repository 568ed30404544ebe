"""Checks a circuit breaker against the spec. The names here are public, and the modules are not."""

# Importing them eagerly would double the time of `breaker-spec --help`.
lazy from .adapters.driver import Driver, IgnoredError, ServiceDown
lazy from .adapters.protocol import InProcess, Unsupported
lazy from .model.errors import CannotJudge
lazy from .model.files import golden_traces, load
lazy from .model.trace import FEATURES
lazy from .testing import assert_conforms

__all__ = [
    "FEATURES",
    "CannotJudge",
    "Driver",
    "IgnoredError",
    "InProcess",
    "ServiceDown",
    "Unsupported",
    "assert_conforms",
    "golden_traces",
    "load",
]
