"""The metrics, as the real OpenTelemetry SDK collects them."""

import importlib
import subprocess
import sys

import httpx2
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from breaker_reference import Breaker, metrics
from breaker_reference.http import BreakerTransport
from breaker_reference.metrics import instrument
from tests.reference.support import (
    raise_error,
    try_call,
)


def collect_metrics(reader):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {
        (metric.name, *point.attributes.values()): point.value
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.value
    }


@pytest.fixture
def reader():
    return InMemoryMetricReader()


@pytest.fixture
def provider(reader):
    return MeterProvider([reader], shutdown_on_exit=False)


def test_calls_skips_changes_and_state(build_breaker, provider, reader):
    model, search = build_breaker(name="model"), build_breaker(name="search")
    ask = model(lambda service: service())
    for breaker in (model, search, search):
        instrument(breaker, provider)
    model.begin().end("abandon")
    for service in (*20 * [int], raise_error, int, int):
        try_call(ask, service)
    search.kill()
    try_call(search.call, int)
    assert collect_metrics(reader) == {
        ("breaker.calls", "model", "ok"): 20,
        ("breaker.calls", "model", "fail"): 1,
        ("breaker.calls", "model", "abandon"): 1,
        ("breaker.skips", "model", "cooldown"): 2,
        ("breaker.skips", "search", "killed"): 1,
        ("breaker.changes", "model", "open"): 1,
        ("breaker.state", "model", "open"): 1,
        ("breaker.state", "search", "closed"): 1,
        ("breaker.killed", "search"): 1,
    }


def test_a_breaker_without_a_name_is_rejected(build_breaker):
    with pytest.raises(ValueError, match="needs a name"):
        instrument(build_breaker())


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.metrics", None)
    monkeypatch.delitem(sys.modules, "breaker_reference.metrics")
    with pytest.raises(ImportError, match=r"extra \[metrics\]"):
        importlib.import_module("breaker_reference.metrics")


def test_a_transport_exports_its_present_and_future_breakers(provider, reader):
    transport = BreakerTransport(httpx2.MockTransport(lambda request: httpx2.Response(503)))
    with httpx2.Client(transport=transport) as client:
        client.get("http://first.invalid")
        assert instrument(transport, provider) is transport
        client.get("http://first.invalid")
        client.get("http://second.invalid")
    values = collect_metrics(reader)
    assert [values["breaker.calls", name, "fail"] for name in transport.breakers] == [1, 1]


def test_the_health_of_a_store(provider, reader, tmp_path):
    (corrupt := tmp_path / "corrupt.db").write_text("not a database" * 100)
    breakers = [
        instrument(Breaker(name=path.stem, store=f"sqlite:///{path}"), provider)
        for path in (tmp_path / "healthy.db", corrupt)
    ]
    assert [breaker.call(int) for breaker in breakers] == [0, 0]
    online = {key[1] for key in collect_metrics(reader) if key[0] == "breaker.store.online"}
    assert online == {"healthy"}


def test_counts_outlive_a_breaker_up_to_a_limit(build_breaker, provider, reader, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_UNUSED_NAMES", 10)
    for _ in range(2):
        instrument(build_breaker(name="model"), provider).call(int)
    assert collect_metrics(reader)["breaker.calls", "model", "ok"] == 2
    for index in range(200):
        instrument(build_breaker(name=str(index)), provider).call(int)
    assert len(collect_metrics(reader)) < 20


GLOBAL_PROVIDER = """
from opentelemetry.metrics import set_meter_provider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from breaker_reference import Breaker
from breaker_reference.metrics import instrument

provider = MeterProvider([reader := InMemoryMetricReader()])
a, b, c = (Breaker(name=name) for name in "abc")
{}
a.call(int), b.call(int), c.call(int)
for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
    points = [point for point in metric.data.data_points if point.value]
    print(*sorted(f"{{point.attributes['name']}}{{point.value}}" for point in points), end=";")
"""


@pytest.mark.parametrize(
    "statements",
    [
        "instrument(a); set_meter_provider(provider); instrument(b); instrument(c, provider)",
        pytest.param(
            "instrument(a, provider); instrument(b); set_meter_provider(provider); instrument(c)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_breakers_are_exported_whenever_the_global_provider_is_set(statements):
    code = GLOBAL_PROVIDER.format(f"{statements}; instrument(a); instrument(b)")
    assert subprocess.check_output([sys.executable, "-c", code], text=True).count("a1 b1 c1;") == 2
