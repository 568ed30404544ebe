"""The keyword arguments: their types, their defaults, and their way to the breakers."""

import socket
import subprocess
import sys
from inspect import signature

import anthropic
import httpx
import httpx2
import openai
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from breaker_reference import Breaker
from breaker_reference._keywords import BreakerOptions
from breaker_reference.http import BreakerClient, BreakerTransport
from breaker_reference.http._options import ClientOptions
from breaker_reference.metrics import instrument
from tests.assistant.support import ROOT
from tests.http.support import NO_CERTIFICATES, create_mock_client


def test_the_typed_keywords_are_those_of_the_breaker_and_the_client():
    assert BreakerOptions.__optional_keys__ == signature(Breaker).parameters.keys()
    assert signature(httpx2.Client).parameters.keys() - ClientOptions.__optional_keys__ == {
        "transport"
    }


@pytest.mark.slow
def test_a_misspelt_keyword_is_a_type_error():
    calls = ["BreakerTransport", "AsyncBreakerTransport", "BreakerClient", "Assistant"]
    code = "from breaker_reference.http import *\nfrom breaker_assistant import *\n"
    code += "".join(f"{name}(cooldown=3)\n{name}(cooldwn=3)\n" for name in calls)
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", code]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert output.count("error:") == output.count('Unexpected keyword argument "cooldwn"') == 4


def test_classic_httpx_gets_an_error_that_names_httpx2():
    client = httpx.Client(transport=BreakerTransport(**NO_CERTIFICATES))
    with pytest.raises(TypeError, match="needs a client of httpx2, not of httpx"):
        client.get("http://a.invalid")


@pytest.mark.parametrize("sdk_class", [openai.OpenAI, anthropic.Anthropic])
def test_breaker_client_keeps_the_sdks_defaults(server, sdk_class):
    def get_defaults(sdk, sender):
        pool = sender._transport._pool
        limits = pool._max_connections, pool._max_keepalive_connections, pool._keepalive_expiry
        return sdk.timeout, sdk._client.follow_redirects, sdk._client.trust_env, limits

    options = {"base_url": server.url, "api_key": "none"}
    client = BreakerClient(**NO_CERTIFICATES)
    with sdk_class(**options) as plain, sdk_class(**options, http_client=client) as guarded:
        expected = get_defaults(plain, plain._client)
        assert get_defaults(guarded, client.transport._inner) == expected
        stream = client.post(server.url, json={}).extensions["network_stream"]
        assert stream.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_the_callers_trace_extension_still_works_on_a_reused_request(server):
    names = []
    with BreakerClient(**NO_CERTIFICATES) as client:
        extensions = {"trace": lambda name, info: names.append(name)}
        request = client.build_request("POST", server.url, json={}, extensions=extensions)
        client.send(request), client.send(request)
    assert names.count("http11.send_request_headers.started") == 2
    assert request.extensions["trace"] is extensions["trace"]


def test_a_time_window_forgets_old_failures(clock):
    client, transport = create_mock_client(
        lambda request: httpx2.Response(503), window_duration=10, clock=clock
    )
    states = []
    for clock.now in (0, 1, 20, 21, 22):
        client.get("http://a.invalid")
        states.append(transport.breakers["a.invalid"].state)
    assert states == ["closed"] * 4 + ["open"]


def test_slow_bodies_open_the_breaker(clock):
    def yield_slowly():
        clock.now += 5
        yield b"."

    client, transport = create_mock_client(
        lambda request: httpx2.Response(200, content=yield_slowly()),
        **{"window": 3, "min_calls": 3, "slow_call_duration": 5, "clock": clock},
    )
    for _ in range(3):
        client.get("http://a.invalid")
    assert transport.breakers["a.invalid"].state == "open"


def test_instrument_exports_present_and_future_breakers():
    reader = InMemoryMetricReader()
    client, transport = create_mock_client(lambda request: httpx2.Response(503))
    transport.breaker_for("present.invalid")
    instrument(transport, MeterProvider([reader]))
    for host in ("present.invalid", "future.invalid"):
        client.get(f"http://{host}")
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    [calls] = [metric for metric in metrics if metric.name == "breaker.calls"]
    counts = {
        point.attributes["name"]: point.value for point in calls.data.data_points if point.value
    }
    assert counts == {"present.invalid": 1, "future.invalid": 1}
