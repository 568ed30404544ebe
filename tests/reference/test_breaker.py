"""The breaker as an object: its settings, clock, kill switches, listeners and memory."""

import ast
import asyncio
import copy
import gc
import io
import math
import pickle
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress
from datetime import timedelta
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import freezegun
import pytest

import breaker_reference
from breaker_reference import Breaker, Event, Skipped, Snapshot
from tests.reference.support import (
    add_failure,
    count_in_flight,
    open_breaker,
    raise_error,
    try_call,
)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("threshold", [0, -1, 2.5, True, "3", None]),
        ("cooldown", [-1, math.nan, math.inf, "30", None]),
        ("probe_timeout", [0, 1e-9, -1, math.nan]),
        ("deadline", [0, -1, math.nan]),
        ("fallback", ["busy"]),
        ("abandon_on", [[KeyError], KeyError(), (KeyError, int)]),
        ("kill_switch", [True, asyncio.sleep]),
        ("record", ["breaker.jsonl"]),
        ("clock", [0]),
        ("shadow", ["no", 1, None]),
        ("window_duration", [0, -1, math.nan, "30"]),
    ],
)
def test_a_bad_setting_is_rejected_by_name(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=f"^{name} must be"):
            Breaker(**{name: value})


def test_the_default_clock_is_the_monotonic_one(monkeypatch, clock):
    monkeypatch.setattr(time, "monotonic_ns", lambda: clock.now * 10**9)
    breaker = open_breaker(Breaker(cooldown=30))
    clock.now = 12
    assert breaker.snapshot().retry_after == 18


def test_a_clock_that_steps_back_does_not_shorten_the_cooldown(build_breaker, clock):
    clock.now = 100
    breaker = build_breaker()
    clock.now = 0
    open_breaker(breaker)
    clock.now = 109
    assert breaker.snapshot().retry_after == 1


def test_float_seconds_keep_the_boundary(clock):
    clock.now = 0.1
    breaker = open_breaker(Breaker(1, 0.2, clock=clock))
    clock.now = 0.3  # less than 0.1 + 0.2, as floats
    assert breaker.begin().found == "half_open"


def test_by_default_a_lost_probe_is_replaced(build_breaker, clock):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    breaker.begin()
    clock.now = 70
    assert breaker.begin().found == "half_open"


def test_a_snapshot_does_not_consume_the_probe(build_breaker, clock):
    breaker = open_breaker(build_breaker())
    clock.now = 10
    assert (tuple(breaker.snapshot()), breaker.state) == (("open", 0, False, None), "open")
    assert breaker.begin().found == "half_open"


def test_a_stale_failure_does_not_publish_the_opening_again(build_breaker):
    breaker, changes = build_breaker(), []
    breaker.on_change(changes.append)
    slow = breaker.begin()
    open_breaker(breaker)
    slow.end("fail")
    assert [*map(tuple, changes)] == [("closed", "open")]


def test_a_listener_may_use_the_breaker_or_raise(caplog):
    breaker, notifications = Breaker(1, 0), []
    breaker.on_change(raise_error)
    breaker.on_change(lambda change: change.after == "open" and breaker.call(int))
    breaker.on_change(lambda change: notifications.append(change.after))
    breaker.begin().end("fail")
    assert notifications == ["open", "half_open", "closed"]
    assert "listener failed" in caplog.text


def test_kill_switch_affects_the_next_call_and_not_the_state(build_breaker):
    switch_values = []
    breaker = build_breaker(2, kill_switch=lambda: switch_values, fallback=lambda: "off")
    breaker.begin().end("fail")
    switch_values.append(True)
    breaker.resume()
    assert (breaker.call(raise_error), *breaker.snapshot()) == ("off", "closed", 1, True, None)
    switch_values.clear()
    breaker.kill()
    assert breaker.call(raise_error) == "off"
    breaker.resume()
    breaker.begin().end("fail")
    assert breaker.state == "open"


def test_a_switch_that_cannot_be_read_is_on_and_logged_once_for_each_outage(build_breaker, caplog):
    switch = Mock(side_effect=[OSError, OSError, False, OSError, OSError])
    breaker = build_breaker(kill_switch=switch)
    assert [try_call(breaker.call, int) for _ in range(5)] == [
        Skipped,
        Skipped,
        0,
        Skipped,
        Skipped,
    ]
    assert caplog.text.count("cannot be read") == 2


