"""Proxies and TLS work as they do without the transport, and their requests are counted."""

import asyncio
import logging
import shutil
import socket
import ssl
import subprocess

import httpx2
import openai
import pytest

from breaker_reference.http import AsyncBreakerClient, BreakerClient, BreakerTransport
from examples.scripted_server import Response, ScriptedServer, reply_with_error, reply_with_text
from tests.http.support import NO_CERTIFICATES
from tests.loopback import run_socks_proxy


def test_a_proxy_of_the_environment_is_used_but_for_no_proxy(server, sdk, monkeypatch):
    with ScriptedServer(reply_with_text("from the proxy")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert sdk().ask() == "from the proxy"
        assert sdk(trust_env=False).ask() == "a good answer"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert sdk().ask() == "a good answer"
        given = sdk(proxy=proxy.url)
        proxy.script = reply_with_error()
        with pytest.raises(openai.InternalServerError):
            given.ask()
    assert given.failures == 1


def test_a_socks_proxy_is_used(server, sdk, monkeypatch):
    with run_socks_proxy(server) as (url, hosts):
        monkeypatch.setenv("ALL_PROXY", url)
        assert sdk("http://model.invalid").stream() == "a good answer"
    assert hosts == ["model.invalid"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls_is_verified_by_the_given_context_or_the_environments(sdk, tmp_path, monkeypatch):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    subprocess.run(
        [*command.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    server = ScriptedServer(reply_with_text("over TLS"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url.replace("http:", "https:")
    with server:
        strict_sdk = sdk(url, verify=True)
        with pytest.raises(openai.APIConnectionError):
            strict_sdk.ask()
        assert strict_sdk.failures == 1
        assert sdk(url, verify=ssl.create_default_context(cafile=cert)).ask() == "over TLS"
        with BreakerClient(verify=ssl.create_default_context(cafile=cert)) as client:
            assert client.post(url, json={}).is_success
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert sdk(url, verify=True).ask() == "over TLS"


def test_consecutive_calls_share_a_connection(server, sdk):
    sdk = sdk()
    assert ({sdk.ask() for _ in range(5)}, server.accepted) == ({"a good answer"}, 1)


@pytest.mark.parametrize("route", ["proxy", "mounts"])
@pytest.mark.parametrize("kind", [BreakerClient, AsyncBreakerClient])
def test_our_clients_count_what_their_proxy_or_mounts_carry(server, kind, route):
    server.script = reply_with_error()
    mock = httpx2.MockTransport(lambda request: httpx2.Response(503))
    routes = {"proxy": server.url, "mounts": {"all://": mock}}
    client = kind(
        **NO_CERTIFICATES, **{route: routes[route]}, base_url="http://model.invalid", threshold=1
    )

    async def post():
        async with client:
            return await client.post("/", json={})

    if kind is BreakerClient:
        with client:
            response = client.post("/", json={})
    else:
        response = asyncio.run(post())
    assert (response.status_code, client.transport.breakers["model.invalid"].state) == (503, "open")


def test_redirects_cookies_passwords_and_the_log_stay_the_clients(server, caplog):
    caplog.set_level(logging.INFO, "httpx2")
    with (
        ScriptedServer(reply_with_error()) as other,
        BreakerClient(**NO_CERTIFICATES, threshold=1) as client,
    ):
        server.script = lambda r: Response([], 307, {"Location": other.url, "Set-Cookie": "a=1"})
        url = server.url.replace("//", "//in:address@")
        response = client.post(url, json={}, auth=("a", "b"), follow_redirects=True)
    assert [breaker.state for breaker in client.transport.breakers.values()] == ["closed", "open"]
    assert server.requests[0].headers["Authorization"] == "Basic YTpi"
    assert (response.history[0].next_request, client.cookies["a"]) == (None, "1")
    assert caplog.text.count("HTTP Request") == 2


def test_a_transport_outlives_the_clients_that_close_it(server):
    server.script, transport = reply_with_error(), BreakerTransport(**NO_CERTIFICATES)
    for _ in range(3):
        with httpx2.Client(transport=transport) as client:
            client.post(server.url, json={})
    assert transport.breaker_for(server.url).state == "open"


def test_breaker_client_honours_trust_env(server, monkeypatch):
    with ScriptedServer(reply_with_error()) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        for trust_env, status in {False: 200, True: 503}.items():
            with BreakerClient(**NO_CERTIFICATES, trust_env=trust_env) as client:
                response = client.post(server.url, json={})
            assert (client.trust_env, response.status_code) == (trust_env, status)


def test_connections_use_tcp_keepalive_as_in_the_anthropic_sdk(server):
    with BreakerClient(**NO_CERTIFICATES) as client:
        network_stream = client.post(server.url, json={}).extensions["network_stream"]
        connection = network_stream.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
