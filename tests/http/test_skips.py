"""A skip is also an error that the caller's SDK or framework handles."""

import asyncio
import pickle

import anthropic
import httpx2
import openai
import pytest

from breaker_reference import Skipped
from breaker_reference.http import AsyncBreakerClient, BreakerClient
from examples.scripted_server import reply_with_error
from tests.http.support import NO_CERTIFICATES, QUESTION, create_mock_client

SDKS = {
    "OpenAI": (openai, BreakerClient),
    "AsyncOpenAI": (openai, AsyncBreakerClient),
    "Anthropic": (anthropic, BreakerClient),
    "AsyncAnthropic": (anthropic, AsyncBreakerClient),
}


@pytest.mark.parametrize("name", SDKS)
@pytest.mark.parametrize("reason", ["cooldown", "killed"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_sdk_raises_a_skip_as_its_status_error_without_retrying(
    server, clock, name, reason, stream
):
    package, client_class = SDKS[name]
    http_client, requests = client_class(**NO_CERTIFICATES, threshold=1, clock=clock), []
    send = http_client.send
    http_client.send = lambda request, **options: (
        requests.append(request) or send(request, **options)
    )
    headers = {"User-Agent": "a-framework"}
    client = getattr(package, name)(
        base_url=server.url, api_key="sk-secret", http_client=http_client, default_headers=headers
    )
    breaker = http_client.transport.breaker_for(server.url)
    breaker.kill() if reason == "killed" else breaker.begin().end("fail", cause="HTTP 529")
    resource = client.chat.completions if package is openai else client.messages

    with pytest.raises(package.APIStatusError) as caught:
        asyncio.run(resource.create(**QUESTION, max_tokens=1, stream=stream))

    skip = caught.value
    assert isinstance(skip, Skipped)
    assert not isinstance(skip, package.InternalServerError), "retry loops name this class"
    assert (skip.status_code, skip.reason, len(requests), server.requests) == (503, reason, 1, [])
    if reason == "cooldown":
        assert (skip.retry_after, skip.response.headers["retry-after"]) == (30, "30")
        assert skip.last_failure == "HTTP 529"
    copy = pickle.loads(pickled := pickle.dumps(skip))
    assert (type(copy), str(copy), b"sk-secret" in pickled) == (Skipped, str(skip), False)


def test_for_any_other_caller_it_is_a_transport_error():
    client, _ = create_mock_client(lambda request: httpx2.Response(503), threshold=1)
    client.get("http://a.invalid")
    with pytest.raises(httpx2.TransportError, match="invalid: the breaker is open") as caught:
        client.get("http://a.invalid/path")
    assert isinstance(caught.value, Skipped)
    assert (caught.value.last_failure, caught.value.request.url.path) == ("HTTP 503", "/path")


def test_in_shadow_mode_a_request_is_sent_unless_it_is_killed(server, sdk):
    sdk, healthy_script = sdk(shadow=True, threshold=1), server.script
    server.script = reply_with_error()
    with pytest.raises(openai.InternalServerError):
        sdk.ask()
    server.script = healthy_script
    assert (sdk.ask(), sdk.stream(), sdk.breaker.state) == (*["a good answer"] * 2, "open")
    sdk.breaker.kill()
    with pytest.raises(Skipped):
        sdk.ask()