def test_a_switch_that_must_be_awaited_is_rejected(build_breaker):
    with pytest.raises(TypeError, match="nothing would await it"):
        build_breaker(kill_switch=lambda: asyncio.sleep(0), fallback=str).call(int)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 10, "failure_percent": 0.5}, "write 50 for 0.5"),
        ({"probes": 4, "probe_failure_percent": 0.25}, "write 25 for 0.25"),
        ({"backoff_percent": 2, "max_cooldown": 60}, "write 200 for 2"),
        ({"backoff_percent": 1.5, "max_cooldown": 60}, "write 150 for 1.5"),
        ({"backoff_percent": 200}, "needs max_cooldown"),
        ({"min_calls": 5}, "needs window"),
        ({"window": 2}, r"at least threshold \(3\)"),
        ({"window": 10, "margin": 1}, "margin must be 0"),
        ({"window_duration": 10, "margin": 1}, "margin must be 0"),
        ({"window_duration": 1, "bucket_duration": 2}, r"at most window_duration \(1\)"),
        ({"slow_call_duration": 2}, "needs window"),
        ({"probes_at_once": 2}, "at most probes"),
        ({"store": "sqlite:///x.db"}, "needs a name"),
        ({"store": "sqlite:///x.db", "name": "a", "record": io.StringIO()}, "omit other processes"),
    ],
)
def test_inconsistent_settings_are_rejected_with_a_hint(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Breaker(**options)


def test_it_follows_a_clock_that_is_patched_later_and_survives_the_end_of_that():
    breaker = open_breaker(Breaker(1, timedelta(minutes=1)))
    with freezegun.freeze_time() as frozen:
        breaker.call(int)
        open_breaker(breaker)
        frozen.tick(59)
        assert breaker.snapshot().retry_after == pytest.approx(1)
        frozen.tick(2)
        breaker.begin().end("fail")
    assert 0 < breaker.snapshot().retry_after <= 60


def test_a_snapshot_says_whether_a_call_would_be_admitted(build_breaker, clock):
    breaker = build_breaker()
    seen = [breaker.snapshot().admits, open_breaker(breaker).snapshot().admits]
    clock.now = 10
    seen.append(breaker.snapshot().admits)
    probe = breaker.begin()
    seen.append(breaker.snapshot().admits)
    probe.end("ok")
    breaker.kill()
    assert [*seen, breaker.snapshot().admits] == [True, False, True, False, False]


def test_a_skip_can_be_built_by_hand_copied_and_pickled(build_breaker):
    assert str(Skipped()) == str(Skipped(reason="cooldown")) == "the breaker is open"
    assert str(Skipped("from a test")) == "from a test"
    with pytest.raises(Skipped) as caught:
        open_breaker(build_breaker(name="model")).call(int)
    for skip in (copy.copy(caught.value), pickle.loads(pickle.dumps(caught.value))):
        assert (skip.name, skip.reason, skip.retry_after) == ("model", "cooldown", 10)
        assert str(skip) == "model: the breaker is open for another 10 s"


def test_a_copy_shares_the_breaker_and_a_pickle_rebuilds_it():
    client = SimpleNamespace(breaker=Breaker(2, 7, name="model", record=io.StringIO()))
    client.breaker.on_change(lambda change: None)
    client.breaker.kill()
    assert copy.deepcopy(client).breaker is client.breaker
    rebuilt = pickle.loads(pickle.dumps(client)).breaker
    assert (rebuilt.name, rebuilt.snapshot().killed) == ("model", True)
    rebuilt.resume()
    assert open_breaker(rebuilt).snapshot().retry_after == pytest.approx(7, abs=1)
    assert tuple(client.breaker.snapshot()) == ("closed", 0, True, None)


def test_leaked_permits_stay_in_flight_and_take_no_more_memory_than_the_margin(build_breaker):
    breaker = build_breaker(3, margin=5)
    for _ in range(1000):
        breaker.begin()
    assert count_in_flight(breaker) == 5
    assert [try_call(breaker.call, raise_error) for _ in range(9)] == 8 * [ConnectionError] + [
        Skipped
    ]


def test_every_event_is_logged_and_published_and_on_change_gets_only_changes(
    build_breaker, clock, caplog
):
    caplog.set_level("INFO")
    breaker, events, changes = build_breaker(name="model"), [], []
    breaker.on_event(events.append)
    breaker.on_change(changes.append)
    open_breaker(breaker).kill("costs\ntoo much")
    breaker.resume()
    clock.now = 10
    breaker.call(int)
    breaker.reset()
    assert caplog.messages == [
        "breaker 'model' opened for 10 s",
        "breaker 'model' killed: 'costs\\ntoo much'",
        "breaker 'model' resumed",
        "breaker 'model' half-opened",
        "breaker 'model' closed",
        "breaker 'model' reset",
    ]
    kinds = ["opened", "killed", "resumed", "half_opened", "closed", "reset"]
    assert [event.kind for event in events] == kinds
    assert events[1] == Event("killed", "model", "open", "open", True, "costs\ntoo much")
    assert [*map(tuple, changes)] == [
        ("closed", "open"),
        ("open", "half_open"),
        ("half_open", "closed"),
    ]
    assert {(change.name, change.local) for change in changes} == {("model", True)}


def test_importing_it_needs_only_the_standard_library_and_no_asyncio():
    code = "import sys, breaker_reference as b; b.Breaker(1).call(int); print(*sys.modules)"
    environment = {"PYTHONPATH": str(Path(breaker_reference.__file__).parents[1])}
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], env=environment, text=True)
    packages = {name.split(".")[0] for name in loaded.split()}
    assert {name for name in packages - sys.stdlib_module_names if name[0] != "_"} == {
        "breaker_reference"
    }
    assert not packages & {"asyncio", "sqlite3"}


