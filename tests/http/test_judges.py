"""`classify_response` and `classify_error` around other clients, on loopback."""

import asyncio
import errno
from contextlib import closing, suppress

import aiohttp
import botocore.config
import botocore.session
import pytest
import requests
import urllib3

from breaker_reference import Breaker, Failure
from breaker_reference.http import classify_error, classify_response
from examples.scripted_server import Response, ScriptedServer
from tests.assistant.support import drop_connection
from tests.http.support import ABANDON, FAIL, OK


def post_with_requests(url):
    return requests.post(url, json={})


def raise_with_requests(url):
    post_with_requests(url).raise_for_status()


def post_with_urllib3(url):
    with urllib3.PoolManager(retries=False) as pool:
        return pool.request("POST", url, json={})


def post_with_aiohttp(url, raise_for_status=False):
    async def post():
        async with aiohttp.request(
            "POST", url, json={}, raise_for_status=raise_for_status
        ) as reply:
            return reply

    return asyncio.run(post())


def raise_with_aiohttp(url):
    return post_with_aiohttp(url, raise_for_status=True)


@pytest.fixture(scope="module")
def aws_session():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", "/dev/null")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
        patch.delenv("AWS_PROFILE", raising=False)
        session = botocore.session.Session()
        session.set_credentials("dummy", "dummy")
        yield session


@pytest.fixture
def call_botocore(aws_session):
    def list_queues(url, **parameters):
        config = botocore.config.Config(retries={"total_max_attempts": 1})
        client = aws_session.create_client("sqs", "us-east-1", endpoint_url=url, config=config)
        with closing(client):
            return client.list_queues(**parameters)

    return list_queues


CLIENTS = [
    post_with_requests,
    raise_with_requests,
    post_with_urllib3,
    post_with_aiohttp,
    raise_with_aiohttp,
]


@pytest.fixture(params=[*CLIENTS, "botocore"])
def post(request):
    is_botocore = request.param == "botocore"
    return request.getfixturevalue("call_botocore") if is_botocore else request.param


def call_after_a_failure(function, *args, threshold=3, **kwargs):
    breaker = Breaker(
        threshold, judge_result=classify_response, judge_error=classify_error, clock=lambda: 0
    )
    breaker.begin().end("fail")
    with suppress(Exception):
        breaker.call(function, *args, **kwargs)
    return breaker.snapshot()


def test_statuses(server, post):
    for status, expected in {200: OK, 404: ABANDON, 429: FAIL, 503: FAIL}.items():
        server.script = lambda request, status=status: Response([b"{}"], status)
        assert call_after_a_failure(post, server.url).failures == expected
    assert len(server.requests) == 4


def test_retry_after_only_lengthens_the_cooldown(server, post):
    for header, expected in {"120": 120, "5": 30, "9999": 300}.items():
        server.script = lambda r, header=header: Response([b"{}"], 503, {"Retry-After": header})
        snapshot = call_after_a_failure(post, server.url, threshold=2)
        assert (snapshot.retry_after, snapshot.last_failure) == (expected, "HTTP 503")


def test_a_refused_or_dropped_connection_is_a_failure(server, post):
    server.script = lambda request: drop_connection()
    with ScriptedServer(server.script) as stopped_server:
        pass
    for url in (server.url, stopped_server.url):
        snapshot = call_after_a_failure(post, url)
        assert (snapshot.failures, snapshot.last_failure[-5:]) == (FAIL, "Error")


@pytest.mark.parametrize("post", [post_with_requests, post_with_aiohttp])
def test_an_invalid_url_is_an_abandon(post):
    assert call_after_a_failure(post, "not a URL").failures == ABANDON


def test_an_invalid_parameter_is_an_abandon(server, call_botocore):
    assert call_after_a_failure(call_botocore, server.url, Unknown=1).failures == ABANDON


def test_values_and_errors_without_a_status():
    assert classify_response({"status": 503}) == classify_response(None) == "ok"
    assert classify_error(TimeoutError("a secret")) == Failure("TimeoutError")
    assert classify_error(requests.ConnectionError(OSError(errno.EMFILE, ""))) == "abandon"
