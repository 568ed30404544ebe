"""Which breaker a request meets, and the settings."""

import io
import subprocess
import sys

import httpx2
import openai
import pytest

from breaker_reference import Breaker, DeadlineExceeded, Skipped
from breaker_reference.http import AsyncBreakerTransport, BreakerTransport, by_model
from examples.scripted_server import reply_with_error, reply_with_text
from tests.assistant.support import reply_with_stream
from tests.http.support import create_mock_client


def respond_by_host(request):
    return httpx2.Response(503 if request.url.host.startswith("down") else 200)


def test_each_host_has_its_own_breaker():
    client, transport = create_mock_client(respond_by_host, threshold=1, name="shop")
    for url in ("https://DOWN.invalid:443/a", "https://down.invalid:8443", "https://up.invalid"):
        client.get(url)
    with pytest.raises(Skipped):
        client.get("https://down.invalid/b")
    assert {breaker.name: breaker.state for breaker in transport.breakers.values()} == {
        "shop/down.invalid": "open",
        "shop/down.invalid:8443": "open",
        "shop/up.invalid": "closed",
    }


def test_each_model_may_have_its_own(server, sdk):
    sdk = sdk(key=by_model, threshold=1)
    server.script = lambda r: (
        reply_with_error() if r.body["model"] == "large" else reply_with_text("fine")
    )(r)
    for error in (openai.InternalServerError, Skipped):
        with pytest.raises(error):
            sdk.ask(model="large")
    assert sdk.ask(model="small") == "fine"
    assert {key.partition("/")[2] for key in sdk.transport.breakers} == {"large", "small"}


@pytest.mark.parametrize("content", [b"", b"[]", b'{"model": 1}', b"\xff", iter([b"{}"])])
def test_a_request_that_names_no_model_goes_by_its_host(content):
    assert by_model(httpx2.Request("POST", "http://a.invalid", content=content)) == "a.invalid"


def test_a_given_breaker_guards_every_request():
    breaker = Breaker(threshold=2)
    client, transport = create_mock_client(respond_by_host, breaker=breaker)
    client.get("http://down1.invalid")
    client.get("http://down2.invalid")
    assert breaker.state == "open"
    assert transport.breaker_for("any.invalid") is breaker


def test_a_given_breakers_judge_and_fallback_apply():
    breaker = Breaker(
        1, judge_result=lambda response: ("fail", 7), fallback=lambda request: httpx2.Response(203)
    )
    client, _ = create_mock_client(respond_by_host, breaker=breaker)
    assert [client.get("http://up.invalid").status_code for _ in range(2)] == [200, 203]
    assert breaker.snapshot().retry_after <= 7


def test_the_same_breaker_around_the_call_counts_a_failure_once_and_recovers(clock):
    breaker = Breaker(2, clock=clock)
    client, _ = create_mock_client(respond_by_host, breaker=breaker)
    get = breaker(lambda url: client.get(url).raise_for_status())
    for state in ("closed", "open"):
        with pytest.raises(httpx2.HTTPStatusError):
            get("http://down.invalid")
        assert breaker.state == state
    clock.now = 30
    get("http://up.invalid")
    assert breaker.state == "closed"


def test_a_function_may_build_the_breakers():
    client, transport = create_mock_client(
        respond_by_host, breaker=lambda key: Breaker(1, name=key.upper())
    )
    client.get("http://down.invalid")
    assert [(b.name, b.state) for b in transport.breakers.values()] == [("DOWN.INVALID", "open")]


def test_many_hosts_evict_no_breaker_that_is_open_killed_or_pinned():
    client, transport = create_mock_client(respond_by_host, threshold=1, max_breakers=4)
    pinned = transport.breaker_for("https://PINNED.invalid/v1")
    client.get("http://down.invalid")
    client.get("http://killed.invalid")
    transport.breakers["killed.invalid"].kill()
    for number in range(50):
        client.get(f"http://up{number}.invalid")
    assert len(transport.breakers) == 4 + 2
    pinned.kill()
    for host in ("down", "killed", "pinned"):
        with pytest.raises(Skipped):
            client.get(f"http://{host}.invalid")


@pytest.mark.parametrize(("max_breakers", "new_hosts"), [(1, 1), (2, 1), (8, 2), (100, 25)])
def test_new_hosts_are_guarded_though_every_breaker_is_open(clock, max_breakers, new_hosts):
    client, transport = create_mock_client(
        respond_by_host, threshold=2, max_breakers=max_breakers, clock=clock
    )
    for number in range(4 * max_breakers):
        client.get(f"http://down{number // 2}.invalid")
    urls = [f"http://down-new{number}.invalid" for number in range(new_hosts)]
    assert {client.get(url).status_code for url in urls * 2} == {503}
    for url in urls:
        with pytest.raises(Skipped):
            client.get(url)
    assert len(transport.breakers) == max_breakers


def test_killed_breakers_do_not_count_towards_the_limit():
    client, transport = create_mock_client(respond_by_host, threshold=1, max_breakers=2)
    for host in ("a.invalid", "b.invalid", "c.invalid"):
        client.get(f"http://{host}")
        transport.breakers[host].kill()
    client.get("http://down.invalid")
    for host in ("a", "b", "c", "down"):
        with pytest.raises(Skipped):
            client.get(f"http://{host}.invalid")