def test_memory_does_not_grow_with_calls_skips_or_leaked_permits(build_breaker, clock):
    breaker = build_breaker(3, probe_timeout=5)
    breaker.on_change(bool)

    def measure_memory_after(steps):
        for _ in range(steps):
            clock.now += 1
            with suppress(Skipped, ConnectionError):
                breaker.call(raise_error if clock.now % 50 < 20 else int)
            with suppress(Skipped):
                breaker.begin()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -measure_memory_after(500) + measure_memory_after(3000) < 2000
    finally:
        tracemalloc.stop()


def test_a_snapshot_is_one_frozen_dataclass_that_unpacks(build_breaker):
    snapshot = add_failure(build_breaker(3)).snapshot()
    assert snapshot == Snapshot("closed", 1, False, None, admits=True, last_failure=None)
    assert tuple(snapshot) == ("closed", 1, False, None)
    assert copy.replace(snapshot, failures=0).admits
    assert "admits=True" in repr(pickle.loads(pickle.dumps(snapshot)))
    with pytest.raises(AttributeError):
        snapshot.admits = False


class SdkError(Exception):
    def __init__(self, message, *, status):
        super().__init__(message)
        self.status = status


class SkippedSdkError(Skipped, SdkError):
    def __init__(self, name):
        Skipped.__init__(self, retry_after=5, name=name, last_failure="HTTP 503")
        SdkError.__init__(self, str(self), status=503)


def test_a_skip_can_also_be_an_sdks_error():
    error = pickle.loads(pickle.dumps(SkippedSdkError("model")))
    assert (type(error), error.status, error.retry_after) == (SkippedSdkError, 503, 5)
    assert str(error) == "model: the breaker is open for another 5 s (last failure: HTTP 503)"


def test_the_package_has_no_import_cycle():
    """Lazy imports and those for type checkers count too."""
    root, graph = Path(breaker_reference.__file__).parent, {}
    for path in root.rglob("*.py"):
        package = ".".join(path.relative_to(root.parent).parts[:-1])
        imports = graph[package if path.stem == "__init__" else f"{package}.{path.stem}"] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports |= {module} if node.module else {f"{module}.{n.name}" for n in node.names}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("breaker_reference._core") < order.index("breaker_reference._circuit")
