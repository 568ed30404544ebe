"""Exports the calls, skips and state of breakers through OpenTelemetry."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import Protocol, get_args
from weakref import WeakKeyDictionary, WeakSet

from ._breaker import Breaker
from ._state import Outcome, Reason, State

try:
    from opentelemetry.metrics import (
        CallbackOptions,
        Meter,
        MeterProvider,
        Observation,
        get_meter_provider,
    )
except ModuleNotFoundError as error:
    message = "metrics need OpenTelemetry: install breaker-spec with its extra [metrics]"
    raise ImportError(message) from error

__all__ = ["instrument"]

MAX_UNUSED_NAMES = 1000  # names whose counts outlive their breakers
COUNTERS = (  # name, attribute, its values, unit, description
    ("breaker.calls", "outcome", get_args(Outcome), "{call}", "Calls that have ended"),
    ("breaker.skips", "reason", get_args(Reason), "{call}", "Calls that were skipped"),
    ("breaker.changes", "state", tuple(map(str, State)), "{change}", "Changes to each state"),
)


class Transport(Protocol):
    def on_breaker(self, listener: Callable[[Breaker], object], /) -> object: ...


def instrument[T: Breaker | Transport](target: T, meter_provider: MeterProvider | None = None) -> T:
    """Export a breaker, or all breakers of a transport, and return `target`."""
    if not isinstance(target, Breaker) and not hasattr(target, "on_breaker"):
        raise TypeError(f"instrument takes a Breaker or a transport, not {type(target).__name__}")
    provider = meter_provider or get_meter_provider()
    with _lock:
        if provider not in _exporters:
            meter = provider.get_meter("breaker_reference")
            _exporters[provider] = _Exporter(meter, is_global=provider is get_meter_provider())
        exporter = _exporters[provider]
    if isinstance(target, Breaker):
        exporter.add_breaker(target)
    else:
        target.on_breaker(exporter.add_breaker)
    return target


class _Exporter:
    """A call only increments a `Counter`. The instruments read those when they are collected."""

    def __init__(self, meter: Meter, *, is_global: bool) -> None:
        self.is_global = is_global
        self._breakers = WeakSet[Breaker]()
        # By name, so that a count does not drop when a breaker is replaced.
        self._counters: dict[str, Counter[str]] = {}
        for name, attribute, values, unit, description in COUNTERS:
            callback = partial(self._observe_counts, attribute, values)
            meter.create_observable_counter(name, [callback], unit, description)
        for name, observe, description in (
            ("breaker.state", _observe_state, "1 for the current state"),
            ("breaker.killed", _observe_kill_switch, "1 while it is killed"),
            ("breaker.store.online", _observe_store, "1 while its store is reachable"),
        ):
            callback = partial(self._observe_breakers, observe)
            meter.create_observable_gauge(name, [callback], "", description)

    def add_breaker(self, breaker: Breaker) -> None:
        if not breaker.name:
            raise ValueError("a breaker with metrics needs a name")
        if any(breaker in exporter._breakers for exporter in self._list_peers()):
            return
        if len(self._counters) > 2 * len(self._breakers) + MAX_UNUSED_NAMES:
            for name in self._counters.copy().keys() - {each.name for each in self._breakers}:
                self._counters.pop(name, None)
        self._breakers.add(breaker)
        counter = self._counters.setdefault(breaker.name, Counter())
        breaker._engine.add_counter(counter)
        breaker.on_change(lambda change: counter.update([change.after]))

    def _list_peers(self) -> list[_Exporter]:
        """Return the exporters that feed the same provider, including this one.

        Before `set_meter_provider`, the global provider is a proxy. Afterwards the proxy and the
        real provider share their instruments, and only the first callback of each is kept.
        """
        global_exporter = _exporters.get(get_meter_provider())
        peers = [each for each in _exporters.values() if each.is_global or each is global_exporter]
        return peers if self in peers else [self]

    def _observe_counts(
        self, attribute: str, values: tuple[str, ...], _: CallbackOptions
    ) -> Iterator[Observation]:
        totals = Counter[tuple[str, str]]()
        for exporter in self._list_peers():
            for name, counter in exporter._counters.copy().items():
                totals.update({(name, value): counter[value] for value in values})
        for (name, value), total in totals.items():
            yield Observation(total, {"name": name, attribute: value})

    def _observe_breakers(
        self, observe: Callable[[Breaker], Iterator[Observation]], _: CallbackOptions
    ) -> Iterator[Observation]:
        for exporter in self._list_peers():
            for breaker in exporter._breakers.copy():
                yield from observe(breaker)


def _observe_state(breaker: Breaker) -> Iterator[Observation]:
    current = breaker.state
    for state in State:
        yield Observation(int(state is current), {"name": breaker.name, "state": state.value})


def _observe_kill_switch(breaker: Breaker) -> Iterator[Observation]:
    yield Observation(int(breaker.snapshot().killed), {"name": breaker.name})


def _observe_store(breaker: Breaker) -> Iterator[Observation]:
    if (is_online := breaker._engine.circuit.is_store_online) is not None:
        yield Observation(int(is_online), {"name": breaker.name})


_lock = Lock()
_exporters = WeakKeyDictionary[MeterProvider, _Exporter]()