def test_a_switch_that_stops_every_key_leaves_the_bound_in_force():
    client, transport = create_mock_client(
        respond_by_host, max_breakers=2, kill_switch=lambda: True
    )
    for number in range(9):
        with pytest.raises(Skipped):
            client.get(f"http://up{number}.invalid")
    assert len(transport.breakers) == 2


def test_a_breaker_whose_cooldown_is_over_is_evicted(clock):
    client, transport = create_mock_client(
        respond_by_host, threshold=1, max_breakers=2, clock=clock
    )
    for host, clock.now in (("down", 0), ("up1", 0), ("up2", 0), ("up3", 30)):
        client.get(f"http://{host}.invalid")
    assert transport.breakers.keys() == {"up2.invalid", "up3.invalid"}


def test_no_password_or_key_of_an_address_is_in_a_name_or_a_log_of_ours(caplog):
    client, transport = create_mock_client(respond_by_host, threshold=1)
    client.get(url := "http://secret:secret@down.invalid/secret?key=secret")
    with pytest.raises(Skipped) as skip:
        client.get(url)
    output = f"{skip.value!r} {transport.breaker_for(url)} {transport.breakers} {caplog.text}"
    assert "down.invalid" in caplog.text
    assert "secret" not in output


def test_a_fallback_answers_for_a_skip(server, sdk):
    reply = {"choices": [{"message": {"content": "from the fallback"}}]}
    sdk = sdk(fallback=lambda request: httpx2.Response(200, json=reply), kill_switch=lambda: True)
    assert (sdk.ask(), server.requests) == ("from the fallback", [])


@pytest.mark.parametrize(
    ("settings", "failures"),
    [
        ({}, 1),
        ({"abandon_on": httpx2.ConnectError}, 0),
        ({"judge_error": lambda error: "abandon"}, 0),
    ],
)
def test_errors_may_be_judged_and_answered_for(settings, failures):
    def refuse_connection(request):
        raise httpx2.ConnectError("refused")

    client, transport = create_mock_client(
        refuse_connection,
        fallback=lambda r: httpx2.Response(203),
        fallback_on=httpx2.HTTPError,
        **settings,
    )
    assert client.get("http://a.invalid").status_code == 203
    assert transport.breakers["a.invalid"].snapshot().failures == failures


def test_a_judge_decides_in_place_of_the_status(server, sdk):
    sdk = sdk(judge_result=lambda response: "ok" if response.is_success else "fail")
    server.script = reply_with_error(401)
    with pytest.raises(openai.AuthenticationError):
        sdk.ask()
    assert (sdk.failures, sdk.breaker.snapshot().last_failure) == (1, "HTTP 401")


def test_a_judge_may_accept_an_error_status_of_a_model_endpoint(server, sdk):
    sdk, server.script = sdk(judge_result=lambda response: "ok"), reply_with_error(500)
    with pytest.raises(openai.InternalServerError):
        sdk.ask()
    assert sdk.failures == 0


def test_a_deadline_stops_a_server_that_hangs(server, sdk, release):
    sdk = sdk(deadline=0.02)
    server.script = reply_with_stream(release.wait)
    with pytest.raises((openai.APITimeoutError, DeadlineExceeded)):
        sdk.ask()
    assert sdk.failures == 1


def test_a_deadline_counts_the_servers_time_and_not_the_readers(clock):
    def yield_slowly():
        while True:
            clock.now += 4
            yield b"."

    client, transport = create_mock_client(
        lambda request: httpx2.Response(200, content=yield_slowly()), deadline=10, clock=clock
    )
    received = b""
    with pytest.raises(DeadlineExceeded), client.stream("GET", "http://a.invalid") as response:
        for chunk in response.iter_bytes():
            received += chunk
            clock.now += 20
    assert (received, transport.breakers["a.invalid"].snapshot().failures) == (b"..", 1)


def test_a_recording_is_of_one_breaker(cli, tmp_path):
    client, _ = create_mock_client(respond_by_host, threshold=2, record=(file := io.StringIO()))
    for host in ("down", "up", "down"):
        client.get(f"http://{host}.invalid")
    (path := tmp_path / "recording.jsonl").write_text(file.getvalue())
    assert (cli("audit", path).code, file.getvalue().count('"fail"')) == (0, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0}, "threshold"),
        ({"treshold": 3}, "treshold"),
        ({"max_breakers": 0}, "max_breakers"),
        ({"stream_idle_timeout": 0}, "stream_idle_timeout"),
        ({"key": "model"}, "key must be a function"),
        ({"breaker": Breaker(), "cooldown": 1}, "cooldown cannot be combined with breaker="),
        ({"breaker": Breaker(), "key": by_model}, "key cannot be combined"),
        ({"transport": Breaker()}, "which Breaker lacks"),
        ({"transport": httpx2.MockTransport(respond_by_host), "verify": False}, "verify cannot be"),
    ],
)
@pytest.mark.parametrize("kind", [BreakerTransport, AsyncBreakerTransport])
def test_a_bad_setting_is_refused_immediately(kind, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(**settings)


def test_httpx2_is_imported_only_for_a_transport():
    code = "import sys, breaker_reference.http.providers; sys.exit('httpx2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_transports_with_one_store_share_a_hosts_breaker(server, sdk, tmp_path):
    shared = {"store": f"sqlite:///{tmp_path}/breakers.db", "lag": 0}
    server.script = reply_with_error()
    for error in [openai.InternalServerError] * 3 + [Skipped]:
        with pytest.raises(error):
            sdk(**shared).ask()
    host = server.url.removeprefix("http://")
    assert Breaker(name=host, **shared).state == "open"
